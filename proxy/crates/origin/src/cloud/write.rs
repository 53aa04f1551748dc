//! PUT, copy and delete.

use awning_core::{Conditions, Error, ErrorKind, Result, Verdict};
use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, StatusCode};
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, GetResult, MultipartUpload, ObjectStoreExt, PutMode, PutOptions, PutPayload,
    PutResult, UpdateVersion,
};
use tokio::sync::SemaphorePermit;

use super::read::{ATTRIBUTES, METADATA, body, get, head, modified};
use super::store::{Cloud, path_of, quoted};
use crate::{ByteStream, Payload, Request, Response, copy_source, xml};

/// The most bytes of uploads that are held at once, and so the largest part.
pub(super) const BUFFERS: u64 = 512 << 20;
/// A longer PUT is sent in parts of this size.
const PART: u64 = 32 << 20;

/// A body that is read in pieces of exact lengths.
pub(super) struct Source {
    pub(super) length: u64,
    stream: ByteStream,
    rest: Bytes,
}

impl Source {
    pub(super) fn new(length: u64, stream: ByteStream) -> Self {
        Self { length, stream, rest: Bytes::new() }
    }

    pub(super) fn of(payload: Payload) -> Self {
        match payload {
            Payload::Whole(bytes) => Self::new(bytes.len() as u64, stream::iter([Ok(bytes)]).boxed()),
            Payload::Stream { length, bytes, .. } => Self::new(length, bytes.into_inner()),
        }
    }
}

pub(super) fn attributes(headers: &HeaderMap) -> Result<Attributes> {
    let mut attributes = Attributes::new();
    for (name, value) in headers {
        let attribute = match name.as_str().strip_prefix(METADATA) {
            Some(name) => Some(Attribute::Metadata(name.to_owned().into())),
            None => ATTRIBUTES.into_iter().find(|(known, _)| known == name).map(|(_, attribute)| attribute),
        };
        if let Some(attribute) = attribute {
            let value =
                value.to_str().map_err(|_| Error::invalid(format!("{name} must be ASCII in this store.")))?;
            attributes.insert(attribute, value.to_owned().into());
        }
    }
    Ok(attributes)
}

/// The next `length` bytes, with the right to hold them.
pub(super) async fn take<'a>(
    cloud: &'a Cloud,
    source: &mut Source,
    length: u64,
) -> Result<(PutPayload, SemaphorePermit<'a>)> {
    if length > BUFFERS {
        return Err(Error::new(
            400,
            "EntityTooLarge",
            format!("A part for {} may have 512 MiB.", cloud.title),
        ));
    }
    let permit = cloud.buffers.acquire_many((length >> 10) as u32).await.map_err(Error::internal)?;
    let mut pieces = Vec::new();
    let mut left = length as usize;
    while left > 0 {
        if !source.rest.has_remaining() {
            source.rest =
                source.stream.try_next().await?.ok_or_else(|| Error::invalid("The body ended early."))?;
        }
        pieces.push(source.rest.split_to(left.min(source.rest.len())));
        left -= pieces[pieces.len() - 1].len();
    }
    Ok((pieces.into_iter().collect(), permit))
}

/// Fails for what a write asks that would otherwise be dropped in silence.
pub(super) fn check_plain(cloud: &Cloud, headers: &HeaderMap, takes_conditions: bool) -> Result<()> {
    let is_beyond = |name: &&http::HeaderName| match name.as_str() {
        "if-match" | "if-none-match" => !takes_conditions,
        name => name == "x-amz-tagging" || name.starts_with("x-amz-object-lock"),
    };
    headers.keys().find(is_beyond).map_or(Ok(()), |name| Err(cloud.lacks(&format!("{name} in this request"))))
}

pub(super) async fn put(cloud: &Cloud, request: Request) -> Result<Response> {
    let Request { key, headers, body, .. } = request;
    let stored = store(cloud, &path_of(&key)?, Source::of(body), attributes(&headers)?, &headers).await?;
    Ok(Response::empty(StatusCode::OK).with(ETAG, quoted(stored.e_tag.as_deref())))
}

async fn store(
    cloud: &Cloud,
    path: &Path,
    mut source: Source,
    attributes: Attributes,
    headers: &HeaderMap,
) -> Result<PutResult> {
    let length = source.length;
    check_plain(cloud, headers, length <= PART)?;
    if length <= PART {
        let mode = mode(cloud, path, headers).await?;
        let (payload, _held) = take(cloud, &mut source, length).await?;
        // An empty body, too, is refused at its end if its checksum is wrong.
        source.stream.try_next().await?;
        return cloud
            .call(cloud.store.put_opts(path, payload, PutOptions { mode, attributes, ..Default::default() }))
            .await;
    }
    let mut upload = cloud.call(cloud.store.put_multipart_opts(path, attributes.into())).await?;
    let outcome = send_parts(cloud, &mut *upload, source).await;
    if outcome.is_err() {
        let _ = cloud.call(upload.abort()).await;
    }
    outcome
}

async fn send_parts(
    cloud: &Cloud,
    upload: &mut dyn MultipartUpload,
    mut source: Source,
) -> Result<PutResult> {
    for start in (0..source.length).step_by(PART as usize) {
        let length = PART.min(source.length - start);
        let (payload, _held) = take(cloud, &mut source, length).await?;
        cloud.call(upload.put_part(payload)).await?;
    }
    cloud.call(upload.complete()).await
}

async fn mode(cloud: &Cloud, path: &Path, headers: &HeaderMap) -> Result<PutMode> {
    match headers.get(IF_NONE_MATCH) {
        Some(any) if any == "*" && !headers.contains_key(IF_MATCH) => return Ok(PutMode::Create),
        Some(_) => return Err(cloud.lacks("If-None-Match other than a lone *")),
        None if !headers.contains_key(IF_MATCH) => return Ok(PutMode::Overwrite),
        None => {}
    }
    // GCS knows a version by its generation, and not by its ETag.
    let meta = head(cloud, path).await?.meta;
    Conditions::from_headers(headers).evaluate(quoted(meta.e_tag.as_deref()).as_bytes(), None)?;
    Ok(PutMode::Update(UpdateVersion { e_tag: meta.e_tag, version: meta.version }))
}

/// The headers of a copy's source, if it meets the conditions on it.
pub(super) async fn find_source(cloud: &Cloud, headers: &HeaderMap) -> Result<GetResult> {
    let (source, version) = copy_source(headers)?;
    if version.is_some_and(|version| version != "null") {
        return Err(cloud.lacks("versions"));
    }
    let found = head(cloud, &path_of(source.key())?).await?;
    let conditions = Conditions::from_values(|name| headers.get(format!("x-amz-copy-source-{name}")));
    match conditions.evaluate(quoted(found.meta.e_tag.as_deref()).as_bytes(), Some(modified(&found.meta)))? {
        Verdict::NotModified => Err(Error::precondition("x-amz-copy-source-If-None-Match")),
        _ => Ok(found),
    }
}

/// The store's own copy takes no conditions and keeps the metadata, so any other goes through the proxy.
pub(super) async fn copy(cloud: &Cloud, Request { key, headers, .. }: &Request) -> Result<Response> {
    let (path, source) = (path_of(key)?, find_source(cloud, headers).await?);
    let replaces = headers.get("x-amz-metadata-directive").is_some_and(|it| it == "REPLACE");
    let has_conditions = headers.keys().any(|name| name.as_str().contains("if-"));
    if replaces || has_conditions {
        let attributes = if replaces { attributes(headers)? } else { source.attributes };
        let size = source.meta.size;
        let bytes =
            if size == 0 { stream::empty().boxed() } else { body(get(cloud, &source.meta, 0..size).await?) };
        store(cloud, &path, Source::new(size, bytes), attributes, headers).await?;
    } else {
        check_plain(cloud, headers, false)?;
        cloud.call(cloud.store.copy(&source.meta.location, &path)).await?;
    }
    let meta = head(cloud, &path).await?.meta;
    // Azure may go on with a long copy after it has answered.
    if meta.size != source.meta.size {
        return Err(Error::unavailable(format!("{} has not finished the copy.", cloud.title)));
    }
    Ok(Response::xml(xml::copied("CopyObjectResult", modified(&meta), &quoted(meta.e_tag.as_deref()))))
}

pub(super) async fn delete(cloud: &Cloud, request: &Request) -> Result<Response> {
    check_plain(cloud, &request.headers, false)?;
    match cloud.call(cloud.store.delete(&path_of(&request.key)?)).await {
        Err(error) if error.kind() != ErrorKind::Missing || error.code() == "NoSuchBucket" => Err(error),
        _ => Ok(Response::empty(StatusCode::NO_CONTENT)),
    }
}
