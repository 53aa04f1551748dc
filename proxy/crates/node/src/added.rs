//! The origins that the proxy's user adds while it runs. Each is named after its URL, so a name never moves.

use std::path::PathBuf;
use std::sync::Arc;

use awning_core::origin::Origin;
use awning_core::{Error, Result, blocking, key_hash};
use awning_disk::{read_buckets, write_buckets};
use awning_origin::{Config, Mount, OpenError, Options, Origins};
use tokio::sync::Mutex;

const MOST: usize = 1000;

pub struct AddedOrigins {
    origins: Arc<Origins>,
    config: Config,
    /// Where they are recorded, so that their jobs outlast a restart. Its lock orders the writes.
    state_dir: Mutex<Option<PathBuf>>,
}

fn name_for(url: &str, identity: &str) -> String {
    let last =
        url.split('@').next().and_then(|it| it.trim_end_matches('/').rsplit('/').next()).unwrap_or_default();
    let words: String = last.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
    format!(
        "{}-{:016x}",
        if words.is_empty() { "data".into() } else { words.to_lowercase() },
        key_hash(identity.as_bytes())
    )
}

impl AddedOrigins {
    /// Adds those of an earlier run again. One that cannot be opened is left out.
    pub async fn restore(
        origins: Arc<Origins>,
        config: Config,
        state_dir: Option<PathBuf>,
    ) -> std::io::Result<Self> {
        let recorded = state_dir.as_deref().map(read_buckets).transpose()?.unwrap_or_default();
        for (name, url) in recorded {
            match Mount::open(&name, &Config { location: url.clone(), ..config.clone() }, Options::new())
                .await
            {
                Ok(mount) if name == name_for(&mount.url, &mount.identity) => origins.add(mount),
                Ok(_) => {}
                Err(error) => tracing::warn!(url, %error, "an origin of the last run cannot be opened"),
            }
        }
        Ok(Self { origins, config, state_dir: state_dir.into() })
    }

    /// Gives the bucket that serves the URL's store, and the path within it.
    pub async fn add<'a>(&self, url: &'a str) -> Result<(String, &'a str)> {
        let refuse = |error: OpenError| Error::invalid(format!("cannot serve this URL: {error}"));
        let (store, path) = Mount::split(url).map_err(refuse)?;
        let config = Config { location: store.to_owned(), ..self.config.clone() };
        let mount = Mount::open_named(&config, Options::new(), name_for).await.map_err(refuse)?;
        let name = mount.name.clone();
        if self.origins.identity(&name).is_some() {
            return Ok((name, path));
        }
        mount.check_credentials().await.map_err(refuse)?;
        let state_dir = self.state_dir.lock().await;
        if self.origins.statuses().len() >= MOST {
            return Err(Error::too_large(format!(
                "the proxy has {MOST} origins already; give it another --state-dir"
            )));
        }
        if let Some(folder) = state_dir.clone() {
            let (origins, entry) = (self.origins.clone(), (name.clone(), mount.url.clone()));
            let record = move || {
                let kept =
                    read_buckets(&folder)?.into_iter().filter(|(name, _)| origins.identity(name).is_some());
                write_buckets(&folder, kept.chain([entry]).collect())
            };
            blocking(move || record().map_err(Error::internal)).await?;
        }
        self.origins.add(mount);
        Ok((name, path))
    }
}
