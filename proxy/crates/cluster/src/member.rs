//! A node as the roster lists it.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// The version of what Valkey holds. In 1 no log has pieces, and a cluster stays at 1 until one has.
pub const PROTOCOL: u8 = 2;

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
    /// The latest that it speaks. The first release does not say.
    #[serde(default)]
    pub protocol: u8,
    /// Whether Valkey has its interests. If not, every write calls it.
    #[serde(default)]
    pub declares: bool,
}

impl Member {
    pub fn new_id() -> String {
        format!("{:012x}-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(), token())
    }
}

pub(crate) fn token() -> String {
    format!("{:016x}", fastrand::u64(..))
}
