//! `GetObject` and `HeadObject`, for the origins that do not speak S3 themselves.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use awning_core::{Conditions, Error, Op, RangeSpec, Result, Verdict};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, LAST_MODIFIED};
use http::{HeaderValue, StatusCode};

use crate::{Request, Response};

/// Applies a read's conditions and range to a version. Gives the response without its body, and the bytes that
/// belong in it. `modified` is in seconds since 1970.
pub(crate) fn answer_read(
    request: &Request,
    size: u64,
    etag: &str,
    modified: u64,
) -> Result<(Response, Range<u64>)> {
    let verdict = Conditions::from_headers(&request.headers).evaluate(etag.as_bytes(), Some(modified))?;
    let date = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(modified.min(u32::MAX.into())));
    let mut response = Response::empty(StatusCode::OK).with(ETAG, etag).with(LAST_MODIFIED, date);
    let wanted = match (verdict, request.param("partNumber")) {
        (Verdict::NotModified, _) => {
            return Ok((Response { status: StatusCode::NOT_MODIFIED, ..response }, 0..0));
        }
        (_, Some("1")) => Some(RangeSpec::Suffix(u64::MAX)),
        (_, Some(_)) => return Err(Error::new(416, "InvalidPartNumber", "The object has only part 1.")),
        (Verdict::ServeWhole, None) => None,
        (Verdict::Serve, None) => RangeSpec::from_headers(&request.headers),
    };
    let partial = wanted.map(|range| range.resolve(size)).transpose()?.flatten();
    response.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    if let Some(range) = &partial {
        response.status = StatusCode::PARTIAL_CONTENT;
        response.headers.extend(RangeSpec::content_range(range, size));
    }
    let range = partial.unwrap_or(0..size);
    let response = response.with(CONTENT_LENGTH, range.end - range.start);
    Ok((response, if request.op == Op::HeadObject { 0..0 } else { range }))
}
