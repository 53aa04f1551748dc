//! What nodes ask of a job's holders, in postcard's encoding. A change here needs a new call between peers.

use std::sync::Arc;

use awning_core::log::Stamp;
use awning_core::policy::SampleId;
use awning_sampling::{Outline, OwnDraws, Stretch};
use serde::{Deserialize, Serialize};

use super::state::{Mark, Summary};
use crate::dataset::{Excerpt, Frame};

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    /// Gives an `Option<Update>`, which is `None` if the node should hold the job whole.
    Portion(Wish),
    /// Gives the frame of the plan that the job follows, if it has this identity. A node with a portion gives
    /// it only to one that it is above.
    Plan { identity: u64, is_above: bool },
    /// Only if the job still has this fingerprint.
    Look { fingerprint: String, at: Look },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Wish {
    pub(super) node: String,
    pub(super) is_deputy: bool,
    /// What other jobs leave of its `--job-memory`.
    pub(super) room: u64,
    pub(super) mark: Option<Mark>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Look {
    /// Gives an `Excerpt`.
    Samples(Arc<[SampleId]>),
    /// Gives their ids, or what is wrong with a key.
    Keys(Vec<String>),
    /// Gives a `Spread`.
    Spread,
    /// Gives what `Job::hashes_ahead` does.
    Ahead,
}

/// What a node's portion lacks of the job as it is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct Update {
    pub(super) stamp: Stamp,
    /// In which the job was divided.
    pub(super) view: String,
    pub(super) mark: Mark,
    pub(super) summary: Summary,
    /// The frame of its status.
    pub(super) status: Vec<u8>,
    /// If the node has no portion of this division: the frames of the job's definition, and its samples.
    pub(super) samples: Option<(Vec<Vec<u8>>, Frame, Excerpt)>,
    pub(super) scores: Vec<(SampleId, f32)>,
    /// With its identity.
    pub(super) plan: Option<(Outline, OwnDraws, u64)>,
    pub(super) stretches: Vec<Stretch>,
}
