//! `/invalidate` and `/warm`.

use std::sync::Arc;
use std::time::Duration;

use awning_core::{Error, json};
use awning_node::WarmProgress;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::body::read_json;
use crate::failure::{Answer, Failure};
use crate::state::Shared;

const LINES: &str = "application/x-ndjson";
const PROGRESS_EVERY: Duration = Duration::from_millis(200);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Place {
    bucket: String,
    #[serde(default)]
    prefix: String,
}

async fn place(body: Body) -> Result<Place, Error> {
    let place: Place = read_json(body).await?;
    awning_core::check_bucket_name(&place.bucket).map(|()| place)
}

pub(crate) async fn invalidate(State(admin): Shared, body: Body) -> Answer<Value> {
    let Place { bucket, prefix } = place(body).await?;
    Ok(Json(json!({ "invalidated": admin.node.invalidate(bucket, prefix).await? })))
}

/// Warming stops when the caller hangs up.
pub(crate) async fn warm(State(admin): Shared, headers: HeaderMap, body: Body) -> Result<Response, Failure> {
    let (Place { bucket, prefix }, progress) =
        (place(body).await?, Arc::new(Mutex::new(WarmProgress::default())));
    let shared = progress.clone();
    let work = async move { awning_node::warm(&admin.node, &bucket, &prefix, &shared).await }.boxed();
    if headers.get(ACCEPT).is_none_or(|kind| kind != LINES) {
        work.await?;
        return Ok(Json(progress.lock().clone()).into_response());
    }
    let lines = stream::unfold(Some(work), move |work| {
        let progress = progress.clone();
        async move {
            let mut work = work?;
            let (line, work) = match tokio::time::timeout(PROGRESS_EVERY, &mut work).await {
                Ok(Err(error)) => (json::error(&error), None),
                outcome => (json!(*progress.lock()).to_string(), outcome.is_err().then_some(work)),
            };
            Some((Ok::<_, Error>(line + "\n"), work))
        }
    });
    Ok(([(CONTENT_TYPE, LINES)], Body::from_stream(lines)).into_response())
}
