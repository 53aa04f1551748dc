//! Changes the policy in force: in the tiers first, then in its log, and only then for everyone to see.
//!
//! Each keeper replays its entries into the new instance and switches between two orders, so there is
//! nothing to catch up on. Misses wait for that; hits don't. Jobs change sampler at their next call.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use awning_core::log::{Commit, Log, Logs, Stamp, Writer, damaged};
use awning_core::policy::{self, Fault, FaultKind, Given, StoredPolicies};
use awning_core::{Error, Result, blocking, to_the_end};
use awning_jobs::Leadership;
use awning_tiers::{FaultSender, ShadowCounts, Tiers};
use awning_wasm::{LoadError, Policy};
use metrics::{counter, describe_counter};
use serde::Serialize;
use tokio::sync::{Mutex, mpsc};

use super::state::{State, hash_of_flags};
use super::{PolicyStatus, check};
use crate::peers::Peers;

pub(crate) const LOG: &str = "policy";

#[derive(Serialize)]
pub struct ShadowStatus {
    name: String,
    sha256: String,
    params: Given,
    #[serde(flatten)]
    pub(crate) counts: ShadowCounts,
}

pub struct Policies {
    tiers: Arc<Tiers>,
    logs: Option<Arc<dyn Logs>>,
    peers: Option<Arc<Peers>>,
    faults: FaultSender,
    state: ArcSwap<State>,
    /// The stamp of the log as this node last saw it. Its lock is held through every change of the state.
    stamp: Mutex<Stamp>,
    shadow: ArcSwapOption<Policy>,
}

fn refused(fault: Fault) -> Error {
    LoadError::Fault(fault).into()
}

async fn checked(policy: Policy) -> Result<Policy> {
    blocking(move || check(&policy).map(|_| policy).map_err(refused)).await
}

impl Policies {
    pub(crate) fn new(
        tiers: Arc<Tiers>,
        logs: Option<Arc<dyn Logs>>,
        peers: Option<Arc<Peers>>,
        faults: FaultSender,
    ) -> Self {
        describe_counter!("awning_policy_swaps_total", "Changes of policy or parameters, rollbacks included");
        describe_counter!("awning_policy_faults_total", "Faults of policies in service");
        describe_counter!("awning_importance_samples_total", "Reported losses");
        counter!("awning_policy_swaps_total").absolute(0);
        for kind in FaultKind::ALL {
            counter!("awning_policy_faults_total", "kind" => kind.name()).absolute(0);
        }
        Self {
            tiers,
            logs,
            peers,
            faults,
            state: ArcSwap::default(),
            stamp: Mutex::default(),
            shadow: ArcSwapOption::empty(),
        }
    }

    /// `None` while the native fallback is in force.
    pub fn in_force(&self) -> Option<Policy> {
        self.state.load().policy.clone()
    }

    pub fn status(&self) -> PolicyStatus {
        self.state.load().status()
    }

    /// Checks the policy and puts it in force. If either fails, the old one stays.
    pub async fn set(self: &Arc<Self>, policy: Policy) -> Result<PolicyStatus> {
        let policy = checked(policy).await?;
        self.change(|state| Ok(state.swapped_for(policy))).await
    }

    pub async fn roll_back(self: &Arc<Self>) -> Result<PolicyStatus> {
        let none = || Error::new(409, "NoEarlierPolicy", "there is no earlier policy to go back to");
        self.change(move |state| Some(state.rolled_back()).filter(|it| it.policy.is_some()).ok_or_else(none))
            .await
    }

    async fn change(
        self: &Arc<Self>,
        next: impl FnOnce(&State) -> Result<State> + Send + 'static,
    ) -> Result<PolicyStatus> {
        let this = self.clone();
        to_the_end(async move {
            let mut stamp = this.stamp.lock().await;
            this.catch_up(&mut stamp).await?;
            let old = this.state.load_full();
            let new = next(&old)?;
            let attempt = async {
                this.install(&new).await?.map_err(refused)?;
                this.save(&new, &mut stamp, Commit::Replace).await
            };
            if let Err(error) = attempt.await {
                let _ = this.install(&old).await;
                return Err(error);
            }
            let status = new.status();
            this.publish(new);
            counter!("awning_policy_swaps_total").increment(1);
            drop(stamp);
            if let Some(peers) = &this.peers {
                peers.announce(LOG).await;
            }
            Ok(status)
        })
        .await
    }

    /// The outer error is a dead keeper's.
    async fn install(&self, state: &State) -> Result<Result<(), Fault>> {
        self.tiers.install(state.policy.clone().map(|policy| Arc::new(policy) as _)).await
    }

    async fn save(&self, state: &State, stamp: &mut Stamp, commit: Commit<'_>) -> Result<()> {
        if let Some(logs) = &self.logs {
            *stamp = logs.write(LOG, commit, Writer::Anyone, vec![state.to_frame()]).await?;
        }
        Ok(())
    }

    fn publish(&self, state: State) {
        if let Some(policy) = &state.policy {
            tracing::info!(policy = policy.name(), sha256 = policy.module.sha256, "policy in force");
        }
        self.state.store(Arc::new(state));
    }

    /// Puts the stored policy in force, unless the flags name another than they did at the last start.
    pub(crate) async fn start(&self, policy: Policy, is_given: bool) -> Result<()> {
        let mut stamp = self.stamp.lock().await;
        let flags = hash_of_flags(&policy);
        let stored = self.restore().await?;
        if let Some(stored) = stored.clone().filter(|stored| !is_given || stored.flags == flags) {
            tracing::info!(policy = stored.name(), "the stored policy is in force");
            self.publish(stored);
            return Ok(());
        }
        let state = State { flags, ..stored.unwrap_or_default().swapped_for(checked(policy).await?) };
        self.install(&state).await?.map_err(refused)?;
        if self.peers.is_none()
            && let Err(error) = self.save(&state, &mut stamp, Commit::Replace).await
        {
            tracing::warn!(error = error.message(), "the policy is not stored");
        }
        self.publish(state);
        Ok(())
    }

    /// What an earlier run left in the state folder, if it can be installed.
    async fn restore(&self) -> Result<Option<State>> {
        let Some(logs) = self.logs.as_ref().filter(|_| self.peers.is_none()) else { return Ok(None) };
        let Log::Replaced(_, frames) = logs.read(LOG, &Stamp::default(), true).await? else {
            return Ok(None);
        };
        match blocking(move || State::load(&frames)).await {
            Ok(state) => Ok(self.install(&state).await?.is_ok().then_some(state)),
            Err(error) => logs.set_aside(LOG, &error).await.map(|()| None),
        }
    }

    /// Runs for as long as the node does. A policy that has failed is never put in force again by a rollback.
    pub(crate) async fn fall_back_after(self: Arc<Self>, mut faults: mpsc::UnboundedReceiver<(u64, Fault)>) {
        while let Some((identity, fault)) = faults.recv().await {
            let mut stamp = self.stamp.lock().await;
            let mut state = State::clone(&self.state.load());
            state.earlier.retain(|policy| policy.identity() != identity);
            if state.identity() == Some(identity) {
                let mut next = state.rolled_back();
                while next.policy.is_some() && !matches!(self.install(&next).await, Ok(Ok(()))) {
                    next.policy = next.earlier.pop();
                }
                if next.policy.is_none() {
                    let _ = self.install(&next).await;
                }
                tracing::error!(policy = state.name(), fallback = next.name(), %fault, "the policy failed; falling back");
                next.fault = Some(format!("{} failed: {fault}", state.name()));
                if let Err(error) = self.save(&next, &mut stamp, Commit::Replace).await {
                    tracing::warn!(error = error.message(), "the fallback is not stored");
                }
                self.publish(next);
            } else {
                self.state.store(Arc::new(state));
            }
            counter!("awning_policy_faults_total", "kind" => fault.kind.name()).increment(1);
        }
    }
}

/// For a node of a cluster.
impl Policies {
    /// Call it after each heartbeat.
    pub(crate) async fn keep_in_step(self: &Arc<Self>) {
        let stamp = self.stamp.lock().await.clone();
        if self.peers.as_ref().is_some_and(|peers| !peers.is_current(LOG, &stamp))
            && let Err(error) = self.sync().await
        {
            tracing::warn!(error = error.message(), "cannot take the cluster's policy");
        }
    }

    /// Takes the cluster's policy, or gives it this node's if it has none.
    pub(crate) async fn sync(self: &Arc<Self>) -> Result<()> {
        let this = self.clone();
        to_the_end(async move { this.catch_up(&mut *this.stamp.lock().await).await }).await
    }

    async fn catch_up(&self, stamp: &mut Stamp) -> Result<()> {
        let Some(logs) = self.logs.as_ref().filter(|_| self.peers.is_some()) else { return Ok(()) };
        let own = self.state.load_full();
        let mut log = logs.read(LOG, stamp, false).await?;
        if let Log::Missing | Log::Removed = log {
            if self.save(&own, stamp, Commit::Seed).await.is_ok() {
                return Ok(());
            }
            log = logs.read(LOG, stamp, false).await?;
        }
        let Log::Replaced(newer, frames) = log else { return Ok(()) };
        let is_survivor = stamp.is_from_before(&newer);
        // Even if it cannot be used, so that it is not tried at every heartbeat.
        *stamp = newer;
        let stored = blocking(move || State::load(&frames)).await?;
        // Valkey came back empty, and a node that knew less was the first to fill it.
        if is_survivor && own.generation > stored.generation {
            return self.save(&own, stamp, Commit::Replace).await;
        }
        if stored.identity() != own.identity() {
            if let Err(fault) = self.install(&stored).await? {
                let _ = self.install(&own).await;
                return Err(Error::internal(fault));
            }
            counter!("awning_policy_swaps_total").increment(1);
        }
        self.publish(stored);
        Ok(())
    }
}

/// A candidate that runs on live reads and holds no bytes.
impl Policies {
    pub fn shadow(&self) -> Option<ShadowStatus> {
        let policy = self.shadow.load_full()?;
        let name = policy.name().to_owned();
        Some(ShadowStatus {
            name,
            sha256: policy.module.sha256.clone(),
            params: policy.params(),
            counts: self.tiers.shadow()?,
        })
    }

    pub async fn set_shadow(&self, policy: Policy) -> Result<Option<ShadowStatus>> {
        let policy = Arc::new(checked(policy).await?);
        self.tiers.start_shadow(policy.clone()).await?.map_err(refused)?;
        self.shadow.store(Some(policy));
        Ok(self.shadow())
    }

    pub fn stop_shadow(&self) {
        self.tiers.stop_shadow();
        self.shadow.store(None);
    }
}

impl awning_jobs::Policies for Policies {
    fn active(&self) -> Option<Arc<dyn policy::Policy>> {
        Some(Arc::new(self.in_force()?))
    }

    fn builtin(&self, name: &str) -> Result<Arc<dyn policy::Policy>> {
        Ok(Arc::new(Policy::new(awning_wasm::builtin(name)?)))
    }

    fn load(&self, stored: &StoredPolicies) -> Result<Arc<dyn policy::Policy>> {
        Ok(Arc::new(awning_wasm::load(stored)?.pop().ok_or_else(damaged)?))
    }

    fn report_fault(&self, identity: u64, fault: Fault) {
        let _ = self.faults.send((identity, fault));
    }
}
