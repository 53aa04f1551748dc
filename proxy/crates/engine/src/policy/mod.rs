//! The policy in force: swaps, rollbacks, and the fall back after a fault.
//!
//! Each keeper replays its entries into the new instance and switches between two orders, so there is
//! nothing to catch up on. Misses wait for that; hits don't. Jobs change sampler at their next call.

mod check;
mod shadow;
mod stored;

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use awning_cluster::{Commit, Stamp};
use awning_core::policy::{Fault, FaultKind};
use awning_core::{Error, Result};
use awning_wasm::{Given, LoadError, Policy};
pub use check::{Checked, check};
use metrics::{counter, describe_counter};
use serde::Serialize;
pub use shadow::ShadowStatus;
pub(crate) use stored::{LOG, StoredPolicies};
use tokio::sync::{Mutex, mpsc};

use crate::{Engine, blocking, to_the_end};

/// How many earlier policies a rollback can reach.
const HISTORY: usize = 8;
const NATIVE: &str = "native";

/// The identity of the policy that failed, and how.
pub(crate) type FaultSender = mpsc::UnboundedSender<(u64, Fault)>;

#[derive(Default)]
struct Active {
    /// `None` is the native fallback: no eviction, and a uniform shuffle.
    policy: Option<Policy>,
    generation: u64,
    fault: Option<String>,
    previous: Option<String>,
}

#[derive(Clone, Default)]
struct History {
    /// Earlier policies that did not fail, oldest first.
    earlier: Vec<Policy>,
    flags: u64,
    stamp: Stamp,
}

impl History {
    fn remember(&mut self, policy: Option<Policy>) {
        self.earlier.extend(policy);
        self.earlier.drain(..self.earlier.len().saturating_sub(HISTORY));
    }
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
    parameters: Vec<awning_wasm::Parameter>,
}

pub(crate) struct Policies {
    active: ArcSwap<Active>,
    /// Its lock makes changes take turns.
    history: Mutex<History>,
    shadow: ArcSwapOption<shadow::Shadow>,
    pub(crate) faults: FaultSender,
}

impl Policies {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<(u64, Fault)>) {
        describe_counter!("awning_policy_swaps_total", "Changes of policy or parameters, rollbacks included");
        describe_counter!("awning_policy_faults_total", "Faults of policies in service");
        describe_counter!("awning_importance_samples_total", "Reported losses");
        counter!("awning_policy_swaps_total").absolute(0);
        FaultKind::ALL
            .iter()
            .for_each(|kind| counter!("awning_policy_faults_total", "kind" => kind.name()).absolute(0));
        let (faults, receiver) = mpsc::unbounded_channel();
        let (active, history, shadow) = Default::default();
        (Self { active, history, shadow, faults }, receiver)
    }
}

pub fn refused(error: LoadError) -> Error {
    Error::new(400, "InvalidPolicy", error.to_string())
}

impl Engine {
    pub fn active_policy(&self) -> Option<Policy> {
        self.policies.active.load().policy.clone()
    }

    pub fn policy(&self) -> PolicyStatus {
        let Active { policy, generation, fault, previous } = &**self.policies.active.load();
        let module = policy.as_ref().map(|policy| &policy.module);
        PolicyStatus {
            name: module.map_or(NATIVE, |module| &module.name).to_owned(),
            sha256: module.map(|module| module.sha256.clone()).unwrap_or_default(),
            generation: *generation,
            params: policy.as_ref().map(Policy::params).unwrap_or_default(),
            state: if fault.is_some() { "fallback" } else { "active" },
            fault: fault.clone(),
            previous: previous.clone(),
            summary: module
                .map_or("Never evicts, and shuffles uniformly", |module| &module.summary)
                .to_owned(),
            parameters: module.map(|module| module.parameters.clone()).unwrap_or_default(),
        }
    }

    /// Checks the policy and puts it in force. If either fails, the old one stays.
    pub async fn set_policy(self: &Arc<Self>, policy: Policy) -> Result<PolicyStatus> {
        let policy = checked(policy).await?;
        self.change_policy(move |history, old| {
            history.remember(old);
            Ok(policy)
        })
        .await
    }

    pub async fn roll_back_policy(self: &Arc<Self>) -> Result<PolicyStatus> {
        let none = || Error::new(409, "NoEarlierPolicy", "there is no earlier policy to go back to");
        self.change_policy(move |history, _| history.earlier.pop().ok_or_else(none)).await
    }

    async fn change_policy(
        self: &Arc<Self>,
        choose: impl FnOnce(&mut History, Option<Policy>) -> Result<Policy> + Send + 'static,
    ) -> Result<PolicyStatus> {
        let this = self.clone();
        to_the_end(async move {
            let mut history = this.policies.history.lock().await;
            this.sync_policy_in_turn(&mut history).await?;
            let (mut new_history, old) = (history.clone(), this.active_policy());
            let new = this.next_active(Some(choose(&mut new_history, old.clone())?), None);
            let attempt = async {
                this.install(new.policy.as_ref()).await.map_err(|fault| refused(fault.into()))?;
                this.save_policy(&new, &mut new_history, Commit::Replace).await
            };
            if let Err(error) = attempt.await {
                let _ = this.install(old.as_ref()).await;
                return Err(error);
            }
            *history = new_history;
            this.activate(new, &history);
            counter!("awning_policy_swaps_total").increment(1);
            let status = this.policy();
            drop(history);
            this.tell_peers_to_sync(LOG).await;
            Ok(status)
        })
        .await
    }

    /// Gives each partition and each drive an instance of its own.
    async fn install(&self, policy: Option<&Policy>) -> Result<(), Fault> {
        let (identity, policy) = (policy.map_or(0, Policy::identity), policy.cloned());
        let open = move |capacity| {
            policy
                .as_ref()
                .map(|it| it.eviction(capacity, fastrand::u64(..)))
                .transpose()
                .map(Option::flatten)
        };
        let open_too = open.clone();
        let (memory, disk) = tokio::join!(
            self.memory
                .ask_all(move |keeper| keeper.books.install(open(keeper.partition.capacity())?, identity)),
            self.disk.ask_all(move |keeper| keeper.books.install(open_too(keeper.budget())?, identity)),
        );
        memory.into_iter().chain(disk).flatten().collect()
    }

    fn next_active(&self, policy: Option<Policy>, fault: Option<String>) -> Active {
        Active { policy, generation: self.policies.active.load().generation + 1, fault, previous: None }
    }

    fn activate(&self, active: Active, history: &History) {
        active
            .policy
            .as_ref()
            .inspect(|it| tracing::info!(policy = it.name(), sha256 = it.module.sha256, "policy in force"));
        let previous = history.earlier.last().map(|policy| policy.name().to_owned());
        self.policies.active.store(Arc::new(Active { previous, ..active }));
    }

    pub(crate) async fn handle_faults(self: Arc<Self>, mut faults: mpsc::UnboundedReceiver<(u64, Fault)>) {
        while let Some((identity, fault)) = faults.recv().await {
            let mut history = self.policies.history.lock().await;
            history.earlier.retain(|policy| policy.identity() != identity);
            if let Some(failed) = self.active_policy().filter(|policy| policy.identity() == identity) {
                let mut next = history.earlier.pop();
                while self.install(next.as_ref()).await.is_err() {
                    next = history.earlier.pop();
                }
                let (policy, fallback) = (failed.name(), next.as_ref().map_or(NATIVE, Policy::name));
                tracing::error!(policy, fallback, %fault, "the policy failed; falling back");
                let active = self.next_active(next, Some(format!("{policy} failed: {fault}")));
                if let Err(error) = self.save_policy(&active, &mut history, Commit::Replace).await {
                    tracing::warn!(error = error.message(), "the fallback is not stored");
                }
                self.activate(active, &history);
            }
            counter!("awning_policy_faults_total", "kind" => fault.kind.name()).increment(1);
        }
    }
}

async fn checked(policy: Policy) -> Result<Policy> {
    blocking(move || check(&policy).map(|_| policy).map_err(|fault| refused(fault.into()))).await
}
