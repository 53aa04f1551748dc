//! The policy host: compiles components, and runs them behind the core's policy traits.
//!
//! An instance can reach nothing but the log. Every call has a deadline and every instance a memory cap.

mod builtin;
mod eviction;
mod module;
mod params;
mod sampler;
mod sandbox;

pub use builtin::{builtin, builtin_names};
pub use module::{LoadError, Module, componentize};
pub use params::{Given, Parameter, Policy};
pub use sampler::JobShape;

mod bindings {
    wasmtime::component::bindgen!({ path: "../../../sdk/wit", world: "policy", imports: { default: trappable } });
}
