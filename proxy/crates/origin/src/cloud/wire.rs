//! Carries the library's requests over the origin's own connections, and makes S3's errors of their failures.
//!
//! The library hides a reply's status, alters keys in listings, and repeats URLs in its errors. So each call
//! is watched, and what the store really said is taken from here.

use std::cell::RefCell;
use std::sync::Arc;

use async_trait::async_trait;
use awning_core::{Error, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, Method, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use parking_lot::Mutex;

use super::Cloud;
use crate::remote::Line;
use crate::xml;

tokio::task_local! {
    /// The last reply to the call in hand: its refusal, or its body if that is a listing.
    static REPLY: RefCell<Result<Bytes>>;
}

fn note(reply: Result<Bytes>) {
    let _ = REPLY.try_with(|last| last.replace(reply));
}

#[derive(Clone)]
pub(super) struct Wire(pub(super) Arc<Line>);

impl std::fmt::Debug for Wire {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Wire")
    }
}

impl HttpConnector for Wire {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Wire {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.exchange(request).await.map_err(|error| {
            note(Err(error.clone()));
            // Of this kind, the library repeats only what is safe to repeat.
            HttpError::new(HttpErrorKind::Interrupted, error)
        })
    }
}

impl Wire {
    async fn exchange(&self, mut request: HttpRequest) -> Result<HttpResponse> {
        let query = request.uri().query().unwrap_or_default();
        let is_listing = query.split('&').any(|it| it == "list-type=2" || it == "comp=list");
        if matches!(*request.method(), Method::GET | Method::HEAD) && query.is_empty() {
            // Or GCS would unpack an object that is stored with gzip encoding.
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let mut reply = self.0.send(request.map(|body| body.map_err(Error::internal).boxed_unsync())).await?;
        let body = if reply.status.is_success() && !is_listing {
            note(Ok(Bytes::new()));
            // The lock only makes it `Sync`.
            let body = Mutex::new(reply.body);
            let frames =
                stream::poll_fn(move |context| body.lock().poll_next_unpin(context)).map_ok(Frame::data);
            HttpResponseBody::new(StreamBody::new(
                frames.map_err(|it| HttpError::new(HttpErrorKind::Interrupted, it)),
            ))
        } else {
            let document = reply.bytes().await?;
            let error = || xml::error(reply.status, &reply.headers, &document);
            note(if reply.status.is_success() { Ok(document.clone()) } else { Err(error()) });
            document.into()
        };
        let mut response = HttpResponse::new(body);
        *response.status_mut() = reply.status;
        *response.headers_mut() = reply.headers;
        Ok(response)
    }
}

/// The innermost cause, which holds no URL.
pub(super) fn cause(error: &object_store::Error) -> String {
    let first: &dyn std::error::Error = error;
    std::iter::successors(Some(first), |error| error.source()).last().unwrap_or(first).to_string()
}

impl Cloud {
    pub(super) async fn call<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        Ok(self.call_for_listing(call).await?.0)
    }

    pub(super) async fn call_for_listing<T>(
        &self,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> Result<(T, Bytes)> {
        let watched = async { (call.await, REPLY.with(|last| last.replace(Ok(Bytes::new())))) };
        match REPLY.scope(Ok(Bytes::new()).into(), watched).await {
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
