//! Where a request goes: the endpoint that `--origin` names, and the URL of a bucket and key there.

use std::fmt::Write;

use awning_core::{Op, encode_path, encode_query};
use http::Uri;

use crate::{OpenError, Request};

/// A request without its body, which attempts can share.
pub(super) struct Head {
    pub(super) op: Op,
    pub(super) bucket: String,
    /// The encoded key and query.
    rest: String,
    pub(super) headers: http::HeaderMap,
}

impl Head {
    pub(super) fn of(request: &Request) -> Self {
        let mut rest =
            if request.key.is_empty() { String::new() } else { format!("/{}", encode_path(&request.key)) };
        for (at, (name, value)) in request.query.iter().enumerate() {
            let _ = write!(
                rest,
                "{}{}={}",
                if at == 0 { '?' } else { '&' },
                encode_query(name),
                encode_query(value)
            );
        }
        Self { op: request.op, bucket: request.bucket.clone(), rest, headers: request.headers.clone() }
    }

    pub(super) fn url(&self, endpoint: Option<&str>, region: &str) -> String {
        let Self { bucket, rest, .. } = self;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        // AWS's certificate covers one label, so a bucket with a dot goes in the path.
        let is_label = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        match endpoint {
            Some(endpoint) => format!("{endpoint}/{}{rest}", encode_query(bucket)),
            None if !bucket.is_empty() && bucket.bytes().all(is_label) => {
                format!("https://{bucket}.s3.{region}.{domain}/{}", rest.strip_prefix('/').unwrap_or(rest))
            }
            None => format!("https://s3.{region}.{domain}/{}{rest}", encode_query(bucket)),
        }
    }
}

pub(super) fn endpoint(location: &str) -> Result<Option<String>, OpenError> {
    if location == "s3://" {
        return Ok(None);
    }
    let is_bare = |uri: &Uri| {
        let host = uri.authority().is_some_and(|host| !host.as_str().contains('@'));
        matches!(uri.scheme_str(), Some("http" | "https"))
            && host
            && uri.path() == "/"
            && uri.query().is_none()
    };
    match location.parse::<Uri>() {
        Ok(uri) if is_bare(&uri) => Ok(Some(location.trim_end_matches('/').to_owned())),
        _ => Err(OpenError(format!(
            "--origin {location:?} is not an origin; give a directory, s3:// or http(s)://host:port, with no bucket \
             (clients name the bucket)"
        ))),
    }
}

#[test]
fn urls_keep_every_key_apart_and_name_the_region() {
    let url = |endpoint, bucket, key| {
        Head::of(&Request::new(Op::GetObject, bucket, key)).url(endpoint, "eu-west-1")
    };
    assert_eq!(url(Some("http://host:9"), "b", "/m/../n?"), "http://host:9/b//m/../n%3F");
    assert_eq!(url(None, "data", "/k"), "https://data.s3.eu-west-1.amazonaws.com//k");
    assert_eq!(url(None, "da.ta", "k"), "https://s3.eu-west-1.amazonaws.com/da.ta/k");
    assert_eq!(url(None, "", ""), "https://s3.eu-west-1.amazonaws.com/");
}
