//! All of a job's samples that have a loss, as CSV with the hardest first.

use std::sync::Arc;

use awning_core::{Error, Result};
use awning_sampling::Ranked;

use crate::job::Job;

const HEADER: &[u8] = b"key,loss,score,draws\n";
const ROWS_IN_A_PIECE: usize = 4096;
/// A spreadsheet takes a cell that begins with one of these for a formula.
const FORMULA_SIGNS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Blocks while it sorts. The text is then made a piece at a time.
pub(crate) fn as_csv(job: Arc<Job>) -> impl Iterator<Item = Result<Vec<u8>>> + Send {
    let ranking = job.facts.ranking();
    let pieces = (0..ranking.len())
        .step_by(ROWS_IN_A_PIECE)
        .map(move |first| rows(&job, &ranking[first..ranking.len().min(first + ROWS_IN_A_PIECE)]));
    std::iter::once(Ok(HEADER.to_vec())).chain(pieces)
}

fn rows(job: &Job, samples: &[Ranked]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for &Ranked { id, loss, draws } in samples {
        let mut key = job.dataset.key(id);
        if key.starts_with(FORMULA_SIGNS) {
            key.insert(0, '\'');
        }
        let score = Some(job.facts.scores.get(id)).filter(|score| !score.is_nan());
        writer.serialize((key, loss, score, draws)).map_err(Error::internal)?;
    }
    writer.into_inner().map_err(Error::internal)
}
