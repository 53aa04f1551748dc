//! Makes every node with a lease that a write concerns apply its invalidation before the write is acknowledged.
//!
//! Each of them gets it as a call. For those that don't confirm, it is left in Valkey, and the writer waits
//! until they have fetched it or their leases have lapsed.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures::future::join_all;
use redis::Script;
use tokio::time::{sleep, sleep_until};

use crate::interests::{NOTIFIED, codes_covering};
use crate::member::token;
use crate::valkey::{invoke, script};
use crate::{Cluster, Error, Lane, Member, Paths, View};

static ANNOUNCE: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/announce.lua")));
static CONFIRMED: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/confirmed.lua")));
static INTERESTED: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/interested.lua")));
static WRITING: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/writing.lua")));

const POLL: Duration = Duration::from_millis(50);
/// A write with more paths and folders than this calls every node, so that it does not hold Valkey up.
const MOST_CODES: usize = 4096;

/// A write that may be on its way to the origin. If this node dies first, the others apply its notice.
pub struct Writing {
    cluster: Arc<Cluster>,
    token: String,
}

impl Drop for Writing {
    fn drop(&mut self) {
        let (cluster, token) = (self.cluster.clone(), std::mem::take(&mut self.token));
        // If this is lost, the notice is only applied once more when the node leaves.
        tokio::spawn(async move {
            cluster.control.run::<u64>(invoke(&WRITING).arg(&cluster.me.id).arg(token)).await
        });
    }
}

impl Cluster {
    pub fn declared(&self) -> arc_swap::Guard<Arc<Paths>> {
        self.interests.declared()
    }

    /// Returns once writes to a path are sure to call this node, or the node has stopped trusting its cache.
    pub async fn declare(self: &Arc<Self>, path: &str) {
        while !self.declared().covers(path) {
            self.interests.want(path);
            // In a task of its own, since a heartbeat must not be dropped halfway.
            let this = self.clone();
            let _ = tokio::spawn(async move { this.beat().await }).await;
        }
    }

    /// The ids of the nodes that have declared any of these paths. `None` if any node may hold them.
    async fn interested(&self, view: &View, paths: &[String]) -> Option<HashSet<String>> {
        let codes = Some(codes_covering(paths)).filter(|codes| (1..=MOST_CODES).contains(&codes.len()))?;
        let (present, ids): (usize, _) = self.control.run(invoke(&INTERESTED).arg(codes)).await.ok()?;
        let has_all = present > view.others().filter(|peer| peer.member.declares).count();
        // A new master may lack the latest interests. Within a lease their nodes notice that, or stop trusting.
        let longest = view.others().map(|peer| peer.member.lease).max().unwrap_or_default();
        (has_all && self.control.has_kept_master(longest)).then_some(ids)
    }

    /// `None` if Valkey cannot be reached.
    pub async fn begin_write(self: &Arc<Self>, notice: &[u8]) -> Option<Writing> {
        self.check_lease().ok()?;
        let writing = Writing { cluster: self.clone(), token: token() };
        self.control
            .run::<u64>(invoke(&WRITING).arg(&self.me.id).arg(&writing.token).arg(notice))
            .await
            .ok()?;
        Some(writing)
    }

    /// Tells the nodes that may hold any of `paths`, or all nodes if none is given.
    ///
    /// An answer that starts with 0 confirms a call. Without Valkey this node may not know of all others, so it
    /// calls with `relayed` instead, which must make them notify all that they know.
    ///
    /// After an error some nodes may not have applied the notice.
    pub async fn notify(&self, paths: &[String], notice: &[u8], relayed: &[u8]) -> Result<(), Error> {
        // Even without a lease: Valkey may be back, with a node in it that this one has never seen.
        let roster = self.beat().await;
        let view = self.view.load_full();
        let call = if roster.is_ok() { notice } else { relayed };
        let interested = if roster.is_ok() { self.interested(&view, paths).await } else { None };
        let is_concerned = |member: &Member| {
            !member.declares || interested.as_ref().is_none_or(|it| it.contains(&member.id))
        };
        let concerned: Vec<_> = view.others().filter(|peer| is_concerned(&peer.member)).collect();
        metrics::counter!(NOTIFIED).increment(concerned.len() as u64);
        let answers = join_all(concerned.iter().map(|peer| peer.call(Lane::Reads, call.to_vec()))).await;
        let silent: Vec<_> = concerned
            .into_iter()
            .zip(answers)
            .filter(|(_, answer)| !answer.as_ref().is_some_and(|it| it.starts_with(&[0])))
            .map(|(peer, _)| &peer.member)
            .collect();
        let announced = match (roster, silent.first()) {
            (Ok(()), None) => Ok(None),
            (Ok(()), Some(_)) => self.announce(notice).await.map(Some),
            (Err(error), _) => Err(error),
        };
        let announced = match (announced, silent.first()) {
            (Ok(announced), _) => announced,
            (Err(error), first) => {
                self.owes_notice.store(true, SeqCst);
                return match first {
                    None if !view.token.is_empty() => Ok(()),
                    None => Err(error),
                    Some(peer) => Err(Error::Unavailable(format!(
                        "the node {} cannot be told of the write, and {error}",
                        peer.address
                    ))),
                };
            }
        };
        if let Some((era, number)) = announced {
            // By then each has either had a heartbeat since, or stopped trusting its cache.
            let certain = Instant::now() + silent.iter().map(|peer| peer.lease).max().unwrap_or_default();
            let mut call = invoke(&CONFIRMED);
            call.arg(era).arg(number).arg(silent.iter().map(|peer| &peer.id).collect::<Vec<_>>());
            while !self.control.run(&call).await.unwrap_or(false) {
                if Instant::now() > certain {
                    // Unless a failover has lost the notice.
                    self.owes_notice.store(true, SeqCst);
                    break;
                }
                sleep(POLL).await;
            }
        }
        let settled = self.standing.lock().settled.filter(|&settled| settled > Instant::now());
        if let Some(settled) = settled {
            sleep_until(settled.into()).await;
        }
        Ok(())
    }

    /// An empty notice makes every node revalidate all that it holds.
    pub(crate) async fn announce(&self, notice: &[u8]) -> Result<(String, u64), Error> {
        self.control.run(invoke(&ANNOUNCE).arg(notice)).await
    }
}
