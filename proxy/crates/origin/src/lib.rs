//! The origins: an S3 server, a directory, Google Cloud Storage, Azure Blob Storage and the Hugging Face Hub.
//!
//! An [`Endpoint`] is one of them, and takes S3's requests whatever it speaks itself. That makes it an
//! [`Origin`](awning_core::origin::Origin), which is all that the cache needs, and lets writes and listings be
//! passed through. [`Origins`] chooses an endpoint by the bucket's name.

mod answer;
mod cloud;
mod config;
mod directory;
mod endpoint;
mod hub;
mod listing;
mod location;
mod message;
mod meters;
mod mount;
mod origins;
mod quirks;
mod reads;
mod remote;
mod scope;
pub mod xml;

pub use awning_core::origin::ByteStream;
pub use config::{Addressing, Config, OpenError, Options};
pub use endpoint::Endpoint;
pub use message::{PassThrough, Payload, Request, Response, Trailer, copy_source};
pub use meters::BucketStatus;
pub use mount::Mount;
pub use origins::Origins;
pub use remote::{HttpClient, http_client, tls_client, tls_provider};
