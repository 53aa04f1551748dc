//! The bodies of the training routes.

use awning_core::json::parse_aside;
use awning_core::policy::{Given, SampleId};
use awning_core::{Error, Result};
use awning_formats::tokens::Dtype;
use awning_sampling::Deal;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::dataset::KeyList;

/// Who is asking.
pub struct Caller<'a> {
    /// The access key, or empty on a port without keys.
    pub id: &'a str,
    /// `None` for every bucket.
    pub buckets: Option<&'a [String]>,
}

impl Caller<'_> {
    pub(crate) fn check_bucket(&self, bucket: &str) -> Result<()> {
        awning_core::check_bucket_name(bucket)?;
        if self.buckets.is_some_and(|buckets| !buckets.iter().any(|allowed| allowed == bucket)) {
            return Err(Error::denied(format!("this key may not read the bucket {bucket:?}")));
        }
        Ok(())
    }

    pub(crate) fn check_owner(&self, owner: &str, job: &str) -> Result<()> {
        if owner == self.id {
            Ok(())
        } else {
            Err(Error::denied(format!("the job {job:?} belongs to another access key")))
        }
    }
}

/// A request that changes a job. Peers exchange it, so the variants' order is a format.
#[derive(Clone, Serialize, Deserialize)]
pub enum Route {
    Job,
    Plan {
        is_binary: bool,
    },
    Importance,
    /// From the operator.
    Params {
        job: String,
    },
}

/// A route with its body.
pub struct Request(pub(crate) Body);

pub(crate) enum Body {
    Job(Box<JobRequest>),
    Plan { request: Box<PlanRequest>, is_binary: bool },
    Importance(ReportRequest),
    Params { job: String, params: Given },
}

impl Request {
    pub async fn parse(route: Route, body: Bytes) -> Result<Self> {
        Ok(Self(match route {
            Route::Job => Body::Job(parse_aside(body).await?),
            Route::Plan { is_binary } => Body::Plan { request: parse_aside(body).await?, is_binary },
            Route::Importance => Body::Importance(parse_aside(body).await?),
            Route::Params { job } => Body::Params { job, params: parse_aside(body).await? },
        }))
    }

    /// `None` for a report that names only a bucket.
    pub(crate) fn job(&self) -> Option<&str> {
        match &self.0 {
            Body::Job(request) => Some(&request.job),
            Body::Plan { request, .. } => Some(&request.job),
            Body::Importance(request) => request.job.as_deref(),
            Body::Params { job, .. } => Some(job),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Document {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    #[serde(skip)]
    pub body: Bytes,
}

impl Document {
    pub(crate) fn json(status: u16, value: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_vec(value).map_err(Error::internal)?.into();
        Ok(Self { status, headers: vec![("content-type".into(), "application/json".into())], body })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    Objects,
    Tar,
    Parquet,
    Tokens,
}

/// What is serialized is the job's definition: two requests that agree in it mean the same job. Stored
/// jobs hold its hash, so a field that the first release lacked is left out unless it is given.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JobRequest {
    pub(crate) job: String,
    pub(crate) bucket: Option<String>,
    pub(crate) prefix: Option<String>,
    pub(crate) keys: Option<Vec<String>>,
    pub(crate) manifest: Option<String>,
    pub(crate) samples_of: Option<String>,
    #[serde(default)]
    pub(crate) suffixes: Vec<String>,
    #[serde(default)]
    pub(crate) format: Format,
    #[serde(default = "follow_policy")]
    pub(crate) sampling: String,
    #[serde(default)]
    pub(crate) params: Given,
    pub(crate) epochs: Option<u32>,
    #[serde(default)]
    pub(crate) seed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) columns: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) length: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dtype: Option<Dtype>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stride: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) index: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) subset: Option<Vec<(SampleId, SampleId)>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) rules: Option<u8>,
    #[serde(default, skip_serializing)]
    pub(crate) run: serde_json::Value,
    #[serde(default, skip_serializing)]
    pub(crate) replace: bool,
    #[serde(skip_serializing)]
    pub(crate) wait: Option<bool>,
    #[serde(default, skip_serializing)]
    pub(crate) return_keys: bool,
}

impl JobRequest {
    /// The bucket and the prefix that `index` names.
    pub(crate) fn index_place(&self) -> Result<Option<(&str, &str)>> {
        let Some(url) = &self.index else { return Ok(None) };
        let path =
            url.strip_prefix("s3://").ok_or_else(|| Error::invalid("give index as s3://BUCKET/PREFIX"))?;
        Ok(Some(path.split_once('/').unwrap_or((path, ""))))
    }
}

fn follow_policy() -> String {
    "policy".to_owned()
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum JobReply {
    Ready {
        job: String,
        samples: usize,
        fingerprint: String,
        scored: bool,
        #[serde(flatten)]
        format: serde_json::Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        keys: Option<KeyList>,
        /// In a cluster, the node that the client asked.
        #[serde(skip_serializing_if = "Option::is_none")]
        machine: Option<String>,
    },
    Indexing {
        job: String,
        state: &'static str,
        indexed: u64,
        shards: u64,
        shards_done: u64,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlanRequest {
    pub(crate) job: String,
    pub(crate) fingerprint: Option<String>,
    pub(crate) epoch: u32,
    #[serde(default)]
    pub(crate) rank: u32,
    pub(crate) world: Option<u32>,
    #[serde(default)]
    pub(crate) start: u32,
    pub(crate) count: Option<u32>,
    /// Where the pass that this piece belongs to began.
    pub(crate) from: Option<u32>,
    #[serde(default)]
    pub(crate) save: bool,
    pub(crate) plan: Option<String>,
    /// What the caller knows to have been handed out of a paced plan.
    pub(crate) stretches: Option<String>,
    pub(crate) places: Option<Vec<Place>>,
    pub(crate) ids: Option<Vec<SampleId>>,
    pub(crate) weights: Option<Vec<f32>>,
    #[serde(default)]
    pub(crate) return_keys: bool,
}

impl PlanRequest {
    pub(crate) fn deal(&self) -> Deal {
        Deal { start: self.start, world: self.world.unwrap_or(1) }
    }

    /// The position up to which a plan of `size` draws must be made to answer it.
    pub(crate) fn until(&self, size: usize) -> usize {
        let Deal { start, world } = self.deal();
        match self.count {
            _ if self.save => 0,
            Some(count) => size.min(start as usize + count as usize * world as usize),
            None => size,
        }
    }

    pub(crate) fn installs(&self) -> bool {
        self.ids.is_some() || self.plan.is_some()
    }
}

/// Where a rank runs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub machine: Option<String>,
    pub node: Option<u32>,
}

#[derive(Serialize)]
pub(crate) struct PlanReply {
    pub(crate) epoch: u32,
    pub(crate) ids: Vec<SampleId>,
    pub(crate) weights: Vec<f32>,
    pub(crate) padding: usize,
    pub(crate) policy: String,
    pub(crate) distinct: f64,
    pub(crate) draws: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stretches: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) keys: Option<KeyList>,
}

impl PlanReply {
    pub(crate) fn into_binary(self) -> Document {
        let mut body = Vec::with_capacity(8 + 8 * self.ids.len());
        body.extend((self.ids.len() as u64).to_le_bytes());
        body.extend(self.ids.into_iter().flat_map(u32::to_le_bytes));
        body.extend(self.weights.into_iter().flat_map(f32::to_le_bytes));
        let headers = [
            ("content-type", "application/octet-stream".to_owned()),
            ("x-awning-epoch", self.epoch.to_string()),
            ("x-awning-padding", self.padding.to_string()),
            ("x-awning-policy", self.policy),
            ("x-awning-distinct", self.distinct.to_string()),
            ("x-awning-draws", self.draws.to_string()),
        ];
        let headers = headers.map(|(name, value)| (name.to_owned(), value)).into();
        Document { status: 200, headers, body: body.into() }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Minibatch {
    pub(crate) ids: Option<Vec<SampleId>>,
    pub(crate) keys: Option<Vec<String>>,
    pub(crate) losses: Vec<Option<f32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReportRequest {
    pub(crate) job: Option<String>,
    pub(crate) bucket: Option<String>,
    pub(crate) fingerprint: Option<String>,
    pub(crate) ids: Option<Vec<SampleId>>,
    pub(crate) keys: Option<Vec<String>>,
    pub(crate) losses: Option<Vec<Option<f32>>>,
    pub(crate) batches: Option<Vec<Minibatch>>,
}

#[derive(Serialize)]
pub(crate) struct ReportReply {
    pub(crate) accepted: usize,
    pub(crate) ignored: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchRequest {
    pub(crate) job: Option<String>,
    pub(crate) bucket: Option<String>,
    pub(crate) fingerprint: Option<String>,
    pub(crate) ids: Option<Vec<SampleId>>,
    pub(crate) keys: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReleaseRequest {
    pub(crate) lease: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobName {
    pub(crate) job: String,
}
