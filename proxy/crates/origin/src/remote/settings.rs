//! What AWS's environment variables, or else its profile, say of where to send requests.

use reqsign_aws_v4::SharedConfig;
use reqsign_core::Context;

pub(super) struct Settings {
    pub(super) region: String,
    pub(super) uses_fips: bool,
    pub(super) uses_dual_stack: bool,
}

impl Settings {
    pub(super) async fn load(context: &Context) -> Self {
        let profile = SharedConfig::new().load(context).await.ok();
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let setting = |name, key| variable(name).or_else(|| Some(profile.as_ref()?.get(key)?.to_owned()));
        let is_on = |name, key| setting(name, key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let region = variable("AWS_REGION").or(setting("AWS_DEFAULT_REGION", "region"));
        Self {
            region: region.unwrap_or_else(|| "us-east-1".to_owned()),
            uses_fips: is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint"),
            uses_dual_stack: is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint"),
        }
    }
}
