//! The listed draws that one node follows: all of a plan's, or in a cluster those of its own samples.
//!
//! They are numbered in order, and lie in lanes. A lane is a rank's draws, which are read in about that order.

use std::sync::Arc;

use awning_core::policy::SampleId;
use serde::{Deserialize, Serialize};

use crate::{Deal, Plan};

/// A lane's first read is never prefetched. So the ranks that have fewer draws than this on a node share one.
const SHORTEST_LANE: usize = 64;

/// Some of a plan's listed draws and forecast, in order.
#[derive(Default, Serialize, Deserialize)]
pub struct OwnDraws(pub(crate) Vec<(u32, SampleId)>);

impl OwnDraws {
    pub fn of(plan: &Plan, is_own: impl Fn(SampleId) -> bool) -> Self {
        Self((0..).zip(plan.draws.ids.iter().copied()).filter(|&(_, id)| is_own(id)).collect())
    }
}

struct Own {
    positions: Vec<u32>,
    ids: Vec<SampleId>,
    /// By rank.
    lane_of: Vec<u32>,
    /// The numbers of each one's draws.
    lanes: Vec<Vec<u32>>,
}

impl Own {
    fn new(OwnDraws(draws): OwnDraws, deal: Deal, listed: usize) -> Self {
        let (positions, ids): (Vec<_>, _) = draws.into_iter().filter(|&(at, _)| at >= deal.start).unzip();
        let ranks = || {
            let dealt = positions.iter().take_while(|&&at| (at as usize) < listed);
            dealt.map(|at| ((at - deal.start) % deal.world) as usize)
        };
        let mut lengths = vec![0; (deal.world as usize).min(listed)];
        ranks().for_each(|rank| lengths[rank] += 1);
        let mut lanes = vec![Vec::new()];
        let mut lane_of = vec![0; lengths.len()];
        for (rank, &length) in lengths.iter().enumerate().filter(|&(_, &length)| length >= SHORTEST_LANE) {
            lane_of[rank] = lanes.len() as u32;
            lanes.push(Vec::with_capacity(length));
        }
        (0..).zip(ranks()).for_each(|(number, rank)| lanes[lane_of[rank] as usize].push(number));
        Self { positions, ids, lane_of, lanes }
    }
}

pub(crate) struct Course {
    pub(crate) plan: Arc<Plan>,
    pub(crate) deal: Deal,
    /// The numbers of the deal's first draw, and of the first of the forecast.
    pub(crate) first: u32,
    pub(crate) end: u32,
    /// Without it, a draw's number is its position.
    own: Option<Own>,
}

impl Course {
    pub(crate) fn new(plan: Arc<Plan>, deal: Deal, own: Option<OwnDraws>) -> Self {
        let own = own.map(|draws| Own::new(draws, deal, plan.listed));
        let mut course = Self { first: 0, end: 0, plan, deal, own };
        (course.first, course.end) =
            (course.number_at(deal.start), course.number_at(course.plan.listed as u32));
        course
    }

    /// By number.
    #[inline]
    pub(crate) fn ids(&self) -> &[SampleId] {
        self.own.as_ref().map_or(&self.plan.draws.ids, |own| &own.ids)
    }

    #[inline]
    pub(crate) fn position(&self, number: u32) -> u32 {
        self.own.as_ref().map_or(number, |own| own.positions[number as usize])
    }

    /// Of the first draw from a position on.
    pub(crate) fn number_at(&self, position: u32) -> u32 {
        self.own.as_ref().map_or(position, |own| own.positions.partition_point(|&at| at < position) as u32)
    }

    pub(crate) fn lanes(&self) -> usize {
        self.own.as_ref().map_or((self.deal.world as usize).min(self.plan.listed), |own| own.lanes.len())
    }

    #[inline]
    pub(crate) fn lane_of(&self, number: u32) -> usize {
        let rank = ((self.position(number) - self.deal.start) % self.deal.world) as usize;
        self.own.as_ref().map_or(rank, |own| own.lane_of[rank] as usize)
    }

    /// How long a lane is beside the others.
    pub(crate) fn weight(&self, lane: usize) -> u64 {
        self.own.as_ref().map_or(1, |own| own.lanes[lane].len() as u64)
    }

    /// How many of a lane's draws have numbers below this one.
    pub(crate) fn steps_before(&self, lane: usize, number: u32) -> u32 {
        match &self.own {
            Some(own) => own.lanes[lane].partition_point(|&it| it < number) as u32,
            None => number.saturating_sub(self.first).saturating_sub(lane as u32).div_ceil(self.deal.world),
        }
    }

    /// The number of one of those.
    pub(crate) fn draw(&self, lane: usize, step: u32) -> u32 {
        match &self.own {
            Some(own) => own.lanes[lane][step as usize],
            None => self.first + lane as u32 + step * self.deal.world,
        }
    }
}
