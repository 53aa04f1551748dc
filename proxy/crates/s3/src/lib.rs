//! The data port.
//!
//! Each [`connection`] gives a plain object read to the [`hit`] path. Every other request goes through
//! hyper to the [`gate`], where s3s checks its signature and names its operation, and on to [`operation`]
//! or [`training`]. Both ways end in the same engine calls and the same [`reply`] headers.

mod access;
mod chunked;
mod connection;
mod gate;
mod hit;
mod log;
mod meters;
mod operation;
mod reply;
mod sigv4;
mod training;
mod upload;

use std::sync::Arc;
use std::time::Instant;

pub use access::{Access, Key};
use awning_core::ObjectName;
use awning_engine::{Body, Engine};
pub use connection::Transport;
pub use hit::STALLED_WRITE;
use hyper::body::Incoming;
pub use log::AccessLog;
use log::Outcome;
use meters::Route;
use reply::Reply;

pub struct Service {
    engine: Arc<Engine>,
    access: Arc<Access>,
    gate: gate::Gate,
    meters: meters::Meters,
    log: Option<AccessLog>,
}

/// What a request turned out to be, for the metrics and the log.
struct Subject {
    route: Route,
    object: Option<ObjectName>,
}

impl Service {
    pub fn new(engine: Arc<Engine>, access: Access, log: Option<AccessLog>) -> Self {
        let access = Arc::new(access);
        Self { engine, gate: gate::Gate::new(access.clone()), access, meters: meters::Meters::new(), log }
    }

    /// Any request that the hit path did not take.
    async fn handle(&self, request: http::Request<Incoming>) -> Reply {
        let (began, (request, body)) = (Instant::now(), request.into_parts());
        let route =
            training::Endpoint::of(&request.method, &request.uri).map_or(Route::Unknown, Route::Training);
        let mut subject = Subject { route, object: None };
        let outcome = async {
            self.access.screen(&request)?;
            let admitted = self.gate.admit(&request).await?;
            match route {
                Route::Training(endpoint) => Box::pin(self.train(endpoint, &admitted, &request, body)).await,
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
        self.finish(subject.route, subject.object.as_ref(), &Outcome::of(&reply), began);
        reply
    }

    fn finish(&self, route: Route, object: Option<&ObjectName>, outcome: &Outcome<'_>, began: Instant) {
        let took = began.elapsed();
        self.meters.count(route, outcome.status, took);
        self.log.as_ref().inspect(|log| log.request(route, object, outcome, took));
    }
}
