//! Puts the parts together: the tiers, a reader over them, the jobs, and the policy that steers all three.
//!
//! The parts below know nothing of each other's surroundings. This crate gives them a place for their logs
//! (`store`), the other nodes (`peers`), and Wasm (`policy`). It also owns what passes through to the origin.

mod added;
mod answer;
mod gauges;
mod leader;
mod listings;
mod messages;
mod node;
mod peers;
pub mod policy;
mod status;
mod store;
mod warm;
mod write;

pub use added::AddedOrigins;
pub use answer::{admit_peer, serve_peer};
pub use awning_cluster::{Outlet as PeerOutlet, PREFACE as PEER_PREFACE};
pub use awning_reader::{PerOrigin, Terms};
pub use gauges::record_gauges;
pub use node::{Config, Node};
pub use status::status;
pub use store::Store;
pub use warm::{WarmProgress, warm};
