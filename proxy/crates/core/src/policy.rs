//! What the cache and the jobs ask of a policy, free of Wasm. Callers check every answer.

/// A cached entry, dense within its partition. Ids are reused.
pub type EntryId = u32;
/// A sample's position in its job.
pub type SampleId = u32;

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

/// All that a sampler is told before it plans. The WIT world describes the columns.
pub struct PlanInput<'a> {
    pub epoch: u32,
    pub fit: u32,
    pub batch: u32,
    pub losses: &'a [f32],
    pub scores: &'a [f32],
    pub draws: &'a [u16],
    pub ages: &'a [u16],
    pub resident: &'a [u8],
    pub shared: &'a [u32],
}

#[derive(Default)]
pub struct Draws {
    /// The epoch, then the forecast.
    pub ids: Vec<SampleId>,
    /// For the epoch alone. Empty if all are 1.
    pub weights: Vec<f32>,
}

/// One job's sampling instance. After a fault it must not be called again.
pub trait Sampler: Send {
    /// Returns a score for each id.
    fn report(&mut self, report: &Report) -> Result<Vec<f32>, Fault>;
    fn plan(&mut self, input: &PlanInput<'_>) -> Result<Draws, Fault>;
    /// Bytes that the instance holds.
    fn memory(&self) -> usize;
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
