//! What every route is given.

use std::sync::Arc;

use awning_node::{AddedOrigins, Node};
use axum::extract::State;

use crate::Metrics;

pub struct Admin {
    pub node: Arc<Node>,
    pub added: AddedOrigins,
    pub metrics: Metrics,
    /// The URL of the data port.
    pub endpoint: String,
    pub origin: String,
    pub token: Option<String>,
    /// Whether a port without a token is open to all, and not only to programs on this machine.
    pub allow_anonymous: bool,
    pub max_module: u64,
}

pub(crate) type Shared = State<Arc<Admin>>;
