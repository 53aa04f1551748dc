//! The routes, and who may use them.

use std::sync::Arc;

use awning_core::{Error, refuse_web_pages};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde_json::Value;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::failure::{Answer, Failure};
use crate::state::Shared;
use crate::{Admin, buckets, cache, dashboard, jobs, metrics, policy};

impl Admin {
    /// The routes of the admin port, and those of the admin socket, whose callers are the proxy's own user.
    pub fn routers(self) -> (Router, Router) {
        let admin = Arc::new(self);
        let of_port = Router::new()
            .route("/status", get(status))
            .route("/policy", get(policy::show).put(policy::set))
            .route("/policy/rollback", post(policy::roll_back))
            .route("/policy/shadow", put(policy::set_shadow).delete(policy::stop_shadow))
            .route("/policies", get(policy::list))
            .route("/invalidate", post(cache::invalidate))
            .route("/warm", post(cache::warm))
            .route("/jobs", get(jobs::show_by_query))
            .route("/scores", get(jobs::scores))
            .route("/jobs/{name}", get(jobs::show).delete(jobs::delete))
            .route("/jobs/{name}/params", put(jobs::set_params))
            .route_layer(middleware::from_fn_with_state(admin.clone(), guard))
            .merge(dashboard::routes())
            .route("/healthz", get(health))
            .route("/metrics", get(metrics::scrape))
            .fallback(async || {
                Failure(Error::new(404, "NotFound", "no such route; try /status, /policy or /metrics"))
            })
            .method_not_allowed_fallback(async || {
                Failure(Error::new(405, "MethodNotAllowed", "the route has no such method"))
            });
        let of_socket = of_port.clone().route("/buckets", post(buckets::add));
        (of_port.with_state(admin.clone()), of_socket.with_state(admin))
    }
}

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

async fn status(State(admin): Shared) -> Answer<Value> {
    let mut status = awning_node::status(&admin.node).await?;
    status["endpoint"] = admin.endpoint.as_str().into();
    status["origin"] = admin.origin.as_str().into();
    Ok(Json(status))
}

async fn health(State(admin): Shared) -> Result<&'static str, Failure> {
    admin.node.check_health().map_err(|error| Error::unavailable(error.message()))?;
    Ok("ok\n")
}
