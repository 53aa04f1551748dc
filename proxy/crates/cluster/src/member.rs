//! A node as the roster lists it.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What a node says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    /// Differs at each start, and sorts by the time of that.
    pub id: String,
    pub address: String,
    pub host: String,
    pub is_tls: bool,
    pub capacity: u64,
    /// The NUMA node of each partition.
    pub partitions: Vec<Option<u32>>,
    pub lease: Duration,
}

impl Member {
    pub fn new_id() -> String {
        format!("{:012x}-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(), token())
    }
}

pub(crate) fn token() -> String {
    format!("{:016x}", fastrand::u64(..))
}
