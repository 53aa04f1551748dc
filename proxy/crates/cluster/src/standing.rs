//! What this node knows of its place in the cluster.

use std::collections::HashMap;
use std::time::Instant;

use crate::Error;

/// What the last heartbeat has seen. Its lock is held through the next, and is taken before `Standing`'s.
#[derive(Default)]
pub(crate) struct Heartbeats {
    /// When the last one began, and how it ended.
    pub(crate) last: Option<(Instant, Result<(), Error>)>,
    pub(crate) logs: String,
    pub(crate) notice: u64,
    /// Changes when Valkey has lost any of the node's interests.
    pub(crate) declared_since: String,
    pub(crate) has_left: bool,
    /// A node that started while Valkey was down is unknown to the others, which go on writing without it until
    /// they are back too. So it trusts nothing before this time.
    pub(crate) known_from: Option<Instant>,
}

/// The lease and the logs' stamps, for callers who must not wait for a heartbeat.
#[derive(Default)]
pub(crate) struct Standing {
    pub(crate) until: Option<Instant>,
    pub(crate) error: Option<Error>,
    /// Changes when Valkey loses its data.
    pub(crate) era: String,
    /// Until then, a node may still count on a lease from before that loss.
    pub(crate) settled: Option<Instant>,
    pub(crate) stamps: HashMap<String, String>,
}
