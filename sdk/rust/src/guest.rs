//! The component's exports: they turn the host's columns into calls on the per-item traits.
//!
//! Each interface has a world of its own here, so that `policy!` can export any mix of them.
#![allow(missing_docs)]

use std::any::Any;
use std::cell::RefCell;

use about::awning::policy::log::{Level, write};

thread_local! {
    /// The host opens an instance once, for eviction or for sampling.
    static STATE: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

pub(crate) fn info(message: &str) {
    write(Level::Info, message);
}

fn open<T: Any>(state: impl FnOnce() -> T) {
    std::panic::set_hook(Box::new(|panic| write(Level::Error, &panic.to_string())));
    STATE.set(Some(Box::new(state())));
}

fn with<T: Any, R>(call: impl FnOnce(&mut T) -> R) -> R {
    STATE.with_borrow_mut(|state| call(state.as_mut().and_then(|any| any.downcast_mut()).expect("not open")))
}

pub mod about {
    wit_bindgen::generate!({
        path: "../wit",
        inline: "package awning:about; world about {
            import awning:policy/log@1.0.0;
            export awning:policy/about@1.0.0;
        }",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_about",
    });
    pub use exports::awning::policy::about::{Description, Guest};
    use exports::awning::policy::about::{Kind, Parameter};

    use crate::params::{self, Declared};

    pub fn describe(name: &str, summary: &str, params: &[Declared]) -> Description {
        let parameters = params.iter().map(|&Declared { name, help, kind, default, min, max }| {
            let kind = match kind {
                params::Kind::Number => Kind::Number,
                params::Kind::Integer => Kind::Integer,
                params::Kind::Boolean => Kind::Boolean,
            };
            Parameter { name: name.into(), help: help.into(), kind, default, min, max }
        });
        Description { name: name.into(), summary: summary.into(), parameters: parameters.collect() }
    }
}

pub mod eviction {
    wit_bindgen::generate!({
        path: "../wit",
        inline: "package awning:evicts; world evicts { export awning:policy/eviction@1.0.0; }",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_eviction",
    });
    use super::{open, with};
    use crate::eviction::Driver;
    use crate::{Entry, Eviction, Hint, Setup};

    pub struct Export<E>(E);

    impl<E: Eviction> exports::awning::policy::eviction::Guest for Export<E> {
        fn open(values: Vec<(String, f64)>, seed: u64, capacity: u64) {
            open(|| Driver::<E>::new(&Setup { values, seed }, capacity));
        }

        fn restore(
            ids: Vec<u32>,
            keys: Vec<u64>,
            sizes: Vec<u32>,
            scores: Vec<f32>,
            uses: Vec<u32>,
            next: Vec<u64>,
        ) {
            with(|driver: &mut Driver<E>| {
                for (at, &id) in ids.iter().enumerate() {
                    let hint = Hint::from_columns(scores[at], uses[at], next[at]);
                    driver.insert(&Entry { id, key: keys[at], size: sizes[at], hint });
                }
            });
        }

        fn offer(
            id: u32,
            key: u64,
            size: u32,
            score: f32,
            uses: u32,
            next: u64,
            need: u64,
        ) -> Option<Vec<u32>> {
            let entry = Entry { id, key, size, hint: Hint::from_columns(score, uses, next) };
            with(|driver: &mut Driver<E>| driver.offer(&entry, need))
        }

        fn hit(ids: Vec<u32>) {
            with(|driver: &mut Driver<E>| ids.iter().for_each(|&id| driver.policy.hit(id)));
        }

        fn remove(ids: Vec<u32>) {
            with(|driver: &mut Driver<E>| ids.iter().for_each(|&id| driver.remove(id)));
        }

        fn update(ids: Vec<u32>, scores: Vec<f32>, uses: Vec<u32>, next: Vec<u64>) {
            with(|driver: &mut Driver<E>| {
                for (at, &id) in ids.iter().enumerate() {
                    driver.policy.update(id, Hint::from_columns(scores[at], uses[at], next[at]));
                }
            });
        }
    }
}

pub mod sampling {
    wit_bindgen::generate!({
        path: "../wit",
        inline: "package awning:samples; world samples { export awning:policy/sampling@1.0.0; }",
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_sampling",
    });
    use super::{open, with};
    use crate::{Epoch, Groups, Job, Plan, Sampling, Setup, Visit};

    pub struct Export<S> {
        pub(super) sampler: S,
        samples: usize,
        pub(super) epoch: Epoch,
        pub(super) plan: Plan,
        pub(super) groups: Groups,
        pub(super) visits: Vec<Visit>,
    }

    /// Linear memory never shrinks, so a column takes its full size at once and not by doubling.
    fn append<T>(column: &mut Vec<T>, piece: Vec<T>, samples: usize) {
        if !piece.is_empty() {
            column.reserve_exact(samples.saturating_sub(column.len()));
            column.extend(piece);
        }
    }

    impl<S: Sampling> exports::awning::policy::sampling::Guest for Export<S> {
        fn open(values: Vec<(String, f64)>, seed: u64, samples: u32, epochs: u32) {
            open(|| Self {
                sampler: S::new(
                    &Setup { values, seed },
                    Job { samples, epochs: (epochs > 0).then_some(epochs) },
                ),
                samples: samples as usize,
                epoch: Epoch { seed, ..Epoch::default() },
                plan: Plan::default(),
                groups: Groups::default(),
                visits: Vec::new(),
            });
        }

        fn report(ids: Vec<u32>, losses: Vec<f32>, lengths: Vec<u32>) -> Vec<f32> {
            with(|this: &mut Self| {
                let (mut scores, mut start) = (vec![0.0; ids.len()], 0);
                for length in lengths {
                    let batch = start..start + length as usize;
                    start = batch.end;
                    let (ids, losses) = (&ids[batch.clone()], &losses[batch.clone()]);
                    crate::sampling::report(&mut this.sampler, ids, losses, &mut scores[batch]);
                }
                scores
            })
        }

        fn load(
            _first: u32,
            losses: Vec<f32>,
            scores: Vec<f32>,
            draws: Vec<u16>,
            ages: Vec<u16>,
            resident: Vec<u8>,
            shared: Vec<u32>,
        ) {
            with(|Self { epoch, samples, plan, .. }: &mut Self| {
                *plan = Plan::default();
                append(&mut epoch.losses, losses, *samples);
                append(&mut epoch.scores, scores, *samples);
                append(&mut epoch.draws, draws, *samples);
                append(&mut epoch.ages, ages, *samples);
                append(&mut epoch.resident, resident, *samples);
                append(&mut epoch.shared, shared, *samples);
            });
        }

        fn plan(number: u32, fit: u32, batch: u32) -> (u32, u32) {
            with(|this: &mut Self| {
                let empty = Epoch { seed: this.epoch.seed, ..Epoch::default() };
                let epoch = Epoch { number, fit, batch, ..std::mem::replace(&mut this.epoch, empty) };
                this.plan = this.sampler.plan(&epoch);
                (this.plan.ids.len() as u32, this.plan.forecast.len() as u32)
            })
        }

        fn take(first: u32, count: u32) -> (Vec<u32>, Vec<f32>) {
            with(|Self { plan, .. }: &mut Self| {
                let (first, count) = (first as usize, count as usize);
                let ids = plan.ids.iter().chain(&plan.forecast).skip(first).take(count);
                (ids.copied().collect(), plan.weights.iter().skip(first).take(count).copied().collect())
            })
        }
    }
}

pub mod grouping {
    wit_bindgen::generate!({
        path: "../wit/groups",
        world: "grouping-policy",
        pub_export_macro: true,
        export_macro_name: "export_grouping",
    });
    use exports::awning::groups::grouping::{Guest, Outline};

    use super::sampling::Export;
    use super::with;
    use crate::{Epoch, Grouping, Plan, Visit};

    impl<S: Grouping> Guest for Export<S> {
        fn load_groups(
            _first: u32,
            counts: Vec<u32>,
            sizes: Vec<u32>,
            ages: Vec<u16>,
            resident: Vec<u8>,
            follows: Vec<u8>,
            shared: Vec<u32>,
        ) {
            with(|this: &mut Self| {
                this.visits = Vec::new();
                for (at, count) in counts.into_iter().enumerate() {
                    this.groups.push(count, sizes[at], ages[at], resident[at] != 0, follows[at] != 0);
                }
                this.groups.shared.extend(shared);
            });
        }

        fn plan_groups(number: u32, room: u64, batch: u32) -> Outline {
            with(|this: &mut Self| {
                let empty = Epoch { seed: this.epoch.seed, ..Epoch::default() };
                let mut groups = std::mem::take(&mut this.groups);
                groups.room = room;
                groups.epoch =
                    Epoch { number, batch, fit: groups.fit(), ..std::mem::replace(&mut this.epoch, empty) };
                let plan = this.sampler.plan_groups(&groups);
                let (listed, visits) = (plan.listed.len() as u32, plan.visits.len() as u32);
                this.plan = Plan::new(plan.listed);
                this.visits = plan.visits;
                Outline { listed, visits, keeps_samples: plan.keeps_samples }
            })
        }

        fn take_visits(first: u32, count: u32) -> (Vec<u32>, Vec<u32>, Vec<u32>, Vec<u32>) {
            with(|this: &mut Self| {
                let visits = &this.visits[first as usize..][..count as usize];
                let column = |field: fn(&Visit) -> u32| visits.iter().map(field).collect();
                (column(|it| it.group), column(|it| it.draws), column(|it| it.enter), column(|it| it.stay))
            })
        }
    }
}

pub mod pacing {
    wit_bindgen::generate!({
        path: "../wit/pacing",
        world: "pacing-policy",
        pub_export_macro: true,
        export_macro_name: "export_pacing",
    });
    use exports::awning::pacing::pacing::{Guest, Pace, Repeat, Stretch};

    use super::sampling::Export;
    use super::with;

    impl<S: crate::Pacing> Guest for Export<S> {
        fn repeats(Stretch { place, draws, fit, batch, by_group, pace }: Stretch) -> Vec<Repeat> {
            let Pace { seconds, drawn, stalled, ordered, arrived } = pace;
            let pace = crate::Pace { seconds, drawn, stalled, ordered, arrived };
            let stretch = crate::Stretch { place, draws, fit, batch, by_group, pace };
            let repeats = with(|this: &mut Self| this.sampler.repeats(&stretch));
            repeats
                .into_iter()
                .map(|it| Repeat { first: it.first, count: it.count, draws: it.draws })
                .collect()
        }
    }
}
