//! The training routes: JSON in, a call of the jobs, and a document or a batch's frames out.

use awning_core::json::parse_aside;
use awning_core::{Error, Result};
use awning_jobs::{Caller, Placer, Route};
use awning_tiers::Body;
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};

use crate::access::caller;
use crate::body::RequestBody;
use crate::gate::Admitted;
use crate::reply::{self, Reply};
use crate::route::Endpoint;
use crate::upload::Upload;
use crate::{AccessLog, Service};

const BINARY: &str = "application/octet-stream";

pub(crate) async fn answer(
    service: &Service,
    endpoint: Endpoint,
    admitted: &Admitted<'_>,
    head: &Parts,
    body: RequestBody,
    is_local: bool,
) -> Result<Reply> {
    let limit = match endpoint {
        Endpoint::Job | Endpoint::Plan => (service.limits.job_body, "--max-job-body"),
        _ => (service.limits.body, "--max-body"),
    };
    let (body, _room) =
        Upload::new(admitted, &head.headers, body, true)?.whole(limit, &service.buffers).await?;
    let (node, caller) = (&service.node, caller(admitted.key));
    let is_binary =
        head.headers.get(ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(BINARY.as_bytes()));
    let document = match endpoint {
        Endpoint::Batch => return batch(service, &caller, body, None).await,
        Endpoint::Job => node.train(&caller, Route::Job, body).await?,
        Endpoint::Plan => node.train(&caller, Route::Plan { is_binary }, body).await?,
        Endpoint::Importance => node.train(&caller, Route::Importance, body).await?,
        Endpoint::Keys => node.jobs.keys(&caller, parse_aside(body).await?).await?,
        Endpoint::Stats => node.jobs.stats(&caller, &parse_aside(body).await?).await?,
        Endpoint::Close => node.jobs.close(&caller, &parse_aside(body).await?).await?,
        Endpoint::Locate | Endpoint::Release if !is_local => {
            return Err(Error::denied("direct reads are only for clients on the proxy's own host"));
        }
        Endpoint::Locate => node.jobs.locate(&caller, parse_aside(body).await?).await?,
        Endpoint::Release => node.jobs.release(&caller, &parse_aside(body).await?)?,
    };
    let headers = document
        .headers
        .into_iter()
        .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)));
    let headers = headers.chain([(CONTENT_LENGTH, document.body.len().into())]).collect();
    let status = StatusCode::from_u16(document.status).map_err(Error::internal)?;
    Ok(reply::new(status, headers, Body::Ready(Some(document.body.into()))))
}

pub(crate) async fn batch(
    service: &Service,
    caller: &Caller<'_>,
    body: Bytes,
    placer: Option<Placer>,
) -> Result<Reply> {
    let log = service.log.as_ref().map(AccessLog::items);
    let frames = service.node.jobs.batch(caller, parse_aside(body).await?, log, placer).await?;
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(BINARY))]);
    Ok(reply::new(StatusCode::OK, headers, frames))
}
