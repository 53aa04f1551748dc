//! Multipart uploads. The proxy keeps nothing for them: an upload's id and a part's ETag hold what the store needs.

use awning_core::{Error, Result};
use http::StatusCode;
use http::header::ETAG;
use object_store::Attribute;
use object_store::multipart::PartId;

use super::read::{body, get, modified};
use super::store::{AZURE, Cloud, path_of, quoted};
use super::write::{Source, attributes, check_plain, find_source, take};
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

pub(super) async fn begin_upload(cloud: &Cloud, request: &Request) -> Result<Response> {
    check_plain(cloud, &request.headers, false)?;
    let (path, mut attributes) = (path_of(&request.key)?, attributes(&request.headers)?);
    if cloud.title == AZURE {
        // Azure takes them with the list of blocks, where the library has no place for them. Most clients
        // send a content type unasked, so that alone is dropped.
        attributes.remove(&Attribute::ContentType);
        if !attributes.is_empty() {
            return Err(cloud.lacks("metadata or stored headers in a multipart upload"));
        }
    }
    let id = cloud.call(cloud.store.create_multipart_opts(&path, attributes.into())).await?;
    Ok(Response::xml(Writer::document("InitiateMultipartUploadResult", |xml| {
        xml.text("Bucket", &request.bucket).text("Key", &request.key);
        xml.text("UploadId", format_args!("{:016x}.{}", fastrand::u64(..), to_text(&id)));
    })))
}

pub(super) async fn put_part(cloud: &Cloud, mut request: Request) -> Result<Response> {
    let source = Source::of(request.take_body());
    Ok(Response::empty(StatusCode::OK).with(ETAG, store_part(cloud, &request, source).await?))
}

pub(super) async fn copy_part(cloud: &Cloud, request: &Request) -> Result<Response> {
    let meta = find_source(cloud, &request.headers).await?.meta;
    let range = request.copy_source_range(meta.size)?;
    let source = Source::new(range.end - range.start, body(get(cloud, &meta, range).await?));
    Ok(Response::xml(xml::copied(
        "CopyPartResult",
        modified(&meta),
        &store_part(cloud, request, source).await?,
    )))
}

/// Gives the part's ETag.
async fn store_part(cloud: &Cloud, request: &Request, mut source: Source) -> Result<String> {
    let (path, id, number) = (path_of(&request.key)?, upload_id(request)?, request.part_number()?);
    let length = source.length;
    let (payload, _held) = take(cloud, &mut source, length).await?;
    let part = cloud.call(cloud.store.put_part(&path, &id, number as usize - 1, payload)).await?;
    Ok(format!("\"{}{PART_MARK}\"", to_text(&part.content_id)))
}

pub(super) async fn complete_upload(cloud: &Cloud, request: &Request) -> Result<Response> {
    check_plain(cloud, &request.headers, false)?;
    let (path, id) = (path_of(&request.key)?, upload_id(request)?);
    let mut parts = Vec::new();
    for (expected, xml::Part { number, etag }) in (1..).zip(xml::parts(request.document())?) {
        if number != expected {
            return Err(cloud.lacks("gaps in the numbers of an upload's parts"));
        }
        let content_id = etag.trim_matches('"').strip_suffix(PART_MARK).and_then(from_text);
        let invalid = || Error::new(400, "InvalidPart", format!("Part {number} has another ETag."));
        parts.push(PartId { content_id: content_id.ok_or_else(invalid)? });
    }
    let stored = cloud.call(cloud.store.complete_multipart(&path, &id, parts)).await?;
    Ok(Response::xml(Writer::document("CompleteMultipartUploadResult", |xml| {
        xml.text("Bucket", &request.bucket)
            .text("Key", &request.key)
            .text("ETag", quoted(stored.e_tag.as_deref()));
    })))
}

pub(super) async fn abort_upload(cloud: &Cloud, request: &Request) -> Result<Response> {
    cloud.call(cloud.store.abort_multipart(&path_of(&request.key)?, &upload_id(request)?)).await?;
    Ok(Response::empty(StatusCode::NO_CONTENT))
}
