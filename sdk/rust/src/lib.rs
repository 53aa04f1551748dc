//! Write a cache policy for Awning.
//!
//! Implement [`Eviction`], [`Sampling`] or both, and name them in [`policy!`]. The crate then builds
//! to a WebAssembly component with `awning policy build`, and runs natively against [`testing`].

mod eviction;
mod grouping;
mod heap;
mod pacing;
mod params;
mod planned;
mod queue;
mod random;
mod sampling;
pub mod testing;
mod window;

#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod guest;

pub use eviction::{Entry, Eviction, Hint};
pub use grouping::{Group, GroupPlan, Grouping, Groups, Visit};
pub use heap::Heap;
pub use pacing::{Pace, Pacing, Repeat, Stretch};
#[doc(hidden)]
pub use params::Declared;
pub use params::{Param, Setup, Value};
pub use planned::Planned;
pub use queue::Queue;
pub use random::{Rng, Weighted};
pub use sampling::{Epoch, Job, Plan, Sample, Sampling};
pub use window::{pick, window};

/// A cached entry or a sample. Ids are small and dense, so they index a [`Table`] or a `Vec`.
pub type Id = u32;

/// A value for every id, which is the default until it is set.
#[derive(Default)]
pub struct Table<T> {
    /// Wasm never gives memory back, so one list that doubled would leave as much again behind it.
    pages: Vec<Box<[T; PAGE]>>,
    unset: T,
}

const PAGE: usize = 1024;

impl<T> std::ops::Index<Id> for Table<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        self.pages.get(id as usize / PAGE).map_or(&self.unset, |page| &page[id as usize % PAGE])
    }
}

impl<T: Default> std::ops::IndexMut<Id> for Table<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        while id as usize / PAGE >= self.pages.len() {
            // Made on the heap, since a page of large values would not fit the stack.
            self.pages
                .extend(std::iter::repeat_with(T::default).take(PAGE).collect::<Box<[T]>>().try_into().ok());
        }
        &mut self.pages[id as usize / PAGE][id as usize % PAGE]
    }
}

/// Writes a line to the proxy's log, or to standard error in a native test.
pub fn log(message: impl AsRef<str>) {
    #[cfg(target_arch = "wasm32")]
    guest::info(message.as_ref());
    #[cfg(not(target_arch = "wasm32"))]
    eprintln!("{}", message.as_ref());
}

/// Declares the crate's policy. `params`, `eviction`, `sampling`, `grouping` and `pacing` are each optional, in
/// this order. The last two name the same type as `sampling`.
///
/// ```
/// # use awning_policy::*;
/// const BIAS: Param<f64> = Param::number("bias", 0.5, 0.0, 1.0, "How much to favour hard samples");
/// # struct Mine;
/// # impl Sampling for Mine {
/// #     fn new(_: &Setup, _: Job) -> Self { Mine }
/// #     fn plan(&mut self, epoch: &Epoch) -> Plan { Plan::shuffled(epoch) }
/// # }
/// policy! { name: "mine", summary: "Favours hard samples", params: [BIAS], sampling: Mine }
/// ```
#[macro_export]
macro_rules! policy {
    (
        name: $name:expr, summary: $summary:expr
        $(, params: [$($param:expr),* $(,)?])?
        $(, eviction: $eviction:ty)?
        $(, sampling: $sampling:ty $(, grouping: $grouping:ty)? $(, pacing: $pacing:ty)?)? $(,)?
    ) => {
        const _: () = {
            #[allow(dead_code)]
            const PARAMS: &[$crate::Declared] = &[$($($param.declared()),*)?];
            // Native builds export nothing, yet should check the types and count them as used.
            $(let _ = <$eviction as $crate::Eviction>::new;)?
            $(
                let _ = <$sampling as $crate::Sampling>::new;
                $(let _: fn(&mut $sampling, &_) -> _ = <$grouping as $crate::Grouping>::plan_groups;)?
                $(let _: fn(&mut $sampling, &_) -> _ = <$pacing as $crate::Pacing>::repeats;)?
            )?

            #[cfg(target_arch = "wasm32")]
            const _: () = {
                use $crate::guest::{about, eviction, sampling};
                struct About;
                impl about::Guest for About {
                    fn describe() -> about::Description {
                        about::describe($name, $summary, PARAMS)
                    }
                }
                about::export_about!(About with_types_in about);
                $(
                    type Evicts = eviction::Export<$eviction>;
                    eviction::export_eviction!(Evicts with_types_in eviction);
                )?
                $(
                    type Samples = sampling::Export<$sampling>;
                    sampling::export_sampling!(Samples with_types_in sampling);
                    $(
                        use $crate::guest::grouping;
                        type ByGroup = sampling::Export<$grouping>;
                        grouping::export_grouping!(ByGroup with_types_in grouping);
                    )?
                    $(
                        use $crate::guest::pacing;
                        type Paced = sampling::Export<$pacing>;
                        pacing::export_pacing!(Paced with_types_in pacing);
                    )?
                )?
            };
        };
    };
}
