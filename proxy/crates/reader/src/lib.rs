//! From a [`Location`] to its bytes, through the tiers, a peer or the origin.
//!
//! There is one kind of read. `Reader::reads` begins any number of them, on demand or ahead, and
//! `Reader::get` is the same with a client's range and conditions on top.
//!
//! 1. `objects` finds an object's current version: all of it if it is small, and else its headers.
//! 2. `parts` fetches the missing parts of a span: blocks of a large object, a sample or a group.
//! 3. `stream` delivers the wanted bytes of a span, and reads ahead.
//!
//! Each fetch is a fill, which concurrent reads share, and `store` hands its bytes to the tiers.

mod account;
mod declaring;
mod download;
mod fills;
mod freshness;
mod history;
mod location;
mod objects;
mod origins;
mod pacing;
mod parts;
mod passing;
mod peers;
mod pending;
mod reader;
mod reads;
mod revalidate;
mod serve;
mod spill;
mod store;
mod stream;
mod sweeps;
#[cfg(test)]
mod tests;
mod transit;
mod versions;

pub use account::Account;
pub use download::RangeSource;
pub use fills::{Bypass, Found, Intent, Outcome};
pub use freshness::{Freshness, Need};
pub use location::{Decoder, Decoding, Location, Span};
pub use origins::{PerOrigin, Terms};
pub use passing::{Passed, Passing};
pub use peers::{Declared, Inflow, InflowAnswer, PeerAnswer, PeerData, Peers, Take};
pub use reader::{Config, Reader};
pub use reads::{Delivery, Read, Reads, Waiting};
pub use serve::{Answer, Object, Query, Served};
