//! The data port.
//!
//! A plain object read that [`hit`] fully recognises goes straight to the engine. Every other request goes
//! through the [`gate`], where s3s checks its signature and names its operation, and on to [`operation`]
//! or [`training`]. Both ways end in the same engine calls and the same [`reply`].

mod access;
mod chunked;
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
use awning_core::{ObjectName, Op, Result};
use awning_engine::Engine;
use http::request::Parts;
use hyper::body::Incoming;
pub use log::AccessLog;
use meters::Route;
use reply::Reply;
pub use reply::ReplyBody;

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

    pub async fn handle(&self, request: http::Request<Incoming>) -> Reply {
        let (began, (mut request, body)) = (Instant::now(), request.into_parts());
        let route =
            training::Endpoint::of(&request.method, &request.uri).map_or(Route::Unknown, Route::Training);
        let (mut subject, is_head) = (Subject { route, object: None }, request.method == http::Method::HEAD);
        let outcome = match self.access.screen(&request).map(|()| hit::recognise(&self.access, &request)) {
            Ok(Some((op, name))) => {
                subject.route = Route::S3(op);
                self.read(op, subject.object.insert(name), &mut request).await
            }
            Ok(None) => Box::pin(self.through_gate(request, body, &mut subject)).await,
            Err(error) => Err(error),
        };
        let mut reply = outcome.unwrap_or_else(|error| match subject.route {
            Route::Training(_) => training::error(&error),
            _ => reply::error(&error),
        });
        if is_head {
            // hyper drops the body of a reply to HEAD only in HTTP/1.
            *reply.body_mut() = ReplyBody::EMPTY;
        }
        self.meters.count(subject.route, reply.status(), began.elapsed());
        self.log.as_ref().inspect(|log| log.request(&subject, &reply, began.elapsed()));
        reply
    }

    /// `GetObject` or `HeadObject`, through the cache.
    async fn read(&self, op: Op, name: &ObjectName, request: &mut Parts) -> Result<Reply> {
        let read = match op {
            Op::HeadObject => self.engine.head(name, &request.headers).await?,
            _ => self.engine.get(name, &request.headers).await?,
        };
        Ok(reply::read(read, std::mem::take(&mut request.headers)))
    }

    async fn through_gate(&self, request: Parts, body: Incoming, subject: &mut Subject) -> Result<Reply> {
        let admitted = self.gate.admit(&request).await?;
        match subject.route {
            Route::Training(endpoint) => self.train(endpoint, &admitted, &request, body).await,
            _ => self.operate(&admitted, request, body, subject).await,
        }
    }
}
