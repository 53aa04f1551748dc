//! Calls a running proxy's admin port.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde_json::Value;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Compiling a large policy can take minutes.
const REPLY_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[group(id = "connection")]
pub(crate) struct Args {
    /// The proxy's admin port. Its token is read from AWNING_ADMIN_TOKEN
    #[arg(long, env = "AWNING_ADMIN", default_value = "http://127.0.0.1:8641", value_name = "URL")]
    admin: String,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

pub(crate) enum Content {
    None,
    Json(Value),
    Wasm(Vec<u8>),
}

impl Args {
    pub(crate) async fn call(&self, method: Method, path: &str, content: Content) -> Result<Value> {
        let body = self.send(method, path, content, "application/json").await?;
        self.parse(&body.collect().await?.to_bytes())
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        content: Content,
        accept: &str,
    ) -> Result<Incoming> {
        let (kind, body) = match content {
            Content::None => ("application/json", Vec::new()),
            Content::Json(value) => ("application/json", value.to_string().into_bytes()),
            Content::Wasm(module) => ("application/wasm", module),
        };
        let (scheme, admin) =
            (if self.admin.contains("://") { "" } else { "http://" }, self.admin.trim_end_matches('/'));
        let mut request = Request::builder().method(method).uri(format!("{scheme}{admin}{path}"));
        if let Ok(token) = std::env::var("AWNING_ADMIN_TOKEN") {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let body = Full::new(Bytes::from(body)).map_err(|never| match never {}).boxed_unsync();
        let request = request
            .header(CONTENT_TYPE, kind)
            .header(ACCEPT, accept)
            .body(body)
            .context("--admin is not a URL")?;
        let ca_file =
            std::env::var_os("AWS_CA_BUNDLE").filter(|file| !file.is_empty() && admin.starts_with("https"));
        let client = awning_origin::http_client(ca_file.as_ref().map(AsRef::as_ref), CONNECT_TIMEOUT)?;
        let reply = tokio::time::timeout(REPLY_TIMEOUT, client.request(request))
            .await
            .with_context(|| format!("{admin} does not answer"))?;
        let reply = reply.map_err(|error| {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!("cannot reach a proxy at {admin}: {cause}; start `awning serve`, or give its address with --admin")
        })?;
        if reply.status().is_success() {
            return Ok(reply.into_body());
        }
        let status = reply.status();
        self.parse(&reply.into_body().collect().await?.to_bytes())?;
        bail!("{admin} answered {status}")
    }

    /// Turns the proxy's error into ours.
    pub(crate) fn parse(&self, reply: &[u8]) -> Result<Value> {
        let value: Value = serde_json::from_slice(reply).map_err(|_| {
            anyhow!("{} is not Awning's admin port; give its --admin-listen address with --admin", self.admin)
        })?;
        match value["error"]["message"].as_str() {
            Some(message) => bail!("{message}"),
            None => Ok(value),
        }
    }

    /// As JSON if that was asked for, else in words.
    pub(crate) fn print(&self, value: &Value, in_words: impl FnOnce(&Value)) {
        if self.json { crate::output::json(value) } else { in_words(value) }
    }
}
