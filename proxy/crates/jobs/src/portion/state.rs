//! What a job keeps because it is divided: on a holder, and on a node that has a portion.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use awning_core::Time;
use awning_sampling::{Division, Plan};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Roster;

/// A division for the nodes of one view.
pub(crate) struct Parts {
    /// Differs between divisions, on any node.
    pub(super) token: u64,
    pub(super) view: String,
    /// Their ids, by number.
    pub(super) nodes: Vec<String>,
    pub(crate) division: Division,
}

#[derive(Default)]
pub(crate) struct Divided {
    pub(super) parts: ArcSwapOption<Parts>,
    pub(super) dividing: Mutex<()>,
}

impl Divided {
    pub(crate) fn current(&self) -> Option<Arc<Parts>> {
        self.parts.load_full()
    }

    pub(crate) fn for_roster(&self, roster: &Roster) -> Option<Arc<Parts>> {
        self.current().filter(|parts| parts.view == roster.view)
    }
}

/// What only all of a job can tell.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) coverage: f64,
    pub(crate) repeats: Option<f64>,
    pub(crate) scored: usize,
    /// What a node needs of `--job-memory` to hold it whole.
    pub(crate) memory: u64,
}

/// How far a portion has come. The node keeps it as it was given, and shows it with its next request.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) division: u64,
    /// Its number in that division. `None` if it holds no sample.
    pub(super) node: Option<usize>,
    pub(super) scores: Option<u64>,
    /// The identity of the plan that it was given, and the start and world of its deal.
    pub(super) followed: Option<(u64, u32, u32)>,
    pub(super) stretches: usize,
}

#[derive(Default)]
pub(crate) struct Heard {
    pub(super) mark: Option<Mark>,
    /// Their ids at the last update. They keep the job whatever becomes of its log and its leadership.
    pub(super) holders: Vec<String>,
    pub(crate) summary: Summary,
    /// The outline of the plan that the job follows, and the identity of the whole.
    pub(crate) plan: Option<Arc<Plan>>,
    pub(super) identity: u64,
}

/// A whole plan, for ranks that ask for all of it. Other nodes get its frame.
pub(super) struct Borrowed {
    pub(super) identity: u64,
    pub(super) plan: Arc<Plan>,
    pub(super) frame: Bytes,
    pub(super) used_at: Time,
}

#[derive(Default)]
pub(crate) struct Portion {
    pub(crate) heard: Mutex<Heard>,
    /// Locked while it is fetched.
    pub(super) borrowed: tokio::sync::Mutex<Option<Borrowed>>,
}

impl Portion {
    /// Its id, its score and its draws.
    pub(crate) const MEMORY_PER_SAMPLE: u64 = 44;
}
