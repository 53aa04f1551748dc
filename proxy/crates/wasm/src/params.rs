//! A parameter that a module declares, and the values that it takes.

use serde::Serialize;
use serde_json::Value;

use crate::bindings::exports::awning::policy::about::{self, Kind};
use crate::{LoadError, sandbox};

#[derive(Clone, Serialize)]
pub struct Parameter {
    pub name: String,
    pub help: String,
    /// The values that it takes, in words.
    pub takes: String,
    pub default: Value,
    #[serde(skip)]
    pub(crate) declared: about::Parameter,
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

    pub(crate) fn show(&self, value: f64) -> Value {
        match self.declared.kind {
            Kind::Boolean => (value != 0.0).into(),
            Kind::Integer => (value as i64).into(),
            Kind::Number => value.into(),
        }
    }

    pub(crate) fn read(&self, value: &Value) -> Option<f64> {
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
