//! The data port's open connections: how many there may be, and how long each may wait for a request.
//!
//! A sweep times them all from outside, so a request sets no timer. At the cap, one that only waits, or
//! whose body only trickles, gives way to a new one. So silent and slow clients cannot lock others out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use awning_s3::{Activity, Phase};
use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio::task::AbortHandle;

use super::args::Limits;

pub(super) const SWEEP: Duration = Duration::from_millis(200);
/// A connection that has waited for less does not give way.
const GRACE: Duration = Duration::from_secs(1);
/// A client is slow if it has kept a body waiting for this long, and sent or taken fewer bytes than this.
const SLOW: (Duration, u64) = (Duration::from_secs(10), 64 << 10);

struct Open {
    activity: Arc<Activity>,
    task: AbortHandle,
    /// As the sweeps saw it.
    phase: Phase,
    since: Instant,
    /// While a body waits for the client: its progress when it was last seen to keep up, and when that was.
    kept_up: Option<(u64, Instant)>,
}

impl Open {
    fn look(&mut self, now: Instant) {
        let phase = self.activity.phase();
        if std::mem::replace(&mut self.phase, phase) != phase {
            self.since = now;
        }
        self.kept_up = self.activity.progress().map(|moved| {
            self.kept_up.filter(|&(before, _)| moved.wrapping_sub(before) < SLOW.1).unwrap_or((moved, now))
        });
    }

    /// If it must give way, its place in the order. Those that have no request to lose go first.
    fn turn_to_go(&self, now: Instant) -> Option<(bool, Instant)> {
        let (since, grace) = match self.phase {
            Phase::Busy => (self.kept_up?.1, SLOW.0),
            _ => (self.since, GRACE),
        };
        (now - since > grace && self.phase == self.activity.phase())
            .then_some((self.phase == Phase::Busy, since))
    }
}

pub(super) struct Crowd<'a> {
    limits: &'a Limits,
    most: usize,
    open: Vec<Open>,
    is_closing: bool,
}

impl<'a> Crowd<'a> {
    pub(super) fn new(limits: &'a Limits) -> Self {
        describe_gauge!("awning_connections", "Open connections to the data port");
        describe_counter!("awning_connections_refused_total", "Connections that were past --max-connections");
        counter!("awning_connections_refused_total").increment(0);
        // The other half is for the origin, peers and files.
        let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let most = limits.max_connections.min((files / 2) as usize);
        if most < limits.max_connections {
            tracing::info!(
                "this process may open {files} files, so it takes only {most} connections; see `ulimit -n`"
            );
        }
        let mut crowd = Self { limits, most, open: Vec::new(), is_closing: false };
        crowd.sweep();
        crowd
    }

    pub(super) fn sweep(&mut self) {
        let now = Instant::now();
        self.open.retain_mut(|open| {
            open.look(now);
            match open.phase {
                Phase::Head(_) | Phase::Idle(_) if self.is_closing && open.since < now => open.task.abort(),
                Phase::Head(_) if now - open.since > self.limits.header_timeout => open.task.abort(),
                Phase::Idle(_) if now - open.since > self.limits.idle_timeout => open.task.abort(),
                _ => {}
            }
            !open.task.is_finished()
        });
        gauge!("awning_connections").set(self.open.len() as f64);
    }

    /// Closes each connection that only waits, from now on.
    pub(super) async fn close(mut self) {
        self.is_closing = true;
        while !self.open.is_empty() {
            self.sweep();
            tokio::time::sleep(SWEEP / 10).await;
        }
    }

    /// Says whether there is room for one more.
    pub(super) fn make_room(&mut self) -> bool {
        if self.open.len() >= self.most {
            self.open.retain(|open| !open.task.is_finished());
        }
        if self.open.len() < self.most {
            return true;
        }
        let now = Instant::now();
        let turns = self.open.iter().enumerate().filter_map(|(at, open)| Some((open.turn_to_go(now)?, at)));
        let found = turns.min().map(|(_, at)| at);
        match found {
            Some(at) => self.open.swap_remove(at).task.abort(),
            None => counter!("awning_connections_refused_total").increment(1),
        }
        found.is_some()
    }

    pub(super) fn add(&mut self, activity: Arc<Activity>, task: AbortHandle) {
        self.open.push(Open {
            phase: activity.phase(),
            activity,
            task,
            since: Instant::now(),
            kept_up: None,
        });
    }
}
