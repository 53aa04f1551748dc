//! The facts of a training job. Synchronous, and blind to HTTP, S3 and Wasm.
//!
//! [`Facts`] keeps each sample's loss, score and draws, and the frozen [`Plan`]s. A [`Schedule`] follows
//! trainers through the current plan. Samplers come and go without any of that being lost. In a cluster, a
//! [`Division`] says which node needs which scores and draws.

mod columns;
mod course;
mod division;
mod facts;
mod group_schedule;
mod groups;
mod held;
mod history;
mod index;
mod keys;
mod outline;
mod places;
mod plan;
mod runs;
mod sample_schedule;
mod sampler;
mod saved;
mod schedule;
mod scores;
mod stretches;

pub use columns::{Columns, Reported};
pub use course::OwnDraws;
pub use division::Division;
pub use facts::{Facts, PlanError, Ranked};
pub use group_schedule::GroupSchedule;
pub use groups::Groups;
pub use held::Held;
pub use index::SampleIndex;
pub use keys::Keys;
pub use outline::Outline;
pub use places::{Dealing, Places};
pub use plan::{Deal, INSTALLED, Plan, Share};
pub use runs::Runs;
pub use sample_schedule::SampleSchedule;
pub use sampler::{GroupRequest, PlanRequest, SamplerSource, StretchRequest};
pub use schedule::{Following, Schedule};
pub use scores::Scores;
pub use stretches::{Stretch, Stretches};
