//! A plan without its listed draws, for a node that follows only its own.

use awning_core::key_hash;
use awning_core::log::encode;
use awning_core::policy::Draws;
use serde::{Deserialize, Serialize};

use crate::{Dealing, Plan, Runs, Stretch};

#[derive(Serialize, Deserialize)]
pub struct Outline {
    epoch: u32,
    policy: String,
    distinct: f64,
    listed: usize,
    runs: Runs,
    stretches: Option<Vec<Stretch>>,
    dealing: Option<Dealing>,
}

impl Plan {
    /// With so many of its stretches.
    pub fn outline(&self, stretches: usize) -> Outline {
        Outline {
            epoch: self.epoch,
            policy: self.policy.clone(),
            distinct: self.distinct,
            listed: self.listed,
            runs: self.runs.clone(),
            stretches: self.stretches.as_ref().map(|it| it.list(0).into_iter().take(stretches).collect()),
            dealing: self.dealing.clone(),
        }
    }

    /// The error completes "the plan ...".
    pub fn of_outline(outline: Outline) -> Result<Self, String> {
        let Outline { epoch, policy, distinct, listed, runs, stretches, dealing } = outline;
        let plan = Self { distinct, dealing, ..Self::exact(epoch, policy, Draws::default(), listed, runs) };
        match stretches {
            Some(stretches) => plan.paced(stretches),
            None => Ok(plan),
        }
    }

    /// Differs between any two plans that deal differently, however much of each has been handed out.
    pub fn identity(&self) -> u64 {
        key_hash(&encode(&(self.epoch, &self.policy, self.digest(), &self.draws.weights)))
    }

    /// Whether it lacks its listed draws. If so it can be followed, but not dealt or saved.
    pub fn is_outline(&self) -> bool {
        self.draws.ids.len() < self.listed
    }

    /// Takes the stretches that another copy has beyond its own.
    pub fn keep_up_with(&self, other: &Self) -> Result<(), String> {
        let Some((ours, theirs)) = self.stretches.as_ref().zip(other.stretches.as_ref()) else {
            return Ok(());
        };
        theirs.list(ours.count()).into_iter().try_for_each(|stretch| self.push(stretch))
    }
}
