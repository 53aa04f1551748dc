//! Names each request in its reply, the access log and the debug log.

use std::cell::Cell;

use hex_simd::{AsOut, AsciiCase};
use http::HeaderName;

pub(crate) const HEADER: HeaderName = HeaderName::from_static("x-amz-request-id");

pub(crate) struct RequestId([u8; 16]);

impl RequestId {
    /// Each thread counts from a random number of its own.
    pub(crate) fn next() -> Self {
        thread_local! {
            static LAST: Cell<u64> = Cell::new(fastrand::u64(..));
        }
        LAST.set(LAST.get().wrapping_add(1));
        let mut text = [0; 16];
        let _ = hex_simd::encode(&LAST.get().to_be_bytes(), text.as_mut_slice().as_out(), AsciiCase::Upper);
        Self(text)
    }

    /// Every debug line of the request carries its id, in whichever part it is written.
    #[inline]
    pub(crate) fn span(&self) -> tracing::Span {
        tracing::debug_span!("request", id = %self.as_str())
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}
