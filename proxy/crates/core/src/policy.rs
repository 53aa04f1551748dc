//! What the cache and the jobs ask of a policy, free of Wasm. Callers check every answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Parameters as users give them. Text stands for a number or a boolean, since flags and queries hold only text.
pub type Given = BTreeMap<String, serde_json::Value>;

/// A cached entry, dense within its partition. Ids are reused.
pub type EntryId = u32;
/// A sample's position in its job.
pub type SampleId = u32;
/// A group's position in its job. A group is a run of neighbouring samples that are fetched together.
pub type GroupId = u32;

/// What the jobs know of a sample.
#[derive(Clone, Copy, Debug)]
pub struct Hint {
    /// From 0 to 1, or NaN.
    pub score: f32,
    pub uses: u32,
    pub next_use: u64,
}

impl Hint {
    pub const NONE: Self = Self { score: f32::NAN, uses: 0, next_use: u64::MAX };

    /// For a sample that two jobs share.
    pub fn merge(self, other: Self) -> Self {
        Self {
            score: self.score.max(other.score),
            uses: self.uses.saturating_add(other.uses),
            next_use: self.next_use.min(other.next_use),
        }
    }
}

/// Finds hints by the hash of a sample's cache key.
pub trait Hints: Send + Sync {
    fn hint(&self, sample: u64) -> Hint;

    /// Whether jobs are using the cache, and this is a sample of none of them.
    fn is_stranger(&self, _sample: u64) -> bool {
        false
    }
}

/// For traffic without jobs.
pub struct NoHints;

impl Hints for NoHints {
    fn hint(&self, _: u64) -> Hint {
        Hint::NONE
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub id: EntryId,
    pub key: u64,
    pub size: u32,
    pub hint: Hint,
}

/// One partition's eviction instance. After a fault it must not be called again.
pub trait Eviction: Send {
    fn restore(&mut self, entries: &[Candidate]) -> Result<(), Fault>;
    /// `None` turns the candidate away; otherwise it is admitted and these are evicted.
    fn offer(&mut self, candidate: &Candidate, need: u64) -> Result<Option<Vec<EntryId>>, Fault>;
    fn hit(&mut self, ids: &[EntryId]) -> Result<(), Fault>;
    fn remove(&mut self, ids: &[EntryId]) -> Result<(), Fault>;
    fn update(&mut self, hints: &[(EntryId, Hint)]) -> Result<(), Fault>;
    /// Bytes that the instance holds.
    fn memory(&self) -> usize;
}

/// Minibatches laid end to end.
#[derive(Default)]
pub struct Report {
    pub ids: Vec<SampleId>,
    pub losses: Vec<f32>,
    pub lengths: Vec<u32>,
}

/// What a sampler is told of each sample before it plans. The WIT world describes the columns.
#[derive(Clone, Copy, Default)]
pub struct SampleFacts<'a> {
    pub losses: &'a [f32],
    pub scores: &'a [f32],
    pub draws: &'a [u16],
    pub ages: &'a [u16],
    pub resident: &'a [u8],
    pub shared: &'a [u32],
}

pub struct PlanInput<'a> {
    pub epoch: u32,
    pub fit: u32,
    pub batch: u32,
    pub samples: SampleFacts<'a>,
}

/// All that a sampler is told before it plans by group. The `grouping` interface describes it.
pub struct GroupInput<'a> {
    pub epoch: u32,
    pub room: u64,
    pub batch: u32,
    /// Empty unless losses have been reported.
    pub samples: SampleFacts<'a>,
    pub counts: &'a [u32],
    pub sizes: &'a [u32],
    pub ages: &'a [u16],
    pub resident: &'a [u8],
    pub follows: &'a [u8],
    /// May be empty.
    pub shared: &'a [u32],
}

/// A group's draws, spread evenly over `stay` rounds from the round `enter` on.
#[derive(Clone, Copy)]
pub struct Visit {
    pub group: GroupId,
    pub draws: u32,
    pub enter: u32,
    pub stay: u32,
}

pub struct GroupDraws {
    /// Single samples, which are read first.
    pub listed: Vec<SampleId>,
    pub visits: Vec<Visit>,
    /// Whether a reported sample is offered to the cache as an entry of its own.
    pub keeps_samples: bool,
}

#[derive(Default)]
pub struct Draws {
    /// The epoch, then the forecast.
    pub ids: Vec<SampleId>,
    /// For the epoch alone. Empty if all are 1.
    pub weights: Vec<f32>,
}

/// How a job's reads have fared. The `pacing` interface describes this and the next two.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pace {
    pub seconds: f64,
    pub drawn: u64,
    pub stalled: f64,
    pub ordered: u32,
    pub arrived: u32,
}

pub struct StretchInput {
    pub place: u32,
    pub draws: u32,
    pub fit: u32,
    pub batch: u32,
    pub by_group: bool,
    pub pace: Pace,
}

/// It is stored, so its fields' order is a format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repeat {
    pub first: u32,
    pub count: u32,
    pub draws: u32,
}

/// One job's sampling instance. After a fault it must not be called again.
pub trait Sampler: Send {
    /// Returns a score for each id.
    fn report(&mut self, report: &Report) -> Result<Vec<f32>, Fault>;
    fn plan(&mut self, input: &PlanInput<'_>) -> Result<Draws, Fault>;
    /// `None` if the policy knows nothing of groups.
    fn grouping(&mut self) -> Option<&mut dyn Grouping>;
    /// `None` if the policy plans each epoch whole.
    fn pacing(&mut self) -> Option<&mut dyn Pacing> {
        None
    }
    /// Bytes that the instance holds.
    fn memory(&self) -> usize;
}

pub trait Pacing {
    fn repeats(&mut self, input: &StretchInput) -> Result<Vec<Repeat>, Fault>;
}

pub trait Grouping {
    fn plan_groups(&mut self, input: &GroupInput<'_>) -> Result<GroupDraws, Fault>;
}

/// The job that a sampler serves.
#[derive(Clone, Copy)]
pub struct JobShape {
    pub samples: u32,
    /// 0 unless the samples lie in shards.
    pub groups: u32,
    /// False for a job that is too large to keep facts for each sample. It can be planned only by group.
    pub is_scored: bool,
    pub epochs: Option<u32>,
    pub seed: u64,
}

/// A module with a value for each of its parameters, as the tiers and the jobs know it.
pub trait Policy: Send + Sync {
    fn name(&self) -> &str;
    /// The same for the same module and values.
    fn identity(&self) -> u64;
    fn params(&self) -> Given;
    /// Refuses an unknown name or a wrong value, and lists the valid ones.
    fn check_params(&self, given: &Given) -> crate::Result<()>;
    /// This policy with the given values that apply to it, and the names of the rest.
    fn adapted(&self, given: &Given) -> (Arc<dyn Policy>, Vec<String>);
    /// An instance for a partition of `capacity` bytes, if the module has eviction. Blocks.
    fn eviction(&self, capacity: u64, seed: u64) -> Result<Option<Box<dyn Eviction>>, Fault>;
    /// An instance for one job, if the module can plan it. Blocks.
    fn sampler(&self, job: JobShape) -> Result<Option<Box<dyn Sampler>>, Fault>;
    fn stored(&self) -> StoredPolicies;
}

/// Some policies in a log, with each module once. The order of the fields and variants is a format.
#[derive(Serialize, Deserialize)]
pub struct StoredPolicies {
    pub modules: Vec<StoredModule>,
    /// Each one's module, and its parameters in JSON.
    pub policies: Vec<(usize, String)>,
}

#[derive(Serialize, Deserialize)]
pub enum StoredModule {
    /// By its name, so that an upgrade brings its new version.
    Builtin(String),
    Component(Vec<u8>),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

impl Fault {
    pub fn answer(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Answer, message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Trap,
    Deadline,
    Memory,
    Log,
    Answer,
}

impl FaultKind {
    pub const ALL: [Self; 5] = [Self::Trap, Self::Deadline, Self::Memory, Self::Log, Self::Answer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Trap => "trap",
            Self::Deadline => "deadline",
            Self::Memory => "memory",
            Self::Log => "log",
            Self::Answer => "answer",
        }
    }
}
