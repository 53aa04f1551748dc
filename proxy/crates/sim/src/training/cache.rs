//! Decides, as the proxy does, whether a draw is read from its own entry or its group's, and what that fetches.

use std::collections::HashMap;
use std::sync::Arc;

use awning_cache::Model;
use awning_core::key_hash;
use awning_core::policy::{Eviction, Fault, GroupId, Hint, Hints, SampleId};
use awning_sampling::{Deal, Facts, Following, Held, Plan, SampleIndex, Schedule};
use parking_lot::RwLock;

use super::miniature::Miniature;

pub(super) enum Fetch {
    Nothing,
    Sample,
    Groups { samples: u32 },
}

struct Job {
    facts: Arc<Facts>,
    /// The samples, and then the groups.
    entries: SampleIndex,
    schedule: RwLock<Option<Arc<Schedule>>>,
}

impl Job {
    fn group_key(&self, group: GroupId) -> u64 {
        self.entries.hash(self.facts.shape.samples + group)
    }
}

impl Hints for Job {
    fn hint(&self, key: u64) -> Hint {
        let (Some(entry), Some(schedule)) = (self.entries.find(key), &*self.schedule.read()) else {
            return Hint::NONE;
        };
        let (uses, score) = match entry.checked_sub(self.facts.shape.samples) {
            Some(group) => (schedule.groups.as_ref().and_then(|it| it.uses(group)), f32::NAN),
            None => (schedule.samples.as_ref().and_then(|it| it.uses(entry)), self.facts.scores.get(entry)),
        };
        let planned = |(uses, position)| Hint { score, uses, next_use: schedule.time_of(position) };
        uses.map_or(Hint { score, ..Hint::NONE }, planned)
    }
}

pub(super) struct Cache<'a> {
    small: &'a Miniature,
    job: Arc<Job>,
    model: Model,
    schedule: Option<Arc<Schedule>>,
    /// By the first group of a row group: the one after the last that was decoded.
    cursors: HashMap<GroupId, GroupId>,
}

impl<'a> Cache<'a> {
    pub(super) fn new(
        small: &'a Miniature,
        facts: Arc<Facts>,
        eviction: Option<Box<dyn Eviction>>,
    ) -> Result<Self, Fault> {
        let keys = (0..small.samples + small.groups.len() as u32).map(|entry| key_hash(&entry.to_le_bytes()));
        let job = Arc::new(Job {
            facts,
            entries: SampleIndex::with_repeats(keys.collect()),
            schedule: RwLock::default(),
        });
        let mut model = Model::new(small.memory, job.clone());
        model.install(eviction)?;
        if small.is_scanned {
            let size = small.groups.sizes[0];
            for group in 0..(small.memory / u64::from(size)).min(small.groups.len() as u64) {
                model.read(job.group_key(group as GroupId), size);
            }
        }
        Ok(Self { small, job, model, schedule: None, cursors: HashMap::new() })
    }

    /// A flag for each sample, and for each group. Rows count only if the rest of their row group is cached too.
    pub(super) fn residents(&self) -> (Vec<u8>, Vec<u8>) {
        let is_cached = |entry| self.model.contains(self.job.entries.hash(entry));
        let groups = &self.small.groups;
        let mut flags = vec![0; groups.len()];
        let mut is_needed_later = false;
        for group in (0..groups.len()).rev() {
            let is_resident = !is_needed_later && is_cached(self.small.samples + group as u32);
            flags[group] = is_resident.into();
            is_needed_later = !is_resident && groups.follows[group] == 1;
        }
        ((0..self.small.samples).map(|id| is_cached(id).into()).collect(), flags)
    }

    pub(super) fn follow(&mut self, plan: &Arc<Plan>) {
        let following = Following {
            deal: Deal::WHOLE,
            begins: self.schedule.as_ref().map_or(0, |it| it.now()),
            held: Held::All(self.small.samples as usize),
            groups: &self.small.groups,
            needs_groups: self.small.is_decoded,
            own: None,
            is_foreign: &|_| false,
        };
        self.schedule = Some(Arc::new(Schedule::new(plan.clone(), following)));
        self.job.schedule.write().clone_from(&self.schedule);
        self.model.rehint_all();
    }

    pub(super) fn read(&mut self, id: SampleId) -> Fetch {
        let Some(schedule) = self.schedule.clone() else { return Fetch::Nothing };
        let (own, groups) = (self.job.entries.hash(id), &self.small.groups);
        let group = (!groups.is_empty()).then(|| groups.of(id));
        let is_listed = schedule.samples.as_ref().is_some_and(|it| it.uses(id).is_some());
        let from_group = group.filter(|&group| {
            let is_visited =
                !is_listed && schedule.groups.as_ref().is_some_and(|it| it.uses(group).is_some());
            let is_better = self.small.is_decoded || self.model.contains(self.job.group_key(group));
            is_visited || (is_better && !self.model.contains(own))
        });
        if schedule.samples.as_ref().is_some_and(|it| it.consume(id)) {
            self.model.rehint(own);
        } else if let Some((visits, group)) = schedule.groups.as_ref().zip(group)
            && visits.consume(group)
        {
            self.model.rehint(self.job.group_key(group));
        }
        for &id in schedule.samples.as_ref().map(|it| it.take_released()).unwrap_or_default() {
            self.model.rehint(self.job.entries.hash(id));
        }
        for &group in schedule.groups.as_ref().map(|it| it.take_released()).unwrap_or_default() {
            self.model.rehint(self.job.group_key(group));
        }
        match from_group {
            Some(group) => self.read_group(group),
            None if self.model.read(own, self.small.sample_cost) => Fetch::Nothing,
            None => Fetch::Sample,
        }
    }

    fn read_group(&mut self, group: GroupId) -> Fetch {
        let groups = &self.small.groups;
        if self.model.read(self.job.group_key(group), groups.sizes[group as usize]) {
            return Fetch::Nothing;
        }
        let first = (0..=group).rfind(|&at| groups.follows[at as usize] == 0).unwrap_or(0);
        let from = self.cursors.insert(first, group + 1).filter(|&next| next <= group).unwrap_or(first);
        for passed in from..group {
            self.model.read(self.job.group_key(passed), groups.sizes[passed as usize]);
        }
        Fetch::Groups { samples: groups.samples(group).end - groups.samples(from).start }
    }

    pub(super) fn note_report(&mut self, ids: &[SampleId]) {
        let keeps_samples = self.schedule.as_ref().is_some_and(|it| it.plan().runs.keeps_samples);
        for &id in ids {
            let own = self.job.entries.hash(id);
            if self.model.contains(own) {
                self.model.rehint(own);
            } else if keeps_samples && self.model.contains(self.job.group_key(self.small.groups.of(id))) {
                self.model.read(own, self.small.sample_cost);
            }
        }
    }

    pub(super) fn health(&mut self) -> Result<(), Fault> {
        self.model.health()
    }
}
