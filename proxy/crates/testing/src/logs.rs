//! Logs in memory, whose writes a test can hold back and break.

use std::collections::BTreeMap;

use async_trait::async_trait;
use awning_core::log::{Commit, Log, Logs, Stamp, Writer};
use awning_core::{Error, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub struct MemoryLogs {
    logs: Mutex<BTreeMap<String, Vec<Bytes>>>,
    failing: Mutex<Option<oneshot::Receiver<()>>>,
}

impl MemoryLogs {
    /// The next write waits until the sender is dropped, and then fails.
    pub fn fail_next_write(&self) -> oneshot::Sender<()> {
        let (sender, receiver) = oneshot::channel();
        *self.failing.lock() = Some(receiver);
        sender
    }
}

#[async_trait]
impl Logs for MemoryLogs {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    async fn names(&self) -> Result<Vec<String>> {
        Ok(self.logs.lock().keys().cloned().collect())
    }

    async fn read(&self, name: &str, _: &Stamp, _: bool) -> Result<Log> {
        Ok(self
            .logs
            .lock()
            .get(name)
            .map_or(Log::Missing, |frames| Log::Replaced(Stamp::default(), frames.clone())))
    }

    async fn write(&self, name: &str, commit: Commit<'_>, _: Writer, frames: Vec<Bytes>) -> Result<Stamp> {
        let failing = self.failing.lock().take();
        if let Some(release) = failing {
            let _ = release.await;
            return Err(Error::new(503, "StateUnavailable", "the write was told to fail"));
        }
        let mut logs = self.logs.lock();
        match commit {
            Commit::Replace | Commit::Seed => _ = logs.insert(name.to_owned(), frames),
            Commit::Append(_) => logs.entry(name.to_owned()).or_default().extend(frames),
            Commit::Remove => _ = logs.remove(name),
        }
        Ok(Stamp::default())
    }

    async fn set_aside(&self, _: &str, why: &Error) -> Result<()> {
        Err(why.clone())
    }
}
