//! The policy's log, which is one frame: a [`Stored`]. The fields' order is the format.

use std::borrow::Cow;
use std::sync::Arc;

use awning_cluster::{Cluster, Commit, Log, Stamp};
use awning_core::{Error, Result};
use awning_wasm::{Module, Policy};
use bytes::Bytes;
use metrics::counter;
use serde::{Deserialize, Serialize};

use super::{Active, History, checked, refused};
use crate::store::{damaged, decode, encode};
use crate::{Engine, Store, blocking, to_the_end};

pub(crate) const LOG: &str = "policy";

/// A built-in one goes by its name, so that an upgrade brings its new version.
#[derive(Serialize, Deserialize)]
enum StoredModule<'a> {
    Builtin(Cow<'a, str>),
    Component(Cow<'a, [u8]>),
}

/// Some policies, with each module once.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredPolicies<'a> {
    modules: Vec<StoredModule<'a>>,
    /// Each one's module, and its parameters in JSON.
    policies: Vec<(usize, String)>,
}

impl<'a> StoredPolicies<'a> {
    pub(crate) fn of(policies: impl IntoIterator<Item = &'a Policy>) -> Self {
        let mut modules: Vec<&Arc<Module>> = Vec::new();
        let refer = |policy: &'a Policy| {
            let known = modules.iter().position(|module| module.sha256 == policy.module.sha256);
            modules.extend(known.is_none().then_some(&policy.module));
            (known.unwrap_or(modules.len() - 1), serde_json::json!(policy.params()).to_string())
        };
        let policies = policies.into_iter().map(refer).collect();
        let store = |module: &'a Arc<Module>| match module.is_builtin() {
            true => StoredModule::Builtin(module.name.as_str().into()),
            false => StoredModule::Component(module.bytes.as_slice().into()),
        };
        Self { modules: modules.into_iter().map(store).collect(), policies }
    }

    /// Blocks while it compiles.
    pub(crate) fn load(&self) -> Result<Vec<Policy>> {
        let compile = |module: &StoredModule<'_>| match module {
            StoredModule::Builtin(name) => awning_wasm::builtin(name),
            StoredModule::Component(bytes) => Module::compile(bytes),
        };
        let modules = self.modules.iter().map(compile).collect::<Result<Vec<_>, _>>().map_err(refused)?;
        let load = |(module, params): &(usize, String)| {
            let policy = Policy::new(modules.get(*module)?.clone());
            Some(policy.with_those_that_apply(&serde_json::from_str(params).ok()?).0)
        };
        self.policies.iter().map(load).collect::<Option<_>>().ok_or_else(damaged)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    /// The earlier ones, oldest first, and then the one in force unless that is the native fallback.
    policies: StoredPolicies<'a>,
    is_native: bool,
    generation: u64,
    fault: Option<String>,
    /// A hash of what `--policy` and `--policy-param` last said.
    flags: u64,
}

fn load(frames: &[Bytes]) -> Result<(Active, History)> {
    let Stored { policies, is_native, generation, fault, flags } =
        decode(frames.first().ok_or_else(damaged)?)?;
    let mut earlier = policies.load()?;
    let policy = earlier.pop_if(|_| !is_native);
    Ok((
        Active { policy, generation, fault, previous: None },
        History { earlier, flags, stamp: Stamp::default() },
    ))
}

fn hash_of_flags(policy: &Policy) -> u64 {
    awning_core::key_hash(&encode(&StoredPolicies::of([policy])))
}

impl Engine {
    pub(crate) async fn start_policy(self: &Arc<Self>, policy: Policy, is_given: bool) -> Result<()> {
        let (flags, mut history) = (hash_of_flags(&policy), self.policies.history.lock().await);
        if let Some((active, stored)) = self.store.restore(|name| name == LOG, load).await?.pop()
            && self.install(active.policy.as_ref()).await.is_ok()
        {
            *history = stored;
            self.activate(active, &history);
            if !is_given || history.flags == flags {
                tracing::info!(policy = self.policy().name, "the stored policy is in force");
                return Ok(());
            }
            history.remember(self.active_policy());
        }
        let policy = checked(policy).await?;
        self.install(Some(&policy)).await.map_err(|fault| refused(fault.into()))?;
        let active = self.next_active(Some(policy), None);
        history.flags = flags;
        if let Store::Folder(_) = self.store
            && let Err(error) = self.save_policy(&active, &mut history, Commit::Replace).await
        {
            tracing::warn!(error = error.message(), "the policy is not stored");
        }
        self.activate(active, &history);
        Ok(())
    }

    pub(super) async fn save_policy(
        &self,
        active: &Active,
        history: &mut History,
        commit: Commit<'_>,
    ) -> Result<()> {
        if !self.store.is_none() {
            let stored = Stored {
                policies: StoredPolicies::of(history.earlier.iter().chain(&active.policy)),
                is_native: active.policy.is_none(),
                generation: active.generation,
                fault: active.fault.clone(),
                flags: history.flags,
            };
            history.stamp = self.store.write(LOG, commit, false, vec![encode(&stored).into()]).await?;
        }
        Ok(())
    }

    pub(crate) async fn keep_policy_in_step(self: &Arc<Self>, cluster: &Cluster) {
        let is_current = cluster.is_current(LOG, &self.policies.history.lock().await.stamp);
        if !is_current && let Err(error) = self.sync_policy().await {
            tracing::warn!(error = error.message(), "cannot take the cluster's policy");
        }
    }

    /// Takes the cluster's policy, or gives it this node's if it has none.
    pub(crate) async fn sync_policy(self: &Arc<Self>) -> Result<()> {
        let this = self.clone();
        to_the_end(async move { this.sync_policy_in_turn(&mut *this.policies.history.lock().await).await })
            .await
    }

    pub(super) async fn sync_policy_in_turn(&self, history: &mut History) -> Result<()> {
        let Some(cluster) = self.cluster() else { return Ok(()) };
        let mut log = cluster.read_log(LOG, &history.stamp, false).await?;
        if let Log::Missing | Log::Removed = log {
            if self.save_policy(&self.policies.active.load_full(), history, Commit::Seed).await.is_ok() {
                return Ok(());
            }
            log = cluster.read_log(LOG, &history.stamp, false).await?;
        }
        let Log::Replaced(stamp, frames) = log else { return Ok(()) };
        // Even if it cannot be used, so that it is not tried at every heartbeat.
        let is_survivor = std::mem::replace(&mut history.stamp, stamp.clone()).is_from_before(&stamp);
        let ((active, stored), old) = (blocking(move || load(&frames)).await?, self.active_policy());
        // Valkey came back empty, and a node that knew less was the first to fill it.
        if is_survivor && self.policies.active.load().generation > active.generation {
            return self.save_policy(&self.policies.active.load_full(), history, Commit::Replace).await;
        }
        if active.policy.as_ref().map(Policy::identity) != old.as_ref().map(Policy::identity) {
            if let Err(fault) = self.install(active.policy.as_ref()).await {
                let _ = self.install(old.as_ref()).await;
                return Err(Error::internal(fault));
            }
            counter!("awning_policy_swaps_total").increment(1);
        }
        *history = History { stamp, ..stored };
        self.activate(active, history);
        Ok(())
    }
}
