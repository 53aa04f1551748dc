//! The data port.
//!
//! Each [`connection`] gives a plain object read to the [`hit`] path. Every other request goes through
//! hyper to the [`gate`], where s3s checks its signature and names its operation, and on to [`operation`]
//! or [`training`]. Both ways end in the same engine calls and the same [`reply`] headers.

mod access;
mod activity;
mod body;
mod chunked;
mod connection;
mod digest;
mod gate;
mod hit;
mod log;
mod meters;
mod operation;
mod reply;
mod request_id;
mod sigv4;
mod training;
mod upload;
mod wire;

use std::sync::Arc;
use std::time::Instant;

pub use access::{Access, Key};
pub use activity::{Activity, Phase};
use awning_core::ObjectName;
use awning_engine::{Body, Engine};
use body::RequestBody;
pub use connection::Transport;
pub use hit::STALLED_WRITE;
use hyper::body::Incoming;
pub use log::AccessLog;
use log::Outcome;
use meters::Route;
use reply::Reply;
use request_id::RequestId;

/// The longest bodies of training requests.
#[derive(Clone, Copy)]
pub struct Limits {
    /// For `/job` and `/plan`, which can hold a key or a draw for each of millions of samples.
    pub job_body: u64,
    pub body: u64,
}

pub struct Service {
    engine: Arc<Engine>,
    access: Arc<Access>,
    gate: gate::Gate,
    meters: meters::Meters,
    log: Option<AccessLog>,
    limits: Limits,
    /// For bodies that are held whole, in KiB.
    buffers: tokio::sync::Semaphore,
}

/// What a request turned out to be, for the metrics and the log.
struct Subject {
    route: Route,
    object: Option<ObjectName>,
}

impl Service {
    pub fn new(engine: Arc<Engine>, access: Access, log: Option<AccessLog>, limits: Limits) -> Self {
        let buffers =
            tokio::sync::Semaphore::new((2 * limits.job_body.max(limits.body).max(8 << 20) / 1024) as usize);
        let access = Arc::new(access);
        Self {
            engine,
            gate: gate::Gate::new(access.clone()),
            access,
            meters: meters::Meters::new(),
            log,
            limits,
            buffers,
        }
    }

    /// Any request that the hit path did not take.
    async fn handle(
        &self,
        request: http::Request<Incoming>,
        activity: Arc<Activity>,
        is_local: bool,
    ) -> Reply {
        let (began, (request, body)) = (Instant::now(), request.into_parts());
        let body = RequestBody::new(body, activity);
        let route =
            training::Endpoint::of(&request.method, &request.uri).map_or(Route::Unknown, Route::Training);
        let mut subject = Subject { route, object: None };
        let outcome = async {
            self.access.screen(&request)?;
            let admitted = self.gate.admit(&request).await?;
            match route {
                Route::Training(endpoint) => {
                    Box::pin(self.train(endpoint, &admitted, &request, body, is_local)).await
                }
                _ => Box::pin(self.operate(&admitted, &request, body, &mut subject)).await,
            }
        };
        let mut reply = outcome.await.unwrap_or_else(|error| match route {
            Route::Training(_) => training::error(&error),
            _ => reply::error(&error),
        });
        if request.method == http::Method::HEAD {
            // hyper drops the body of a reply to HEAD only in HTTP/1.
            reply.body_mut().body = Body::EMPTY;
        }
        let id = RequestId::next();
        reply
            .headers_mut()
            .extend(http::HeaderValue::from_bytes(id.as_bytes()).ok().map(|id| (request_id::HEADER, id)));
        self.finish(&id, subject.route, subject.object.as_ref(), &Outcome::of(&reply), began);
        reply
    }

    fn finish(
        &self,
        id: &RequestId,
        route: Route,
        object: Option<&ObjectName>,
        outcome: &Outcome<'_>,
        began: Instant,
    ) {
        let took = began.elapsed();
        self.meters.count(route, outcome.status, took);
        self.log.as_ref().inspect(|log| log.request(id, route, object, outcome, took));
    }
}
