//! Samples of groups that another node owns. Only the owner knows whether it holds a sample by itself or in
//! its group, so it is asked for the sample and not for an entry.

use std::sync::Arc;

use awning_core::policy::SampleId;
use awning_core::{Error, ObjectName, Result};
use awning_reader::{Delivery, Location, PeerAnswer};
use awning_tiers::{Body, Chunk, Source};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Peers;
use crate::dataset::Dataset;
use crate::feed::{Begun, Feeder};
use crate::job::Job;

/// The most bytes of a sample in one answer. A row always comes whole.
const PIECE: u64 = 8 << 20;

/// `None` unless the sample lies in a shard, and another node owns its group.
pub(crate) fn ask(peers: &dyn Peers, job: &Job, id: SampleId, offset: u64) -> Option<PeerAnswer> {
    job.dataset.shards()?;
    peers.ask_for_sample(job.dataset.place(id), &job.name, &job.dataset.fingerprint, id, offset)
}

/// If the owner fails, this node reads for itself.
pub(crate) async fn finish(
    feeder: Arc<Feeder>,
    peers: Arc<dyn Peers>,
    job: Arc<Job>,
    dataset: Arc<Dataset>,
    id: SampleId,
    answer: PeerAnswer,
) -> Result<Delivery> {
    let (source, first) = match answer.await {
        Some(Ok(given)) => (given.source.max(Source::Peer), Chunk::from(given.bytes)),
        _ => piece(&feeder, &job, &dataset, id, 0).await?,
    };
    let given = bytes::Buf::remaining(&first) as u64;
    let length =
        dataset.shards().filter(|it| !it.is_decoded()).map_or(given, |it| dataset.span(it, id).size());
    if given != length.min(PIECE) && given != length {
        return Err(Error::internal("a peer gave a sample of another length"));
    }
    let rest = stream::iter((given..length).step_by(PIECE as usize)).then(move |offset| {
        let (feeder, job, dataset) = (feeder.clone(), job.clone(), dataset.clone());
        let answer = ask(&*peers, &job, id, offset);
        async move {
            if let Some(answer) = answer
                && let Some(Ok(given)) = answer.await
                && given.bytes.len() as u64 == PIECE.min(length - offset)
            {
                return Ok(given.bytes.into());
            }
            Ok(piece(&feeder, &job, &dataset, id, offset).await?.1)
        }
    });
    Ok(Delivery { source, length, body: Body::Stream(stream::iter([Ok(first)]).chain(rest).boxed()) })
}

/// Reads a piece here. The first counts against the plan.
pub(crate) async fn piece(
    feeder: &Feeder,
    job: &Job,
    dataset: &Dataset,
    id: SampleId,
    offset: u64,
) -> Result<(Source, Chunk)> {
    let schedule = job.schedule().filter(|_| offset == 0);
    let mut name = ObjectName::new(&job.dataset.bucket, "");
    let (Location::Within { span, mut wanted, with_rest }, is_first) =
        feeder.locate(dataset, schedule.as_deref(), id, &mut name)
    else {
        return Err(Error::invalid("the job has no shards"));
    };
    wanted.start = wanted.start.saturating_add(offset);
    wanted.end = wanted.end.min(wanted.start.saturating_add(PIECE));
    if wanted.is_empty() {
        return Err(Error::invalid("the piece lies outside its sample"));
    }
    feeder.note_reading(job, 1);
    let read = feeder
        .reads(job)
        .now(Location::Within { span, wanted, with_rest }, || feeder.spend(job, schedule.as_deref(), id));
    feeder.prefetch(job, schedule.as_deref());
    let delivery = read.finish().await?;
    let chunks: Vec<Chunk> = delivery.body.try_collect().await?;
    Ok((Begun::source(is_first, delivery.source), chunks.into()))
}
