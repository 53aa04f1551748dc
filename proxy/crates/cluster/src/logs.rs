//! Logs that all nodes share: a list of frames in Valkey for each job, and one for the policy.
//!
//! One node leads a job's log for as long as it has a lease. Valkey refuses writes from any other.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use awning_core::blocking;
use awning_core::log::{Commit, Log, Stamp};
use bytes::Bytes;
use redis::{FromRedisValue, Script, ScriptInvocation};

use crate::member::{PROTOCOL, token};
use crate::transfer::{join_frame, stage, unstage};
use crate::valkey::{invoke, script};
use crate::{Cluster, Error, Peer, split_frame};

static LEAD: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/lead.lua")));
static COMMIT: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/commit.lua")));
static READ: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/read.lua")));
static STAMP: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/stamp.lua")));
static STASH: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/stash.lua")));

const LONGEST_STASHED: usize = 4 << 20;
const LEADERS_REMEMBERED: usize = 4096;
/// A large log takes long, so a request is given up only when the lease goes, or after this.
const LONGEST_REQUEST: Duration = Duration::from_secs(120);

impl Cluster {
    pub(crate) async fn run_long<T: FromRedisValue + Send>(
        &self,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, Error> {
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

    /// As it is now. If Valkey has lost its data, `is_young` knows of that afterwards.
    pub async fn stamp(&self, name: &str) -> Result<Stamp, Error> {
        let (era, text): (String, String) = self.run_long(invoke(&STAMP).arg(name)).await?;
        if era != self.standing.lock().era {
            self.beat().await?;
        }
        Ok(Stamp { era, text })
    }

    /// With `whole`, it is never merely `Grown`.
    pub async fn read_log(&self, name: &str, since: &Stamp, whole: bool) -> Result<Log, Error> {
        let mut call = invoke(&READ);
        call.arg(name).arg(if whole { "" } else { &since.text });
        // A part goes missing when the log is replaced under its reader. Then the stamp has changed too.
        let mut incomplete = None;
        loop {
            let (era, text, from, stored): (String, String, usize, Vec<Vec<u8>>) =
                self.run_long(&call).await?;
            if text.is_empty() {
                return Ok(if era == since.era && !era.is_empty() { Log::Removed } else { Log::Missing });
            }
            let (token, count) = text.split_once(':').unwrap_or_default();
            if incomplete.replace(token.to_owned()).is_some_and(|before| before == token) {
                return Err(Error::Unavailable(
                    "Valkey has lost a part of a log; it must not evict keys, so set maxmemory-policy noeviction, and delete the job".into(),
                ));
            }
            if count.parse() == Ok(from + stored.len())
                && let Some(frames) = self.join_frames(name, stored).await?
            {
                let stamp = Stamp { era, text };
                return Ok(if from == 0 { Log::Replaced(stamp, frames) } else { Log::Grown(stamp, frames) });
            }
        }
    }

    async fn join_frames(&self, name: &str, stored: Vec<Vec<u8>>) -> Result<Option<Vec<Bytes>>, Error> {
        let mut frames = Vec::new();
        for stored in stored {
            let Some(frame) = join_frame(self, name, stored).await? else { return Ok(None) };
            frames.push(frame);
        }
        Ok(Some(frames))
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
        let all_read_pieces = self.view().others().all(|peer| peer.member.protocol >= PROTOCOL);
        let frames = frames.to_vec();
        let split =
            move |frame: Bytes| if all_read_pieces { split_frame(&frame) } else { (frame, Vec::new()) };
        let (stored, pieces): (Vec<_>, Vec<_>) = blocking(move || Ok(frames.into_iter().map(split).unzip()))
            .await
            .map_err(|error| Error::Unavailable(error.to_string()))?;
        let pieces: Vec<_> = pieces.into_iter().flatten().collect();
        let names: Vec<_> = pieces.iter().map(|(piece, _)| piece.name()).collect();

        let mut call = invoke(&COMMIT);
        call.arg(name).arg(mode).arg(if as_leader { &self.me.id } else { "" }).arg(expected).arg(token());
        call.arg(names.join(" ")).arg(PROTOCOL);
        stored.iter().for_each(|frame| _ = call.arg(&frame[..]));
        let write = async {
            for (piece, bytes) in &pieces {
                stage(self, name, *piece, bytes).await?;
            }
            match self.run_long::<(String, String)>(&call).await? {
                (era, why) if era.is_empty() => {
                    self.doubt_leader(name);
                    Err(Error::Unavailable(why))
                }
                (era, text) => Ok(Stamp { era, text }),
            }
        };
        let written = write.await;
        // A seed that lost a race shares its pieces with one that may be about to commit.
        if written.is_err() && mode != "seed" {
            unstage(self, name, &names).await;
        }
        written
    }

    /// Keeps bytes that any node could make again. No node hears of them, and long ones are not kept.
    pub async fn stash(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() <= LONGEST_STASHED {
            self.run_long::<Option<Vec<u8>>>(invoke(&STASH).arg(name).arg(bytes)).await?;
        }
        Ok(())
    }

    pub async fn stashed(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.run_long(invoke(&STASH).arg(name)).await
    }

    /// The node that was last seen to lead a log, if it is still a member.
    pub fn known_leader(&self, name: &str) -> Option<Arc<Peer>> {
        let view = self.view();
        let id = view.leaders.lock().get(name)?.clone();
        view.nodes.iter().chain(&view.hidden).find(|peer| peer.member.id == id).cloned()
    }

    /// The node that leads a log. If none does, that is its deputy from now on, or this node if the log is new.
    pub async fn leader(&self, name: &str) -> Result<Arc<Peer>, Error> {
        for _ in 0..3 {
            if let Some(leader) = self.known_leader(name) {
                return Ok(leader);
            }
            self.check_lease()?;
            let view = self.view.load_full();
            let deputy = view.deputy(name).map_or("", |peer| &peer.member.id);
            let id: String = self.control.run(invoke(&LEAD).arg(name).arg(&self.me.id).arg(deputy)).await?;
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
