//! The routes under `/policy`.

use std::collections::BTreeMap;

use awning_core::{Error, blocking, json};
use awning_node::policy::{PolicyStatus, ShadowStatus};
use awning_wasm::{Given, Module, Policy, builtin};
use axum::Json;
use axum::extract::{Query, Request, State};
use axum::http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Admin;
use crate::body::read_body;
use crate::failure::Answer;
use crate::state::Shared;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    /// Without it, the parameters change in the policy that is in force.
    name: Option<String>,
    params: Option<Given>,
}

/// The policy that a request gives: a module with parameters in the query, or a name in JSON.
async fn requested(admin: &Admin, request: Request) -> Result<Policy, Error> {
    let (head, body) = request.into_parts();
    let Query(query) = Query::<BTreeMap<String, String>>::try_from_uri(&head.uri)
        .map_err(|error| Error::invalid(error.body_text()))?;
    let mut params: Given = query.into_iter().map(|(name, value)| (name, value.into())).collect();
    let (body, active) =
        (read_body(body, (admin.max_module, "--max-module")).await?, admin.node.policies.in_force());
    let is_json = match head.headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes()) {
        Some(b"application/wasm") => false,
        Some(kind) if kind.starts_with(b"application/json") => true,
        _ => body.iter().take(8).any(|&byte| byte == b'{'),
    };
    blocking(move || {
        if !is_json {
            return Module::compile(&body)
                .and_then(|module| Policy::new(module).with(&params))
                .map_err(Error::from);
        }
        let named: Named = json::parse(&body)?;
        let base = match (named.name, active) {
            (Some(name), _) => Policy::new(builtin(&name)?),
            (None, Some(active)) if named.params.is_some() => active,
            (None, _) => {
                return Err(Error::invalid("give the name of a built-in policy, or send a .wasm file"));
            }
        };
        params.extend(named.params.unwrap_or_default());
        base.with(&params).map_err(Error::from)
    })
    .await
}

pub(crate) async fn show(State(admin): Shared) -> Json<PolicyStatus> {
    Json(admin.node.policies.status())
}

pub(crate) async fn set(State(admin): Shared, request: Request) -> Answer<PolicyStatus> {
    Ok(Json(admin.node.policies.set(requested(&admin, request).await?).await?))
}

pub(crate) async fn roll_back(State(admin): Shared) -> Answer<PolicyStatus> {
    Ok(Json(admin.node.policies.roll_back().await?))
}

pub(crate) async fn set_shadow(State(admin): Shared, request: Request) -> Answer<Option<ShadowStatus>> {
    Ok(Json(admin.node.policies.set_shadow(requested(&admin, request).await?).await?))
}

pub(crate) async fn stop_shadow(State(admin): Shared) -> Json<Value> {
    admin.node.policies.stop_shadow();
    Json(json!({}))
}

pub(crate) async fn list() -> Answer<Value> {
    let describe = |name| {
        let module = builtin(name)?;
        Ok(json!({
            "name": module.name, "summary": module.summary, "sha256": module.sha256, "parameters": module.parameters,
            "eviction": module.evicts(), "sampling": module.samples(), "grouping": module.groups(),
        }))
    };
    Ok(Json(blocking(move || awning_wasm::builtin_names().into_iter().map(describe).collect()).await?))
}
