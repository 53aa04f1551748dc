//! How far a job's log has come. Only `touched` changes without the job's ownership.

use std::sync::Arc;

use awning_core::log::Stamp;
use awning_core::policy::SampleId;
use awning_sampling::Plan;
use bytes::Bytes;

#[derive(Default)]
pub(crate) struct Saved {
    pub(crate) stamp: Stamp,
    /// Whether the log is known to hold all but the changes that the other fields show.
    pub(crate) is_sound: bool,
    /// The count of frozen plans that it covers.
    pub(crate) plans: u64,
    /// The epoch of each paced plan that it covers, and how many of its stretches.
    pub(crate) stretches: Vec<(u32, usize)>,
    pub(crate) status: Bytes,
    /// Bytes that may still be appended.
    pub(crate) room: usize,
    pub(crate) frames: usize,
    /// Samples with newer reports.
    pub(crate) touched: Vec<SampleId>,
    /// In a cluster, the view in which this node leads the job and has caught up with its log.
    pub(crate) led_in: Option<String>,
    /// On another node, the view in which the leader last said how much of the job it should hold.
    pub(crate) placed_in: Option<String>,
}

pub(crate) fn count_stretches(plans: &[Arc<Plan>]) -> Vec<(u32, usize)> {
    plans.iter().filter_map(|plan| Some((plan.epoch, plan.stretches.as_ref()?.count()))).collect()
}

impl Saved {
    pub(crate) fn touch(&mut self, ids: &[SampleId], samples: usize) {
        self.touched.extend(ids);
        if self.touched.len() > 2 * samples {
            self.touched.sort_unstable();
            self.touched.dedup();
        }
    }
}
