//! Why the cluster cannot be used.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Trying again will not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<Error> for awning_core::Error {
    fn from(error: Error) -> Self {
        Self::new(503, "ClusterUnavailable", error.to_string())
    }
}
