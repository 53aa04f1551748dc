//! Chooses the samples that enter the window: the unseen first, then by loss and time away.

use awning_policy::{Epoch, Id, Rng, Sample, Setup, Weighted};

use crate::outliers::{Outliers, mean, quantile};
use crate::{FOCUS, OUTLIER};

/// Keeps a sample that is already learned from vanishing. It is a share of the mean loss.
const LOSS_FLOOR: f32 = 0.05;
/// Losses above this quantile count as equally hard.
const CAP: f32 = 0.9;
/// An outlier's priority, where the mean is 1. Its time away brings it back in the end.
const OUTLIER_PRIORITY: f32 = 0.05;
/// How much more a sample is wanted when another job is about to fetch it anyway.
const SHARING_BONUS: f32 = 50.0;
/// How many losses stand for all in the quantiles and the mean.
const PROBES: usize = 16_384;

pub(crate) struct Chooser {
    focus: f32,
    outliers: Outliers,
    samples: usize,
    /// The loss at each sample's first draw of its last stay. Later ones show only that it was repeated.
    /// It is empty until the first report.
    first_losses: Vec<f32>,
}

/// Turns losses into priorities for one epoch.
pub(crate) struct Scale<'a> {
    chooser: &'a Chooser,
    /// The mean loss.
    unit: f32,
    cap: f32,
    mean: f32,
    outlier: f32,
}

impl Chooser {
    pub(crate) fn new(setup: &Setup, samples: u32) -> Self {
        let (focus, outlier) = (setup.get(&FOCUS) as f32, setup.get(&OUTLIER) as f32);
        let outliers = Outliers::new(if focus > 0.0 { outlier } else { 0.0 });
        Self { focus, outliers, samples: samples as usize, first_losses: Vec::new() }
    }

    pub(crate) fn enter(&mut self, id: Id) {
        if let Some(first) = self.first_losses.get_mut(id as usize) {
            *first = f32::NAN;
        }
    }

    pub(crate) fn report(&mut self, ids: &[Id], losses: &[f32]) {
        self.outliers.note_report(losses);
        self.first_losses.resize(self.samples, f32::NAN);
        for (&id, &loss) in ids.iter().zip(losses) {
            let first = &mut self.first_losses[id as usize];
            if first.is_nan() {
                *first = loss;
            }
        }
    }

    fn loss(&self, sample: &Sample) -> Option<f32> {
        let first = self.first_losses.get(sample.id as usize).copied().filter(|loss| !loss.is_nan());
        first.or(sample.loss).map(|loss| loss.clamp(0.0, 1e12))
    }

    pub(crate) fn scale(&self, epoch: &Epoch) -> Scale<'_> {
        let losses = epoch.samples().filter_map(|sample| self.loss(&sample));
        let mut probes: Vec<f32> = losses.step_by(epoch.size().div_ceil(PROBES)).collect();
        probes.sort_unstable_by(f32::total_cmp);
        let (unit, cap) = (mean(&probes).max(f32::MIN_POSITIVE), quantile(&probes, CAP));
        let mut scale = Scale { chooser: self, unit, cap, mean: 1.0, outlier: self.outliers.line(&probes) };
        if !probes.is_empty() {
            scale.mean = probes.iter().map(|&loss| scale.of_loss(loss)).sum::<f32>() / probes.len() as f32;
        }
        scale
    }
}

impl Scale<'_> {
    fn of_loss(&self, loss: f32) -> f32 {
        (loss.min(self.cap) / self.unit + LOSS_FLOOR).powf(self.chooser.focus) / self.mean
    }

    /// Averages 1.
    fn hardness(&self, sample: &Sample) -> f32 {
        self.chooser.loss(sample).map_or(1.0, |loss| self.of_loss(loss))
    }

    pub(crate) fn is_outlier(&self, sample: &Sample) -> bool {
        self.chooser.loss(sample).is_some_and(|loss| loss > self.outlier)
    }

    /// Undoes half of the bias that choosing by hardness brings. Undoing all of it adds more noise.
    pub(crate) fn weight(&self, sample: &Sample) -> f32 {
        self.hardness(sample).sqrt().recip()
    }

    /// Up to `count` samples that are not `busy`, in the order that they enter.
    pub(crate) fn choose(&self, epoch: &Epoch, busy: &[bool], count: usize, rng: &mut Rng) -> Vec<Id> {
        let mut draw = |count: usize, priority: &dyn Fn(&Sample) -> f32| {
            let bonus = |sample: &Sample| if sample.shared.is_some() { SHARING_BONUS } else { 1.0 };
            let weight = |sample: Sample| {
                if busy[sample.id as usize] { 0.0 } else { priority(&sample) * bonus(&sample) }
            };
            epoch.samples().map(weight).collect::<Weighted>().without_replacement(count, rng)
        };
        let mut chosen = draw(count, &|sample| if sample.age.is_none() { 1.0 } else { 0.0 });
        if chosen.len() < count {
            chosen.extend(draw(count - chosen.len(), &|sample| {
                let Some(age) = sample.age else { return 0.0 };
                (1 + age) as f32
                    * if self.is_outlier(sample) { OUTLIER_PRIORITY } else { self.hardness(sample) }
            }));
        }
        rng.shuffle(&mut chosen);
        // In step with the other job, so that one fetch serves both.
        if chosen.iter().any(|&id| epoch.sample(id).shared.is_some()) {
            chosen.sort_by_cached_key(|&id| epoch.sample(id).shared.unwrap_or(u32::MAX));
        }
        chosen
    }
}
