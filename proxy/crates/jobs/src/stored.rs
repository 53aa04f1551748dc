//! A job's log. Each frame is a [`Frame`], and the order of variants and of fields is the format.
//!
//! It begins with a snapshot: `Definition`, any `Origin`, the samples, up to three kept plans, and `Columns`. Each later
//! frame is a change: a plan that was frozen, more of a paced one, `Reports`, or the `Status`. Everything here blocks.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use awning_core::Result;
use awning_core::log::{damaged, decode, encode};
use awning_core::origin::Origin;
use awning_core::policy::{Draws, Given, SampleId, StoredPolicies};
use awning_formats::Layout;
use awning_formats::tar::TarIndex;
use awning_sampling::{Columns, Dealing, Keys, Plan, Reported, Runs, Stretch};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::dataset::{Dataset, Samples, Shard, Shards, StoredShard};
use crate::job::{Definition, Followed, Identity, Job, Ownership, Sampling, Settings};
use crate::{JobTable, Policies};

#[derive(Serialize, Deserialize)]
enum Frame<'a> {
    Definition {
        name: &'a str,
        owner: &'a str,
        hash: u128,
        /// In JSON.
        run: String,
        epochs: Option<u32>,
        seed: u64,
        sampling: StoredSampling,
    },
    Keys(Summary, StoredKeys<'a>),
    Kept(Listed<'a>),
    Columns(Columns),
    Plan(Listed<'a>),
    Reports(Reported),
    /// The parameters are in JSON.
    Status {
        params: String,
        followed: Option<Followed>,
    },
    /// From here on, the frames that the first release lacked.
    Shards(Summary, StoredShards),
    KeptWithRuns(Listed<'a>, usize, Cow<'a, Runs>),
    PlanWithRuns(Listed<'a>, usize, Cow<'a, Runs>),
    KeptPaced(Paced<'a>),
    PlanPaced(Paced<'a>),
    /// Of the epoch's plan, from the number `first` on.
    Stretches {
        epoch: u32,
        first: usize,
        list: Vec<Stretch>,
    },
    /// Of a bucket that has one of its own.
    Origin(&'a str),
    /// With the frame of its plan.
    Dealt(Cow<'a, Dealing>, &'a [u8]),
}

#[derive(Serialize, Deserialize)]
enum StoredSampling {
    Follow,
    Uniform,
    Pinned(StoredPolicies),
}

#[derive(Serialize, Deserialize)]
struct Summary {
    bucket: String,
    fingerprint: String,
    sample_cost: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredKeys<'a> {
    keys: Cow<'a, Keys>,
    /// The first release stored tar samples here too: each shard's key and ETag, and each sample's shard and
    /// bytes. They are still read.
    shards: Vec<(String, Vec<u8>)>,
    spans: Vec<(u32, Range<u64>)>,
}

#[derive(Serialize, Deserialize)]
struct StoredShards {
    is_scored: bool,
    aim: u64,
    schema: Option<Vec<u8>>,
    shards: Vec<StoredShard>,
    selection: Vec<(u32, u32)>,
}

#[derive(Serialize, Deserialize)]
struct Listed<'a> {
    epoch: u32,
    policy: String,
    ids: Cow<'a, [SampleId]>,
    weights: Cow<'a, [f32]>,
}

impl Listed<'_> {
    fn load(self, job: &Job, listed: usize, runs: Runs) -> Result<Plan> {
        let draws = Draws { ids: self.ids.into_owned(), weights: self.weights.into_owned() };
        Plan::new(self.epoch, self.policy, job.dataset.len(), draws, listed, runs).map_err(|_| damaged())
    }
}

#[derive(Serialize, Deserialize)]
struct Paced<'a>(Listed<'a>, usize, Cow<'a, Runs>, Vec<Stretch>);

impl Paced<'_> {
    fn load(self, job: &Job) -> Result<Plan> {
        let Self(plan, listed, runs, stretches) = self;
        plan.load(job, listed, runs.into_owned())?.paced(stretches).map_err(|_| damaged())
    }
}

fn frame(frame: &Frame<'_>) -> Bytes {
    encode(frame).into()
}

/// A kept plan is part of a snapshot, and any other is a change.
pub(crate) fn plan_frame(job: &Job, plan: &Plan, is_kept: bool) -> Bytes {
    let order = order_frame(job, plan, is_kept);
    plan.dealing
        .as_ref()
        .map_or(order.clone(), |dealing| frame(&Frame::Dealt(Cow::Borrowed(dealing), &order)))
}

/// Fails for a frame that holds no plan.
fn load_plan(job: &Job, frame: Frame<'_>) -> Result<Plan> {
    match frame {
        Frame::Plan(plan) | Frame::Kept(plan) => plan.load(job, job.dataset.len(), Runs::default()),
        Frame::PlanWithRuns(plan, listed, runs) | Frame::KeptWithRuns(plan, listed, runs) => {
            plan.load(job, listed, runs.into_owned())
        }
        Frame::PlanPaced(plan) | Frame::KeptPaced(plan) => plan.load(job),
        Frame::Dealt(dealing, order) => match decode(order)? {
            Frame::Dealt(..) => Err(damaged()),
            order => load_plan(job, order)?.dealt(dealing.into_owned()).map_err(|_| damaged()),
        },
        _ => Err(damaged()),
    }
}

pub(crate) fn read_plan(job: &Job, frame: &[u8]) -> Result<Plan> {
    load_plan(job, decode(frame)?)
}

fn order_frame(job: &Job, plan: &Plan, is_kept: bool) -> Bytes {
    let Draws { ids, weights } = &plan.draws;
    let listed =
        Listed { epoch: plan.epoch, policy: plan.policy.clone(), ids: ids.into(), weights: weights.into() };
    if let Some(stretches) = &plan.stretches {
        let paced = Paced(listed, plan.listed, Cow::Borrowed(&plan.runs), stretches.list(0));
        return frame(&if is_kept { Frame::KeptPaced(paced) } else { Frame::PlanPaced(paced) });
    }
    let is_plain = plan.runs.is_empty() && plan.listed == job.dataset.len();
    frame(&match (is_plain, is_kept) {
        (true, true) => Frame::Kept(listed),
        (true, false) => Frame::Plan(listed),
        (false, true) => Frame::KeptWithRuns(listed, plan.listed, Cow::Borrowed(&plan.runs)),
        (false, false) => Frame::PlanWithRuns(listed, plan.listed, Cow::Borrowed(&plan.runs)),
    })
}

/// `None` unless the plan has stretches from that number on.
pub(crate) fn stretches_frame(plan: &Plan, first: usize) -> Option<Bytes> {
    let list = plan.stretches.as_ref()?.list(first);
    (!list.is_empty()).then(|| frame(&Frame::Stretches { epoch: plan.epoch, first, list }))
}

pub(crate) fn reports_frame(job: &Job, ids: &[SampleId]) -> Bytes {
    frame(&Frame::Reports(job.facts.reported(ids)))
}

pub(crate) fn status_frame(settings: &Settings) -> Bytes {
    frame(&Frame::Status {
        params: serde_json::json!(settings.params).to_string(),
        followed: settings.followed,
    })
}

pub(crate) fn read_status(frame: &[u8]) -> Result<Settings> {
    let Frame::Status { params, followed } = decode(frame)? else { return Err(damaged()) };
    let params = serde_json::from_str(&params).map_err(|_| damaged())?;
    Ok(Settings { params, followed: followed.filter(|it| it.world > 0) })
}

fn samples_frame(dataset: &Dataset) -> Bytes {
    let Dataset { bucket, fingerprint, sample_cost, .. } = dataset;
    let summary =
        Summary { bucket: bucket.clone(), fingerprint: fingerprint.clone(), sample_cost: *sample_cost };
    frame(&match &dataset.samples {
        Samples::Objects(keys) => Frame::Keys(
            summary,
            StoredKeys { keys: Cow::Borrowed(keys), shards: Vec::new(), spans: Vec::new() },
        ),
        Samples::Shards(shards) | Samples::Members(shards, ..) => Frame::Shards(
            summary,
            StoredShards {
                is_scored: dataset.is_scored,
                aim: shards.aim,
                schema: shards.schema.clone(),
                shards: shards.shards.iter().map(Shard::stored).collect(),
                selection: shards.selection.pairs(),
            },
        ),
    })
}

pub(crate) fn definition_frames(job: &Job) -> Vec<Bytes> {
    let definition = Frame::Definition {
        name: &job.name,
        owner: &job.owner,
        hash: job.identity.definition,
        run: job.identity.run.to_string(),
        epochs: job.facts.shape.epochs,
        seed: job.facts.shape.seed,
        sampling: match &job.sampling {
            Sampling::Follow => StoredSampling::Follow,
            Sampling::Uniform => StoredSampling::Uniform,
            Sampling::Pinned(policy) => StoredSampling::Pinned(policy.stored()),
        },
    };
    let mut frames = vec![frame(&definition)];
    frames.extend(job.origin.as_ref().map(|origin| frame(&Frame::Origin(origin))));
    frames
}

/// Without the status. Also gives the count of plans that it covers.
pub(crate) fn snapshot_frames(job: &Job) -> (Vec<Bytes>, u64) {
    let (columns, (count, plans)) = job.facts.snapshot();
    let mut frames = definition_frames(job);
    frames.push(samples_frame(&job.dataset));
    frames.extend(plans.iter().map(|plan| plan_frame(job, plan, true)));
    frames.push(frame(&Frame::Columns(columns)));
    (frames, count)
}

/// Applies changes, and tells `on_scores` of the samples whose scores they hold.
pub(crate) fn replay(
    job: &Job,
    ownership: &Ownership,
    frames: &[Bytes],
    on_scores: impl Fn(&[SampleId]),
) -> Result<()> {
    for frame in frames {
        match decode(frame)? {
            Frame::Stretches { epoch, first, list } => {
                if let Ok(Some(plan)) = job.facts.frozen(epoch) {
                    job.facts.catch_up(&plan, first, list).map_err(|_| damaged())?;
                }
            }
            Frame::Reports(reported) => {
                job.facts.replay_reports(&reported).ok_or_else(damaged)?;
                on_scores(&Vec::from_iter(reported.samples.iter().map(|&(id, ..)| id)));
            }
            Frame::Status { .. } => job.publish_settings(ownership, read_status(frame)?),
            plan => job.facts.replay_plan(load_plan(job, plan)?),
        }
    }
    Ok(())
}

pub(crate) struct Loader {
    pub(crate) table: Arc<JobTable>,
    pub(crate) policies: Arc<dyn Policies>,
    pub(crate) origin: Arc<dyn Origin>,
    /// For the groups of a tar job that was stored without them.
    pub(crate) aim: u64,
}

impl Loader {
    /// Also gives the frames after it.
    pub(crate) fn definition<'a>(&self, frames: &'a [Bytes]) -> Result<(Definition, &'a [Bytes])> {
        let (first, rest) = frames.split_first().ok_or_else(damaged)?;
        let Frame::Definition { name, owner, hash, run, epochs, seed, sampling } = decode(first)? else {
            return Err(damaged());
        };
        // Only a short frame can name an origin, and the samples' is slow to read.
        let (origin, rest) = match rest.first().filter(|it| it.len() < 1 << 16).map(|it| decode(it)) {
            Some(Ok(Frame::Origin(origin))) => (Some(origin.to_owned()), &rest[1..]),
            _ => (None, rest),
        };
        let identity = Identity { definition: hash, run: serde_json::from_str(&run).map_err(|_| damaged())? };
        let sampling = match sampling {
            StoredSampling::Follow => Sampling::Follow,
            StoredSampling::Uniform => Sampling::Uniform,
            StoredSampling::Pinned(policy) => Sampling::Pinned(self.policies.load(&policy)?),
        };
        Ok((
            Definition { name: name.into(), owner: owner.into(), origin, identity, epochs, seed, sampling },
            rest,
        ))
    }

    /// Makes a job of a whole log. `None` if its bucket's name has been given to another origin since.
    pub(crate) fn load(&self, ownership: &Ownership, frames: &[Bytes]) -> Result<Option<Job>> {
        let (definition, rest) = self.definition(frames)?;
        let mut rest = rest.iter();
        let mut next = || decode(rest.next().ok_or_else(damaged)?);
        let dataset = self.dataset(next()?).ok_or_else(damaged)?;
        if definition.origin != self.origin.identity(&dataset.bucket) {
            tracing::warn!(
                job = definition.name,
                bucket = dataset.bucket,
                "a job is dropped, since its bucket has another origin now"
            );
            return Ok(None);
        }
        let job = Job::new(definition, dataset, Given::new(), self.table.clock.now());
        let mut kept = Vec::new();
        loop {
            match next()? {
                Frame::Columns(columns) => break job.facts.restore(columns, kept).ok_or_else(damaged)?,
                plan => kept.push(load_plan(&job, plan)?),
            }
        }
        replay(&job, ownership, rest.as_slice(), |_| {})?;
        if job.facts.scores.count() > 0 {
            // Keepers find a score only through the index.
            job.dataset.index();
        }
        Ok(Some(job))
    }

    /// It shares the dataset of a job that has the same.
    fn dataset(&self, frame: Frame<'_>) -> Option<Arc<Dataset>> {
        let (summary, shards) = match frame {
            Frame::Keys(summary, stored) if stored.spans.is_empty() => {
                let keys =
                    Some(stored.keys.into_owned()).filter(|keys| keys.is_sound() && !keys.is_empty())?;
                let Summary { bucket, fingerprint, sample_cost } =
                    Some(summary).filter(|it| it.sample_cost > 0)?;
                return self.known(&bucket, &fingerprint, None).or_else(|| {
                    Dataset::of_objects(bucket, fingerprint, sample_cost, keys).ok().map(Arc::new)
                });
            }
            Frame::Keys(summary, stored) => (summary, self.first_release_shards(stored)?),
            Frame::Shards(summary, stored) => (summary, stored),
            _ => return None,
        };
        let Summary { bucket, fingerprint, sample_cost } = summary;
        let StoredShards { is_scored, aim, schema, shards, selection } = shards;
        if let Some(known) =
            self.known(&bucket, &fingerprint, Some(aim)).filter(|it| it.is_scored == is_scored)
        {
            return Some(known);
        }
        if sample_cost == 0 || aim == 0 || !shards.iter().all(|(.., layout)| layout.is_sound()) {
            return None;
        }
        let shards = shards.into_iter().map(|shard| Shard::load(&bucket, shard)).collect();
        let shards = Shards::new(shards, aim, schema, Some(&selection)).ok()?;
        Some(Arc::new(Dataset::of_shards(bucket, fingerprint, sample_cost, is_scored, shards)))
    }

    fn known(&self, bucket: &str, fingerprint: &str, aim: Option<u64>) -> Option<Arc<Dataset>> {
        let is_same = |it: &&Arc<Dataset>| {
            it.is_whole()
                && it.bucket == bucket
                && it.fingerprint == fingerprint
                && it.shards().map(|it| it.aim) == aim
        };
        self.table.all().iter().map(|job| &job.dataset).find(is_same).cloned()
    }

    fn first_release_shards(
        &self,
        StoredKeys { keys, shards, spans }: StoredKeys<'_>,
    ) -> Option<StoredShards> {
        if !keys.is_sound() || keys.len() != spans.len() || !spans.is_sorted_by_key(|&(shard, _)| shard) {
            return None;
        }
        let mut indexes = vec![TarIndex::default(); shards.len()];
        for (id, (shard, range)) in (0..).zip(spans) {
            let (key, index) = (keys.get(id), indexes.get_mut(shard as usize)?);
            index.size = range.end;
            index.push(key.strip_prefix(&shards[shard as usize].0)?.strip_prefix('#')?, range)?;
        }
        let shards = shards
            .into_iter()
            .zip(indexes)
            .map(|((key, etag), index)| (key, etag, Layout::Tar(Arc::new(index))));
        let selection = vec![(0, keys.len() as u32)];
        Some(StoredShards {
            is_scored: true,
            aim: self.aim,
            schema: None,
            shards: shards.collect(),
            selection,
        })
    }
}
