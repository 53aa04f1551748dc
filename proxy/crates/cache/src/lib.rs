//! One partition of the memory cache. Synchronous, and blind to HTTP, S3 and Wasm.
//!
//! Readers share a [`Partition`], which never calls the policy. One [`Keeper`] makes every change, and
//! asks the policy through a ledger, which checks its answers. A [`Model`] is a ledger without bytes.

mod arena;
mod entry;
mod keeper;
mod ledger;
mod model;
mod partition;

pub use entry::{Entry, Item, cost};
pub use keeper::Keeper;
pub use ledger::Resident;
pub use model::Model;
pub use partition::Partition;
