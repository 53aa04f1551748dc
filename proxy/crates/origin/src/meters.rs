//! Counts requests to the origin, and the bytes of their bodies in both directions.

use awning_core::Op;
use futures::{StreamExt, TryStreamExt};
use metrics::{Counter, Unit, counter, describe_counter};

use crate::Response;

pub(crate) struct Meters(Vec<(Counter, Counter)>);

impl Meters {
    pub(crate) fn new() -> Self {
        describe_counter!("awning_origin_requests_total", "Requests sent to the origin, retries included");
        describe_counter!("awning_origin_bytes_total", Unit::Bytes, "Body bytes to and from the origin");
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

    pub(crate) fn count_bytes(&self, op: Op, sent: u64, response: Response) -> Response {
        let bytes = self.0[op as usize].1.clone();
        bytes.increment(sent);
        Response {
            body: response.body.inspect_ok(move |chunk| bytes.increment(chunk.len() as u64)).boxed(),
            ..response
        }
    }
}
