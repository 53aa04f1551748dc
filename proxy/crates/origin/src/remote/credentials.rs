//! The standard AWS credential chain, refreshed ahead of expiry, and request signing.

use std::sync::Arc;
use std::time::Duration;

use awning_core::{Error, Result};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use http_body_util::{BodyExt, Full, Limited};
use parking_lot::Mutex;
use reqsign_aws_v4::{
    Credential, DefaultCredentialProvider, RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::time::Timestamp;
use reqsign_core::{
    CommandOutput, Context, OsEnv, ProvideCredential, ProvideCredentialChain, SignRequest, SigningCredential,
};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout};

use super::HttpClient;

const REFRESH_AHEAD: Duration = Duration::from_secs(300);
/// Below this, requests wait for the refresh.
const LAST_MOMENT: Duration = Duration::from_secs(10);
const REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// Credentials that name no expiry may be in a file that is rotated, or may appear later.
const RELOAD: Duration = Duration::from_secs(300);
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(10);
/// Off EC2 the metadata service does not answer at all, and the start should not wait long for it.
const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

struct Loaded {
    credential: Option<Credential>,
    at: Instant,
    refused: bool,
}

struct Shared {
    context: Context,
    chain: ProvideCredentialChain<Credential>,
    loaded: Mutex<Loaded>,
    refreshing: Arc<tokio::sync::Mutex<()>>,
}

pub(super) struct Credentials(Arc<Shared>);

impl Shared {
    /// Keeps the old credentials if the chain gives none now.
    async fn refresh(&self) {
        let fresh = self.chain.provide_credential(&self.context).await.ok().flatten();
        let mut loaded = self.loaded.lock();
        if fresh.is_none() && loaded.credential.is_some() {
            tracing::warn!("cannot refresh the origin's credentials; using the old ones");
        }
        *loaded =
            Loaded { credential: fresh.or(loaded.credential.take()), at: Instant::now(), refused: false };
    }

    /// Whether a refresh is due within `margin` of the expiry.
    fn is_due(&self, margin: Duration) -> bool {
        let Loaded { credential, at, refused } = &*self.loaded.lock();
        let expires = credential.as_ref().is_some_and(|it| !it.is_valid_at(Timestamp::now() + margin));
        *refused
            || (expires && at.elapsed() > REFRESH_PAUSE)
            || (margin == REFRESH_AHEAD && at.elapsed() > RELOAD)
    }
}

impl Credentials {
    /// Also gives the region that the environment or the profile names.
    pub(super) async fn load(client: HttpClient, keys: Option<&(String, String)>) -> (Self, String) {
        let context = Context::new().with_env(OsEnv).with_crypto(System).with_file_read(System);
        let context = context.with_command_execute(System).with_http_send(Http(client));
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let profile =
            SharedConfig::new().load(&context).await.ok().and_then(|it| it.region().map(str::to_owned));
        let region = variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")).or(profile);
        let loaded = Mutex::new(Loaded { credential: None, at: Instant::now(), refused: false });
        let chain = match keys {
            Some((access_key, secret)) => {
                ProvideCredentialChain::new().push(StaticCredentialProvider::new(access_key, secret))
            }
            None => ProvideCredentialChain::new().push(DefaultCredentialProvider::new()),
        };
        let shared = Shared { context, chain, loaded, refreshing: Arc::default() };
        shared.refresh().await;
        let credentials = Self(Arc::new(shared));
        if !credentials.exist() {
            tracing::warn!(
                "found no AWS credentials; requests to the origin are unsigned, which suits public buckets"
            );
        }
        (credentials, region.unwrap_or_else(|| "us-east-1".to_owned()))
    }

    pub(super) fn exist(&self) -> bool {
        self.0.loaded.lock().credential.is_some()
    }

    /// The origin called them expired.
    pub(super) fn expire(&self) {
        self.0.loaded.lock().refused = true;
    }

    pub(super) async fn sign(&self, request: &mut http::request::Parts, region: &str) -> Result<()> {
        let shared = &self.0;
        if shared.is_due(LAST_MOMENT) {
            let _turn = shared.refreshing.lock().await;
            if shared.is_due(LAST_MOMENT) {
                Box::pin(shared.refresh()).await;
            }
        } else if shared.is_due(REFRESH_AHEAD)
            && let Ok(turn) = shared.refreshing.clone().try_lock_owned()
        {
            let shared = shared.clone();
            tokio::spawn(async move {
                shared.refresh().await;
                // Some providers give the same credentials until nearly the end.
                tokio::time::sleep(REFRESH_PAUSE).await;
                drop(turn);
            });
        }
        // The signer refuses credentials in their last seconds, but only the origin can judge them.
        let credential =
            shared.loaded.lock().credential.clone().map(|it| Credential { expires_in: None, ..it });
        let signer = RequestSigner::new("s3", region);
        let signed = signer.sign_request(&shared.context, request, credential.as_ref(), None).await;
        signed.map_err(|error| Error::unavailable(format!("Cannot sign the request to the origin: {error}")))
    }
}

fn unexpected(error: impl std::fmt::Display) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(error.to_string())
}

/// The files, commands and hashes that the chain asks for.
#[derive(Debug)]
struct System;

impl reqsign_core::FileRead for System {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        tokio::fs::read(path).await.map_err(|error| unexpected(&error).with_source(error))
    }
}

impl reqsign_core::CommandExecute for System {
    async fn command_execute(&self, program: &str, args: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let mut command = std::process::Command::new(program);
        command.args(args);
        let run = timeout(PROVIDER_TIMEOUT, tokio::task::spawn_blocking(move || command.output()));
        let output = run.await.map_err(unexpected)?.map_err(unexpected)?.map_err(unexpected)?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

impl reqsign_core::crypto::CryptoProvider for System {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Ok(Sha1::digest(input).into())
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        Ok(Sha256::digest(input).into())
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        Ok(Hmac::<Sha1>::new_from_slice(key)
            .map_err(unexpected)?
            .chain_update(input)
            .finalize()
            .into_bytes()
            .into())
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        Ok(Hmac::<Sha256>::new_from_slice(key)
            .map_err(unexpected)?
            .chain_update(input)
            .finalize()
            .into_bytes()
            .into())
    }
}

#[derive(Debug)]
struct Http(HttpClient);

impl reqsign_core::HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let is_probe = request.uri().path() == "/latest/api/token";
        let exchange = async {
            let request = request.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync());
            let (parts, body) = self.0.request(request).await.map_err(unexpected)?.into_parts();
            let body = Limited::new(body, 1 << 20).collect().await.map_err(unexpected)?;
            Ok(http::Response::from_parts(parts, body.to_bytes()))
        };
        timeout(if is_probe { METADATA_TIMEOUT } else { PROVIDER_TIMEOUT }, exchange)
            .await
            .map_err(unexpected)?
    }
}
