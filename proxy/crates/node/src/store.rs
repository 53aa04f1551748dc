//! The two places that logs can be kept in: a folder, and Valkey.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use awning_cluster::Cluster;
use awning_core::log::{Commit, Log, Logs, Stamp, Writer};
use awning_core::{Error, Result, blocking};
use bytes::Bytes;

pub enum Store {
    /// Jobs and the policy end with the process.
    None,
    Folder(Arc<awning_disk::Logs>),
    Cluster(Arc<Cluster>),
}

impl Store {
    pub(crate) fn logs(&self) -> Option<Arc<dyn Logs>> {
        match self {
            Self::None => None,
            Self::Folder(files) => Some(Arc::new(InFolder(files.clone()))),
            Self::Cluster(cluster) => Some(Arc::new(InValkey(cluster.clone()))),
        }
    }

    pub(crate) fn cluster(&self) -> Option<Arc<Cluster>> {
        if let Self::Cluster(cluster) = self { Some(cluster.clone()) } else { None }
    }
}

/// One process holds the folder, so it needs no stamps and has no leaders.
struct InFolder(Arc<awning_disk::Logs>);

impl InFolder {
    async fn run<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&awning_disk::Logs, &str) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (files, name) = (self.0.clone(), name.to_owned());
        let unavailable =
            |error| Error::new(503, "StateUnavailable", format!("cannot use --state-dir: {error}"));
        blocking(move || work(&files, &name).map_err(unavailable)).await
    }
}

#[async_trait]
impl Logs for InFolder {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn names(&self) -> Result<Vec<String>> {
        self.run("", |files, _| files.names()).await
    }

    async fn read(&self, name: &str, _: &Stamp, _: bool) -> Result<Log> {
        self.run(name, |files, name| match files.read(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Log::Missing),
            frames => Ok(Log::Replaced(Stamp::default(), frames?)),
        })
        .await
    }

    async fn write(&self, name: &str, commit: Commit<'_>, _: Writer, frames: Vec<Bytes>) -> Result<Stamp> {
        match commit {
            Commit::Replace | Commit::Seed => {
                self.run(name, move |files, name| files.replace(name, &frames)).await?
            }
            Commit::Append(_) => self.run(name, move |files, name| files.append(name, &frames)).await?,
            Commit::Remove => self.run(name, awning_disk::Logs::remove).await?,
        }
        Ok(Stamp::default())
    }

    async fn set_aside(&self, name: &str, why: &Error) -> Result<()> {
        let path = self.run(name, awning_disk::Logs::set_aside).await?;
        tracing::warn!(?path, error = why.message(), "a log cannot be used, and has been set aside");
        Ok(())
    }
}

/// A shard's index is stashed, since every node would hear of a log.
struct InValkey(Arc<Cluster>);

fn is_index(name: &str) -> bool {
    name.starts_with("index-")
}

#[async_trait]
impl Logs for InValkey {
    fn check(&self) -> Result<()> {
        Ok(self.0.check_lease()?)
    }

    async fn names(&self) -> Result<Vec<String>> {
        Ok(self.0.log_names())
    }

    async fn read(&self, name: &str, since: &Stamp, whole: bool) -> Result<Log> {
        if is_index(name) {
            let found = self.0.stashed(name).await?;
            return Ok(found.map_or(Log::Missing, |file| Log::Replaced(Stamp::default(), vec![file.into()])));
        }
        Ok(self.0.read_log(name, since, whole).await?)
    }

    async fn write(
        &self,
        name: &str,
        commit: Commit<'_>,
        writer: Writer,
        frames: Vec<Bytes>,
    ) -> Result<Stamp> {
        if is_index(name) {
            self.0.stash(name, &frames.concat()).await?;
            return Ok(Stamp::default());
        }
        Ok(self.0.write_log(name, commit, writer == Writer::Leader, &frames).await?)
    }

    /// A node of another version may be able to use it, so it stays where it is.
    async fn set_aside(&self, _: &str, why: &Error) -> Result<()> {
        Err(why.clone())
    }
}
