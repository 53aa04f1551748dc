//! The standard AWS credential chain, refreshed ahead of expiry, and request signing.
//!
//! The first provider that is set up stays the provider, even while it fails. Otherwise a passing fault
//! would change whom the proxy acts as.

use std::sync::Arc;
use std::time::Duration;

use awning_core::{Error, Result};
use http::HeaderMap;
use parking_lot::Mutex;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider,
    RequestSigner, StaticCredentialProvider,
};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, ProvideCredentialDyn, SignRequest, SigningCredential};
use tokio::time::Instant;

const REFRESH_AHEAD: Duration = Duration::from_secs(300);
/// Below this, requests wait for the refresh.
const LAST_MOMENT: Duration = Duration::from_secs(10);
const REFRESH_PAUSE: Duration = Duration::from_secs(1);
/// Credentials that name no expiry may be in a file that is rotated, or may appear later.
const RELOAD: Duration = Duration::from_secs(300);
/// It fails on every machine that has none, so its failure does not show that it is set up.
const INSTANCE: &str = "the instance's metadata service";

type Provider = (&'static str, Box<dyn ProvideCredentialDyn<Credential = Credential>>);

fn standard_providers() -> Vec<Provider> {
    let profile =
        DefaultCredentialProvider::builder().no_env().no_web_identity().no_process().no_ecs().no_imds();
    vec![
        ("the environment", Box::new(EnvCredentialProvider::new())),
        ("the profile", Box::new(profile.build())),
        ("the web identity", Box::new(AssumeRoleWithWebIdentityCredentialProvider::default())),
        ("credential_process", Box::new(ProcessCredentialProvider::default())),
        ("the container's credential endpoint", Box::new(ECSCredentialProvider::default())),
        (INSTANCE, Box::new(IMDSv2CredentialProvider::default())),
    ]
}

struct Loaded {
    credential: Option<Credential>,
    /// The position of the provider, once one has shown that it is set up.
    provider: Option<usize>,
    /// Why the last refresh gave nothing.
    failure: Option<String>,
    at: Instant,
    /// Whether the origin has refused a request since, in a way that fresh credentials could mend.
    is_doubted: bool,
}

struct Shared {
    context: Context,
    providers: Vec<Provider>,
    loaded: Mutex<Loaded>,
    refreshing: Arc<tokio::sync::Mutex<()>>,
}

pub(super) struct Credentials(Arc<Shared>);

impl Shared {
    /// The provider's position and its answer. `None` if none is set up.
    async fn ask(&self, chosen: Option<usize>) -> Option<(usize, Result<Credential, String>)> {
        for (at, (name, provider)) in self.providers.iter().enumerate() {
            if chosen.is_some_and(|chosen| chosen != at) {
                continue;
            }
            match provider.provide_credential_dyn(&self.context).await {
                Ok(Some(credential)) => return Some((at, Ok(credential))),
                Ok(None) if chosen.is_some() => return Some((at, Err(format!("{name} gives none")))),
                Err(error) if chosen.is_some() || *name != INSTANCE => {
                    return Some((at, Err(format!("{name} failed: {error}"))));
                }
                _ => {}
            }
        }
        None
    }

    /// Keeps the old credentials if there are no new ones.
    async fn refresh(&self) {
        let chosen = self.loaded.lock().provider;
        let answer = self.ask(chosen).await;
        let mut loaded = self.loaded.lock();
        loaded.at = Instant::now();
        loaded.is_doubted = false;
        let Some((provider, outcome)) = answer else { return };
        loaded.provider = Some(provider);
        match outcome {
            Ok(credential) => {
                loaded.credential = Some(credential);
                loaded.failure = None;
            }
            Err(cause) if loaded.failure.as_ref() == Some(&cause) => {}
            Err(cause) => {
                let has_old = loaded.credential.is_some();
                tracing::warn!(cause, has_old, "cannot refresh the origin's credentials; trying again");
                loaded.failure = Some(cause);
            }
        }
    }

    /// Whether a request must wait for a refresh.
    fn is_urgent(&self) -> bool {
        let loaded = self.loaded.lock();
        let is_unusable = match &loaded.credential {
            Some(credential) => !credential.is_valid_at(Timestamp::now() + LAST_MOMENT),
            None => loaded.failure.is_some(),
        };
        (loaded.is_doubted && loaded.provider.is_some())
            || (is_unusable && loaded.at.elapsed() > REFRESH_PAUSE)
    }

    fn is_due(&self) -> bool {
        let loaded = self.loaded.lock();
        let expires =
            loaded.credential.as_ref().is_some_and(|it| !it.is_valid_at(Timestamp::now() + REFRESH_AHEAD));
        loaded.at.elapsed()
            > if expires || loaded.is_doubted || loaded.failure.is_some() { REFRESH_PAUSE } else { RELOAD }
    }
}

impl Credentials {
    pub(super) async fn load(context: Context, keys: Option<&(String, String)>) -> Self {
        let providers = match keys {
            Some((access_key, secret)) => {
                vec![("the keys", Box::new(StaticCredentialProvider::new(access_key, secret)) as _)]
            }
            None => standard_providers(),
        };
        let loaded =
            Loaded { credential: None, provider: None, failure: None, at: Instant::now(), is_doubted: false };
        let shared = Shared { context, providers, loaded: Mutex::new(loaded), refreshing: Arc::default() };
        shared.refresh().await;
        let credentials = Self(Arc::new(shared));
        if !credentials.exist() {
            tracing::warn!(
                "found no AWS credentials; requests to the origin are unsigned, which suits public buckets"
            );
        }
        credentials
    }

    /// Whether a provider is set up, even if it is failing.
    pub(super) fn exist(&self) -> bool {
        self.0.loaded.lock().provider.is_some()
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.0.loaded.lock().failure.clone()
    }

    /// Hears of a refusal, and says whether the request is worth sending again with fresh credentials.
    pub(super) fn may_mend(&self, error: &Error, is_head: bool) -> bool {
        let mut loaded = self.0.loaded.lock();
        let is_temporary = loaded.credential.as_ref().is_some_and(|it| it.session_token.is_some());
        let may_mend = match error.status().as_u16() {
            _ if matches!(error.code(), "ExpiredToken" | "TokenRefreshRequired") => true,
            // A reply to HEAD has no document to name the cause.
            400 => is_head && is_temporary,
            403 => loaded.credential.is_none() && loaded.at.elapsed() > REFRESH_PAUSE,
            _ => false,
        };
        loaded.is_doubted |= may_mend;
        // The search for a provider is slow where there is none, so no request waits for it.
        may_mend && loaded.provider.is_some()
    }

    pub(super) async fn sign(&self, request: &mut http::request::Parts, region: &str) -> Result<()> {
        let shared = &self.0;
        if shared.is_urgent() {
            let _turn = shared.refreshing.lock().await;
            if shared.is_urgent() {
                Box::pin(shared.refresh()).await;
            }
        } else if shared.is_due()
            && let Ok(turn) = shared.refreshing.clone().try_lock_owned()
        {
            let shared = shared.clone();
            tokio::spawn(async move {
                shared.refresh().await;
                drop(turn);
            });
        }
        // The signer refuses credentials in their last seconds, but only the origin can judge them.
        let credential =
            shared.loaded.lock().credential.clone().map(|it| Credential { expires_in: None, ..it });
        let unsigned = take_unsigned(&mut request.headers);
        let signed = RequestSigner::new("s3", region)
            .sign_request(&shared.context, request, credential.as_ref(), None)
            .await;
        request.headers.extend(unsigned);
        signed.map_err(|error| Error::invalid(format!("Cannot sign the request to the origin: {error}")))
    }
}

/// The signer takes only ASCII, and only `x-amz-` headers must be signed. Some servers change
/// `Accept-Encoding` before they check the signature.
fn take_unsigned(headers: &mut HeaderMap) -> HeaderMap {
    let is_unsigned = |(name, value): &(&http::HeaderName, &http::HeaderValue)| {
        *name == http::header::ACCEPT_ENCODING
            || (value.to_str().is_err() && !name.as_str().starts_with("x-amz-"))
    };
    let names: Vec<_> = headers.iter().filter(is_unsigned).map(|(name, _)| name.clone()).collect();
    let mut unsigned = HeaderMap::new();
    for name in names {
        if let http::header::Entry::Occupied(entry) = headers.entry(&name) {
            entry.remove_entry_mult().1.for_each(|value| _ = unsigned.append(&name, value));
        }
    }
    unsigned
}
