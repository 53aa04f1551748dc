//! The settings of one drive.

use std::sync::Arc;

use awning_core::policy::Hints;
use awning_numa::Node;

use crate::Set;

pub struct Config {
    pub capacity: u64,
    /// Bytes a second.
    pub write_rate: u64,
    pub index_memory: u64,
    /// For the bytes on their way from and to the drive.
    pub buffer_memory: u64,
    /// Whether the file's group may read the segments.
    pub is_shared: bool,
    pub set: Set,
    /// Whether a key's hash belongs on this drive.
    pub is_own: Box<dyn Fn(u64) -> bool + Send>,
    pub node: Node,
    pub hints: Arc<dyn Hints>,
}
