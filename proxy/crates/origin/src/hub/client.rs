//! Requests to the Hub, with their redirects, retries and errors. The token goes to the Hub's own host alone.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use awning_core::{Error, Op, RangeSpec, Result};
use http::header::{AUTHORIZATION, LINK, LOCATION, RANGE, USER_AGENT};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::quota::Quota;
use crate::config::variable;
use crate::location::Repository;
use crate::meters::Meters;
use crate::remote::Line;
use crate::{Config, OpenError, Options, Response};

const REDIRECTS: usize = 6;
const ATTEMPTS: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

pub(super) struct Client {
    line: Line,
    /// Without a slash at its end.
    endpoint: String,
    token: Option<HeaderValue>,
    api: Quota,
    resolvers: Quota,
    meters: Arc<Meters>,
}

/// Where `hf auth login` keeps it.
fn stored_token() -> Option<String> {
    let caches = || {
        variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or(Some(PathBuf::from(variable("HOME")?).join(".cache")))
    };
    let home = || variable("HF_HOME").map(PathBuf::from).or(Some(caches()?.join("huggingface")));
    std::fs::read_to_string(
        variable("HF_TOKEN_PATH").map(PathBuf::from).or(home().map(|it| it.join("token")))?,
    )
    .ok()
}

impl Client {
    pub(super) fn open(
        config: &Config,
        options: &mut Options,
        meters: Arc<Meters>,
    ) -> Result<Self, OpenError> {
        let endpoint = options.remove("endpoint").or(variable("HF_ENDPOINT"));
        let endpoint =
            endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned();
        if !endpoint.parse::<Uri>().is_ok_and(|it| matches!(it.scheme_str(), Some("http" | "https"))) {
            return Err(OpenError("give the Hub's endpoint, or HF_ENDPOINT, as https://HOST".into()));
        }
        let token = options.remove("token").or(variable("HF_TOKEN")).or_else(stored_token);
        let token = token
            .filter(|it| !it.trim().is_empty())
            .map(|it| HeaderValue::try_from(format!("Bearer {}", it.trim())));
        let token = token
            .transpose()
            .map_err(|_| OpenError("the Hub's token has a character that no token has".into()))?;
        Ok(Self {
            line: Line::open(config)?,
            endpoint,
            token,
            api: Quota::default(),
            resolvers: Quota::default(),
            meters,
        })
    }

    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub(super) fn url(&self, path: &str) -> Result<Uri> {
        format!("{}{path}", self.endpoint)
            .parse()
            .map_err(|_| Error::invalid("The name is too long for the Hub."))
    }

    fn is_hub(&self, url: &Uri) -> bool {
        self.url("/").is_ok_and(|own| own.scheme() == url.scheme() && own.authority() == url.authority())
    }

    /// Also gives the URL that answered at last.
    pub(super) async fn get(
        &self,
        op: Op,
        mut url: Uri,
        range: Option<RangeSpec>,
        repository: &Repository,
    ) -> Result<(Uri, Response)> {
        for _ in 0..REDIRECTS {
            let response = self.get_with_retries(op, &url, range).await?;
            if response.status.is_success() {
                self.meters.note(None);
                return Ok((url, response));
            }
            match response.headers.get(LOCATION).filter(|_| response.status.is_redirection()) {
                Some(location) => url = join(&url, location.to_str().unwrap_or_default())?,
                None => {
                    let error = self.refusal(&response, self.is_hub(&url), repository);
                    self.meters.note(Some(&error));
                    return Err(error);
                }
            }
        }
        Err(Error::bad_gateway("The Hub redirects in a circle."))
    }

    async fn get_with_retries(&self, op: Op, url: &Uri, range: Option<RangeSpec>) -> Result<Response> {
        let is_hub = self.is_hub(url);
        let quota = match op {
            _ if !is_hub => None,
            Op::GetObject => Some(&self.resolvers),
            _ => Some(&self.api),
        };
        let mut attempt = 1;
        loop {
            let mut request = http::Request::new(UnsyncBoxBody::default());
            *request.uri_mut() = url.clone();
            let headers = request.headers_mut();
            headers
                .insert(USER_AGENT, HeaderValue::from_static(concat!("awning/", env!("CARGO_PKG_VERSION"))));
            headers.extend(range.and_then(|it| it.to_string().try_into().ok()).map(|it| (RANGE, it)));
            headers.extend(self.token.clone().filter(|_| is_hub).map(|token| (AUTHORIZATION, token)));
            if let Some(quota) = quota {
                quota.take().await;
            }
            self.meters.count_request(op);
            let outcome = self.line.send(request).await;
            if let Some((quota, response)) = quota.zip(outcome.as_ref().ok()) {
                quota.note(response.status, &response.headers);
            }
            let error = match outcome {
                Ok(it) if it.status == StatusCode::TOO_MANY_REQUESTS => {
                    Error::slow_down("The Hub's rate limit is used up. Set HF_TOKEN, which has a higher one.")
                }
                Ok(it) if it.status.is_server_error() => {
                    Error::unavailable(format!("The Hub answered {}.", it.status))
                }
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            self.meters.note(Some(&error));
            if attempt == ATTEMPTS {
                return Err(error);
            }
            sleep(FIRST_BACKOFF * (1 << attempt) / 2).await;
            attempt += 1;
        }
    }

    fn refusal(&self, response: &Response, is_hub: bool, repository: &Repository) -> Error {
        let Repository { id, revision, is_dataset } = repository;
        let login = if self.has_token() { "use a token that may read it" } else { "set HF_TOKEN" };
        let code = response.headers.get("x-error-code").and_then(|code| code.to_str().ok());
        match (code, response.status) {
            (_, status) if !is_hub => Error::denied(format!("The Hub's CDN answered {status}.")),
            (Some("GatedRepo"), _) => Error::denied(format!(
                "The repository {id} is gated. Accept its terms at {}/{}, and {login}.",
                self.endpoint,
                repository.path()
            )),
            (Some("RevisionNotFound"), _) => Error::new(
                404,
                "NoSuchBucket",
                format!(
                    "The repository {id} has no revision {revision:?}. After '@', give a branch, a tag or a commit."
                ),
            ),
            (Some("EntryNotFound"), _) => Error::new(404, "NoSuchKey", "The specified key does not exist."),
            (Some("RepoNotFound"), _) | (_, StatusCode::UNAUTHORIZED | StatusCode::NOT_FOUND) => {
                let hint = if *is_dataset { "" } else { " A dataset's URL begins with hf://datasets/." };
                let kind = if *is_dataset { "dataset" } else { "model" };
                Error::new(
                    404,
                    "NoSuchBucket",
                    format!("The Hub shows no {kind} {id}. If it is private, {login}.{hint}"),
                )
            }
            (_, status) => Error::denied(format!("The Hub answered {status} for {id}.")),
        }
    }
}

pub(super) async fn json<T: DeserializeOwned>(response: &mut Response) -> Result<T> {
    serde_json::from_slice(&response.bytes().await?)
        .map_err(|error| Error::bad_gateway(format!("The Hub's reply is not what Awning expects: {error}")))
}

fn join(base: &Uri, target: &str) -> Result<Uri> {
    let (scheme, host) =
        (base.scheme_str().unwrap_or_default(), base.authority().map_or("", |it| it.as_str()));
    let whole = match target.strip_prefix('/') {
        Some(rest) if rest.starts_with('/') => format!("{scheme}:{target}"),
        Some(_) => format!("{scheme}://{host}{target}"),
        None => target.to_owned(),
    };
    let is_sound = |url: &Uri| url.scheme_str().is_some_and(|it| it == "https" || it == scheme);
    whole
        .parse()
        .ok()
        .filter(is_sound)
        .ok_or_else(|| Error::bad_gateway("The Hub gave a link that cannot be followed."))
}

pub(super) fn next_page(url: &Uri, headers: &HeaderMap) -> Result<Option<Uri>> {
    let links =
        headers.get_all(LINK).into_iter().filter_map(|it| it.to_str().ok()).flat_map(|it| it.split('<'));
    let next =
        links.filter_map(|link| link.split_once('>')).find(|(_, about)| about.contains("rel=\"next\""));
    next.map(|(target, _)| join(url, target)).transpose()
}
