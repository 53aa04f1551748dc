//! What names an origin, and why one cannot be opened.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// The settings that only one kind of store has, such as its credentials.
pub type Options = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Config {
    /// A directory, `s3://`, or an HTTP or HTTPS endpoint.
    pub location: String,
    pub ca_file: Option<PathBuf>,
    /// An access key and its secret, in place of the AWS credential chain.
    pub keys: Option<(String, String)>,
    /// How long the origin may be silent, and how long a request is retried.
    pub timeout: Duration,
    /// The most that are open at once.
    pub connections: usize,
    pub addressing: Addressing,
    /// Whether every request agrees to pay for a requester-pays bucket.
    pub requester_pays: bool,
}

/// Where a URL names the bucket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Addressing {
    /// In the host on AWS, and in the path on any other server.
    Auto,
    Path,
    Host,
}

/// Why an origin cannot be used, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(pub(crate) String);

impl OpenError {
    pub(crate) fn unknown_option(name: &str) -> Self {
        Self(format!("its kind of store has no option {name:?}"))
    }
}

/// An empty one counts as not set.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
