//! Typed parameters. The host checks kinds and bounds, so a policy never sees a bad value.

use std::marker::PhantomData;

use crate::Rng;

#[derive(Clone, Copy)]
pub enum Kind {
    Number,
    Integer,
    Boolean,
}

/// A parameter without its Rust type, as the host is told of it.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Declared {
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    pub default: f64,
    pub min: f64,
    pub max: f64,
}

/// A setting that users give as `--param name=value`. List it in [`policy!`](crate::policy).
pub struct Param<T>(Declared, PhantomData<T>);

impl Param<f64> {
    /// A number from `min` to `max`.
    pub const fn number(name: &'static str, default: f64, min: f64, max: f64, help: &'static str) -> Self {
        Self(Declared { name, help, kind: Kind::Number, default, min, max }, PhantomData)
    }
}

impl Param<u32> {
    /// A whole number from `min` to `max`.
    pub const fn integer(name: &'static str, default: u32, min: u32, max: u32, help: &'static str) -> Self {
        let (default, min, max) = (default as f64, min as f64, max as f64);
        Self(Declared { name, help, kind: Kind::Integer, default, min, max }, PhantomData)
    }
}

impl Param<bool> {
    /// `true` or `false`.
    pub const fn boolean(name: &'static str, default: bool, help: &'static str) -> Self {
        let default = default as u8 as f64;
        Self(Declared { name, help, kind: Kind::Boolean, default, min: 0.0, max: 1.0 }, PhantomData)
    }
}

impl<T> Param<T> {
    #[doc(hidden)]
    pub const fn declared(&self) -> Declared {
        self.0
    }
}

/// The types that a [`Param`] can have: `f64`, `u32` and `bool`.
pub trait Value {
    #[doc(hidden)]
    fn from_number(number: f64) -> Self;
}

impl Value for f64 {
    fn from_number(number: f64) -> Self {
        number
    }
}

impl Value for u32 {
    fn from_number(number: f64) -> Self {
        number as u32
    }
}

impl Value for bool {
    fn from_number(number: f64) -> Self {
        number != 0.0
    }
}

/// What an instance starts with. A change of parameters starts a new instance.
#[derive(Clone, Default)]
pub struct Setup {
    pub(crate) values: Vec<(String, f64)>,
    pub(crate) seed: u64,
}

impl Setup {
    /// The value of a parameter.
    pub fn get<T: Value>(&self, param: &Param<T>) -> T {
        let given = self.values.iter().rfind(|(name, _)| name == param.0.name);
        T::from_number(given.map_or(param.0.default, |(_, value)| *value))
    }

    /// A generator seeded by the host: a policy's only source of randomness.
    pub fn rng(&self) -> Rng {
        Rng::new(self.seed)
    }

    /// Sets a parameter, for a test.
    pub fn with<T: Into<f64>>(mut self, param: &Param<T>, value: T) -> Self {
        self.values.push((param.0.name.to_owned(), value.into()));
        self
    }

    /// Sets the seed, for a test.
    pub fn seeded(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}
