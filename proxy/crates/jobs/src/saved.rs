//! How far a job's log has come. Only `touched` changes without the job's ownership.

use awning_core::log::Stamp;
use awning_core::policy::SampleId;
use bytes::Bytes;

#[derive(Default)]
pub(crate) struct Saved {
    pub(crate) stamp: Stamp,
    /// Whether the log is known to hold all but the changes that the other fields show.
    pub(crate) is_sound: bool,
    /// The count of frozen plans that it covers.
    pub(crate) plans: u64,
    pub(crate) status: Bytes,
    /// Bytes that may still be appended.
    pub(crate) room: usize,
    /// Samples with newer reports.
    pub(crate) touched: Vec<SampleId>,
    /// In a cluster, the view in which this node leads the job and has caught up with its log.
    pub(crate) led_in: Option<String>,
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
