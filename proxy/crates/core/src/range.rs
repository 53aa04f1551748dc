//! The `Range` header as S3 reads it: one range of bytes. Anything else is ignored.

use std::ops::Range;

use http::header::{CONTENT_RANGE, RANGE};
use http::{HeaderMap, HeaderValue};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeSpec {
    /// Both ends are included.
    From {
        first: u64,
        last: Option<u64>,
    },
    Suffix(u64),
}

impl RangeSpec {
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        Self::parse(headers.get(RANGE)?.to_str().ok()?)
    }

    pub fn parse(text: &str) -> Option<Self> {
        // Only overflow can fail the parse, and such a number is past the end of any object.
        let number = |digits: &str| {
            let valid = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
            valid.then(|| digits.parse().unwrap_or(u64::MAX))
        };
        match text.strip_prefix("bytes=")?.trim().split_once('-')? {
            ("", length) => Some(Self::Suffix(number(length)?)),
            (first, "") => Some(Self::From { first: number(first)?, last: None }),
            (first, last) => {
                let (first, last) = (number(first)?, number(last)?);
                (first <= last).then_some(Self::From { first, last: Some(last) })
            }
        }
    }

    /// The bytes to send with a 206, or `None` to send the whole object with a 200.
    pub fn resolve(self, size: u64) -> Result<Option<Range<u64>>> {
        match self {
            Self::From { first, last } if first < size => {
                Ok(Some(first..last.map_or(size, |last| last.saturating_add(1).min(size))))
            }
            Self::Suffix(length @ 1..) => Ok((size > 0).then(|| size.saturating_sub(length)..size)),
            _ => Err(Error::new(416, "InvalidRange", "The requested range is not satisfiable")
                .with("RangeRequested", self.to_string())
                .with("ActualObjectSize", size.to_string())
                .with_headers(ascii(format!("bytes */{size}")))),
        }
    }

    /// The `Content-Range` header of a 206.
    pub fn content_range(range: &Range<u64>, size: u64) -> HeaderMap {
        ascii(format!("bytes {}-{}/{size}", range.start, range.end - 1))
    }
}

fn ascii(content_range: String) -> HeaderMap {
    HeaderValue::try_from(content_range).map(|value| (CONTENT_RANGE, value)).into_iter().collect()
}

impl std::fmt::Display for RangeSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::From { first, last: Some(last) } => write!(f, "bytes={first}-{last}"),
            Self::From { first, last: None } => write!(f, "bytes={first}-"),
            Self::Suffix(length) => write!(f, "bytes=-{length}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str, size: u64) -> Result<Option<Range<u64>>, u16> {
        RangeSpec::parse(text).unwrap().resolve(size).map_err(|error| error.status().as_u16())
    }

    #[test]
    fn fuzz_a_range_lies_within_the_object_and_reads_back() {
        awning_testing::fuzz!(&[b"bytes=0-9", b"bytes=-5", b"bytes=99-"], |bytes| {
            let Some(spec) = RangeSpec::parse(&String::from_utf8_lossy(bytes)) else { return };
            for size in [0, 1, 100, u64::MAX] {
                let range = spec.resolve(size).ok().flatten();
                assert_eq!(resolve(&spec.to_string(), size).ok().flatten(), range);
                assert!(range.is_none_or(|range| range.start < range.end && range.end <= size));
            }
        });
    }

    #[test]
    fn ranges_are_cut_to_the_object() {
        assert_eq!(resolve("bytes=0-", 10), Ok(Some(0..10)));
        assert_eq!(resolve("bytes=2-99999999999999999999999", 10), Ok(Some(2..10)));
        assert_eq!(resolve("bytes=-1", 10), Ok(Some(9..10)));
        assert_eq!(resolve("bytes=-50", 10), Ok(Some(0..10)));
        assert_eq!(resolve("bytes=-5", 0), Ok(None));
    }

    #[test]
    fn ranges_without_a_byte_are_416() {
        for (text, size) in [("bytes=10-", 10), ("bytes=0-9", 0), ("bytes=-0", 10)] {
            assert_eq!(resolve(text, size), Err(416), "{text}");
        }
    }

    #[test]
    fn malformed_and_multiple_ranges_are_ignored() {
        for text in ["bytes=5-2", "bytes=0-1,4-5", "items=0-1", "bytes=-", "bytes=+1-2", "bytes"] {
            assert_eq!(RangeSpec::parse(text), None, "{text}");
        }
    }
}
