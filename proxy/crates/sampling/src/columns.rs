//! Copies of a job's facts, to store them or to keep another node's replica in step.
//!
//! The fields of these types, in their order, are part of a stored format.

use awning_core::policy::SampleId;
use serde::{Deserialize, Serialize};

/// All facts but the kept plans. The first four lists are by sample. A job that is too large for that has
/// no losses and scores, and its draws and ages are by group.
#[derive(Serialize, Deserialize)]
pub struct Columns {
    pub(crate) losses: Vec<f32>,
    pub(crate) scores: Vec<f32>,
    pub(crate) draws: Vec<u16>,
    pub(crate) ages: Vec<u16>,
    pub(crate) batch: Option<u32>,
    pub(crate) dropped: Vec<u32>,
}

/// The latest id, loss and score of some samples.
#[derive(Serialize, Deserialize)]
pub struct Reported {
    pub samples: Vec<(SampleId, f32, f32)>,
    pub(crate) batch: Option<u32>,
}
