//! Multipart uploads. The proxy keeps nothing for them: an upload's id and a part's ETag hold what the store needs.

use awning_core::{Error, Result};
use http::StatusCode;
use http::header::ETAG;
use object_store::Attribute;
use object_store::multipart::PartId;

use super::read::{body, modified};
use super::write::{Source, attributes};
use super::{AZURE, Cloud, path_of, quoted};
use crate::xml::{self, Writer};
use crate::{Request, Response};

/// Keeps clients from taking a part's ETag for an MD5.
const PART_MARK: &str = "-1";

fn to_text(bytes: &str) -> String {
    base64_simd::URL_SAFE_NO_PAD.encode_to_string(bytes)
}

fn from_text(text: &str) -> Option<String> {
    String::from_utf8(base64_simd::URL_SAFE_NO_PAD.decode_to_vec(text).ok()?).ok()
}

/// Azure's own id is empty.
fn upload_id(request: &Request) -> Result<String> {
    let id = request.param("uploadId").and_then(|id| from_text(id.split_once('.')?.1));
    id.ok_or_else(|| Error::new(404, "NoSuchUpload", "The specified upload does not exist."))
}

impl Cloud {
    pub(super) async fn begin_upload(&self, request: &Request) -> Result<Response> {
        self.check_plain(&request.headers, false)?;
        let (path, mut attributes) = (path_of(&request.key)?, attributes(&request.headers)?);
        if self.title == AZURE {
            // Azure takes them with the list of blocks, where the library has no place for them. Most clients
            // send a content type unasked, so that alone is dropped.
            attributes.remove(&Attribute::ContentType);
            if !attributes.is_empty() {
                return Err(self.lacks("metadata or stored headers in a multipart upload"));
            }
        }
        let id = self.call(self.store.create_multipart_opts(&path, attributes.into())).await?;
        Ok(Response::xml(Writer::document("InitiateMultipartUploadResult", |xml| {
            xml.text("Bucket", &request.bucket).text("Key", &request.key);
            xml.text("UploadId", format_args!("{:016x}.{}", fastrand::u64(..), to_text(&id)));
        })))
    }

    pub(super) async fn put_part(&self, mut request: Request) -> Result<Response> {
        let source = Source::of(request.take_body());
        Ok(Response::empty(StatusCode::OK).with(ETAG, self.store_part(&request, source).await?))
    }

    pub(super) async fn copy_part(&self, request: &Request) -> Result<Response> {
        let meta = self.find_source(&request.headers).await?.meta;
        let range = request.copy_source_range(meta.size)?;
        let source = Source::new(range.end - range.start, body(self.get(&meta, range).await?));
        Ok(Response::xml(xml::copied(
            "CopyPartResult",
            modified(&meta),
            &self.store_part(request, source).await?,
        )))
    }

    /// Gives the part's ETag.
    async fn store_part(&self, request: &Request, mut source: Source) -> Result<String> {
        let (path, id, number) = (path_of(&request.key)?, upload_id(request)?, request.part_number()?);
        let length = source.length;
        let (payload, _held) = self.take(&mut source, length).await?;
        let part = self.call(self.store.put_part(&path, &id, number as usize - 1, payload)).await?;
        Ok(format!("\"{}{PART_MARK}\"", to_text(&part.content_id)))
    }

    pub(super) async fn complete_upload(&self, request: &Request) -> Result<Response> {
        self.check_plain(&request.headers, false)?;
        let (path, id) = (path_of(&request.key)?, upload_id(request)?);
        let mut parts = Vec::new();
        for (expected, xml::Part { number, etag }) in (1..).zip(xml::parts(request.document())?) {
            if number != expected {
                return Err(self.lacks("gaps in the numbers of an upload's parts"));
            }
            let content_id = etag.trim_matches('"').strip_suffix(PART_MARK).and_then(from_text);
            let invalid = || Error::new(400, "InvalidPart", format!("Part {number} has another ETag."));
            parts.push(PartId { content_id: content_id.ok_or_else(invalid)? });
        }
        let stored = self.call(self.store.complete_multipart(&path, &id, parts)).await?;
        Ok(Response::xml(Writer::document("CompleteMultipartUploadResult", |xml| {
            xml.text("Bucket", &request.bucket)
                .text("Key", &request.key)
                .text("ETag", quoted(stored.e_tag.as_deref()));
        })))
    }

    pub(super) async fn abort_upload(&self, request: &Request) -> Result<Response> {
        self.call(self.store.abort_multipart(&path_of(&request.key)?, &upload_id(request)?)).await?;
        Ok(Response::empty(StatusCode::NO_CONTENT))
    }
}
