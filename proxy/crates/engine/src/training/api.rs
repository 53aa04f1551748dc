//! The bodies of the training routes.

use awning_core::policy::SampleId;
use awning_sampling::Deal;
use awning_wasm::Given;
use serde::{Deserialize, Serialize};

/// Who is asking.
pub struct Caller<'a> {
    /// The access key, or empty on a port without keys.
    pub id: &'a str,
    /// `None` for every bucket.
    pub buckets: Option<&'a [String]>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    #[default]
    Objects,
    Tar,
}

/// What is serialized is the job's definition: two requests that agree in it mean the same job.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JobRequest {
    pub(super) job: String,
    pub(super) bucket: Option<String>,
    pub(super) prefix: Option<String>,
    pub(super) keys: Option<Vec<String>>,
    pub(super) manifest: Option<String>,
    pub(super) samples_of: Option<String>,
    #[serde(default)]
    pub(super) suffixes: Vec<String>,
    #[serde(default)]
    pub(super) format: Format,
    #[serde(default = "follow_policy")]
    pub(super) sampling: String,
    #[serde(default)]
    pub(super) params: Given,
    pub(super) epochs: Option<u32>,
    #[serde(default)]
    pub(super) seed: u64,
    #[serde(default, skip_serializing)]
    pub(super) run: serde_json::Value,
    #[serde(default, skip_serializing)]
    pub(super) replace: bool,
    #[serde(skip_serializing)]
    pub(super) wait: Option<bool>,
    #[serde(default, skip_serializing)]
    pub(super) return_keys: bool,
}

fn follow_policy() -> String {
    "policy".to_owned()
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum JobReply {
    Ready {
        job: String,
        samples: usize,
        fingerprint: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        keys: Option<super::KeyList>,
        /// In a cluster, the node that the client asked.
        #[serde(skip_serializing_if = "Option::is_none")]
        machine: Option<String>,
    },
    Indexing {
        job: String,
        state: &'static str,
        indexed: u64,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PlanRequest {
    pub(super) job: String,
    pub(super) fingerprint: Option<String>,
    pub(super) epoch: u32,
    #[serde(default)]
    pub(super) rank: u32,
    pub(super) world: Option<u32>,
    #[serde(default)]
    pub(super) start: u32,
    pub(super) places: Option<Vec<Place>>,
    pub(super) ids: Option<Vec<SampleId>>,
    pub(super) weights: Option<Vec<f32>>,
    #[serde(default)]
    pub(super) return_keys: bool,
}

impl PlanRequest {
    pub(super) fn deal(&self) -> Deal {
        Deal { start: self.start, world: self.world.unwrap_or(1) }
    }
}

/// Where a rank runs.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Place {
    pub(super) machine: Option<String>,
    pub(super) node: Option<u32>,
}

#[derive(Serialize)]
pub(super) struct PlanReply {
    pub(super) epoch: u32,
    pub(super) ids: Vec<SampleId>,
    pub(super) weights: Vec<f32>,
    pub(super) padding: usize,
    pub(super) policy: String,
    pub(super) distinct: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) keys: Option<super::KeyList>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Minibatch {
    pub(super) ids: Option<Vec<SampleId>>,
    pub(super) keys: Option<Vec<String>>,
    pub(super) losses: Vec<Option<f32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ReportRequest {
    pub(super) job: Option<String>,
    pub(super) bucket: Option<String>,
    pub(super) fingerprint: Option<String>,
    pub(super) ids: Option<Vec<SampleId>>,
    pub(super) keys: Option<Vec<String>>,
    pub(super) losses: Option<Vec<Option<f32>>>,
    pub(super) batches: Option<Vec<Minibatch>>,
}

#[derive(Serialize)]
pub(super) struct ReportReply {
    pub(super) accepted: usize,
    pub(super) ignored: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchRequest {
    pub(super) job: Option<String>,
    pub(super) bucket: Option<String>,
    pub(super) fingerprint: Option<String>,
    pub(super) ids: Option<Vec<SampleId>>,
    pub(super) keys: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReleaseRequest {
    pub(super) lease: String,
}
