//! The vocabulary that every other crate shares, and the traits between them. Nothing here does I/O.

mod clock;
mod conditions;
mod error;
pub mod json;
pub mod log;
mod meta;
mod name;
mod op;
pub mod origin;
mod placement;
pub mod policy;
mod pool;
mod range;
mod task;
mod web;

pub use clock::{Clock, Time, nanos};
pub use conditions::{Conditions, Verdict, same_etag};
pub use error::{Error, ErrorKind, Result};
pub use meta::Meta;
pub use name::{
    MAX_KEY, ObjectName, Version, check_bucket_name, check_confined, encode_path, encode_query,
    is_bucket_name, key_hash,
};
pub use op::{Effect, Op};
pub use placement::Placement;
pub use pool::Pooled;
pub use range::RangeSpec;
pub use task::{blocking, on_own_thread, spawn, to_the_end};
pub use web::{is_local_host, refuse_web_pages, without_port};
