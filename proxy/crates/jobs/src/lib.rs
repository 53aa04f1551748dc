//! Training jobs: defining them, planning their epochs, taking their losses, and reading their samples.
//!
//! A job is changed only by whoever holds its `Ownership`. It publishes its parameters and its schedule,
//! so reads and keepers take no lock. It is stored as a log, and `Leadership` says which node writes that.
//! A `dataset` says where a sample lies, and nothing outside it and `index` knows one format from another.

mod api;
mod batch;
mod claims;
mod dataset;
mod dealing;
mod define;
mod direct;
mod feed;
mod follow;
mod frames;
mod holdings;
mod implicit;
mod index;
mod items;
mod job;
mod jobs;
mod journal;
mod leases;
mod listed;
mod pace;
mod paces;
mod placing;
mod plan;
mod portion;
mod ports;
mod progress;
mod ranking;
mod remote;
mod replica;
mod report;
mod room;
mod sampler;
mod saved;
mod shares;
mod status;
mod stored;
mod table;
mod tally;
#[cfg(test)]
mod tests;

pub use api::{BatchRequest, Caller, Document, JobName, Place, ReleaseRequest, Request, Route};
pub use batch::ItemLog;
pub use jobs::{Config, Jobs};
pub use placing::Placer;
pub use ports::{Holdings, Homes, Leader, Leadership, NodePace, Peers, Policies, Reply, Roster};
pub use status::JobStatus;
pub use table::{JobTable, Limits};
pub use tally::Counts;
