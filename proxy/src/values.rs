//! Sizes, durations, addresses and parameters, as users type them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use awning_wasm::Given;

/// A bare `K`, `M`, `G` or `T` is binary, as in Docker and nginx. `MB` is decimal.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    let mut text = text.trim().to_lowercase();
    if text.ends_with(['k', 'm', 'g', 't']) {
        text.push_str("ib");
    }
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if (1..1 << 50).contains(&size.0) => Ok(size.0),
        _ => Err("give a size above 0, such as 4GiB, 500MB or 1048576".to_owned()),
    }
}

/// A smaller one holds next to nothing, and its unit has most likely been left out.
pub(crate) fn budget(text: &str) -> Result<u64, String> {
    Some(size(text)?)
        .filter(|&bytes| bytes >= 16 << 10)
        .ok_or_else(|| "give at least 16KiB, with a unit such as 4GiB".to_owned())
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    match text.trim() {
        "0" => Ok(Duration::ZERO),
        text => humantime::parse_duration(text)
            .map_err(|_| "give a duration with its unit, such as 30s, 10m or 2h".to_owned()),
    }
}

pub(crate) fn duration_or_forever(text: &str) -> Result<Duration, String> {
    if text.trim().eq_ignore_ascii_case("forever") {
        return Ok(Duration::MAX);
    }
    duration(text).map_err(|advice| advice + ", or forever")
}

pub(crate) fn timeout(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(1)..=Duration::from_secs(86_400);
    Some(duration(text)?)
        .filter(|timeout| range.contains(timeout))
        .ok_or_else(|| "give a duration from 1ms to 24h".to_owned())
}

pub(crate) fn lease(text: &str) -> Result<Duration, String> {
    Some(timeout(text)?)
        .filter(|lease| lease.as_millis() >= 250)
        .ok_or_else(|| "give at least 250ms".to_owned())
}

pub(crate) fn expiry(text: &str) -> Result<Duration, String> {
    Some(duration_or_forever(text)?)
        .filter(|expiry| expiry.as_secs() >= 1)
        .ok_or_else(|| "give at least 1s, or forever".to_owned())
}

pub(crate) fn count(text: &str) -> Result<usize, String> {
    let count = text.trim().replace('_', "").parse().ok().filter(|count| (1..=1 << 30).contains(count));
    count.ok_or_else(|| format!("give a whole number from 1 to {}", 1 << 30))
}

pub(crate) fn positive(text: &str) -> Result<f64, String> {
    let number = text.trim().replace('_', "").parse().ok().filter(|number| (1e-3..1e12).contains(number));
    number.ok_or_else(|| "give a number above 0, such as 2500".to_owned())
}

pub(crate) fn price(text: &str) -> Result<f64, String> {
    let price = text.trim().trim_start_matches('$').parse().ok().filter(|price| (0.0..1e6).contains(price));
    price.ok_or_else(|| "give a price such as 0.09, or 0".to_owned())
}

/// For other machines to resolve.
pub(crate) fn host_and_port(text: &str) -> Result<String, String> {
    match text.trim().parse::<http::uri::Authority>() {
        Ok(address)
            if address.port_u16().is_some_and(|port| port > 0)
                && !text.contains('@')
                && !address.host().is_empty() =>
        {
            Ok(address.to_string())
        }
        _ => Err("give a host and a port, such as node-1:8640".to_owned()),
    }
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.trim().to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "give an address and a port, such as 127.0.0.1:8640".to_owned())
}

pub(crate) fn param(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("give a parameter as name=value")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub(crate) fn given(params: &[(String, String)]) -> Given {
    params.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect()
}

/// `s3://BUCKET/PREFIX`.
pub(crate) fn place(text: &str) -> Result<(String, String), String> {
    let rest = text.strip_prefix("s3://").ok_or("give it as s3://BUCKET/PREFIX")?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    awning_core::check_bucket_name(bucket).map_err(|error| error.message().to_owned())?;
    Ok((bucket.to_owned(), prefix.to_owned()))
}

#[test]
fn sizes_are_read_in_every_usual_form() {
    let sizes = ["4GiB", "4G", "500 MB", "1.5gib", "4 gb", "1000"].map(size);
    assert_eq!(sizes, [4 << 30, 4 << 30, 500_000_000, 3 << 29, 4_000_000_000, 1000].map(Ok));
    assert!(["", "0", "-1", "lots", "4 GiBs", "1,5G"].iter().all(|text| size(text).is_err()));
}
