//! What all connections of the data port share.

use std::sync::Arc;
use std::time::Instant;

use awning_core::ObjectName;
use awning_node::Node;
use tokio::sync::Semaphore;

use crate::gate::Gate;
use crate::log::Outcome;
use crate::meters::Meters;
use crate::request_id::RequestId;
use crate::route::Route;
use crate::{Access, AccessLog};

/// The longest bodies of training requests.
#[derive(Clone, Copy)]
pub struct Limits {
    /// For `/job` and `/plan`, which can hold a key or a draw for each of millions of samples.
    pub job_body: u64,
    pub body: u64,
}

pub struct Service {
    pub(crate) node: Arc<Node>,
    pub(crate) access: Arc<Access>,
    pub(crate) gate: Gate,
    pub(crate) log: Option<AccessLog>,
    pub(crate) limits: Limits,
    /// For bodies that are held whole, in KiB.
    pub(crate) buffers: Semaphore,
    meters: Meters,
}

impl Service {
    pub fn new(node: Arc<Node>, access: Access, log: Option<AccessLog>, limits: Limits) -> Self {
        let buffers = Semaphore::new((2 * limits.job_body.max(limits.body).max(8 << 20) / 1024) as usize);
        let access = Arc::new(access);
        Self { node, gate: Gate::new(access.clone()), access, meters: Meters::new(), log, limits, buffers }
    }

    /// Counts and logs a request whose reply's headers are ready.
    pub(crate) fn record(
        &self,
        id: &RequestId,
        route: Route,
        object: Option<&ObjectName>,
        outcome: &Outcome<'_>,
        began: Instant,
    ) {
        let took = began.elapsed();
        self.meters.count(route, outcome.status, took);
        if let Some(log) = &self.log {
            log.request(id, route, object, outcome, took);
        }
    }
}
