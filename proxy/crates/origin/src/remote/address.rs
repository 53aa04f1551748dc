//! Where a request goes: the endpoint that `--origin` names, and the URL of a bucket and key there.

use std::fmt::Write;

use awning_core::{Error, Op, Result, encode_path, encode_query};
use http::Uri;

use super::settings::Settings;
use crate::{Addressing, Config, OpenError, Request};

/// How each partition's regions begin, its domain, and whether it has dual-stack hosts. All others are in
/// the main one.
const PARTITIONS: [(&str, &str, bool); 6] = [
    ("cn-", "amazonaws.com.cn", true),
    ("eusc-", "amazonaws.eu", true),
    ("us-iso-", "c2s.ic.gov", false),
    ("us-isob-", "sc2s.sgov.gov", false),
    ("us-isof-", "csp.hci.ic.gov", false),
    ("eu-isoe-", "cloud.adc-e.uk", false),
];
/// How the names end of the buckets that need hosts and signatures of their own.
const OTHER_KINDS: [(&str, &str); 5] = [
    ("--x-s3", "an S3 Express directory bucket"),
    ("--xa-s3", "an access point of an S3 Express directory bucket"),
    ("--op-s3", "an access point on Outposts"),
    (".mrap", "a multi-region access point"),
    ("--table-s3", "a table bucket"),
];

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
}

pub(super) struct Address {
    /// The scheme and the host. `None` for AWS.
    server: Option<(String, String)>,
    addressing: Addressing,
    uses_fips: bool,
    uses_dual_stack: bool,
}

impl Address {
    pub(super) fn new(config: &Config, settings: &Settings) -> Result<Self, OpenError> {
        let server = server(&config.location)?;
        let is_numeric = |host: &str| {
            awning_core::without_port(host).trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
        };
        if config.addressing == Addressing::Host && server.as_ref().is_some_and(|(_, host)| is_numeric(host))
        {
            return Err(OpenError(
                "--origin-addressing virtual needs a host name in --origin, not an IP address".into(),
            ));
        }
        Ok(Self {
            server,
            addressing: config.addressing,
            uses_fips: settings.uses_fips,
            uses_dual_stack: settings.uses_dual_stack,
        })
    }

    pub(super) fn url(&self, Head { bucket, rest, .. }: &Head, region: &str) -> Result<String> {
        let (scheme, host) = match &self.server {
            Some((scheme, host)) => (scheme.as_str(), host.clone()),
            None => ("https", self.aws_host(bucket, region)?),
        };
        let is_label = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        let is_in_host = match self.addressing {
            // AWS's certificate covers one label, so a bucket with a dot goes in the path.
            Addressing::Auto => self.server.is_none() && bucket.bytes().all(is_label),
            Addressing::Host => bucket.bytes().all(|byte| is_label(byte) || byte == b'.'),
            Addressing::Path => false,
        };
        if is_in_host && !bucket.is_empty() {
            return Ok(format!("{scheme}://{bucket}.{host}/{}", rest.strip_prefix('/').unwrap_or(rest)));
        }
        Ok(format!("{scheme}://{host}/{}{rest}", encode_query(bucket)))
    }

    fn aws_host(&self, bucket: &str, region: &str) -> Result<String> {
        if let Some((_, kind)) = OTHER_KINDS.iter().find(|(end, _)| bucket.ends_with(end)) {
            return Err(Error::not_implemented(format!(
                "{bucket} is {kind}, which Awning does not support. Read it directly."
            )));
        }
        let partition = PARTITIONS.into_iter().find(|(start, ..)| region.starts_with(start));
        let (_, domain, has_dual_stack) = partition.unwrap_or(("", "amazonaws.com", true));
        if self.uses_fips && region.starts_with("cn-") {
            return Err(Error::invalid(format!(
                "The region {region} has no FIPS endpoint. Unset AWS_USE_FIPS_ENDPOINT."
            )));
        }
        if self.uses_dual_stack && !has_dual_stack {
            return Err(Error::invalid(format!(
                "Awning knows no dual-stack endpoint in {region}. Unset AWS_USE_DUALSTACK_ENDPOINT."
            )));
        }
        let fips = if self.uses_fips { "-fips" } else { "" };
        let dual_stack = if self.uses_dual_stack { ".dualstack" } else { "" };
        Ok(format!("s3{fips}{dual_stack}.{region}.{domain}"))
    }
}

fn server(location: &str) -> Result<Option<(String, String)>, OpenError> {
    if location == "s3://" {
        return Ok(None);
    }
    let uri = location.parse::<Uri>().ok().filter(|uri| uri.path() == "/" && uri.query().is_none());
    match uri.as_ref().and_then(|uri| uri.scheme_str().zip(uri.authority())) {
        Some((scheme @ ("http" | "https"), host)) if !host.as_str().contains('@') => {
            Ok(Some((scheme.to_owned(), host.to_string())))
        }
        _ => Err(OpenError(format!(
            "--origin {location:?} is not an origin; give a directory, s3:// or http(s)://host:port, with no bucket \
             (clients name the bucket). For one bucket, or another kind of store, give --bucket NAME=URL"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(location: &str, addressing: Addressing) -> Address {
        Address { server: server(location).unwrap(), addressing, uses_fips: false, uses_dual_stack: false }
    }

    fn url(address: &Address, region: &str, bucket: &str, key: &str) -> String {
        address
            .url(&Head::of(&Request::new(Op::GetObject, bucket, key)), region)
            .unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn urls_keep_every_key_apart_and_put_the_bucket_where_it_is_asked_for() {
        for (location, addressing, bucket, key, expected) in [
            ("http://host:9", Addressing::Auto, "b", "/m/../n?", "http://host:9/b//m/../n%3F"),
            ("http://host:9/", Addressing::Host, "b", "k", "http://b.host:9/k"),
            ("http://host:9", Addressing::Host, "a@b", "k", "http://host:9/a%40b/k"),
            ("s3://", Addressing::Auto, "data", "/k", "https://data.s3.eu-west-1.amazonaws.com//k"),
            ("s3://", Addressing::Path, "data", "k", "https://s3.eu-west-1.amazonaws.com/data/k"),
            ("s3://", Addressing::Auto, "da.ta", "k", "https://s3.eu-west-1.amazonaws.com/da.ta/k"),
            ("s3://", Addressing::Auto, "", "", "https://s3.eu-west-1.amazonaws.com/"),
        ] {
            assert_eq!(url(&address(location, addressing), "eu-west-1", bucket, key), expected);
        }
    }

    #[test]
    fn aws_hosts_follow_the_partition_and_the_settings_or_are_refused_by_name() {
        for (region, uses_fips, uses_dual_stack, bucket, expected) in [
            ("us-gov-west-1", true, false, "b", "//b.s3-fips.us-gov-west-1.amazonaws.com/"),
            ("us-east-1", true, true, "b", "//b.s3-fips.dualstack.us-east-1.amazonaws.com/"),
            ("cn-north-1", false, true, "b", "//b.s3.dualstack.cn-north-1.amazonaws.com.cn/"),
            ("us-isob-east-1", false, false, "b", "//b.s3.us-isob-east-1.sc2s.sgov.gov/"),
            ("cn-north-1", true, false, "b", "no FIPS endpoint"),
            ("us-west-2", false, false, "b--usw2-az1--x-s3", "S3 Express"),
        ] {
            let aws = Address { uses_fips, uses_dual_stack, ..address("s3://", Addressing::Auto) };
            assert!(url(&aws, region, bucket, "k").contains(expected), "{expected}");
        }
    }
}
