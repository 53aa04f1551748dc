//! A request's body, within a limit.

use std::time::Duration;

use awning_core::{Error, json};
use axum::body::{Body, Bytes};
use futures::TryStreamExt;
use serde::de::DeserializeOwned;

const SILENCE: Duration = Duration::from_secs(60);
pub(crate) const MAX_JSON: (u64, &str) = (1 << 20, "the limit for JSON");

/// A body that says it is too long is refused unread.
pub(crate) async fn read_body(body: Body, (limit, name): (u64, &str)) -> Result<Bytes, Error> {
    let mut least = axum::body::HttpBody::size_hint(&body).lower();
    let (mut chunks, mut whole) = (body.into_data_stream(), Vec::new());
    while least <= limit {
        let next = tokio::time::timeout(SILENCE, chunks.try_next()).await.ok().and_then(Result::ok);
        let next = next.ok_or_else(|| Error::invalid("the body was cut short, or stopped coming"))?;
        let Some(chunk) = next else { return Ok(whole.into()) };
        whole.extend_from_slice(&chunk);
        least = whole.len() as u64;
    }
    Err(Error::too_large(format!("the body is longer than {name}, which is {limit} bytes")))
}

pub(crate) async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Error> {
    json::parse(&read_body(body, MAX_JSON).await?)
}
