//! Ways to run work elsewhere. Each keeps the caller's span, and turns a panic into an internal error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::task::JoinHandle;
use tracing::{Instrument, Span};

use crate::{Error, Result};

/// Starts a task whose log lines carry the id of the request that started it.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(work.in_current_span())
}

/// For work that a caller who hangs up must not leave half done.
pub async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    spawn(work).await.map_err(Error::internal)?
}

/// For work that computes for long, or calls Wasm. It must not wait for the origin: see [`on_own_thread`].
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(work)).await.map_err(Error::internal)?
}

/// For a parser that blocks until the origin sends more. A directory origin reads on the blocking pool, so
/// parsers that waited there could leave no thread for their own reads. The caller bounds how many run.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = Span::current();
    let (reply, outcome) = tokio::sync::oneshot::channel();
    let run = move || {
        let outcome = catch_unwind(AssertUnwindSafe(|| span.in_scope(work)));
        let _ = reply.send(outcome.unwrap_or_else(|_| Err(Error::internal("a parser panicked"))));
    };
    std::thread::Builder::new().name("parser".into()).spawn(run).map_err(Error::internal)?;
    outcome.await.map_err(Error::internal)?
}
