//! Conditional reads, in the order that RFC 9110 and S3 evaluate them.

use std::time::UNIX_EPOCH;

use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE};
use http::{HeaderMap, HeaderValue};

use crate::{Error, Result};

#[derive(Default)]
pub struct Conditions<'a> {
    pub if_match: Option<&'a HeaderValue>,
    pub if_none_match: Option<&'a HeaderValue>,
    pub if_modified_since: Option<&'a HeaderValue>,
    pub if_unmodified_since: Option<&'a HeaderValue>,
    pub if_range: Option<&'a HeaderValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Serve,
    /// `If-Range` names another version, so the range does not apply.
    ServeWhole,
    NotModified,
}

impl<'a> Conditions<'a> {
    pub fn from_headers(headers: &'a HeaderMap) -> Self {
        Self {
            if_match: headers.get(IF_MATCH),
            if_none_match: headers.get(IF_NONE_MATCH),
            if_modified_since: headers.get(IF_MODIFIED_SINCE),
            if_unmodified_since: headers.get(IF_UNMODIFIED_SINCE),
            if_range: headers.get(IF_RANGE),
        }
    }

    /// `modified` is in seconds since 1970. A date that does not parse is ignored.
    pub fn evaluate(&self, etag: &[u8], modified: Option<u64>) -> Result<Verdict> {
        let changed_since = |header: Option<&HeaderValue>| Some(modified? > seconds(header?)?);
        match self.if_match {
            Some(list) if !lists(list, etag) => return Err(Error::precondition("If-Match")),
            None if changed_since(self.if_unmodified_since) == Some(true) => {
                return Err(Error::precondition("If-Unmodified-Since"));
            }
            _ => {}
        }
        let unchanged = match self.if_none_match {
            Some(list) => lists(list, etag),
            None => changed_since(self.if_modified_since) == Some(false),
        };
        let is_this_version = |value: &HeaderValue| {
            seconds(value).map_or_else(|| same_etag(value.as_bytes(), etag), |date| Some(date) == modified)
        };
        Ok(match self.if_range {
            _ if unchanged => Verdict::NotModified,
            Some(version) if !is_this_version(version) => Verdict::ServeWhole,
            _ => Verdict::Serve,
        })
    }
}

pub(crate) fn seconds(date: &HeaderValue) -> Option<u64> {
    let time = httpdate::parse_http_date(date.to_str().ok()?).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

fn lists(list: &HeaderValue, etag: &[u8]) -> bool {
    list.as_bytes().split(|&byte| byte == b',').any(|item| item.trim_ascii() == b"*" || same_etag(item, etag))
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
