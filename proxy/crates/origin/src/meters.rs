//! Counts requests to the origins, their failures, and the bytes of their bodies in both directions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use awning_core::{Error, Op};
use futures::StreamExt;
use metrics::{Counter, Gauge, Unit, counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;
use serde::Serialize;

use crate::Response;

/// One origin's. All origins add to the same totals.
pub(crate) struct Meters {
    /// Requests and bytes, by operation.
    totals: Vec<(Counter, Counter)>,
    failures: Counter,
    own: OnceLock<Own>,
}

/// Of a bucket that has an origin of its own.
struct Own {
    requests: Counter,
    bytes: Counter,
    failures: Counter,
    up: Gauge,
    is_failing: AtomicBool,
    last_failure: Mutex<String>,
}

#[derive(Serialize)]
pub struct BucketStatus {
    name: String,
    url: String,
    /// Why the last request failed, if it did.
    error: Option<String>,
}

impl Meters {
    pub(crate) fn new() -> Self {
        describe_counter!("awning_origin_requests_total", "Requests sent to the origin, retries included");
        describe_counter!("awning_origin_bytes_total", Unit::Bytes, "Body bytes to and from the origin");
        describe_counter!("awning_origin_failures_total", "Attempts that the origin refused or failed");
        let totals = |op: &Op| {
            let labels = [("op", op.name())];
            (
                counter!("awning_origin_requests_total", &labels),
                counter!("awning_origin_bytes_total", &labels),
            )
        };
        Self {
            totals: Op::ALL.iter().map(totals).collect(),
            failures: counter!("awning_origin_failures_total"),
            own: OnceLock::new(),
        }
    }

    /// From now on it also counts under a bucket's name.
    pub(crate) fn count_apart(&self, name: &str) {
        describe_counter!("awning_bucket_requests_total", "Requests sent to a bucket's own origin");
        describe_counter!("awning_bucket_bytes_total", Unit::Bytes, "Body bytes to and from that origin");
        describe_counter!("awning_bucket_failures_total", "Attempts that that origin refused or failed");
        describe_gauge!("awning_bucket_up", "0 while the last request to that origin has failed");
        let labels = [("bucket", name.to_owned())];
        let own = Own {
            requests: counter!("awning_bucket_requests_total", &labels),
            bytes: counter!("awning_bucket_bytes_total", &labels),
            failures: counter!("awning_bucket_failures_total", &labels),
            up: gauge!("awning_bucket_up", &labels),
            is_failing: false.into(),
            last_failure: Mutex::default(),
        };
        own.up.set(1);
        self.own.get_or_init(|| own);
    }

    pub(crate) fn status(&self, name: &str, url: &str) -> Option<BucketStatus> {
        let own = self.own.get()?;
        let error = own.is_failing.load(Relaxed).then(|| own.last_failure.lock().clone());
        Some(BucketStatus { name: name.to_owned(), url: url.to_owned(), error })
    }

    pub(crate) fn count_request(&self, op: Op) {
        self.totals[op as usize].0.increment(1);
        self.own.get().iter().for_each(|own| own.requests.increment(1));
    }

    /// Notes how an attempt ended. A missing key or a failed condition is an answer, and no failure.
    pub(crate) fn note(&self, error: Option<&Error>) {
        let is_failure = |it: &&Error| matches!(it.status().as_u16(), 401 | 403 | 429 | 500 | 502..);
        let failure = error.filter(is_failure);
        if failure.is_some() {
            self.failures.increment(1);
        }
        let Some(own) = self.own.get() else { return };
        if let Some(failure) = failure {
            own.failures.increment(1);
            *own.last_failure.lock() = failure.to_string();
        }
        if own.is_failing.swap(failure.is_some(), Relaxed) != failure.is_some() {
            own.up.set(u8::from(failure.is_none()));
        }
    }

    fn count_bytes(&self, op: Op, bytes: u64) {
        self.totals[op as usize].1.increment(bytes);
        self.own.get().iter().for_each(|own| own.bytes.increment(bytes));
    }

    /// Counts what was sent, and the response's body as it comes.
    pub(crate) fn watch(self: &Arc<Self>, op: Op, sent: u64, response: Response) -> Response {
        self.count_bytes(op, sent);
        let this = self.clone();
        let body = response.body.inspect(move |chunk| match chunk {
            Ok(chunk) => this.count_bytes(op, chunk.len() as u64),
            Err(error) => this.note(Some(error)),
        });
        Response { body: body.boxed(), ..response }
    }
}
