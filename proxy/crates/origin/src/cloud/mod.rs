//! Google Cloud Storage and Azure Blob Storage as origins, through `object_store`.

mod list;
mod open;
mod read;
mod store;
mod upload;
mod wire;
mod write;

use awning_core::{Op, Result};
use http::StatusCode;

pub(crate) use self::store::Cloud;
use self::store::path_of;
use crate::xml::Writer;
use crate::{Request, Response};

impl Cloud {
    pub(crate) async fn send(&self, request: Request) -> Result<Response> {
        if request.headers.keys().any(|name| name.as_str().contains("server-side-encryption")) {
            return Err(self.lacks("S3's encryption"));
        }
        if request.param("versionId").is_some_and(|version| version != "null") {
            return Err(self.lacks("versions"));
        }
        match request.op {
            Op::GetObject | Op::HeadObject => read::read(self, &request).await,
            Op::ListObjects | Op::ListObjectsV2 => list::list(self, &request).await,
            Op::HeadBucket => list::check_bucket(self).await.map(|()| Response::empty(StatusCode::OK)),
            Op::GetObjectTagging => {
                read::head(self, &path_of(&request.key)?).await?;
                Ok(Response::xml(Writer::document("Tagging", |xml| _ = xml.group("TagSet", |_| {}))))
            }
            Op::PutObject => write::put(self, request).await,
            Op::CopyObject => write::copy(self, &request).await,
            Op::DeleteObject => write::delete(self, &request).await,
            Op::CreateMultipartUpload => upload::begin_upload(self, &request).await,
            Op::UploadPart => upload::put_part(self, request).await,
            Op::UploadPartCopy => upload::copy_part(self, &request).await,
            Op::CompleteMultipartUpload => upload::complete_upload(self, &request).await,
            Op::AbortMultipartUpload => upload::abort_upload(self, &request).await,
            op => Err(self.lacks(op.name())),
        }
    }
}
