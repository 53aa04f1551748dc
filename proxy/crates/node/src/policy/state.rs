//! Which policy is in force and which came before, as a value. Its log is one frame: a [`Stored`].

use awning_core::Result;
use awning_core::log::{damaged, decode, encode};
use awning_core::policy::{Given, StoredPolicies};
use awning_wasm::{Parameter, Policy};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// How many earlier policies a rollback can reach.
const HISTORY: usize = 8;
const NATIVE: &str = "native";

#[derive(Clone, Default)]
pub(super) struct State {
    /// `None` is the native fallback: no eviction, and a uniform shuffle.
    pub(super) policy: Option<Policy>,
    /// Earlier policies that did not fail, oldest first.
    pub(super) earlier: Vec<Policy>,
    pub(super) generation: u64,
    /// Why the policy before this one was dropped, if it failed.
    pub(super) fault: Option<String>,
    /// A hash of what `--policy` and `--policy-param` last said.
    pub(super) flags: u64,
}

/// The fields' order is the format.
#[derive(Serialize, Deserialize)]
struct Stored {
    /// The earlier ones, and then the one in force unless that is the native fallback.
    policies: StoredPolicies,
    is_native: bool,
    generation: u64,
    fault: Option<String>,
    flags: u64,
}

#[derive(Serialize)]
pub struct PolicyStatus {
    pub name: String,
    pub sha256: String,
    generation: u64,
    params: Given,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<String>,
    /// What a rollback would put in force.
    previous: Option<String>,
    summary: String,
    parameters: Vec<Parameter>,
}

pub(super) fn hash_of_flags(policy: &Policy) -> u64 {
    awning_core::key_hash(&encode(&awning_wasm::store([policy])))
}

impl State {
    pub(super) fn name(&self) -> &str {
        self.policy.as_ref().map_or(NATIVE, Policy::name)
    }

    pub(super) fn identity(&self) -> Option<u64> {
        self.policy.as_ref().map(Policy::identity)
    }

    pub(super) fn swapped_for(&self, policy: Policy) -> Self {
        let mut earlier = self.earlier.clone();
        earlier.extend(self.policy.clone());
        earlier.drain(..earlier.len().saturating_sub(HISTORY));
        Self {
            policy: Some(policy),
            earlier,
            generation: self.generation + 1,
            fault: None,
            flags: self.flags,
        }
    }

    /// With the policy before this one, or the native fallback if there is none.
    pub(super) fn rolled_back(&self) -> Self {
        let mut earlier = self.earlier.clone();
        Self {
            policy: earlier.pop(),
            earlier,
            generation: self.generation + 1,
            fault: None,
            flags: self.flags,
        }
    }

    pub(super) fn to_frame(&self) -> Bytes {
        let stored = Stored {
            policies: awning_wasm::store(self.earlier.iter().chain(&self.policy)),
            is_native: self.policy.is_none(),
            generation: self.generation,
            fault: self.fault.clone(),
            flags: self.flags,
        };
        encode(&stored).into()
    }

    /// Blocks while it compiles.
    pub(super) fn load(frames: &[Bytes]) -> Result<Self> {
        let Stored { policies, is_native, generation, fault, flags } =
            decode(frames.first().ok_or_else(damaged)?)?;
        let mut earlier = awning_wasm::load(&policies)?;
        let policy = if is_native { None } else { earlier.pop() };
        Ok(Self { policy, earlier, generation, fault, flags })
    }

    pub(super) fn status(&self) -> PolicyStatus {
        let module = self.policy.as_ref().map(|policy| &policy.module);
        PolicyStatus {
            name: self.name().to_owned(),
            sha256: module.map(|module| module.sha256.clone()).unwrap_or_default(),
            generation: self.generation,
            params: self.policy.as_ref().map(Policy::params).unwrap_or_default(),
            state: if self.fault.is_some() { "fallback" } else { "active" },
            fault: self.fault.clone(),
            previous: self.earlier.last().map(|policy| policy.name().to_owned()),
            summary: module
                .map_or("Never evicts, and shuffles uniformly", |module| &module.summary)
                .to_owned(),
            parameters: module.map(|module| module.parameters.clone()).unwrap_or_default(),
        }
    }
}
