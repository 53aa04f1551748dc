//! Where jobs and the policy are kept, each as a log of frames in postcard's encoding.

use std::sync::Arc;

use awning_cluster::{Cluster, Commit, Stamp};
use awning_core::{Error, Result};
use awning_disk::Logs;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::blocking;

pub enum Store {
    None,
    Folder(Arc<Logs>),
    Cluster(Arc<Cluster>),
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    // It fails only for sequences of unknown length, and there are none.
    postcard::to_stdvec(value).unwrap_or_default()
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(frame: &'a [u8]) -> Result<T> {
    postcard::from_bytes(frame).map_err(|_| damaged())
}

pub(crate) fn damaged() -> Error {
    Error::internal("the stored data is damaged")
}

fn unavailable(error: std::io::Error) -> Error {
    Error::new(503, "StateUnavailable", format!("cannot use --state-dir: {error}"))
}

impl Store {
    pub(crate) fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    /// Fails if a write would be sure to.
    pub(crate) fn check(&self) -> Result<()> {
        if let Self::Cluster(cluster) = self { Ok(cluster.check_lease()?) } else { Ok(()) }
    }

    /// Returns once it is durable. Only a cluster has stamps and leaders.
    pub(crate) async fn write(
        &self,
        name: &str,
        commit: Commit<'_>,
        as_leader: bool,
        frames: Vec<Bytes>,
    ) -> Result<Stamp> {
        let (logs, name) = match self {
            Self::None => return Ok(Stamp::default()),
            Self::Cluster(cluster) => return Ok(cluster.write_log(name, commit, as_leader, &frames).await?),
            Self::Folder(logs) => (logs.clone(), name.to_owned()),
        };
        let write: fn(&Logs, &str, &[Bytes]) -> std::io::Result<()> = match commit {
            Commit::Replace | Commit::Seed => Logs::replace,
            Commit::Append(_) => Logs::append,
            Commit::Remove => |logs, name, _| logs.remove(name),
        };
        blocking(move || write(&logs, &name, &frames).map(|()| Stamp::default()).map_err(unavailable)).await
    }

    /// Reads the folder's logs that `is_wanted` names. One that `load` cannot use is set aside.
    pub(crate) async fn restore<T: Send + 'static>(
        &self,
        is_wanted: fn(&str) -> bool,
        load: impl Fn(&[Bytes]) -> Result<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let Self::Folder(logs) = self else { return Ok(Vec::new()) };
        let logs = logs.clone();
        blocking(move || {
            let mut loaded = Vec::new();
            for name in logs.names().map_err(unavailable)?.iter().filter(|name| is_wanted(name)) {
                match load(&logs.read(name).map_err(unavailable)?) {
                    Ok(value) => loaded.push(value),
                    Err(error) => {
                        let path = logs.set_aside(name).map_err(unavailable)?;
                        tracing::warn!(
                            ?path,
                            error = error.message(),
                            "a log cannot be used, and has been set aside"
                        );
                    }
                }
            }
            Ok(loaded)
        })
        .await
    }
}
