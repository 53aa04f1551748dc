//! Google Cloud Storage and Azure Blob Storage as origins, through `object_store`.

mod list;
mod open;
mod read;
mod upload;
mod wire;
mod write;

use awning_core::{Error, Op, Result};
use http::StatusCode;
use object_store::ObjectStore;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use tokio::sync::Semaphore;

use self::open::Signer;
use crate::xml::Writer;
use crate::{Request, Response};

const AZURE: &str = "Azure";

trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Store for T {}

pub(crate) struct Cloud {
    store: Box<dyn Store>,
    /// For messages.
    title: &'static str,
    /// The account or the server, where the URL does not say which.
    pub(crate) account: Option<String>,
    /// `None` if it is read without credentials.
    signer: Option<Signer>,
    /// The KiB of uploads that may be held, since the library takes only whole bodies.
    buffers: Semaphore,
}

/// The library drops a slash at either end of a key, and has no way to name some others.
fn path_of(key: &str) -> Result<Path> {
    Path::parse(key).ok().filter(|path| path.as_ref() == key).ok_or_else(|| {
        let rule = "it may not begin or end with '/', have a part that is empty, '.' or '..', or hold a control character";
        Error::new(400, "InvalidArgument", format!("Awning cannot name the key {key:?} in this store: {rule}."))
    })
}

/// Azure's listings leave the quotes out.
fn quoted(etag: Option<&str>) -> String {
    etag.map(|etag| format!("\"{}\"", etag.trim_matches('"'))).unwrap_or_default()
}

impl Cloud {
    pub(crate) fn has_credentials(&self) -> bool {
        self.signer.is_some()
    }

    pub(crate) async fn send(&self, request: Request) -> Result<Response> {
        if request.headers.keys().any(|name| name.as_str().contains("server-side-encryption")) {
            return Err(self.lacks("S3's encryption"));
        }
        if request.param("versionId").is_some_and(|version| version != "null") {
            return Err(self.lacks("versions"));
        }
        match request.op {
            Op::GetObject | Op::HeadObject => self.read(&request).await,
            Op::ListObjects | Op::ListObjectsV2 => self.list(&request).await,
            Op::HeadBucket => self.check_bucket().await.map(|()| Response::empty(StatusCode::OK)),
            Op::GetObjectTagging => {
                self.head(&path_of(&request.key)?).await?;
                Ok(Response::xml(Writer::document("Tagging", |xml| _ = xml.group("TagSet", |_| {}))))
            }
            Op::PutObject => self.put(request).await,
            Op::CopyObject => self.copy(&request).await,
            Op::DeleteObject => self.delete(&request).await,
            Op::CreateMultipartUpload => self.begin_upload(&request).await,
            Op::UploadPart => self.put_part(request).await,
            Op::UploadPartCopy => self.copy_part(&request).await,
            Op::CompleteMultipartUpload => self.complete_upload(&request).await,
            Op::AbortMultipartUpload => self.abort_upload(&request).await,
            op => Err(self.lacks(op.name())),
        }
    }

    fn lacks(&self, what: &str) -> Error {
        Error::not_implemented(format!("Awning does not support {what} on {}.", self.title))
    }
}
