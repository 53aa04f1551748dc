//! The routes under `/jobs`.

use awning_core::blocking;
use awning_jobs::{Caller, Route};
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::body::{MAX_JSON, read_body};
use crate::failure::{Answer, Failure};
use crate::state::Shared;

pub(crate) async fn show(State(admin): Shared, Path(name): Path<String>) -> Answer<Value> {
    Ok(Json(blocking(move || admin.node.jobs.details(&name)).await?))
}

pub(crate) async fn delete(State(admin): Shared, Path(name): Path<String>) -> Answer<Value> {
    admin.node.jobs.delete(name.clone()).await?;
    Ok(Json(json!({ "deleted": name })))
}

pub(crate) async fn set_params(
    State(admin): Shared,
    Path(job): Path<String>,
    body: Body,
) -> Result<impl IntoResponse, Failure> {
    let (operator, body) = (Caller { id: "", buckets: None }, read_body(body, MAX_JSON).await?);
    Ok((
        [(CONTENT_TYPE, "application/json")],
        admin.node.train(&operator, Route::Params { job }, body).await?.body,
    ))
}
