//! Auto: `stream` while the origin keeps up, and otherwise the fewest even repeats that keep the trainer busy.

mod lanes;
mod order;
mod rate;

use awning_policy::{
    Epoch, GroupPlan, Grouping, Groups, Job, Pacing, Param, Plan, Planned, Repeat, Sampling, Setup, Stretch,
    policy,
};

use crate::lanes::Lanes;
use crate::rate::Rate;

const MAX_REPEATS: Param<u32> =
    Param::integer("max_repeats", 4, 1, 16, "The most draws for each fetch, the first included");

struct Auto {
    rate: Rate,
    lanes: Lanes,
}

impl Sampling for Auto {
    fn new(setup: &Setup, _: Job) -> Self {
        let most = setup.get(&MAX_REPEATS);
        Self { rate: Rate::new(most), lanes: Lanes::new(most - 1) }
    }

    fn plan(&mut self, epoch: &Epoch) -> Plan {
        let resident = epoch.samples().filter(|sample| sample.resident).count();
        self.rate.begin_epoch(resident as f64 / epoch.size() as f64);
        order::of_samples(epoch, self.rate.get())
    }
}

impl Grouping for Auto {
    fn plan_groups(&mut self, groups: &Groups) -> GroupPlan {
        let resident = groups.iter().filter(|group| group.resident).map(|group| group.samples.len() as u32);
        let resident = resident.sum();
        self.rate.begin_epoch_with(resident, groups.samples());
        order::of_groups(groups)
    }
}

impl Pacing for Auto {
    fn repeats(&mut self, stretch: &Stretch) -> Vec<Repeat> {
        self.rate.observe(stretch.place, stretch.pace);
        self.lanes.lay_out(stretch, self.rate.get())
    }
}

policy! {
    name: "auto",
    summary: "Draws each sample once an epoch, and repeats only as much as keeps the trainer from waiting",
    params: [MAX_REPEATS],
    eviction: Planned,
    sampling: Auto,
    grouping: Auto,
    pacing: Auto,
}
