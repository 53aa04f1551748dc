//! The policy commands that talk to a running proxy.

use anyhow::Result;
use awning_core::encode_query;
use http::Method;
use serde_json::{Value, json};

use crate::admin_client::{Args, Content};
use crate::output::{items, line, pairs, percent, plain, table};
use crate::values::given;

type Params = [(String, String)];

fn name_and_params(policy: &Value) -> String {
    let params = pairs(&policy["params"]);
    if params.is_empty() { plain(&policy["name"]) } else { format!("{} ({params})", plain(&policy["name"])) }
}

pub(crate) fn print_policy(policy: &Value) {
    line(format_args!(
        "Policy: {}, {}, generation {}",
        name_and_params(policy),
        plain(&policy["state"]),
        policy["generation"]
    ));
    if !policy["fault"].is_null() {
        line(format_args!("Fault:  {}", plain(&policy["fault"])));
    }
}

pub(crate) fn print_shadow(shadow: &Value) {
    let (name, would, does) =
        (name_and_params(shadow), percent(&shadow["hit_ratio"]), percent(&shadow["active_hit_ratio"]));
    match (&shadow["fault"], shadow["reads"].as_u64().unwrap_or(0)) {
        (Value::Null, 0) => line(format_args!("Shadow: {name} has seen no reads yet")),
        (Value::Null, reads) => line(format_args!(
            "Shadow: {name} would hit {would} of {reads} reads; the policy in force hit {does}"
        )),
        (fault, _) => line(format_args!("Shadow: {name} failed {}", plain(fault))),
    }
}

pub(super) fn print_parameters(parameters: &Value) {
    for it in items(parameters) {
        let [name, help, takes, default] =
            ["name", "help", "takes", "default"].map(|field| plain(&it[field]));
        line(format_args!("  {name}: {help} ({takes}; default {default})"));
    }
}

pub(super) async fn list(admin: &Args) -> Result<()> {
    admin.print(&admin.call(Method::GET, "/policies", Content::None).await?, |policies| {
        let row = |policy: &Value| {
            let defaults = items(&policy["parameters"])
                .iter()
                .map(|it| format!("{}={}", plain(&it["name"]), it["default"]));
            vec![plain(&policy["name"]), defaults.collect::<Vec<_>>().join(" "), plain(&policy["summary"])]
        };
        table(&["NAME", "PARAMETERS", "SUMMARY"], items(policies).iter().map(row));
    });
    Ok(())
}

pub(super) async fn show(admin: &Args) -> Result<()> {
    admin.print(&admin.call(Method::GET, "/policy", Content::None).await?, |policy| {
        print_policy(policy);
        line(format_args!("SHA-256: {}\n{}", plain(&policy["sha256"]), plain(&policy["summary"])));
        print_parameters(&policy["parameters"]);
    });
    Ok(())
}

async fn put(admin: &Args, path: &str, policy: Option<&str>, params: &Params) -> Result<Value> {
    let Some(module) = policy.map(super::load::read_file).transpose()?.flatten() else {
        return admin
            .call(Method::PUT, path, Content::Json(json!({"name": policy, "params": given(params)})))
            .await;
    };
    let query: Vec<_> = params
        .iter()
        .map(|(name, value)| format!("{}={}", encode_query(name), encode_query(value)))
        .collect();
    admin.call(Method::PUT, &format!("{path}?{}", query.join("&")), Content::Wasm(module)).await
}

pub(super) async fn set(admin: &Args, policy: Option<&str>, params: &Params) -> Result<()> {
    admin.print(&put(admin, "/policy", policy, params).await?, print_policy);
    Ok(())
}

pub(super) async fn set_job(admin: &Args, job: &str, params: &Params) -> Result<()> {
    let status = admin
        .call(
            Method::PUT,
            &format!("/jobs/{}/params", encode_query(job)),
            Content::Json(json!(given(params))),
        )
        .await?;
    admin.print(&status, |it| {
        line(format_args!("Job {}: {} ({})", plain(&it["job"]), plain(&it["policy"]), pairs(&it["params"])))
    });
    Ok(())
}

pub(super) async fn roll_back(admin: &Args) -> Result<()> {
    admin.print(&admin.call(Method::POST, "/policy/rollback", Content::None).await?, print_policy);
    Ok(())
}

pub(super) async fn shadow(admin: &Args, policy: Option<&str>, params: &Params) -> Result<()> {
    match policy {
        Some(_) => admin.print(&put(admin, "/policy/shadow", policy, params).await?, print_shadow),
        None => admin.print(&admin.call(Method::DELETE, "/policy/shadow", Content::None).await?, |_| {
            line("No shadow is running.")
        }),
    }
    Ok(())
}
