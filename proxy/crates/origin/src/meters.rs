//! Counts requests to the origin, their failures, and the bytes of their bodies in both directions.

use awning_core::{Error, Op};
use futures::{StreamExt, TryStreamExt};
use metrics::{Counter, Unit, counter, describe_counter};

use crate::Response;

pub(crate) struct Meters(Vec<(Counter, Counter)>);

impl Meters {
    pub(crate) fn new() -> Self {
        describe_counter!("awning_origin_requests_total", "Requests sent to the origin, retries included");
        describe_counter!("awning_origin_bytes_total", Unit::Bytes, "Body bytes to and from the origin");
        describe_counter!("awning_origin_failures_total", "Attempts that the origin refused or failed");
        counter!("awning_origin_failures_total").increment(0);
        let meters = |op: &Op| {
            let labels = [("op", op.name())];
            (
                counter!("awning_origin_requests_total", &labels),
                counter!("awning_origin_bytes_total", &labels),
            )
        };
        Self(Op::ALL.iter().map(meters).collect())
    }

    pub(crate) fn requests(&self, op: Op) -> &Counter {
        &self.0[op as usize].0
    }

    /// A missing key or a failed condition is an answer, and is not counted.
    pub(crate) fn count_failure(error: &Error) {
        if matches!(error.status().as_u16(), 401 | 403 | 429 | 500 | 502..) {
            counter!("awning_origin_failures_total").increment(1);
        }
    }

    pub(crate) fn count_bytes(&self, op: Op, sent: u64, response: Response) -> Response {
        let bytes = self.0[op as usize].1.clone();
        bytes.increment(sent);
        Response {
            body: response.body.inspect_ok(move |chunk| bytes.increment(chunk.len() as u64)).boxed(),
            ..response
        }
    }
}
