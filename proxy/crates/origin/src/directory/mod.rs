//! A directory as the origin. Its subfolders are buckets, and their files are objects.

mod buckets;
mod errors;
mod list;
mod metadata;
mod multipart;
mod read;
mod stamp;
mod tree;
mod write;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use awning_core::{Error, Op, Result};
use parking_lot::Mutex;

use self::stamp::Sorted;
use self::tree::Tree;
use crate::xml::Writer;
use crate::{OpenError, Request, Response};

pub(crate) struct Directory {
    tree: Tree,
    /// Held while a write checks its conditions and changes names, so that both are one step.
    commit: Mutex<()>,
    large_folder: Mutex<Option<Sorted>>,
}

impl Directory {
    pub(crate) const OWN_BUCKET: &str = tree::ROOT;

    pub(crate) fn open(path: &Path) -> Result<Self, OpenError> {
        Tree::open(path, false).map(Self::of)
    }

    /// The directory is itself the one bucket, `OWN_BUCKET`.
    pub(crate) fn open_as_bucket(path: &Path) -> Result<Self, OpenError> {
        Tree::open(path, true).map(Self::of)
    }

    fn of(tree: Tree) -> Self {
        Self { tree, commit: Mutex::new(()), large_folder: Mutex::new(None) }
    }

    /// Absolute, and without links.
    pub(crate) fn path(&self) -> PathBuf {
        self.tree.path("").components().collect()
    }

    pub(crate) async fn send(self: &Arc<Self>, request: Request) -> Result<Response> {
        if request.headers.keys().any(|name| name.as_str().contains("server-side-encryption")) {
            return Err(Error::not_implemented("A directory origin cannot encrypt objects."));
        }
        if request.param("versionId").is_some_and(|version| version != "null") {
            return Err(Error::new(404, "NoSuchVersion", "A directory origin keeps no versions."));
        }
        match request.op {
            Op::GetObject | Op::HeadObject => match self.tree.read_without_waiting(&request) {
                Some(response) => Ok(response),
                None => self.blocking(move |this| this.tree.read(&request)).await,
            },
            Op::PutObject | Op::UploadPart => Box::pin(self.upload(request)).await,
            _ => self.blocking(move |this| this.answer(&request)).await,
        }
    }

    fn answer(&self, request: &Request) -> Result<Response> {
        match request.op {
            Op::ListBuckets => return self.tree.list_buckets(request),
            Op::CreateBucket => return self.tree.create_bucket(&request.bucket),
            _ => self.tree.bucket(&request.bucket)?,
        };
        match request.op {
            Op::HeadBucket => Ok(Response::empty(http::StatusCode::OK)),
            Op::DeleteBucket => {
                let _turn = self.commit.lock();
                self.tree.delete_bucket(&request.bucket)
            }
            Op::GetBucketLocation => Ok(Response::xml(Writer::document("LocationConstraint", |_| {}))),
            Op::GetBucketVersioning => Ok(Response::xml(Writer::document("VersioningConfiguration", |_| {}))),
            Op::GetObjectTagging => {
                self.tree.object(&request.bucket, &request.key)?;
                Ok(Response::xml(Writer::document("Tagging", |xml| _ = xml.group("TagSet", |_| {}))))
            }
            Op::ListObjects | Op::ListObjectsV2 => self.list(request),
            Op::CopyObject => self.copy(request),
            Op::DeleteObject => self.delete(request),
            Op::DeleteObjects => self.delete_listed(request),
            Op::CreateMultipartUpload => self.begin_upload(request),
            Op::UploadPartCopy => self.copy_part(request),
            Op::CompleteMultipartUpload => self.complete_upload(request),
            Op::AbortMultipartUpload => self.abort_upload(request),
            Op::ListParts => self.list_parts(request),
            Op::ListMultipartUploads => self.list_uploads(request),
            op => Err(Error::not_implemented(format!("A directory origin has no {}.", op.name()))),
        }
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(Error::internal)?
    }
}
