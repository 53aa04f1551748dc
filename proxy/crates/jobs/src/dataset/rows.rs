//! Decodes a Parquet file for the reader.
//!
//! Most files have no index of their pages, so a piece of a large row group can be found only by reading
//! from its start. Each piece therefore hands its cursor on to the next, which waits for it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use awning_core::{Error, ErrorKind, Result, on_own_thread, spawn};
use awning_formats::parquet::{Cursor, Fetch, ParquetLayout};
use awning_reader::{Decoder, RangeSource};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};

/// Over all jobs. Most of their time is spent waiting for the origin.
static DECODING: Semaphore = Semaphore::const_new(128);
/// The cursors that one dataset keeps. Each holds a few MiB.
const CURSORS: usize = 16;

struct Parked {
    /// Tells the files apart.
    layout: usize,
    /// Where the cursor stands once it comes, and where its row group ends.
    rows: Range<u64>,
    cursor: oneshot::Receiver<Cursor>,
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Cursors(Mutex<VecDeque<Parked>>);

pub(super) struct RowDecoder {
    layout: Arc<ParquetLayout>,
    variant: [u8; 8],
    cursors: Arc<Cursors>,
}

impl RowDecoder {
    pub(super) fn new(layout: Arc<ParquetLayout>, cursors: Arc<Cursors>) -> Self {
        Self { variant: layout.variant(), layout, cursors }
    }

    /// Takes the nearest cursor before these rows, and leaves a place for the one after them.
    fn queue(&self, rows: &Range<u64>) -> (Option<oneshot::Receiver<Cursor>>, oneshot::Sender<Cursor>) {
        let layout = Arc::as_ptr(&self.layout).addr();
        let (next, cursor) = oneshot::channel();
        let mut parked = self.cursors.0.lock();
        let usable =
            parked.iter().enumerate().filter(|(_, it)| it.layout == layout && it.rows.contains(&rows.start));
        let nearest = usable.max_by_key(|(_, it)| it.rows.start).map(|(at, _)| at);
        let earlier = nearest.and_then(|at| parked.remove(at)).map(|it| it.cursor);
        if let Some(group) = self.layout.rows_around(rows.start).filter(|group| rows.end < group.end) {
            parked.push_back(Parked { layout, rows: rows.end..group.end, cursor });
            if parked.len() > CURSORS {
                parked.pop_front();
            }
        }
        (earlier, next)
    }
}

impl Decoder for RowDecoder {
    fn variant(&self) -> [u8; 8] {
        self.variant
    }

    fn decode(
        &self,
        source: RangeSource,
        rows: Range<u64>,
        rows_per_part: u64,
    ) -> BoxFuture<'static, Result<Vec<Bytes>>> {
        let (earlier, next) = self.queue(&rows);
        let layout = self.layout.clone();
        let subject = format!("the file {}", source.version().name);
        let decode = async move {
            let earlier = match earlier {
                Some(earlier) => earlier.await.ok().filter(|cursor| cursor.reaches(&rows, rows_per_part)),
                None => None,
            };
            let _turn = DECODING.acquire().await;
            let fetch = fetch(source, Handle::current());
            on_own_thread(move || {
                let mut cursor =
                    earlier.map_or_else(|| Cursor::open(&layout, &rows, rows_per_part, fetch), Ok)?;
                let parts = cursor.read(&rows)?;
                let _ = next.send(cursor);
                Ok(parts)
            })
            .await
        };
        let explain = move |error: Error| match error.kind() {
            ErrorKind::Internal => Error::invalid("it is damaged").about(subject),
            _ => error.about(subject),
        };
        decode.map(|outcome| outcome.map_err(explain)).boxed()
    }
}

fn fetch(source: RangeSource, runtime: Handle) -> Fetch {
    Box::new(move |range| {
        let source = source.clone();
        let _runtime = runtime.enter();
        let bytes = spawn(async move { source.read(range).await });
        let runtime = runtime.clone();
        Box::new(move || runtime.block_on(bytes).map_err(|_| Error::unavailable("the proxy is stopping"))?)
    })
}
