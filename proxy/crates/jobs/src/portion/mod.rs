//! Large jobs in a cluster. Only the leader and its deputy hold such a job whole.
//!
//! Any other node holds a portion: the keys, scores and planned draws of the samples that it owns. It asks the
//! leader for what has changed, and a holder for whatever else a request needs.

mod ask;
mod give;
mod messages;
mod state;
mod take;

pub(crate) use ask::Holders;
pub(crate) use give::Giver;
pub(crate) use state::{Divided, Portion, Summary};
pub(crate) use take::{Placed, Taker};
