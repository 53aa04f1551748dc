//! The admin port: the dashboard, health, metrics, status, the policy, and the cache's contents.

mod body;
mod buckets;
mod cache;
mod dashboard;
mod failure;
mod jobs;
mod metrics;
mod policy;
mod recorder;
mod routes;
mod state;

pub use axum::Router;
pub use recorder::Metrics;
pub use state::Admin;
