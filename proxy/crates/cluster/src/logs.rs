//! Logs that all nodes share: a list of frames in Valkey for each job, and one for the policy.
//!
//! One node leads a job's log for as long as it has a lease. Valkey refuses writes from any other.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use awning_core::log::{Commit, Log, Stamp};
use bytes::Bytes;
use redis::{FromRedisValue, Script, ScriptInvocation};

use crate::member::token;
use crate::valkey::{invoke, script};
use crate::{Cluster, Error, Peer};

static LEAD: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/lead.lua")));
static COMMIT: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/commit.lua")));
static READ: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/read.lua")));

const LEADERS_REMEMBERED: usize = 4096;
/// A large log takes long, so a request is given up only when the lease goes, or after this.
const LONGEST_REQUEST: Duration = Duration::from_secs(120);

impl Cluster {
    async fn run_long<T: FromRedisValue + Send>(&self, call: &ScriptInvocation<'_>) -> Result<T, Error> {
        self.check_lease()?;
        let give_up = async {
            let began = Instant::now();
            while self.is_leased() && began.elapsed() < LONGEST_REQUEST {
                tokio::time::sleep(self.me.lease / 10).await;
            }
        };
        self.bulk.run_until(call, give_up).await
    }

    /// The names of the logs, as of the last heartbeat.
    pub fn log_names(&self) -> Vec<String> {
        self.standing.lock().stamps.keys().cloned().collect()
    }

    /// Whether the last heartbeat showed the log with this stamp.
    pub fn is_current(&self, name: &str, stamp: &Stamp) -> bool {
        let standing = self.standing.lock();
        standing.era == stamp.era && standing.stamps.get(name) == Some(&stamp.text)
    }

    /// With `whole`, it is never merely `Grown`.
    pub async fn read_log(&self, name: &str, since: &Stamp, whole: bool) -> Result<Log, Error> {
        let mut call = invoke(&READ);
        call.arg(name).arg(if whole { "" } else { &since.text });
        let (era, text, from, frames): (String, String, u64, Vec<Vec<u8>>) = self.run_long(&call).await?;
        let frames = frames.into_iter().map(Bytes::from).collect();
        Ok(match (text.is_empty(), from) {
            (true, _) if era == since.era && !era.is_empty() => Log::Removed,
            (true, _) => Log::Missing,
            (false, 0) => Log::Replaced(Stamp { era, text }, frames),
            (false, _) => Log::Grown(Stamp { era, text }, frames),
        })
    }

    /// With `as_leader`, it fails unless this node leads the log.
    pub async fn write_log(
        &self,
        name: &str,
        commit: Commit<'_>,
        as_leader: bool,
        frames: &[Bytes],
    ) -> Result<Stamp, Error> {
        let (mode, expected) = match commit {
            Commit::Replace => ("replace", ""),
            Commit::Seed => ("seed", ""),
            Commit::Append(stamp) => ("append", stamp.text.as_str()),
            Commit::Remove => ("remove", ""),
        };
        let mut call = invoke(&COMMIT);
        call.arg(name).arg(mode).arg(if as_leader { &self.me.id } else { "" }).arg(expected).arg(token());
        frames.iter().for_each(|frame| _ = call.arg(&frame[..]));
        match self.run_long::<(String, String)>(&call).await? {
            (era, why) if era.is_empty() => {
                self.doubt_leader(name);
                Err(Error::Unavailable(why))
            }
            (era, text) => Ok(Stamp { era, text }),
        }
    }

    /// The node that was last seen to lead a log, if it is still a member.
    pub fn known_leader(&self, name: &str) -> Option<Arc<Peer>> {
        let view = self.view();
        let id = view.leaders.lock().get(name)?.clone();
        view.nodes.iter().chain(&view.hidden).find(|peer| peer.member.id == id).cloned()
    }

    /// The node that leads a log. If none does, that is this node from now on.
    pub async fn leader(&self, name: &str) -> Result<Arc<Peer>, Error> {
        for _ in 0..3 {
            if let Some(leader) = self.known_leader(name) {
                return Ok(leader);
            }
            self.check_lease()?;
            let view = self.view.load_full();
            let id: String = self.control.run(invoke(&LEAD).arg(name).arg(&self.me.id)).await?;
            {
                let mut leaders = view.leaders.lock();
                if leaders.len() >= LEADERS_REMEMBERED {
                    leaders.clear();
                }
                leaders.insert(name.to_owned(), id);
            }
            if self.known_leader(name).is_none() {
                self.beat().await?;
            }
        }
        self.known_leader(name).ok_or_else(|| Error::Unavailable("the cluster is changing".into()))
    }

    pub fn doubt_leader(&self, name: &str) {
        self.view().leaders.lock().remove(name);
    }

    /// Looks at Valkey now, for a caller that has reason to think the view is old.
    pub async fn refresh(&self) {
        if self.is_leased() {
            let _ = self.beat().await;
        }
    }
}
