//! The data port.
//!
//! Each `connection` gives the two requests that trainers make most, a plain read of an object and `/batch`,
//! to the `direct` path. Every other request goes through hyper to `dispatch`. There the `gate` has s3s check
//! its signature and name it, and it goes on to `operation` or `training`. Both ways end in the same calls of
//! the node and the same `reply` headers.

mod access;
mod activity;
mod body;
mod chunked;
mod connection;
mod digest;
mod direct;
mod dispatch;
mod gate;
mod head;
mod log;
mod meters;
mod operation;
mod peer;
mod read;
mod receive;
mod reply;
mod request_id;
mod route;
mod send;
mod service;
mod sigv4;
mod training;
mod transport;
mod upload;
mod wire;

pub use access::{Access, Key};
pub use activity::{Activity, Phase};
pub use connection::serve;
pub use log::AccessLog;
pub use send::STALLED_WRITE;
pub use service::{Limits, Service};
pub use transport::Transport;
