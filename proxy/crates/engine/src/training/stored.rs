//! A job's log. Each frame is a [`Frame`], and the order of variants and of fields is the format.
//!
//! It begins with a snapshot: `Definition`, `Samples`, up to three of `Kept`, and `Columns`. Each later
//! frame is a change: a `Plan` that was frozen, `Reports`, or the `Status`.

use std::borrow::Cow;
use std::sync::Arc;

use awning_core::policy::{Draws, SampleId};
use awning_core::{ObjectName, Result};
use awning_sampling::{Columns, Keys, Plan, Reported, SampleIndex};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Jobs;
use super::dataset::{Dataset, Span};
use super::define::Identity;
use super::job::{Definition, Followed, Job, Sampling};
use super::shards::Shard;
use crate::Time;
use crate::policy::StoredPolicies;
use crate::store::{damaged, decode, encode};

pub(super) fn is_log_name(name: &str) -> bool {
    name.strip_prefix("job-").is_some_and(|hash| hash.len() == 32 && u128::from_str_radix(hash, 16).is_ok())
}

pub(super) fn log_name(job: &str) -> String {
    format!("job-{:032x}", twox_hash::XxHash3_128::oneshot(job.as_bytes()))
}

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
        sampling: StoredSampling<'a>,
    },
    Samples(Samples<'a>),
    Kept(StoredPlan<'a>),
    Columns(Columns),
    Plan(StoredPlan<'a>),
    Reports(Reported),
    /// The parameters are in JSON.
    Status {
        params: String,
        followed: Option<Followed>,
    },
}

#[derive(Serialize, Deserialize)]
enum StoredSampling<'a> {
    Follow,
    Uniform,
    Pinned(StoredPolicies<'a>),
}

#[derive(Serialize, Deserialize)]
struct Samples<'a> {
    bucket: String,
    fingerprint: String,
    sample_cost: u64,
    keys: Cow<'a, Keys>,
    /// Each one's key and ETag.
    shards: Vec<(String, Vec<u8>)>,
    spans: Cow<'a, [Span]>,
}

#[derive(Serialize, Deserialize)]
struct StoredPlan<'a> {
    epoch: u32,
    policy: String,
    ids: Cow<'a, [SampleId]>,
    weights: Cow<'a, [f32]>,
}

impl<'a> StoredPlan<'a> {
    fn of(plan: &'a Plan) -> Self {
        let Draws { ids, weights } = &plan.draws;
        Self { epoch: plan.epoch, policy: plan.policy.clone(), ids: ids.into(), weights: weights.into() }
    }

    fn load(self, job: &Job) -> Result<Plan> {
        let draws = Draws { ids: self.ids.into_owned(), weights: self.weights.into_owned() };
        Plan::new(self.epoch, self.policy, job.dataset.len(), draws).map_err(|_| damaged())
    }
}

impl Samples<'_> {
    fn load(self) -> Option<Dataset> {
        let Self { bucket, fingerprint, sample_cost, keys, shards, spans } = self;
        let (keys, spans) = (keys.into_owned(), spans.into_owned());
        (keys.is_sound() && !keys.is_empty() && sample_cost > 0 && [0, keys.len()].contains(&spans.len()))
            .then_some(())?;
        let shards: Vec<_> = shards
            .into_iter()
            .map(|(key, etag)| Shard { name: ObjectName::new(&bucket, &key), etag })
            .collect();
        let hash = |id: usize| match spans.get(id) {
            Some(span) => Some(
                shards.get(span.shard as usize).filter(|_| !span.range.is_empty())?.part(&span.range).hash,
            ),
            None => Some(ObjectName::new(&bucket, &keys.get(id as SampleId)).hash()),
        };
        let index = SampleIndex::new((0..keys.len()).map(hash).collect::<Option<_>>()?).ok()?;
        Some(Dataset {
            bucket,
            fingerprint,
            index,
            sample_cost,
            shards,
            spans,
            keys,
            by_key: Default::default(),
        })
    }
}

fn frame(frame: &Frame<'_>) -> Bytes {
    encode(frame).into()
}

pub(super) fn plan_frame(plan: &Plan) -> Bytes {
    frame(&Frame::Plan(StoredPlan::of(plan)))
}

/// All of these block.
impl Job {
    /// Also gives the count of plans that it covers.
    pub(super) fn snapshot_frames(&self) -> (Vec<Bytes>, u64) {
        let ((columns, (count, plans)), dataset) = (self.facts.snapshot(), &self.dataset);
        let definition = Frame::Definition {
            name: &self.name,
            owner: &self.owner,
            hash: self.identity.definition,
            run: self.identity.run.to_string(),
            epochs: self.shape.epochs,
            seed: self.shape.seed,
            sampling: match &self.sampling {
                Sampling::Follow => StoredSampling::Follow,
                Sampling::Uniform => StoredSampling::Uniform,
                Sampling::Pinned(policy) => StoredSampling::Pinned(StoredPolicies::of([policy])),
            },
        };
        let samples = Frame::Samples(Samples {
            bucket: dataset.bucket.clone(),
            fingerprint: dataset.fingerprint.clone(),
            sample_cost: dataset.sample_cost,
            keys: Cow::Borrowed(&dataset.keys),
            shards: dataset
                .shards
                .iter()
                .map(|shard| (shard.name.key().to_owned(), shard.etag.clone()))
                .collect(),
            spans: dataset.spans.as_slice().into(),
        });
        let kept = plans.iter().map(|plan| Frame::Kept(StoredPlan::of(plan)));
        (
            [definition, samples]
                .into_iter()
                .chain(kept)
                .chain([Frame::Columns(columns)])
                .map(|it| frame(&it))
                .collect(),
            count,
        )
    }

    pub(super) fn reports_frame(&self, ids: &[SampleId]) -> Bytes {
        frame(&Frame::Reports(self.facts.reported(ids)))
    }

    pub(super) fn status_frame(&self) -> Bytes {
        let params = serde_json::json!(*self.params.lock()).to_string();
        frame(&Frame::Status { params, followed: *self.followed.lock() })
    }

    /// Applies changes, and tells `on_score` of each sample whose score they hold.
    pub(super) fn replay(&self, frames: &[Bytes], on_score: impl Fn(SampleId)) -> Result<()> {
        for frame in frames {
            match decode(frame)? {
                Frame::Plan(plan) => self.facts.replay_plan(plan.load(self)?),
                Frame::Reports(reported) => {
                    self.facts.replay_reports(&reported).ok_or_else(damaged)?;
                    reported.samples.iter().for_each(|&(id, ..)| on_score(id));
                }
                Frame::Status { params, followed } => {
                    *self.params.lock() = serde_json::from_str(&params).map_err(|_| damaged())?;
                    *self.followed.lock() =
                        followed.filter(|it| it.world > 0 && it.start as usize <= self.dataset.len());
                }
                _ => return Err(damaged()),
            }
        }
        Ok(())
    }

    /// Makes a job of a whole log. It shares the samples of one of `jobs` that has the same.
    pub(super) fn load(frames: &[Bytes], jobs: &Jobs, now: Time) -> Result<Self> {
        let mut rest = frames.iter();
        let mut next = || decode(rest.next().ok_or_else(damaged)?);
        let (Frame::Definition { name, owner, hash, run, epochs, seed, sampling }, Frame::Samples(samples)) =
            (next()?, next()?)
        else {
            return Err(damaged());
        };
        let is_same =
            |it: &Arc<Dataset>| it.bucket == samples.bucket && it.fingerprint == samples.fingerprint;
        let known = jobs.named.load().iter().map(|job| job.dataset.clone()).find(is_same);
        let dataset = known.or_else(|| samples.load().map(Arc::new)).ok_or_else(damaged)?;
        let identity = Identity { definition: hash, run: serde_json::from_str(&run).map_err(|_| damaged())? };
        let sampling = match sampling {
            StoredSampling::Follow => Sampling::Follow,
            StoredSampling::Uniform => Sampling::Uniform,
            StoredSampling::Pinned(policy) => Sampling::Pinned(policy.load()?.pop().ok_or_else(damaged)?),
        };
        let definition =
            Definition { name: name.into(), owner: owner.into(), identity, epochs, seed, sampling };
        let (job, mut kept) = (Self::new(definition, dataset, now), Vec::new());
        loop {
            match next()? {
                Frame::Kept(plan) => kept.push(plan.load(&job)?),
                Frame::Columns(columns) => break job.facts.restore(columns, kept).ok_or_else(damaged)?,
                _ => return Err(damaged()),
            }
        }
        job.replay(rest.as_slice(), |_| {}).map(|()| job)
    }
}
