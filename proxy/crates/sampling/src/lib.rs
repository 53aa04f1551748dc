//! The facts of a training job. Synchronous, and blind to HTTP, S3 and Wasm.
//!
//! A [`Job`] keeps each sample's loss, score and draws, and its frozen [`Plan`]s. Its [`Schedule`]
//! follows trainers through the current plan. Samplers come and go without any of that being lost.

mod index;
mod job;
mod keys;
mod places;
mod plan;
mod schedule;

pub use index::SampleIndex;
pub use job::{Columns, Job, PlanError, PlanRequest, Reported, SamplerSource};
pub use keys::Keys;
pub use places::Places;
pub use plan::{Deal, Plan, Share};
pub use schedule::Schedule;
