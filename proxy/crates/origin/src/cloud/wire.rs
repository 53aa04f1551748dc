//! Carries the library's requests over the origin's own connections.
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
use http::{HeaderValue, Method};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
    HttpService,
};
use parking_lot::Mutex;

use crate::remote::Line;
use crate::xml;

tokio::task_local! {
    /// The last reply to the call in hand: its refusal, or its body if that is a listing.
    static REPLY: RefCell<Result<Bytes>>;
}

fn note(reply: Result<Bytes>) {
    let _ = REPLY.try_with(|last| last.replace(reply));
}

/// A call's outcome, with the last reply to it.
pub(super) async fn watch<T>(call: impl Future<Output = T>) -> (T, Result<Bytes>) {
    let watched = async { (call.await, REPLY.with(|last| last.replace(Ok(Bytes::new())))) };
    REPLY.scope(Ok(Bytes::new()).into(), watched).await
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
