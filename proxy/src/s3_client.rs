//! How the commands that speak S3 reach an endpoint.

use std::time::Duration;

use awning_origin::{Addressing, Config};

use crate::usage::Usage;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const SIGNING: &str =
    "Requests are signed with AWNING_ACCESS_KEY and AWNING_SECRET_KEY, or else by the AWS credential chain.";

pub(crate) fn config(endpoint: &str) -> Result<Config, Usage> {
    if !endpoint.starts_with("http") {
        return Err(Usage("give --endpoint as http(s)://host:port".into()));
    }
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    Ok(Config {
        location: endpoint.trim_end_matches('/').to_owned(),
        ca_file: variable("AWS_CA_BUNDLE").map(Into::into),
        keys: variable("AWNING_ACCESS_KEY").zip(variable("AWNING_SECRET_KEY")),
        timeout: TIMEOUT,
        connections: 1024,
        addressing: Addressing::Path,
        requester_pays: false,
    })
}
