//! An open store, the keys that it can name, and its failures in S3's terms.

use awning_core::{Error, Result};
use bytes::Bytes;
use http::StatusCode;
use object_store::ObjectStore;
use object_store::azure::AzureCredentialProvider;
use object_store::gcp::GcpCredentialProvider;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use tokio::sync::Semaphore;

use super::wire::{cause, watch};

pub(super) const AZURE: &str = "Azure";

pub(super) trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Store for T {}

pub(super) enum Signer {
    Gcs(GcpCredentialProvider),
    Azure(AzureCredentialProvider),
}

pub(crate) struct Cloud {
    pub(super) store: Box<dyn Store>,
    /// For messages.
    pub(super) title: &'static str,
    /// The account or the server, where the URL does not say which.
    pub(crate) account: Option<String>,
    /// `None` if it is read without credentials.
    pub(super) signer: Option<Signer>,
    /// The KiB of uploads that may be held, since the library takes only whole bodies.
    pub(super) buffers: Semaphore,
}

/// The library drops a slash at either end of a key, and has no way to name some others.
pub(super) fn path_of(key: &str) -> Result<Path> {
    Path::parse(key).ok().filter(|path| path.as_ref() == key).ok_or_else(|| {
        let rule = "it may not begin or end with '/', have a part that is empty, '.' or '..', or hold a control character";
        Error::new(400, "InvalidArgument", format!("Awning cannot name the key {key:?} in this store: {rule}."))
    })
}

/// Azure's listings leave the quotes out.
pub(super) fn quoted(etag: Option<&str>) -> String {
    etag.map(|etag| format!("\"{}\"", etag.trim_matches('"'))).unwrap_or_default()
}

impl Cloud {
    pub(crate) fn has_credentials(&self) -> bool {
        self.signer.is_some()
    }

    pub(super) fn lacks(&self, what: &str) -> Error {
        Error::not_implemented(format!("Awning does not support {what} on {}.", self.title))
    }

    pub(super) async fn call<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        Ok(self.call_for_listing(call).await?.0)
    }

    pub(super) async fn call_for_listing<T>(
        &self,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> Result<(T, Bytes)> {
        match watch(call).await {
            (Ok(value), reply) => Ok((value, reply.unwrap_or_default())),
            (Err(object_store::Error::AlreadyExists { .. }), _) => Err(Error::precondition("If-None-Match")),
            (Err(_), Err(refusal)) => Err(self.in_s3_terms(&refusal)),
            // Azure answers a batch with 202, whatever became of its deletes.
            (Err(object_store::Error::NotFound { path, .. }), _) => Err(Error::no_such_key(&path)),
            (Err(error), _) => {
                Err(Error::bad_gateway(format!("{} cannot be used: {}", self.title, cause(&error))))
            }
        }
    }

    fn in_s3_terms(&self, refusal: &Error) -> Error {
        let said = refusal.message().lines().next().unwrap_or_default();
        let message = format!("{} says {}: {said}", self.title, refusal.code());
        let (status, code) = match (refusal.status(), refusal.code()) {
            (_, "ContainerNotFound" | "NoSuchBucket") => (404, "NoSuchBucket"),
            (_, "NoSuchUpload") => (404, "NoSuchUpload"),
            (_, "InvalidPart" | "InvalidBlockList") => (400, "InvalidPart"),
            (StatusCode::NOT_FOUND, _) => (404, "NoSuchKey"),
            (StatusCode::NOT_MODIFIED, _) => (304, "NotModified"),
            (StatusCode::PRECONDITION_FAILED, _) => (412, "PreconditionFailed"),
            (StatusCode::RANGE_NOT_SATISFIABLE, _) => (416, "InvalidRange"),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                return Error::denied(format!("{message} Check the proxy's credentials, and their rights."));
            }
            (StatusCode::TOO_MANY_REQUESTS, _) | (_, "ServerBusy" | "SlowDown") => (503, "SlowDown"),
            (status, _) if status.is_server_error() => (503, "ServiceUnavailable"),
            _ => (400, "InvalidRequest"),
        };
        Error::new(status, code, message)
    }
}
