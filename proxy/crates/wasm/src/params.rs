//! Parameters: what a module declares, and a module with checked values.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::bindings::exports::awning::policy::about::{self, Kind};
use crate::{LoadError, Module, sandbox};

/// Values as users give them. Text stands for a number or a boolean, since flags and queries hold only text.
pub type Given = BTreeMap<String, Value>;

#[derive(Clone, Serialize)]
pub struct Parameter {
    pub name: String,
    pub help: String,
    /// The values that it takes, in words.
    pub takes: String,
    pub default: Value,
    #[serde(skip)]
    declared: about::Parameter,
}

impl Parameter {
    pub(crate) fn declared(declared: about::Parameter) -> Result<Self, LoadError> {
        let about::Parameter { kind, min, max, default, .. } = declared;
        let takes = match kind {
            Kind::Boolean => "true or false".to_owned(),
            Kind::Integer => format!("a whole number from {min} to {max}"),
            Kind::Number => format!("a number from {min:?} to {max:?}"),
        };
        let (name, help) = (declared.name.clone(), sandbox::printable(&declared.help));
        let mut parameter = Self { name, help, takes, default: Value::Null, declared };
        parameter.default = parameter.show(default);
        match parameter.read(&parameter.default) {
            Some(_) => Ok(parameter),
            None => {
                Err(LoadError::World(format!("the default of {} is not {}", parameter.name, parameter.takes)))
            }
        }
    }

    fn show(&self, value: f64) -> Value {
        match self.declared.kind {
            Kind::Boolean => (value != 0.0).into(),
            Kind::Integer => (value as i64).into(),
            Kind::Number => value.into(),
        }
    }

    fn read(&self, value: &Value) -> Option<f64> {
        let about::Parameter { kind, min, max, .. } = self.declared;
        let number = match (kind, value) {
            (Kind::Boolean, Value::Bool(flag)) => f64::from(*flag),
            (Kind::Boolean, Value::String(text)) => {
                f64::from(text.trim().to_lowercase().parse::<bool>().ok()?)
            }
            (Kind::Boolean, _) => return None,
            (_, Value::String(text)) => text.trim().parse().ok()?,
            (_, other) => other.as_f64()?,
        };
        ((min..=max).contains(&number) && (kind == Kind::Number || number.fract() == 0.0)).then_some(number)
    }
}

/// A module with a value for each of its parameters.
#[derive(Clone)]
pub struct Policy {
    pub module: Arc<Module>,
    pub(crate) values: Vec<(String, f64)>,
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
