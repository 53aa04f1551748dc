//! Joins the paces that a job has on several nodes into one, whose counts only grow as nodes come and go.

use std::collections::HashMap;

use awning_core::policy::Pace;

#[derive(Default)]
pub(crate) struct Paces {
    /// What each node said last, by its id.
    seen: HashMap<String, Pace>,
    drawn: u64,
    stalled: f64,
}

impl Paces {
    /// Ranks wait for each other, so the job has stalled for as long as the node that waited most.
    pub(crate) fn join(&mut self, seconds: f64, nodes: impl IntoIterator<Item = (String, Pace)>) -> Pace {
        let mut joined = Pace { seconds, ..Pace::default() };
        let mut longest = 0f64;
        for (node, pace) in nodes {
            let before = self.seen.insert(node, pace).unwrap_or_default();
            self.drawn = self.drawn.saturating_add(pace.drawn.saturating_sub(before.drawn));
            longest = longest.max(pace.stalled - before.stalled);
            joined.ordered = joined.ordered.saturating_add(pace.ordered);
            joined.arrived = joined.arrived.saturating_add(pace.arrived);
        }
        self.stalled += longest;
        Pace { drawn: self.drawn, stalled: self.stalled, ..joined }
    }
}

#[test]
fn reads_add_up_waits_overlap_and_a_lost_node_takes_nothing_back() {
    let node =
        |id: &str, drawn, stalled| (id.to_owned(), Pace { drawn, stalled, ordered: 5, ..Pace::default() });
    let figures = |pace: Pace| (pace.drawn, pace.stalled, pace.ordered);
    let mut paces = Paces::default();
    assert_eq!(figures(paces.join(9.0, [node("a", 10, 4.0), node("b", 20, 1.0)])), (30, 4.0, 10));
    assert_eq!(figures(paces.join(10.0, [node("a", 15, 4.0), node("b", 25, 2.0)])), (40, 5.0, 10));
    assert_eq!(figures(paces.join(11.0, [node("b", 26, 2.5)])), (41, 5.5, 5));
}
