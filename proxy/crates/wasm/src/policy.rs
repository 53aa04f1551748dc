//! A module with checked values, and its form in a log.

use std::sync::Arc;

use awning_core::log::damaged;
use awning_core::policy::{self, Eviction, Fault, Given, JobShape, Sampler, StoredModule, StoredPolicies};
use serde_json::Value;

use crate::{LoadError, Module, builtin, eviction, sampler};

/// A module with a value for each of its parameters.
#[derive(Clone)]
pub struct Policy {
    pub module: Arc<Module>,
    values: Vec<(String, f64)>,
}

impl Policy {
    pub fn new(module: Arc<Module>) -> Self {
        Self {
            values: module.parameters.iter().map(|it| (it.name.clone(), it.declared.default)).collect(),
            module,
        }
    }

    pub fn name(&self) -> &str {
        &self.module.name
    }

    /// Changes the given values. An unknown name or a wrong value is refused, with the valid ones.
    pub fn with(mut self, given: &Given) -> Result<Self, LoadError> {
        given.iter().try_for_each(|(name, value)| self.set(name, value))?;
        Ok(self)
    }

    /// Changes the values that apply to this module, and names the rest.
    pub fn with_those_that_apply(mut self, given: &Given) -> (Self, Vec<String>) {
        let ignored = given.iter().filter(|(name, value)| self.set(name, value).is_err());
        let ignored = ignored.map(|(name, _)| name.clone()).collect();
        (self, ignored)
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<(), LoadError> {
        let parameters = &self.module.parameters;
        let problem = match parameters.iter().position(|it| it.name == name) {
            None => format!("has no parameter {name:?}"),
            Some(at) => match parameters[at].read(value) {
                Some(number) => {
                    self.values[at].1 = number;
                    return Ok(());
                }
                None => format!("cannot take {value} for {name}"),
            },
        };
        let valid: Vec<_> = parameters.iter().map(|it| format!("{} ({})", it.name, it.takes)).collect();
        let valid = if valid.is_empty() { "none".to_owned() } else { valid.join(", ") };
        Err(LoadError::Parameter(format!("{} {problem}; it takes {valid}", self.name())))
    }

    pub fn params(&self) -> Given {
        let pairs = self.module.parameters.iter().zip(&self.values);
        pairs.map(|(parameter, (name, value))| (name.clone(), parameter.show(*value))).collect()
    }

    /// The same for the same module and values.
    pub fn identity(&self) -> u64 {
        awning_core::key_hash(format!("{}{:?}", self.module.sha256, self.values).as_bytes())
    }
}

impl policy::Policy for Policy {
    fn name(&self) -> &str {
        self.name()
    }

    fn identity(&self) -> u64 {
        self.identity()
    }

    fn params(&self) -> Given {
        self.params()
    }

    fn check_params(&self, given: &Given) -> awning_core::Result<()> {
        Ok(self.clone().with(given).map(drop)?)
    }

    fn adapted(&self, given: &Given) -> (Arc<dyn policy::Policy>, Vec<String>) {
        let (policy, ignored) = self.clone().with_those_that_apply(given);
        (Arc::new(policy), ignored)
    }

    fn eviction(&self, capacity: u64, seed: u64) -> Result<Option<Box<dyn Eviction>>, Fault> {
        eviction::open(&self.module, &self.values, capacity, seed)
    }

    fn sampler(&self, job: JobShape) -> Result<Option<Box<dyn Sampler>>, Fault> {
        sampler::open(&self.module, &self.values, job)
    }

    fn stored(&self) -> StoredPolicies {
        store([self])
    }
}

pub fn store<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> StoredPolicies {
    let mut stored = StoredPolicies { modules: Vec::new(), policies: Vec::new() };
    let mut hashes = Vec::new();
    for policy in policies {
        let module = &policy.module;
        let known = hashes.iter().position(|&hash| hash == &module.sha256);
        stored.policies.push((known.unwrap_or(hashes.len()), serde_json::json!(policy.params()).to_string()));
        if known.is_none() {
            hashes.push(&module.sha256);
            stored.modules.push(if module.is_builtin() {
                StoredModule::Builtin(module.name.clone())
            } else {
                StoredModule::Component(module.bytes.clone())
            });
        }
    }
    stored
}

/// Blocks while it compiles.
pub fn load(stored: &StoredPolicies) -> awning_core::Result<Vec<Policy>> {
    let compile = |module: &StoredModule| match module {
        StoredModule::Builtin(name) => builtin(name),
        StoredModule::Component(bytes) => Module::compile(bytes),
    };
    let modules = stored.modules.iter().map(compile).collect::<Result<Vec<_>, _>>()?;
    let load = |(module, params): &(usize, String)| {
        let policy = Policy::new(modules.get(*module)?.clone());
        Some(policy.with_those_that_apply(&serde_json::from_str(params).ok()?).0)
    };
    stored.policies.iter().map(load).collect::<Option<_>>().ok_or_else(damaged)
}
