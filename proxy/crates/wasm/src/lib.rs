//! The policy host: compiles components, and runs them behind the core's policy traits.
//!
//! An instance can reach nothing but the log. Every call has a deadline and every instance a memory cap.

mod builtin;
mod error;
mod eviction;
mod module;
mod params;
mod policy;
mod sampler;
mod sandbox;

pub use awning_core::policy::{Given, JobShape};
pub use builtin::{builtin, builtin_names};
pub use error::LoadError;
pub use module::{Module, componentize};
pub use params::Parameter;
pub use policy::{Policy, load, store};

mod bindings {
    wasmtime::component::bindgen!({ path: "../../../sdk/wit", world: "policy", imports: { default: trappable } });
}

mod group_bindings {
    wasmtime::component::bindgen!({ path: "../../../sdk/wit/groups", world: "grouping-policy" });
}

mod pace_bindings {
    wasmtime::component::bindgen!({ path: "../../../sdk/wit/pacing", world: "pacing-policy" });
}
