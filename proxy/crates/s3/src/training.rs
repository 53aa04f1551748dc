//! The training routes. They are bare POSTs, which S3 has no use for, so buckets may share their names.

use awning_core::{Error, Result};
use awning_engine::training::{Caller, JobReply, PlanReply, PlanRequest};
use awning_engine::{blocking, json};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Service;
use crate::gate::Admitted;
use crate::reply::{self, Reply};
use crate::upload::Upload;

const BINARY: &str = "application/octet-stream";
/// A longer body is parsed away from the thread that serves hits.
const QUICK: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Job,
    Plan,
    Importance,
    Batch,
}

impl Endpoint {
    pub(crate) const ALL: [Self; 4] = [Self::Job, Self::Plan, Self::Importance, Self::Batch];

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
        }
    }

    /// The first two can hold a key or a draw for each of many millions of samples.
    fn body_limit(self) -> u64 {
        match self {
            Self::Job | Self::Plan => 512 << 20,
            Self::Importance | Self::Batch => 64 << 20,
        }
    }
}

impl Service {
    pub(crate) async fn train(
        &self,
        endpoint: Endpoint,
        admitted: &Admitted<'_>,
        head: &Parts,
        body: Incoming,
    ) -> Result<Reply> {
        let body = Upload::new(admitted, &head.headers, body, true)?.whole(endpoint.body_limit()).await?;
        let key = admitted.key;
        let caller = Caller {
            id: key.map_or("", |key| &key.access_key),
            buckets: key.and_then(|key| key.buckets.as_deref()),
        };
        match endpoint {
            Endpoint::Job => {
                let job = self.engine.define_job(&caller, parse(body).await?).await?;
                let status = if matches!(job, JobReply::Indexing { .. }) {
                    StatusCode::ACCEPTED
                } else {
                    StatusCode::OK
                };
                blocking(move || to_json(status, &job)).await
            }
            Endpoint::Plan => {
                let request: PlanRequest = parse(body).await?;
                let is_binary = head
                    .headers
                    .get(ACCEPT)
                    .is_some_and(|kinds| kinds.as_bytes().starts_with(BINARY.as_bytes()));
                if is_binary && request.return_keys {
                    return Err(Error::invalid("return_keys needs a JSON reply"));
                }
                let plan = self.engine.plan(&caller, request).await?;
                blocking(move || if is_binary { to_binary(plan) } else { to_json(StatusCode::OK, &plan) })
                    .await
            }
            Endpoint::Importance => {
                to_json(StatusCode::OK, &self.engine.report(&caller, parse(body).await?).await?)
            }
            Endpoint::Batch => {
                let frames = self.engine.batch(
                    &caller,
                    parse(body).await?,
                    self.log.as_ref().map(crate::AccessLog::items),
                )?;
                Ok(reply::new(
                    StatusCode::OK,
                    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(BINARY))]),
                    frames,
                ))
            }
        }
    }
}

async fn parse<T: DeserializeOwned + Send + 'static>(body: Bytes) -> Result<T> {
    if body.len() <= QUICK { json::parse(&body) } else { blocking(move || json::parse(&body)).await }
}

fn to_json(status: StatusCode, value: &impl Serialize) -> Result<Reply> {
    Ok(reply::document(
        status,
        HeaderMap::new(),
        "application/json",
        serde_json::to_vec(value).map_err(Error::internal)?,
    ))
}

fn to_binary(plan: PlanReply) -> Result<Reply> {
    let mut body = Vec::with_capacity(8 + 8 * plan.ids.len());
    body.extend((plan.ids.len() as u64).to_le_bytes());
    body.extend(plan.ids.into_iter().flat_map(u32::to_le_bytes));
    body.extend(plan.weights.into_iter().flat_map(f32::to_le_bytes));
    let fields = [
        ("x-awning-epoch", plan.epoch.to_string()),
        ("x-awning-padding", plan.padding.to_string()),
        ("x-awning-policy", plan.policy),
        ("x-awning-distinct", plan.distinct.to_string()),
    ];
    let header = |(name, value): (&'static str, String)| {
        Ok((HeaderName::from_static(name), value.try_into().map_err(Error::internal)?))
    };
    Ok(reply::document(StatusCode::OK, fields.into_iter().map(header).collect::<Result<_>>()?, BINARY, body))
}

pub(crate) fn error(error: &Error) -> Reply {
    let error = match error.code() {
        "JobIndexing" => error.clone(),
        _ if error.status().is_server_error() || error.status() == 424 => {
            Error::new(503, "OriginUnavailable", error.message())
        }
        _ => error.clone(),
    };
    reply::document(error.status(), HeaderMap::new(), "application/json", json::error(&error))
}
