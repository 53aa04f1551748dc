//! Counts requests and their time to the first byte, by operation.

use std::time::Duration;

use http::StatusCode;
use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};

use crate::route::Route;

/// Handles for the usual status, so that a hit looks nothing up.
pub(crate) struct Meters(Vec<(Counter, Histogram)>);

fn requests(route: Route, status: StatusCode) -> Counter {
    counter!("awning_requests_total", "op" => route.name(), "status" => status.as_str().to_owned())
}

impl Meters {
    pub(crate) fn new() -> Self {
        describe_counter!("awning_requests_total", "Requests on the data port");
        describe_histogram!("awning_request_duration_seconds", "Time until the reply's headers were ready");
        let meters = |route| {
            (
                requests(route, StatusCode::OK),
                histogram!("awning_request_duration_seconds", "op" => route.name()),
            )
        };
        Self(Route::all().map(meters).collect())
    }

    pub(crate) fn count(&self, route: Route, status: StatusCode, took: Duration) {
        let (ok, duration) = &self.0[route.index()];
        duration.record(took);
        if status == StatusCode::OK { ok.increment(1) } else { requests(route, status).increment(1) }
    }
}
