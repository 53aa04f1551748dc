//! Gives a body to a parser that blocks.

use std::io::{self, Read};
use std::sync::{Arc, OnceLock};

use awning_core::origin::ByteStream;
use awning_core::{Result, on_own_thread};
use futures::TryStreamExt;
use tokio::sync::Semaphore;
use tokio_util::io::{StreamReader, SyncIoBridge};

/// Tries at a body that breaks off.
pub(super) const ATTEMPTS: u32 = 3;

static PARSERS: Semaphore = Semaphore::const_new(32);

/// `open` is called once a thread is free. If the body breaks off, that is the error, whatever the parser
/// made of it.
pub(super) async fn parse_body<H: Send + 'static, T: Send + 'static>(
    open: impl Future<Output = Result<(H, ByteStream)>>,
    parse: impl FnOnce(H, &mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<T> {
    let _turn = PARSERS.acquire().await;
    let (head, body) = open.await?;
    let failure = Arc::new(OnceLock::new());
    let noted = failure.clone();
    let body = body.map_err(move |error| io::Error::other(noted.get_or_init(|| error).clone()));
    let mut body = SyncIoBridge::new(StreamReader::new(body));
    let parsed = on_own_thread(move || parse(head, &mut body)).await;
    failure.get().cloned().map_or(parsed, Err)
}
