//! What a store has shown that it needs. Each is found from one reply, and then holds for every read.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::HeaderValue;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};

use crate::{Request, Response};

pub(crate) const CHECKSUM_MODE: &str = "x-amz-checksum-mode";

#[derive(Default)]
pub(crate) struct Quirks {
    /// It refuses a read that asks for checksums.
    pub(crate) refuses_checksums: AtomicBool,
    /// It unpacks an object that was stored with gzip encoding unless the client takes that, as GCS does.
    unpacks_gzip: AtomicBool,
}

impl Quirks {
    pub(crate) fn adapt(&self, request: &mut Request) {
        if self.refuses_checksums.load(Relaxed) {
            request.headers.remove(CHECKSUM_MODE);
        }
        if self.unpacks_gzip.load(Relaxed) {
            request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
    }

    /// Notes a reply that does not hold the stored bytes, and says whether it was one.
    pub(crate) fn note_unpacking(&self, response: &Response) -> bool {
        let is_stored_packed =
            response.headers.get("x-goog-stored-content-encoding").is_some_and(|it| it == "gzip");
        let is_unpacked = is_stored_packed
            && response.status.is_success()
            && !response.headers.contains_key(CONTENT_ENCODING);
        self.unpacks_gzip.fetch_or(is_unpacked, Relaxed);
        is_unpacked
    }
}
