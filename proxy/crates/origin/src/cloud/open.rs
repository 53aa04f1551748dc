//! Opens a cloud's store with its standard credentials. A bucket's own options beat the environment.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{BackoffConfig, RetryConfig};
use tokio::sync::Semaphore;

use super::store::{AZURE, Cloud, Signer, Store};
use super::wire::{Wire, cause};
use super::write::BUFFERS;
use crate::config::variable;
use crate::remote::Line;
use crate::{Config, OpenError, Options};

const GCS_ADVICE: &str = "set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`, or for \
                          public data set GOOGLE_SKIP_SIGNATURE=true";
const AZURE_ADVICE: &str = "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME with \
                            AZURE_STORAGE_ACCOUNT_KEY or a service principal, or for public data AZURE_SKIP_SIGNATURE=true";

fn retries(config: &Config) -> RetryConfig {
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(1),
        base: 2.0,
    };
    RetryConfig { backoff, max_retries: 6, retry_timeout: config.timeout }
}

fn keys<K: FromStr>(options: Options) -> Result<Vec<(K, String)>, OpenError> {
    let parse =
        |(name, value): (String, _)| Ok((name.parse().map_err(|_| OpenError::unknown_option(&name))?, value));
    options.into_iter().map(parse).collect()
}

fn is_on(value: Option<String>) -> bool {
    value.is_some_and(|it| ["1", "true", "on", "yes", "y"].contains(&it.to_ascii_lowercase().as_str()))
}

impl Cloud {
    fn new(store: impl Store, title: &'static str, account: Option<String>, signer: Option<Signer>) -> Self {
        Self {
            store: Box::new(store),
            title,
            account,
            signer,
            buffers: Semaphore::new((BUFFERS >> 10) as usize),
        }
    }

    pub(crate) fn gcs(bucket: &str, config: &Config, options: Options) -> Result<Self, OpenError> {
        use GoogleConfigKey::{
            ApplicationCredentials, BaseUrl, BearerToken, ServiceAccount, ServiceAccountKey, SkipSignature,
        };
        let own: Vec<(GoogleConfigKey, _)> = keys(options)?;
        let logins = [ServiceAccount, ServiceAccountKey, ApplicationCredentials, BearerToken];
        // The library would otherwise choose among these and the environment's by its own order.
        let has_own_login = own.iter().any(|(key, _)| logins.contains(key));
        let mut builder = if has_own_login {
            GoogleCloudStorageBuilder::new()
        } else {
            GoogleCloudStorageBuilder::from_env()
        };
        if let Some(host) = variable("STORAGE_EMULATOR_HOST") {
            let has_login = has_own_login || logins.iter().any(|key| builder.get_config_value(key).is_some());
            let url = if host.contains("://") { host } else { format!("http://{host}") };
            builder = builder.with_config(BaseUrl, url.trim_end_matches('/')).with_skip_signature(!has_login);
        }
        builder = own.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
        let (server, is_public) =
            (builder.get_config_value(&BaseUrl), is_on(builder.get_config_value(&SkipSignature)));
        let store = builder
            .with_bucket_name(bucket)
            .with_config(GoogleConfigKey::DisableBulkDelete, "true")
            .with_retry(retries(config))
            .with_http_connector(Wire(Arc::new(Line::open(config)?)))
            .build()
            .map_err(|error| {
                OpenError(format!("its credentials cannot be used: {}; {GCS_ADVICE}", cause(&error)))
            })?;
        let signer = (!is_public).then(|| Signer::Gcs(store.credentials().clone()));
        Ok(Self::new(store, "Google Cloud Storage", server, signer))
    }

    pub(crate) fn azure(container: &str, config: &Config, mut options: Options) -> Result<Self, OpenError> {
        use AzureConfigKey::{AccountName, Endpoint, SkipSignature};
        let connection = options.remove("connection_string");
        let own: Vec<(AzureConfigKey, _)> = keys(options)?;
        // The environment's key would be that of another account.
        let has_own_account = connection.is_some() || own.iter().any(|(key, _)| *key == AccountName);
        let (builder, connection) = if has_own_account {
            (MicrosoftAzureBuilder::new(), connection)
        } else {
            (MicrosoftAzureBuilder::from_env(), variable("AZURE_STORAGE_CONNECTION_STRING"))
        };
        let settings = of_connection_string(&connection.unwrap_or_default()).into_iter().chain(own);
        let builder = settings.fold(builder, |builder, (key, value)| builder.with_config(key, value));
        let account = builder.get_config_value(&Endpoint).or(builder.get_config_value(&AccountName));
        let account = account.and_then(|it| it.split('?').next().map(str::to_owned));
        let is_public = is_on(builder.get_config_value(&SkipSignature));
        let store = builder
            .with_container_name(container)
            .with_retry(retries(config))
            .with_http_connector(Wire(Arc::new(Line::open(config)?)))
            .build()
            .map_err(|error| {
                OpenError(format!("its account cannot be used: {}; {AZURE_ADVICE}", cause(&error)))
            })?;
        let signer = (!is_public).then(|| Signer::Azure(store.credentials().clone()));
        Ok(Self::new(store, AZURE, account, signer))
    }

    pub(crate) async fn check_credentials(&self) -> Result<(), OpenError> {
        let (outcome, advice) = match &self.signer {
            Some(Signer::Gcs(provider)) => (self.call(provider.get_credential()).await.map(drop), GCS_ADVICE),
            Some(Signer::Azure(provider)) => {
                (self.call(provider.get_credential()).await.map(drop), AZURE_ADVICE)
            }
            None => return Ok(()),
        };
        outcome.map_err(|error| OpenError(format!("it has no credentials ({}); {advice}", error.message())))
    }
}

fn of_connection_string(text: &str) -> Vec<(AzureConfigKey, String)> {
    let setting = |pair: &str| {
        let (name, value) = pair.trim().split_once('=')?;
        let key = match name.to_ascii_lowercase().as_str() {
            "accountname" => AzureConfigKey::AccountName,
            "accountkey" => AzureConfigKey::AccessKey,
            "blobendpoint" => AzureConfigKey::Endpoint,
            "sharedaccesssignature" => AzureConfigKey::SasKey,
            "usedevelopmentstorage" => AzureConfigKey::UseEmulator,
            _ => return None,
        };
        Some((key, value.to_owned()))
    };
    let mut settings: Vec<_> = text.split(';').filter_map(setting).collect();
    let find = |wanted| settings.iter().find(|(key, _)| *key == wanted).map(|(_, value)| value.as_str());
    let suffix = text.split(';').find_map(|pair| pair.trim().strip_prefix("EndpointSuffix="));
    // A string may give either of these two, and the library needs both.
    let missing = match (find(AzureConfigKey::AccountName), find(AzureConfigKey::Endpoint)) {
        (Some(account), None) => {
            suffix.map(|it| (AzureConfigKey::Endpoint, format!("https://{account}.blob.{it}")))
        }
        (None, Some(url)) => {
            url.split(['/', '.']).nth(2).map(|it| (AzureConfigKey::AccountName, it.to_owned()))
        }
        _ => None,
    };
    settings.extend(missing);
    settings
}
