//! The trait for jobs in shards, and the facts that it plans from.

use std::ops::Range;

use crate::{Epoch, Id, Sampling};

/// Plans a job whose samples lie in shards. Without it, such a job is planned by [`Sampling::plan`], and
/// each draw of a tar or token sample costs a request.
///
/// A job can have billions of samples, so keep nothing for each of them until a loss is reported.
pub trait Grouping: Sampling {
    /// The epoch's draws: exactly as many as there are samples.
    fn plan_groups(&mut self, groups: &Groups) -> GroupPlan;
}

/// A run of neighbouring samples that one request brings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// Its position in the job.
    pub id: Id,
    /// The ids of its samples.
    pub samples: Range<Id>,
    /// Its cost in bytes.
    pub size: u32,
    /// Epochs since all of it was last drawn: 1 for the previous epoch.
    pub age: Option<u32>,
    /// Whether it is in memory now.
    pub resident: bool,
    /// Whether it is cheap to fetch only after the group before it, as a part of a huge row group is.
    pub follows: bool,
    /// Draws until the job that this one can keep step with is in the middle of it, if that is still to come.
    pub shared: Option<u32>,
}

pub(crate) struct Facts {
    end: Id,
    size: u32,
    pub(crate) age: u16,
    pub(crate) resident: bool,
    follows: bool,
}

/// The epoch to plan, and the state of every group.
#[derive(Default)]
pub struct Groups {
    /// It holds no samples until a loss has been reported. A sample is `resident` there only as an entry of
    /// its own.
    pub epoch: Epoch,
    /// The bytes of memory that the job may count on.
    pub room: u64,
    pub(crate) facts: Vec<Facts>,
    pub(crate) shared: Vec<u32>,
}

impl Groups {
    pub(crate) fn push(&mut self, count: u32, size: u32, age: u16, resident: bool, follows: bool) {
        self.facts.push(Facts { end: self.samples() + count, size, age, resident, follows });
    }

    pub(crate) fn fit(&self) -> u32 {
        let bytes: u64 = self.facts.iter().map(|group| u64::from(group.size)).sum();
        (self.room as f64 / bytes.max(1) as f64 * f64::from(self.samples())) as u32
    }

    /// The number of samples, and so of draws.
    pub fn samples(&self) -> u32 {
        self.facts.last().map_or(0, |last| last.end)
    }

    /// One group.
    pub fn get(&self, id: Id) -> Group {
        let Facts { end, size, age, resident, follows } = self.facts[id as usize];
        let start = id.checked_sub(1).map_or(0, |before| self.facts[before as usize].end);
        let shared = self.shared.get(id as usize).and_then(|wait| wait.checked_sub(1));
        Group {
            id,
            samples: start..end,
            size,
            age: (age > 0).then_some(age.into()),
            resident,
            follows,
            shared,
        }
    }

    /// Every group, by id.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Group> + '_ {
        (0..self.facts.len() as Id).map(|id| self.get(id))
    }
}

/// A group's draws. The host spreads them evenly over its samples and over the rounds of its stay, and
/// shuffles each round's draws together.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    /// Which group.
    pub group: Id,
    /// More than it has samples repeats them, and fewer leaves some out.
    pub draws: u32,
    /// The round of its first draws.
    pub enter: u32,
    /// How many rounds it stays, at least 1.
    pub stay: u32,
}

/// An epoch's draws, by group.
#[derive(Default)]
#[non_exhaustive]
pub struct GroupPlan {
    /// Draws of single samples, which are read first. Only an epoch that holds the samples may have any.
    pub listed: Vec<Id>,
    /// The other draws.
    pub visits: Vec<Visit>,
    /// Whether a sample whose loss is reported is offered to eviction as an entry of its own.
    pub keeps_samples: bool,
}

impl GroupPlan {
    /// These visits, and nothing else.
    pub fn new(visits: Vec<Visit>) -> Self {
        Self { visits, ..Self::default() }
    }
}
