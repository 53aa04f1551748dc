//! Answers peers. The node that its client asked counts a read, and the owner tells the policy.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use awning_cluster::{Cluster, Outlet};
use awning_core::{Error, ObjectName, Result};
use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use super::messages::reply;
use super::{Call, Found};
use crate::read::{BLOCK, Filled, Need, Outcome, Part, Ticket, Want};
use crate::store::decode;
use crate::training::Caller;
use crate::write::Changed;
use crate::{Chunk, Engine, Time};

type Reply = (Vec<u8>, Option<Chunk>);

impl Engine {
    /// Checks that a connection which began with the preface is a peer's.
    pub async fn admit_peer(&self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
        self.cluster().ok_or(io::ErrorKind::Unsupported)?.admit(stream).await
    }

    pub fn serve_peer(
        self: Arc<Self>,
        stream: impl Outlet<Chunk> + Send + 'static,
    ) -> BoxFuture<'static, io::Result<()>> {
        Box::pin(Cluster::serve(stream, move |call| self.clone().answer_peer(call)))
    }

    pub(super) async fn answer_peer(self: Arc<Self>, message: Bytes) -> Reply {
        let call = match decode(&message) {
            Ok(call) => call,
            Err(error) => return (reply(Result::<()>::Err(error)), None),
        };
        // The rarer calls are boxed, or each read would carry room for them.
        let head = match call {
            Call::Object { bucket, key, wants_bytes, max_age } => {
                let name = ObjectName::new(bucket, key);
                return self.found(self.object_for_peer(&name, wants_bytes, max_age).await);
            }
            Call::Part { bucket, key, etag, range, read_length } => {
                let name = ObjectName::new(bucket, key);
                return self.found(Box::pin(self.part_for_peer(&name, etag, range, read_length)).await);
            }
            Call::Outdated { bucket, key, etag } => {
                Box::pin(self.forget_version(&ObjectName::new(bucket, key), etag)).await;
                reply(Ok(()))
            }
            Call::Forget { changed, relay } => reply(Box::pin(self.forget_for_peer(&changed, relay)).await),
            Call::Train { route, caller, buckets, machine, body } => {
                let caller = Caller { id: caller, buckets: buckets.as_deref() };
                let mut outcome =
                    Box::pin(self.train_for_peer(&caller, route, message.slice_ref(body), machine)).await;
                let body =
                    outcome.as_mut().ok().and_then(Option::as_mut).map(|it| std::mem::take(&mut it.body));
                return (reply(outcome), body.map(Chunk::from));
            }
            Call::Sync { log: crate::policy::LOG } => reply(Box::pin(self.sync_policy()).await),
            Call::Sync { log } => reply(Box::pin(self.sync_job(log)).await),
            Call::Holdings { job } => reply(Box::pin(self.holdings_for_peer(job)).await),
            Call::Scores { bucket, scores } => {
                reply(Box::pin(self.take_scores(bucket.to_owned(), scores)).await)
            }
            Call::Status => reply(Ok(self.node_status())),
        };
        (head, None)
    }

    async fn forget_for_peer(&self, changed: &Changed, relay: bool) -> Result<()> {
        // What a failing drive would keep is revalidated after a restart, as all is when a node joins.
        let _ = self.forget_here(changed).await;
        if relay && self.store.check().is_ok() {
            self.tell_peers_to_forget(changed, true).await
        } else {
            Ok(())
        }
    }

    fn found(&self, outcome: Outcome) -> Reply {
        let data = outcome
            .as_ref()
            .ok()
            .and_then(Option::as_ref)
            .map(|it| it.data.chunk(0..it.data.len()).read_from(it.source));
        let found = |Filled { data, source, .. }| Found {
            meta: data.packed_meta().to_vec(),
            source,
            age: self.clock.now().saturating_sub(data.checked()),
        };
        (reply(outcome.map(|filled| filled.map(found))), data)
    }

    async fn object_for_peer(
        self: &Arc<Self>,
        name: &ObjectName,
        wants_bytes: bool,
        max_age: Time,
    ) -> Outcome {
        let need = if wants_bytes { Need::Bytes } else { Need::Headers };
        let since = self.clock.fresh_since().max(self.clock.now().saturating_sub(max_age));
        let want = Want { need, since, is_local: true };
        let filled =
            match self.begin_read(name, want, || _ = wants_bytes.then(|| self.note_read(name.hash()))) {
                Ticket::Hit(data) => Some(Filled::new(data, crate::Source::Hit)),
                ticket => Box::pin(self.finish_object(name, want, ticket)).await?,
            };
        Ok(filled.map(|filled| match wants_bytes && filled.data.is_whole() {
            true => {
                self.record_read(name.hash(), name.as_bytes().len(), &filled.data, filled.source);
                filled
            }
            false => Filled::new(filled.data.headers_only(), filled.source),
        }))
    }

    async fn part_for_peer(
        self: &Arc<Self>,
        name: &ObjectName,
        etag: &[u8],
        range: Range<u64>,
        read_length: Option<u64>,
    ) -> Outcome {
        if range.is_empty() || range.end - range.start > BLOCK {
            return Err(Error::invalid("a part is 1 byte to one block long"));
        }
        let mut part = Part::span(name, etag, range);
        let ticket = match read_length {
            Some(length) => {
                part = part.of_read(name, length);
                Some(self.begin_own_block(name, etag, &part))
            }
            None => {
                let hit = self.cached_part(&part).map(Ticket::Hit);
                self.note_read(part.hash);
                hit.or_else(|| self.begin_spans(name, etag, &[&part], false).pop())
            }
        };
        let Some(ticket) = ticket else { return Ok(None) };
        Ok(ticket
            .wait()
            .await?
            .inspect(|it| self.record_read(part.hash, part.key_len(), &it.data, it.source)))
    }
}
