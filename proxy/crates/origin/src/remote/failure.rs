//! The ways in which one attempt can fail, which decide whether there is another.

use awning_core::Error;

/// The codes by which stores ask a client to slow down. Most come with the status 400.
const THROTTLING: [&str; 12] = [
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "RequestThrottled",
    "RequestThrottledException",
    "TooManyRequestsException",
    "RequestLimitExceeded",
    "BandwidthLimitExceeded",
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "EC2ThrottledException",
];

pub(super) enum Failure {
    /// Nothing was sent.
    Connect(Error),
    /// The bucket is in this region.
    Moved(String, Error),
    /// The origin did not act on it, and asks for fewer requests.
    Throttled(Error),
    /// The origin did not act on it, and may if it is signed and sent again.
    Stale(Error),
    /// No reply came within the timeout.
    Silent(Error),
    Other(Error),
}

impl Failure {
    pub(super) fn into_error(self) -> Error {
        self.error().clone()
    }

    pub(super) fn error(&self) -> &Error {
        let (Self::Connect(error)
        | Self::Moved(_, error)
        | Self::Throttled(error)
        | Self::Stale(error)
        | Self::Silent(error)
        | Self::Other(error)) = self;
        error
    }
}

/// A client is never redirected, since it would then pass the cache by.
pub(super) fn refusal(error: Error, region: &str) -> Failure {
    let in_body =
        error.details().iter().find(|(name, _)| name == "Region").map(|(_, region)| region.as_str());
    let named =
        error.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok()).or(in_body);
    // It becomes part of a host name.
    let is_region = |name: &&str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let moved = named.filter(is_region).filter(|&named| named != region).map(str::to_owned);
    match (error.status().as_u16(), moved) {
        (301 | 307 | 400, Some(region)) => {
            let error = Error::unavailable(format!("The origin moved the bucket to {region}. Try again."));
            Failure::Moved(region, error)
        }
        (..400, _) => Failure::Other(Error::new(
            424,
            "OriginRedirect",
            format!("The origin redirects without a region: {error}"),
        )),
        (429 | 503, _) if error.status() == 429 || THROTTLING.contains(&error.code()) => {
            Failure::Throttled(error)
        }
        _ if THROTTLING.contains(&error.code()) => {
            Failure::Throttled(Error::slow_down(format!("The origin says {error}")))
        }
        _ if error.code() == "RequestTimeTooSkewed" => {
            Failure::Stale(error.about("The origin disagrees with the proxy's clock, which may need setting"))
        }
        _ if error.code() == "PriorRequestNotComplete" => Failure::Stale(error),
        _ => Failure::Other(error),
    }
}
