//! Memory and disk as one cache: look up, admit, invalidate.
//!
//! [`Tiers`] knows entries by key and hash, and nothing of origins, freshness or jobs. A lookup touches
//! only an index. Every change, and every call to the policy, runs on the keeper of a partition or a drive.

mod chunk;
mod counts;
mod data;
mod disk;
mod invalidate;
mod memory;
mod shadow;
mod steer;
#[cfg(test)]
mod tests;
mod tiers;

pub use chunk::{Body, Chunk};
pub use counts::{ReadCounts, Source};
pub use data::{Data, WeakData};
pub use disk::{DiskConfig, DiskPlace, WriteGuard};
pub use memory::{PartitionKeeper, partition_of};
pub use shadow::ShadowCounts;
pub use steer::{Residents, Usage};
pub use tiers::{Admission, BLOCK, Config, FaultSender, Permit, Tiers};
