//! The vocabulary that every other crate shares. Nothing here does I/O.

mod conditions;
mod error;
mod meta;
mod name;
mod op;
pub mod policy;
mod pool;
mod range;
mod web;

pub use conditions::{Conditions, Verdict, same_etag};
pub use error::{Error, Result};
pub use meta::Meta;
pub use name::{
    MAX_KEY, ObjectName, check_bucket_name, check_confined, encode_path, encode_query, is_bucket_name,
    key_hash,
};
pub use op::{Effect, Op};
pub use pool::Pooled;
pub use range::RangeSpec;
pub use web::{is_local_host, refuse_web_pages, without_port};
