//! Finds the loss above which a label is taken to be wrong.
//!
//! By default the measure is the loss of guessing, which an untrained model shows on its first minibatch.
//! Once trained, it finds a wrong label less likely than that, whatever the loss's scale and the number of
//! classes. Without that measure, wrong labels cannot be told from hard samples, and none is an outlier.

/// By default, an outlier's loss is over this many times that of guessing, and over this many times the mean.
const OVER_GUESSING: f32 = 1.3;
const OVER_MEAN: f32 = 2.0;
/// Where fewer than this share are, they are taken for sound and hard. A model that rarely saw those
/// would grow too sure of itself.
const FEWEST: f32 = 0.05;
/// No more than this share are ever outliers.
const MOST: f32 = 0.2;
/// A model guesses if this many losses or more lie, on average, within this share of their mean.
const LEAST_LOSSES: usize = 8;
const SPREAD: f32 = 0.3;

pub(crate) struct Outliers {
    /// The parameter: a loss, 0 for none, or below 0 for the default.
    given: f32,
    /// The loss of guessing, from the first report. It is infinite if the model had learned by then.
    guessing: Option<f32>,
}

impl Outliers {
    pub(crate) fn new(given: f32) -> Self {
        Self { given, guessing: None }
    }

    pub(crate) fn note_report(&mut self, losses: &[f32]) {
        self.guessing.get_or_insert_with(|| {
            let usual = mean(losses);
            let distances: Vec<f32> = losses.iter().map(|loss| (loss - usual).abs()).collect();
            let is_guessing = losses.len() >= LEAST_LOSSES && mean(&distances) < SPREAD * usual;
            if is_guessing { usual } else { f32::INFINITY }
        });
    }

    /// The highest sound loss, given losses that stand for all.
    pub(crate) fn line(&self, sorted: &[f32]) -> f32 {
        let line = if self.given < 0.0 { self.default_line(sorted) } else { self.given };
        if line > 0.0 { line.max(quantile(sorted, 1.0 - MOST)) } else { f32::INFINITY }
    }

    fn default_line(&self, sorted: &[f32]) -> f32 {
        let line = (OVER_GUESSING * self.guessing.unwrap_or(f32::INFINITY)).max(OVER_MEAN * mean(sorted));
        if quantile(sorted, 1.0 - FEWEST) > line { line } else { f32::INFINITY }
    }
}

pub(crate) fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len().max(1) as f32
}

pub(crate) fn quantile(sorted: &[f32], share: f32) -> f32 {
    sorted.get((sorted.len() as f32 * share) as usize).copied().unwrap_or(0.0)
}

#[test]
fn by_default_only_many_losses_that_are_worse_than_a_guess_are_outliers() {
    let line = |first: [f32; 2], usual, percent_high| {
        let mut outliers = Outliers::new(-1.0);
        outliers.note_report(&first.repeat(16));
        outliers.line(&[vec![usual; 100 - percent_high], vec![4.0; percent_high]].concat())
    };
    assert_eq!(line([1.75, 2.25], 0.3, 15), 2.6);
    assert_eq!(line([1.75, 2.25], 0.3, 2), f32::INFINITY, "a few hard samples");
    assert_eq!(line([4.5, 4.7], 1.0, 15), f32::INFINITY, "a hundred classes");
    assert_eq!(line([0.05, 0.9], 0.3, 15), f32::INFINITY, "a model that had been trained");
}
