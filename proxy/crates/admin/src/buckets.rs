//! `POST /buckets`, which only the admin socket has.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::body::read_json;
use crate::failure::Answer;
use crate::state::Shared;

pub(crate) async fn add(State(admin): Shared, body: Body) -> Answer<Value> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Wanted {
        url: String,
    }
    let Wanted { url } = read_json(body).await?;
    let (bucket, path) = admin.added.add(&url).await?;
    Ok(Json(json!({ "bucket": bucket, "path": path })))
}
