//! Conditional reads, in the order that RFC 9110 and S3 evaluate them.

use std::time::UNIX_EPOCH;

use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{Error, Result};

/// Dates are in seconds since 1970, and ETags are lists with commas between them.
#[derive(Default)]
pub struct Conditions {
    if_match: Option<Vec<u8>>,
    if_none_match: Option<Vec<u8>>,
    if_modified_since: Option<u64>,
    if_unmodified_since: Option<u64>,
    if_range: Option<Validator>,
}

enum Validator {
    Date(u64),
    Etag(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Serve,
    /// `If-Range` names another version, so the range does not apply.
    ServeWhole,
    NotModified,
}

impl Conditions {
    /// A date that does not parse is ignored.
    pub fn from_headers(headers: &HeaderMap) -> Self {
        Self::from_values(|name| headers.get(name))
    }

    /// The same, for conditions that come under other names, as those on a copy's source do.
    pub fn from_values<'a>(get: impl Fn(HeaderName) -> Option<&'a HeaderValue>) -> Self {
        let bytes = |value: &HeaderValue| value.as_bytes().to_vec();
        let validator = |value| seconds(value).map_or_else(|| Validator::Etag(bytes(value)), Validator::Date);
        Self {
            if_match: get(IF_MATCH).map(bytes),
            if_none_match: get(IF_NONE_MATCH).map(bytes),
            if_modified_since: get(IF_MODIFIED_SINCE).and_then(seconds),
            if_unmodified_since: get(IF_UNMODIFIED_SINCE).and_then(seconds),
            if_range: get(IF_RANGE).map(validator),
        }
    }

    pub fn evaluate(&self, etag: &[u8], modified: Option<u64>) -> Result<Verdict> {
        let changed_since = |date: Option<u64>| Some(modified? > date?);
        match &self.if_match {
            Some(list) if !lists(list, etag) => return Err(Error::precondition("If-Match")),
            None if changed_since(self.if_unmodified_since) == Some(true) => {
                return Err(Error::precondition("If-Unmodified-Since"));
            }
            _ => {}
        }
        let is_unchanged = match &self.if_none_match {
            Some(list) => lists(list, etag),
            None => changed_since(self.if_modified_since) == Some(false),
        };
        Ok(match &self.if_range {
            _ if is_unchanged => Verdict::NotModified,
            Some(Validator::Date(date)) if Some(*date) != modified => Verdict::ServeWhole,
            Some(Validator::Etag(other)) if !same_etag(other, etag) => Verdict::ServeWhole,
            _ => Verdict::Serve,
        })
    }
}

pub(crate) fn seconds(date: &HeaderValue) -> Option<u64> {
    let time = httpdate::parse_http_date(date.to_str().ok()?).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

fn lists(list: &[u8], etag: &[u8]) -> bool {
    list.split(|&byte| byte == b',').any(|item| item.trim_ascii() == b"*" || same_etag(item, etag))
}

/// Compares ETags with or without their quotes, since clients and listings send both.
pub fn same_etag(one: &[u8], other: &[u8]) -> bool {
    fn bare(etag: &[u8]) -> &[u8] {
        let etag = etag.trim_ascii();
        let etag = etag.strip_prefix(b"W/").unwrap_or(etag);
        etag.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(etag)
    }
    !bare(one).is_empty() && bare(one) == bare(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE: &str = "Thu, 01 Jan 1970 00:00:50 GMT";
    const THEN: &str = "Thu, 01 Jan 1970 00:01:40 GMT";

    fn evaluate(headers: &[(&str, &str)]) -> Option<Verdict> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        Conditions::from_headers(&headers.collect()).evaluate(b"\"a\"", Some(100)).ok()
    }

    #[test]
    fn an_etag_condition_overrides_its_date_twin() {
        assert_eq!(evaluate(&[("if-unmodified-since", BEFORE)]), None);
        assert_eq!(
            evaluate(&[("if-unmodified-since", BEFORE), ("if-match", "\"b\", a")]),
            Some(Verdict::Serve)
        );
        assert_eq!(evaluate(&[("if-modified-since", THEN)]), Some(Verdict::NotModified));
        assert_eq!(evaluate(&[("if-modified-since", THEN), ("if-none-match", "b")]), Some(Verdict::Serve));
    }

    #[test]
    fn a_failed_match_comes_before_not_modified() {
        assert_eq!(evaluate(&[("if-match", "b"), ("if-none-match", "*")]), None);
    }

    #[test]
    fn if_range_of_another_version_drops_the_range() {
        assert_eq!(evaluate(&[("if-range", "\"b\"")]), Some(Verdict::ServeWhole));
        assert_eq!(evaluate(&[("if-range", THEN)]), Some(Verdict::Serve));
    }
}
