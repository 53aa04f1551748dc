//! Makes one cache of many nodes. Valkey holds all that they share, and they call each other directly.
//!
//! `membership` keeps this node's lease and its [`View`] of the others, `notices` spreads
//! invalidations to the nodes whose `interests` they touch, and `logs` holds jobs and the policy, whose `pieces`
//! the nodes `relay` to each other. What a call or a log means is the node's affair.

mod cluster;
mod error;
mod handshake;
mod interests;
mod lines;
mod link;
mod logs;
mod long_call;
mod member;
mod membership;
mod notices;
mod pieces;
mod relay;
mod serve;
mod standing;
mod transfer;
mod valkey;
mod view;
mod wire;

pub use cluster::{Cache, Cluster, Config, describe_metrics};
pub use error::Error;
pub use handshake::PREFACE;
pub use interests::Paths;
pub use link::{Answer, Lane, Peer};
pub use long_call::LongCall;
pub use member::{Member, PROTOCOL};
pub use notices::Writing;
pub use pieces::{Piece, split_frame};
pub use relay::{RECEIVED, RELAYED, ancestors};
pub use serve::{Outlet, serve};
pub use transfer::load_piece;
pub use view::View;
