//! A job's samples, divided among the nodes that own them, and what each node has yet to hear.

use std::sync::{Arc, Weak};

use awning_core::policy::SampleId;
use parking_lot::{Mutex, MutexGuard};

use crate::{OwnDraws, Plan};

/// The samples of one node that were scored lately. They are counted from the start, so a node can say how
/// far it has heard.
#[derive(Default)]
struct News {
    first: u64,
    ids: Vec<SampleId>,
}

#[derive(Default)]
struct Sorted {
    plan: Weak<Plan>,
    identity: u64,
    /// Of each node's draws.
    positions: Vec<Vec<u32>>,
}

/// Nodes are known by their numbers.
pub struct Division {
    /// By sample.
    owners: Vec<u32>,
    /// By node, and ascending.
    members: Vec<Arc<[SampleId]>>,
    news: Mutex<Vec<News>>,
    sorted: Mutex<Sorted>,
}

impl Division {
    /// At most, with a plan that has a forecast.
    pub const MEMORY_PER_SAMPLE: u64 = 20;

    /// Each owner is below `nodes`.
    pub fn new(owners: Vec<u32>, nodes: usize) -> Self {
        let mut members = vec![Vec::new(); nodes];
        (0..).zip(&owners).for_each(|(id, &owner)| members[owner as usize].push(id));
        Self {
            owners,
            members: members.into_iter().map(Arc::from).collect(),
            news: Mutex::new((0..nodes).map(|_| News::default()).collect()),
            sorted: Mutex::default(),
        }
    }

    pub fn owner(&self, id: SampleId) -> usize {
        self.owners[id as usize] as usize
    }

    pub fn members(&self, node: usize) -> &Arc<[SampleId]> {
        &self.members[node]
    }

    /// Call it after their scores have changed.
    pub fn note_scores(&self, ids: &[SampleId]) {
        let mut all = self.news.lock();
        for &id in ids {
            let node = self.owner(id);
            let news = &mut all[node];
            news.ids.push(id);
            if news.ids.len() > self.members[node].len() {
                news.first += news.ids.drain(..).len() as u64;
            }
        }
    }

    /// The samples whose scores a node may lack, and how far it will have heard once it has them.
    pub fn news(&self, node: usize, heard: Option<u64>) -> (Vec<SampleId>, u64) {
        let news = &mut self.news.lock()[node];
        let end = news.first + news.ids.len() as u64;
        let Some(heard) = heard.filter(|heard| (news.first..=end).contains(heard)) else {
            return (self.members[node].to_vec(), end);
        };
        news.ids.drain(..(heard - news.first) as usize);
        news.first = heard;
        (news.ids.clone(), end)
    }

    /// These two remember their answers for the latest plan.
    pub fn identity(&self, plan: &Arc<Plan>) -> u64 {
        self.sorted(plan).identity
    }

    pub fn draws(&self, node: usize, plan: &Arc<Plan>) -> OwnDraws {
        OwnDraws(
            self.sorted(plan).positions[node].iter().map(|&at| (at, plan.draws.ids[at as usize])).collect(),
        )
    }

    fn sorted(&self, plan: &Arc<Plan>) -> MutexGuard<'_, Sorted> {
        let mut sorted = self.sorted.lock();
        if sorted.plan.as_ptr() != Arc::as_ptr(plan) {
            let positions = vec![Vec::new(); self.members.len()];
            *sorted = Sorted { plan: Arc::downgrade(plan), identity: plan.identity(), positions };
            for (position, &id) in (0..).zip(&plan.draws.ids) {
                sorted.positions[self.owner(id)].push(position);
            }
        }
        sorted
    }
}

#[test]
fn a_node_hears_of_its_own_samples_until_it_says_that_it_has() {
    let division = Division::new(vec![0, 1, 0, 1, 0], 2);
    assert_eq!(division.news(0, None), (vec![0, 2, 4], 0));
    division.note_scores(&[4, 1, 0]);
    // The first answer may be lost.
    assert_eq!([division.news(0, Some(0)), division.news(0, Some(0))], [(vec![4, 0], 2), (vec![4, 0], 2)]);
    division.note_scores(&[2]);
    assert_eq!(division.news(0, Some(2)), (vec![2], 3));
    division.note_scores(&[3, 3]);
    assert_eq!(division.news(1, Some(1)), (vec![1, 3], 3), "a node that is far behind gets all of its own");
}
