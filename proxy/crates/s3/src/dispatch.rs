//! A request that hyper has parsed, from the gate to its reply.

use std::sync::Arc;
use std::time::Instant;

use awning_tiers::Body;
use http::{HeaderValue, Method};
use hyper::body::Incoming;
use tracing::Instrument;

use crate::body::RequestBody;
use crate::log::Outcome;
use crate::operation::{self, Subject};
use crate::reply::{self, Reply};
use crate::request_id::{self, RequestId};
use crate::route::{Endpoint, Route};
use crate::{Activity, Service, training};

pub(crate) async fn handle(
    service: &Service,
    request: http::Request<Incoming>,
    activity: Arc<Activity>,
    is_local: bool,
) -> Reply {
    let began = Instant::now();
    let id = RequestId::next();
    let (head, body) = request.into_parts();
    let body = RequestBody::new(body, activity);
    let endpoint = Endpoint::of(&head.method, &head.uri);
    let mut subject = Subject { route: endpoint.map_or(Route::Unknown, Route::Training), object: None };
    let outcome = async {
        service.access.screen(&head)?;
        let admitted = service.gate.admit(&head).await?;
        match endpoint {
            Some(endpoint) => {
                Box::pin(training::answer(service, endpoint, &admitted, &head, body, is_local)).await
            }
            None => Box::pin(operation::answer(service, &admitted, &head, body, &mut subject)).await,
        }
    };
    let mut reply = match outcome.instrument(id.span()).await {
        Ok(reply) => reply,
        Err(error) if endpoint.is_some() => reply::json_error(&error),
        Err(error) => reply::error(&error, &id),
    };
    if head.method == Method::HEAD {
        // hyper drops the body of a reply to HEAD only in HTTP/1.
        reply.body_mut().body = Body::EMPTY;
    }
    reply
        .headers_mut()
        .extend(HeaderValue::from_bytes(id.as_bytes()).ok().map(|id| (request_id::HEADER, id)));
    service.record(&id, subject.route, subject.object.as_ref(), &Outcome::of(&reply), began);
    reply
}
