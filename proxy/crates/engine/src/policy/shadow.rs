//! A candidate policy that runs on live reads and holds no bytes.
//!
//! It follows the keys in a fixed slice of the hash space, with the same slice of the capacity, which
//! keeps the hit ratio and bounds the cost. It starts from what the cache holds, as a swap would.

use std::sync::Arc;
use std::time::Duration;

use awning_cache::Model;
use awning_core::{Error, Result};
use awning_wasm::{Given, Policy};
use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use serde::Serialize;

use super::{Policies, checked, refused};
use crate::{Engine, blocking};

/// The slice is chosen to hold at least this many entries, which bounds the error at about a point.
const ENTRIES: u64 = 16_384;
/// It holds at least this many of those that are cached at the start.
const LEAST_ENTRIES: u64 = 1024;
const QUEUE: usize = 1 << 16;
/// The thread polls, since waking it would cost each read a system call.
const POLL: Duration = Duration::from_millis(20);

enum Event {
    Read { key: u64, size: u32, was_hit: bool },
    Remove(u64),
    Hint(u64),
    AllHints,
}

#[derive(Clone, Default, Serialize)]
pub struct ShadowStatus {
    name: String,
    sha256: String,
    params: Given,
    /// The share of the keys that it follows.
    sample_rate: f64,
    reads: u64,
    pub hit_ratio: f64,
    /// The policy in force, on the same reads.
    pub active_hit_ratio: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

pub(super) struct Shadow {
    one_in: u64,
    events: Sender<Event>,
    status: Arc<Mutex<ShadowStatus>>,
}

fn follows(key: u64, one_in: u64) -> bool {
    (key >> 16) & (one_in - 1) == 0
}

impl Policies {
    fn tell_shadow(&self, key: u64, event: impl FnOnce() -> Event) {
        if let Some(shadow) = self.shadow.load().as_ref().filter(|shadow| follows(key, shadow.one_in)) {
            let _ = shadow.events.try_send(event());
        }
    }

    pub(crate) fn shadow_read(&self, key: u64, len: impl FnOnce() -> usize, was_hit: bool) {
        self.tell_shadow(key, || Event::Read { key, size: awning_cache::cost(len()) as u32, was_hit });
    }

    pub(crate) fn shadow_remove(&self, key: u64) {
        self.tell_shadow(key, || Event::Remove(key));
    }
}

impl Engine {
    /// A sample's score or planned uses changed.
    pub(crate) fn record_hint(&self, sample: u64) {
        self.memory.record_hint(sample);
        self.disk.drives.iter().for_each(|drive| drive.index.record_hint(sample));
        self.policies.tell_shadow(sample, || Event::Hint(sample));
    }

    /// A plan or a job came or went.
    pub(crate) fn record_all_hints(&self) {
        self.memory.homes.iter().for_each(|home| home.order(|keeper| keeper.books.rehint_all()));
        self.disk.drives.iter().for_each(|drive| drop(drive.ask(|keeper| keeper.books.rehint_all())));
        self.policies.tell_shadow(0, || Event::AllHints);
    }

    pub fn shadow(&self) -> Option<ShadowStatus> {
        self.policies.shadow.load().as_ref().map(|shadow| shadow.status.lock().clone())
    }

    pub fn stop_shadow(&self) {
        self.policies.shadow.store(None);
    }

    pub async fn set_shadow(&self, policy: Policy) -> Result<ShadowStatus> {
        let policy = checked(policy).await?;
        let residents: Vec<_> =
            self.memory.ask_all(|keeper| keeper.books.residents()).await?.into_iter().flatten().collect();
        // A cache that is not full yet will hold more entries than it does now.
        let bytes: u64 = residents.iter().map(|it| u64::from(it.size)).sum();
        let usual_size = bytes.checked_div(residents.len() as u64).unwrap_or(crate::read::BLOCK);
        let one_in = 1
            << (self.memory.capacity / usual_size.max(1) / ENTRIES)
                .clamp(1, (residents.len() as u64 / LEAST_ENTRIES).max(1))
                .ilog2();
        let status = ShadowStatus {
            name: policy.name().to_owned(),
            sha256: policy.module.sha256.clone(),
            params: policy.params(),
            sample_rate: 1.0 / one_in as f64,
            ..ShadowStatus::default()
        };
        let (capacity, hints) = (self.memory.capacity / one_in, self.jobs.clone());
        let model = blocking(move || {
            let mut model = Model::new(capacity, hints);
            residents
                .iter()
                .filter(|it| follows(it.key, one_in))
                .for_each(|it| _ = model.read(it.key, it.size));
            let installed =
                policy.eviction(capacity, fastrand::u64(..)).and_then(|eviction| model.install(eviction));
            installed.map(|()| model).map_err(|fault| refused(fault.into()))
        });
        let (model, (events, queue), shared) =
            (model.await?, bounded(QUEUE), Arc::new(Mutex::new(status.clone())));
        let shadow = Shadow { one_in, events, status: shared.clone() };
        std::thread::Builder::new()
            .name("shadow".into())
            .spawn(move || run(model, &queue, &shared))
            .map_err(Error::internal)?;
        self.policies.shadow.store(Some(Arc::new(shadow)));
        Ok(status)
    }
}

/// Ends when the shadow is replaced, stopped or fails.
fn run(mut model: Model, queue: &Receiver<Event>, status: &Arc<Mutex<ShadowStatus>>) {
    let (mut reads, mut hits, mut active_hits) = (0, 0, 0);
    while Arc::strong_count(status) > 1 {
        std::thread::sleep(POLL);
        for event in queue.try_iter().take(QUEUE) {
            match event {
                Event::Read { key, size, was_hit } => {
                    reads += 1;
                    hits += u64::from(model.read(key, size));
                    active_hits += u64::from(was_hit);
                }
                Event::Remove(key) => model.remove(key),
                Event::Hint(key) => model.rehint(key),
                Event::AllHints => model.rehint_all(),
            }
        }
        let (health, ratio) = (model.health(), |hits: u64| hits as f64 / reads.max(1) as f64);
        let mut status = status.lock();
        if let Err(fault) = health {
            tracing::warn!(policy = status.name, %fault, "the shadow policy failed");
            status.fault = Some(fault.to_string());
            return;
        }
        (status.reads, status.hit_ratio, status.active_hit_ratio) = (reads, ratio(hits), ratio(active_hits));
    }
}
