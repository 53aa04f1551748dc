//! The training routes. They are bare POSTs, which S3 has no use for, so buckets may share their names.

use awning_core::{Error, Result};
use awning_engine::json::{self, parse_aside};
use awning_engine::training::{Caller, Route};
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};

use crate::body::RequestBody;
use crate::gate::Admitted;
use crate::reply::{self, Reply};
use crate::upload::Upload;
use crate::{AccessLog, Service};

const BINARY: &str = "application/octet-stream";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Job,
    Plan,
    Importance,
    Batch,
    Locate,
    Release,
}

impl Endpoint {
    pub(crate) const ALL: [Self; 6] =
        [Self::Job, Self::Plan, Self::Importance, Self::Batch, Self::Locate, Self::Release];

    pub(crate) fn of(method: &Method, uri: &Uri) -> Option<Self> {
        let name = uri
            .path()
            .strip_prefix('/')
            .filter(|_| method == Method::POST && uri.query().is_none_or(str::is_empty))?;
        let is_named =
            |endpoint: &Self| endpoint.name().bytes().map(|byte| byte.to_ascii_lowercase()).eq(name.bytes());
        Self::ALL.into_iter().find(is_named)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Job => "Job",
            Self::Plan => "Plan",
            Self::Importance => "Importance",
            Self::Batch => "Batch",
            Self::Locate => "Locate",
            Self::Release => "Release",
        }
    }
}

impl Service {
    pub(crate) async fn train(
        &self,
        endpoint: Endpoint,
        admitted: &Admitted<'_>,
        head: &Parts,
        body: RequestBody,
        is_local: bool,
    ) -> Result<Reply> {
        let limit = match endpoint {
            Endpoint::Job | Endpoint::Plan => (self.limits.job_body, "--max-job-body"),
            _ => (self.limits.body, "--max-body"),
        };
        let (body, _room) =
            Upload::new(admitted, &head.headers, body, true)?.whole(limit, &self.buffers).await?;
        let key = admitted.key;
        let caller = Caller {
            id: key.map_or("", |key| &key.access_key),
            buckets: key.and_then(|key| key.buckets.as_deref()),
        };
        let is_binary =
            head.headers.get(ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(BINARY.as_bytes()));
        let document = match endpoint {
            Endpoint::Job => self.engine.train(&caller, Route::Job, body).await?,
            Endpoint::Plan => self.engine.train(&caller, Route::Plan { is_binary }, body).await?,
            Endpoint::Importance => self.engine.train(&caller, Route::Importance, body).await?,
            Endpoint::Batch => {
                let frames = self
                    .engine
                    .batch(&caller, parse_aside(body).await?, self.log.as_ref().map(AccessLog::items))
                    .await?;
                let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(BINARY))]);
                return Ok(reply::new(StatusCode::OK, headers, frames));
            }
            _ if !is_local => {
                return Err(Error::denied("direct reads are only for clients on the proxy's own host"));
            }
            Endpoint::Locate => self.engine.locate(&caller, parse_aside(body).await?).await?,
            Endpoint::Release => self.engine.release(&caller, &parse_aside(body).await?)?,
        };
        let headers = document
            .headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
        let headers = headers.chain([(CONTENT_LENGTH, document.body.len().into())]).collect();
        let status = StatusCode::from_u16(document.status).map_err(Error::internal)?;
        Ok(reply::new(status, headers, awning_engine::Body::Ready(Some(document.body.into()))))
    }
}

pub(crate) fn error(error: &Error) -> Reply {
    let error = match error.code() {
        "JobIndexing" | "SlowDown" | "StateUnavailable" | "ClusterUnavailable" => error.clone(),
        _ if error.status().is_server_error() || error.status() == 424 => {
            Error::new(503, "OriginUnavailable", error.message())
        }
        _ => error.clone(),
    };
    reply::document(error.status(), HeaderMap::new(), "application/json", json::error(&error))
}
