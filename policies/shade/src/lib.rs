//! SHADE (Khan et al., FAST '23): rank samples by loss, cache the hardest, and draw them more often.

mod app;
mod idle;
mod pads;

use awning_policy::{Param, policy};

const REPEATS: Param<u32> = Param::integer("repeats", 2, 1, 16, "How often each cached draw is read");

/// Ranks are scaled to a minibatch of this size, so that a short last one is not marked down.
const NOMINAL_BATCH: f32 = 128.0;
const RANK_OFFSET: f32 = 10.0;

/// SHADE's `ln(rank + 10)`, for a rank from 0 to 1.
fn importance(rank: f32) -> f32 {
    (rank * (NOMINAL_BATCH - 1.0) + RANK_OFFSET).ln()
}

/// The importance, scaled to run from 0 to 1.
fn score(rank: f32) -> f32 {
    ((importance(rank) - importance(0.0)) / (importance(1.0) - importance(0.0))).clamp(0.0, 1.0)
}

policy! {
    name: "shade",
    summary: "Caches the samples with the highest losses, and draws them more often",
    params: [REPEATS],
    eviction: app::App,
    sampling: pads::Pads,
    grouping: pads::Pads,
}
