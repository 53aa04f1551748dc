//! Reads. Conditions are judged on the very reply whose bytes are passed on, so versions never mix.

use awning_core::{Error, ErrorKind, Op, RangeSpec, Result};
use futures::{StreamExt, TryStreamExt};
use http::header::{self, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use object_store::path::Path;
use object_store::{Attribute, Attributes, GetOptions, GetRange, GetResult, ObjectMeta};

use super::store::{Cloud, path_of, quoted};
use super::wire::cause;
use crate::answer::answer_read;
use crate::{ByteStream, Request, Response};

pub(super) const METADATA: &str = "x-amz-meta-";
pub(super) const ATTRIBUTES: [(HeaderName, Attribute); 5] = [
    (header::CONTENT_TYPE, Attribute::ContentType),
    (header::CONTENT_ENCODING, Attribute::ContentEncoding),
    (header::CONTENT_LANGUAGE, Attribute::ContentLanguage),
    (header::CONTENT_DISPOSITION, Attribute::ContentDisposition),
    (header::CACHE_CONTROL, Attribute::CacheControl),
];

pub(super) fn modified(meta: &ObjectMeta) -> u64 {
    meta.last_modified.timestamp().try_into().unwrap_or(0)
}

pub(super) fn body(found: GetResult) -> ByteStream {
    found.into_stream().map_err(|error| Error::unavailable(cause(&error))).boxed()
}

fn headers(attributes: &Attributes) -> HeaderMap {
    let header = |(attribute, value): (&Attribute, &object_store::AttributeValue)| {
        let name = match attribute {
            Attribute::Metadata(name) => HeaderName::try_from(format!("{METADATA}{name}")).ok()?,
            _ => ATTRIBUTES.into_iter().find(|(_, known)| known == attribute)?.0,
        };
        Some((name, HeaderValue::from_str(value).ok()?))
    };
    attributes.iter().filter_map(header).collect()
}

/// What a GET asks of the store, if that can be told without knowing the object.
fn first_guess(request: &Request) -> Option<GetOptions> {
    let range = match RangeSpec::from_headers(&request.headers) {
        None => None,
        Some(RangeSpec::From { first, last: Some(last) }) => {
            Some(GetRange::Bounded(first..last.checked_add(1)?))
        }
        Some(RangeSpec::From { first, last: None }) => Some(GetRange::Offset(first)),
        Some(RangeSpec::Suffix(_)) => return None,
    };
    let known = request.headers.get(IF_NONE_MATCH).filter(|_| !request.headers.contains_key(IF_MATCH));
    let known = known.and_then(|it| it.to_str().ok()).filter(|it| it.starts_with('"') && !it.contains(','));
    let options = GetOptions { range, if_none_match: known.map(str::to_owned), ..GetOptions::default() };
    (request.op == Op::GetObject).then_some(options)
}

pub(super) async fn head(cloud: &Cloud, path: &Path) -> Result<GetResult> {
    cloud.call(cloud.store.get_opts(path, GetOptions { head: true, ..GetOptions::default() })).await
}

/// These bytes of the version that `head` found.
pub(super) async fn get(cloud: &Cloud, meta: &ObjectMeta, range: std::ops::Range<u64>) -> Result<GetResult> {
    let options =
        GetOptions { range: Some(range.into()), if_match: meta.e_tag.clone(), ..GetOptions::default() };
    let found = cloud.call(cloud.store.get_opts(&meta.location, options)).await?;
    if found.meta.e_tag == meta.e_tag { Ok(found) } else { Err(Error::precondition("If-Match")) }
}

pub(super) async fn read(cloud: &Cloud, request: &Request) -> Result<Response> {
    let path = path_of(&request.key)?;
    let guessed = match first_guess(request) {
        Some(options) => match cloud.call(cloud.store.get_opts(&path, options)).await {
            Ok(found) => Some(found),
            Err(error) if error.status() == StatusCode::NOT_MODIFIED => {
                let etag = request.headers.get(IF_NONE_MATCH).map(HeaderValue::as_bytes).unwrap_or_default();
                return Ok(Response::empty(StatusCode::NOT_MODIFIED).with(header::ETAG, etag));
            }
            // The range may be past the end, which only the object's size can tell.
            Err(error) if error.kind() == ErrorKind::OutOfRange || error.code() == "BadGateway" => None,
            Err(error) => return Err(error),
        },
        None => None,
    };
    let has_body = guessed.is_some();
    let mut found = match guessed {
        Some(found) => found,
        None => head(cloud, &path).await?,
    };
    let meta = found.meta.clone();
    let (mut response, range) =
        answer_read(request, meta.size, &quoted(meta.e_tag.as_deref()), modified(&meta))?;
    if response.status != StatusCode::NOT_MODIFIED {
        response.headers.extend(headers(&found.attributes));
    }
    if range.is_empty() {
        return Ok(response);
    }
    if !has_body || found.range != range {
        drop(found);
        found = get(cloud, &meta, range).await.map_err(|error| match error.kind() {
            ErrorKind::Changed => Error::unavailable("The object changed while it was read."),
            _ => error,
        })?;
    }
    Ok(Response { body: body(found), ..response })
}
