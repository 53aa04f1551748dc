//! Keeps web pages away from a loopback port that has no keys.
//!
//! A browser on this machine lets any page send requests to loopback. It marks them with the page's
//! `Origin` or with `Sec-Fetch-Site`, and a page whose own name was pointed at loopback shows in `Host`.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::request::Parts;

use crate::{Error, Result};

/// The request's host, without its port.
fn host_name(request: &Parts) -> Option<&str> {
    match request.headers.get(HOST) {
        Some(host) => Some(without_port(host.to_str().unwrap_or("?"))),
        None => request.uri.host(),
    }
}

pub fn without_port(host: &str) -> &str {
    host.rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(host, |(name, _)| name)
}

fn is_within(host: &str, domain: &str) -> bool {
    let split = host.len().checked_sub(domain.len()).and_then(|at| host.split_at_checked(at));
    split.is_some_and(|(labels, end)| {
        end.eq_ignore_ascii_case(domain) && (labels.is_empty() || labels.ends_with('.'))
    })
}

/// `domain` is one more name that the operator has pointed at this port.
pub fn is_local_host(host: &str, domain: Option<&str>) -> bool {
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
        || is_within(host.trim_end_matches('.'), "localhost")
        || domain.is_some_and(|domain| is_within(host, domain))
}

pub fn refuse_web_pages(request: &Parts, domain: Option<&str>) -> Result<()> {
    let is_local_page = |origin: &http::HeaderValue| {
        origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"))
            .is_some_and(|(_, host)| is_local_host(without_port(host), None))
    };
    let header = if !host_name(request).is_none_or(|host| is_local_host(host, domain)) {
        "Host"
    } else if !request.headers.get(ORIGIN).is_none_or(is_local_page) {
        "Origin"
    } else if request.headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site") {
        "Sec-Fetch-Site"
    } else {
        return Ok(());
    };
    Err(Error::denied(format!(
        "This port has no keys, so it refuses a request whose {header} header names another site."
    )))
}

#[test]
fn only_local_names_pass() {
    let passes = |name: &str, value: &str| {
        let request = http::Request::get("/").header(name, value).body(()).unwrap();
        refuse_web_pages(&request.into_parts().0, Some("s3.test")).is_ok()
    };
    for host in
        ["127.0.0.1", "127.9.0.1:80", "[::1]", "[::1]:8640", "LocalHost:1", "b.localhost", "b.s3.test:9"]
    {
        assert!(passes("host", host), "{host}");
    }
    for host in ["example.com", "localhost.example.com", "127.0.0.1.example.com", "notlocalhost", "xs3.test"]
    {
        assert!(!passes("host", host) && !passes("origin", &format!("http://{host}")), "{host}");
    }
    assert!(passes("origin", "http://localhost:3000") && !passes("origin", "null"));
}
