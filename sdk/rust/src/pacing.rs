//! The trait for samplers that change course within an epoch, and the facts that it decides from.

use crate::Sampling;

/// Decides how much an epoch repeats, a stretch at a time, while trainers read it.
///
/// A plan that holds each sample once is then only an order. Each stretch takes its fresh draws from that
/// order, in turn, and mixes repeats in among them. A *place* is a position in the order.
pub trait Pacing: Sampling {
    /// At most 15 repeats, which leave at least one of the stretch's draws fresh. None may begin after the
    /// fresh draws begin, or end after they end. It may be called in an epoch that another instance planned.
    fn repeats(&mut self, stretch: &Stretch) -> Vec<Repeat>;
}

/// The next draws of an epoch.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stretch {
    /// The place of its first fresh draw.
    pub place: u32,
    /// Its length, repeats included.
    pub draws: u32,
    /// How many samples memory can hold for this job.
    pub fit: u32,
    /// Draws in one training step, over all ranks.
    pub batch: u32,
    /// Whether the order is a plan by group, whose window takes memory too.
    pub by_group: bool,
    /// How the job's reads have fared so far.
    pub pace: Pace,
}

/// What the proxy has seen of a job's reads. The first three fields only grow.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Pace {
    /// A clock.
    pub seconds: f64,
    /// The reads.
    pub drawn: u64,
    /// The seconds in which any read waited for the origin.
    pub stalled: f64,
    /// The prefetches that no read has come for yet.
    pub ordered: u32,
    /// How many of those are here.
    pub arrived: u32,
}

/// Places that are drawn again, evenly spaced and in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repeat {
    /// The first place.
    pub first: u32,
    /// How many places it passes.
    pub count: u32,
    /// How many of them it draws, from 1 to `count`.
    pub draws: u32,
}
