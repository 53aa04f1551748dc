//! Shows a prefix of a store's bucket as a whole bucket of another name. No request reaches outside the prefix.

use awning_core::{Error, Op, Result, check_confined, encode_path};
use futures::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::{HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;

use crate::xml::{self, Writer};
use crate::{Request, Response, copy_source};

const DELETES_AT_ONCE: usize = 32;
/// The parameters of a listing that are keys, beside its prefix.
const MARKERS: [&str; 3] = ["start-after", "marker", "key-marker"];
/// The elements of a reply that are keys, or the beginnings of keys.
const KEYS: [&str; 7] = ["Key", "Prefix", "StartAfter", "Marker", "NextMarker", "KeyMarker", "NextKeyMarker"];

/// The store behind a scope, which takes its own names of buckets and keys.
pub(crate) trait Unscoped: Sync {
    fn send_as_is(&self, request: Request) -> impl Future<Output = Result<Response>> + Send;
}

pub(crate) struct Scope {
    /// As clients know it.
    pub(crate) name: String,
    pub(crate) bucket: String,
    /// Empty, or ends in a slash.
    pub(crate) prefix: String,
}

fn is_listing(op: Op) -> bool {
    matches!(op, Op::ListObjects | Op::ListObjectsV2 | Op::ListObjectVersions | Op::ListMultipartUploads)
}

impl Scope {
    pub(crate) async fn send(&self, store: &impl Unscoped, request: Request) -> Result<Response> {
        match request.op {
            Op::CreateBucket => Err(Error::new(409, "BucketAlreadyOwnedByYou", "The bucket exists already.")),
            Op::GetBucketLocation => Ok(Response::xml(Writer::document("LocationConstraint", |_| {}))),
            Op::DeleteObjects => self.delete_listed(store, &request).await,
            op if request.key.is_empty() && !is_listing(op) && op != Op::HeadBucket => {
                Err(Error::not_implemented(format!(
                    "{} stands for a place in another store, so it has no {}.",
                    self.name,
                    op.name()
                )))
            }
            _ => self.forward(store, request).await,
        }
    }

    async fn forward(&self, store: &impl Unscoped, request: Request) -> Result<Response> {
        let (op, key) = (request.op, request.key.clone());
        let is_encoded = request.param("encoding-type") == Some("url");
        let outcome = store.send_as_is(self.enter(request)?).await;
        let mut response = outcome.map_err(|error| self.leave_error(&error, &key))?;
        if !is_listing(op)
            && !matches!(op, Op::CreateMultipartUpload | Op::CompleteMultipartUpload | Op::ListParts)
        {
            return Ok(response);
        }
        let document =
            xml::rewrite(&response.bytes().await?, |element, text| self.leave(element, text, is_encoded))?;
        response.headers.insert(CONTENT_LENGTH, document.len().into());
        Ok(Response::new(StatusCode::OK, response.headers, document.into()))
    }

    fn key(&self, key: &str) -> Result<String> {
        // Some stores resolve it, and would leave the prefix or the bucket.
        check_confined(key)
            .map_err(|_| Error::invalid(format!("A key in {} cannot have '..'.", self.name)))?;
        Ok(format!("{}{key}", self.prefix))
    }

    fn enter(&self, mut request: Request) -> Result<Request> {
        request.bucket.clone_from(&self.bucket);
        if !request.key.is_empty() {
            request.key = self.key(&request.key)?;
        }
        if request.headers.contains_key("x-amz-copy-source") {
            let (source, version) = copy_source(&request.headers)?;
            request.set_copy_source(&self.bucket, &self.key(source.key())?, version.as_deref())?;
        }
        if !is_listing(request.op) || self.prefix.is_empty() {
            return Ok(request);
        }
        request
            .query
            .retain(|(name, value)| !value.is_empty() || (name != "prefix" && !MARKERS.contains(&&**name)));
        let is_whole = request.param("prefix").is_none();
        let has_marker = MARKERS.iter().any(|name| request.param(name).is_some());
        if is_whole {
            request.query.push(("prefix".into(), String::new()));
        }
        // An object that is named just as the prefix would have no key.
        match request.op {
            Op::ListObjectsV2 if is_whole && !has_marker => {
                request.query.push(("start-after".into(), String::new()))
            }
            Op::ListObjects if is_whole && !has_marker => {
                request.query.push(("marker".into(), String::new()))
            }
            _ => {}
        }
        for (_, value) in
            request.query.iter_mut().filter(|(name, _)| name == "prefix" || MARKERS.contains(&&**name))
        {
            *value = self.key(value)?;
        }
        Ok(request)
    }

    /// An element's new text, if it changes.
    fn leave(&self, element: &str, text: &str, is_encoded: bool) -> Option<String> {
        match element {
            "Name" | "Bucket" => Some(self.name.clone()),
            "Location" => Some(String::new()),
            _ if !KEYS.contains(&element) => None,
            _ if is_encoded => {
                let key = percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
                key.strip_prefix(&self.prefix).map(|key| encode_path(key).to_string())
            }
            _ => text.strip_prefix(&self.prefix).map(str::to_owned),
        }
    }

    fn leave_error(&self, error: &Error, key: &str) -> Error {
        let bare = Error::new(error.status().as_u16(), error.code().to_owned(), error.message());
        let bare = bare.of_kind(error.kind()).with_headers(error.headers().clone());
        error.details().iter().fold(bare, |error, (name, value)| match name.as_str() {
            "Key" => error.with(name, key),
            "BucketName" => error.with(name, &self.name),
            "Resource" => error,
            _ => error.with(name, value),
        })
    }

    /// One by one, since the keys of the list would have to be changed under its checksum.
    async fn delete_listed(&self, store: &impl Unscoped, request: &Request) -> Result<Response> {
        let list = xml::Delete::parse(request.document())?;
        let delete = async |xml::Keyed { key, version, etag }| {
            let mut request = Request::new(Op::DeleteObject, &self.name, &key);
            request.query.extend(version.map(|id| ("versionId".to_owned(), id)));
            let outcome = match etag.map(HeaderValue::try_from).transpose() {
                Ok(etag) if !key.is_empty() => {
                    request.headers.extend(etag.map(|etag| (http::header::IF_MATCH, etag)));
                    self.forward(store, request).await.map(drop)
                }
                _ => Err(Error::invalid("The key is empty, or its ETag is not valid.")),
            };
            (key, outcome)
        };
        let deletes: Vec<_> = list.objects.into_iter().map(delete).collect();
        let outcomes: Vec<_> = stream::iter(deletes).buffered(DELETES_AT_ONCE).collect().await;
        Ok(Response::xml(xml::deleted(outcomes, list.quiet)))
    }
}
