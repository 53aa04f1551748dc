//! The policy in force: its check, swaps, rollbacks, the fall back after a fault, and its log.

mod check;
mod policies;
mod state;

pub use check::{Checked, SamplingCost, check};
pub(crate) use policies::LOG;
pub use policies::{Policies, ShadowStatus};
pub use state::PolicyStatus;
