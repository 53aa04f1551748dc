//! The routes under `/jobs`, and `/scores`.

use awning_core::Error;
use awning_jobs::{Caller, Route};
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use futures::stream;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::body::{MAX_JSON, read_body};
use crate::failure::{Answer, Failure};
use crate::state::Shared;

pub(crate) async fn show(State(admin): Shared, Path(name): Path<String>) -> Answer<Value> {
    Ok(Json(admin.node.jobs.details(&name).await?))
}

/// A browser cannot put a name such as `..` in a path.
fn job_in_query(uri: &Uri) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Named {
        job: String,
    }
    let Query(Named { job }) = Query::try_from_uri(uri).map_err(|error| Error::invalid(error.body_text()))?;
    Ok(job)
}

pub(crate) async fn show_by_query(admin: Shared, uri: Uri) -> Answer<Value> {
    show(admin, Path(job_in_query(&uri)?)).await
}

pub(crate) async fn scores(State(admin): Shared, uri: Uri) -> Result<impl IntoResponse, Failure> {
    let name = job_in_query(&uri)?;
    let pieces = admin.node.jobs.scores(&name).await?;
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], Body::from_stream(stream::iter(pieces))))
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
