//! Carousel: each epoch fetches only a share of the samples, and passes them through the cache as a
//! rolling window in which each is read several times.

mod choose;
mod outliers;
mod window;

use awning_policy::{Param, Planned, policy};

const FETCH: Param<f64> =
    Param::number("fetch", 0.25, 0.01, 1.0, "The share of the samples that an epoch fetches, on average");
const FOCUS: Param<f64> =
    Param::number("focus", 1.0, 0.0, 2.0, "How strongly high losses are favoured; 0 ignores losses");
const OUTLIER: Param<f64> = Param::number(
    "outlier",
    -1.0,
    -1.0,
    1e30,
    "A loss above this, and in the top fifth, marks a likely wrong label, which is fetched rarely; 0 turns it off, and -1 follows the run's first losses",
);

policy! {
    name: "carousel",
    summary: "Fetches a share of the samples each epoch, and repeats them while they are cached",
    params: [FETCH, FOCUS, OUTLIER],
    eviction: Planned,
    sampling: window::Window,
    grouping: window::Window,
}
