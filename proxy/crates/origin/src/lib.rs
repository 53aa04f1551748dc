//! Origins that speak S3: a server, or a directory that answers S3's requests in this process.
//!
//! An [`Endpoint`] is an [`Origin`](awning_core::origin::Origin), which is all that the cache needs. It can
//! also take any other S3 request, which is how writes and listings are passed through.

mod config;
mod directory;
mod endpoint;
mod message;
mod meters;
mod quirks;
mod reads;
mod remote;
pub mod xml;

pub use awning_core::origin::ByteStream;
pub use config::{Addressing, Config, OpenError};
pub use endpoint::Endpoint;
pub use message::{PassThrough, Payload, Request, Response, Trailer, copy_source};
pub use remote::{HttpClient, http_client, tls_client, tls_provider};
