//! The admin port: the dashboard, health, metrics, status, the policy, and the cache's contents.

mod cache;
mod dashboard;
mod metrics;
mod policy;

use std::sync::Arc;

pub use self::metrics::Metrics;
use awning_core::{Error, refuse_web_pages};
use awning_engine::training::{Caller, Route};
use awning_engine::{Engine, json};
use axum::Json;
pub use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const SILENCE: std::time::Duration = std::time::Duration::from_secs(60);
const MAX_JSON: (u64, &str) = (1 << 20, "the limit for JSON");

pub struct Admin {
    pub engine: Arc<Engine>,
    pub metrics: Metrics,
    pub token: Option<String>,
    /// Whether a port without a token is open to all, and not only to programs on this machine.
    pub allow_anonymous: bool,
    pub max_module: u64,
}

type Shared = State<Arc<Admin>>;

impl Admin {
    pub fn router(self) -> Router {
        let admin = Arc::new(self);
        Router::new()
            .route("/status", get(status))
            .route("/policy", get(policy::show).put(policy::set))
            .route("/policy/rollback", post(policy::roll_back))
            .route("/policy/shadow", put(policy::set_shadow).delete(policy::stop_shadow))
            .route("/policies", get(policy::list))
            .route("/invalidate", post(cache::invalidate))
            .route("/warm", post(cache::warm))
            .route("/jobs/{name}", get(show_job).delete(delete_job))
            .route("/jobs/{name}/params", put(set_job_params))
            .route_layer(middleware::from_fn_with_state(admin.clone(), guard))
            .merge(dashboard::routes())
            .route("/healthz", get(async || "ok\n"))
            .route("/metrics", get(metrics::scrape))
            .fallback(async || {
                Failure(Error::new(404, "NotFound", "no such route; try /status, /policy or /metrics"))
            })
            .method_not_allowed_fallback(async || {
                Failure(Error::new(405, "MethodNotAllowed", "the route has no such method"))
            })
            .with_state(admin)
    }
}

struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (
            self.0.status(),
            self.0.headers().clone(),
            [(CONTENT_TYPE, "application/json")],
            json::error(&self.0),
        )
            .into_response()
    }
}

type Answer<T> = Result<Json<T>, Failure>;

async fn guard(State(admin): Shared, request: Request, next: Next) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let given = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let given = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    match &admin.token {
        // Hashes, so that not even the length shows in the time taken.
        Some(token) if !bool::from(Sha256::digest(token).ct_eq(&Sha256::digest(given))) => {
            let error =
                Error::new(401, "Unauthorized", "send the proxy's AWNING_ADMIN_TOKEN as a bearer token");
            return Err(error
                .with_headers(HeaderMap::from_iter([(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]))
                .into());
        }
        None if !admin.allow_anonymous => refuse_web_pages(&head, None)?,
        _ => {}
    }
    Ok(next.run(Request::from_parts(head, body)).await)
}

/// A body that says it is too long is refused unread.
async fn read_body(body: Body, (limit, name): (u64, &str)) -> Result<Bytes, Error> {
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

async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Error> {
    json::parse(&read_body(body, MAX_JSON).await?)
}

async fn status(State(admin): Shared) -> Answer<Value> {
    Ok(Json(admin.engine.status().await?))
}

async fn show_job(State(admin): Shared, Path(name): Path<String>) -> Answer<Value> {
    Ok(Json(awning_engine::blocking(move || admin.engine.job_details(&name)).await?))
}

async fn delete_job(State(admin): Shared, Path(name): Path<String>) -> Answer<Value> {
    admin.engine.delete_job(name.clone()).await?;
    Ok(Json(json!({ "deleted": name })))
}

async fn set_job_params(
    State(admin): Shared,
    Path(job): Path<String>,
    body: Body,
) -> Result<impl IntoResponse, Failure> {
    let (operator, body) = (Caller { id: "", buckets: None }, read_body(body, MAX_JSON).await?);
    Ok((
        [(CONTENT_TYPE, "application/json")],
        admin.engine.train(&operator, Route::Params { job }, body).await?.body,
    ))
}
