//! Counts requests and their time to the first byte, by operation.

use std::time::Duration;

use awning_core::Op;
use http::StatusCode;
use metrics::{Counter, Histogram, counter, describe_counter, describe_histogram, histogram};

use crate::training::Endpoint;

#[derive(Clone, Copy)]
pub(crate) enum Route {
    S3(Op),
    Training(Endpoint),
    /// Refused before its operation was known, or not on the allow-list.
    Unknown,
}

impl Route {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::S3(op) => op.name(),
            Self::Training(endpoint) => endpoint.name(),
            Self::Unknown => "Unknown",
        }
    }

    fn all() -> impl Iterator<Item = Self> {
        Op::ALL.iter().copied().map(Self::S3).chain(Endpoint::ALL.map(Self::Training)).chain([Self::Unknown])
    }

    /// Its place in `all`.
    fn index(self) -> usize {
        match self {
            Self::S3(op) => op as usize,
            Self::Training(endpoint) => Op::ALL.len() + endpoint as usize,
            Self::Unknown => Op::ALL.len() + Endpoint::ALL.len(),
        }
    }
}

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
