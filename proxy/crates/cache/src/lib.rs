//! One partition of the memory cache, and the bookkeeping that every tier shares. Synchronous, and blind
//! to HTTP, S3 and Wasm.
//!
//! Readers share an [`Index`], which never calls the policy. One writer has the [`Books`], and asks the
//! policy through a ledger, which checks its answers. A [`Keeper`] adds the memory for the bytes, and a
//! [`Model`] is a ledger without any.

mod arena;
mod books;
mod entry;
mod index;
mod keeper;
mod ledger;
mod model;

pub use books::Books;
pub use entry::{Entry, Item, cost};
pub use index::{Cached, Index};
pub use keeper::{Keeper, Partition, Staged};
pub use ledger::Resident;
pub use model::Model;
/// Has no weak count, which makes each entry's allocation a size smaller.
pub use triomphe::Arc as Shared;
