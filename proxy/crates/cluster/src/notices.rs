//! Makes every node with a lease apply an invalidation before the write behind it is acknowledged.
//!
//! Each node gets it as a call. For those that don't confirm, it is left in Valkey, and the writer waits
//! until they have fetched it or their leases have lapsed.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures::future::join_all;
use redis::Script;
use tokio::time::{sleep, sleep_until};

use crate::member::token;
use crate::valkey::{invoke, script};
use crate::{Cluster, Error, Lane};

static ANNOUNCE: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/announce.lua")));
static CONFIRMED: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/confirmed.lua")));
static WRITING: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/writing.lua")));

const POLL: Duration = Duration::from_millis(50);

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

    /// An answer that starts with 0 confirms a call. Without Valkey this node may not know of all others, so it
    /// calls with `relayed` instead, which must make them notify all that they know.
    ///
    /// After an error some nodes may not have applied the notice.
    pub async fn notify(&self, notice: &[u8], relayed: &[u8]) -> Result<(), Error> {
        // Even without a lease: Valkey may be back, with a node in it that this one has never seen.
        let roster = self.beat().await;
        let view = self.view.load_full();
        let call = if roster.is_ok() { notice } else { relayed };
        let answers = join_all(view.others().map(|peer| peer.call(Lane::Reads, call.to_vec()))).await;
        let silent: Vec<_> = view
            .others()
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
