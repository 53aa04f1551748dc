//! A compiled policy.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use sha2::{Digest, Sha256};
use wasmtime::component::{Component, InstancePre};

use crate::bindings::exports::awning::policy::{about, eviction, sampling};
use crate::group_bindings::exports::awning::groups::grouping;
use crate::pace_bindings::exports::awning::pacing::pacing;
use crate::sandbox::{self, BASE_MEMORY, Limits, Sandbox};
use crate::{LoadError, Parameter};

pub struct Module {
    pub name: String,
    pub summary: String,
    pub sha256: String,
    /// The component, to store it and to hand it to other nodes.
    pub bytes: Vec<u8>,
    pub parameters: Vec<Parameter>,
    pub(crate) pre: InstancePre<Limits>,
    pub(crate) eviction: Option<eviction::GuestIndices>,
    pub(crate) sampling: Option<sampling::GuestIndices>,
    pub(crate) grouping: Option<grouping::GuestIndices>,
    pub(crate) pacing: Option<pacing::GuestIndices>,
}

impl Module {
    /// Blocks, for seconds if the component is large, unless the same one is already in use.
    pub fn compile(bytes: &[u8]) -> Result<Arc<Self>, LoadError> {
        static IN_USE: Mutex<Vec<Weak<Module>>> = Mutex::new(Vec::new());
        let in_use = || IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let sha256 = hex_simd::encode_to_string(Sha256::digest(bytes), hex_simd::AsciiCase::Lower);
        if let Some(module) = in_use().iter().filter_map(Weak::upgrade).find(|module| module.sha256 == sha256)
        {
            return Ok(module);
        }
        let (module, mut in_use) = (Self::compile_anew(bytes, sha256)?, in_use());
        in_use.retain(|module| module.strong_count() > 0);
        in_use.push(Arc::downgrade(&module));
        Ok(module)
    }

    fn compile_anew(bytes: &[u8], sha256: String) -> Result<Arc<Self>, LoadError> {
        match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => return Err(LoadError::CoreModule),
            [0, b'a', b's', b'm', ..] => {}
            _ => return Err(LoadError::NotWasm),
        }
        let linker = sandbox::linker().map_err(LoadError::Invalid)?;
        let engine = linker.engine();
        let component =
            Component::new(engine, bytes).map_err(|error| LoadError::Invalid(one_line(&error)))?;
        let shape = component.component_type();
        let imports: Vec<&str> = shape.imports(engine).map(|(name, _)| name).collect();
        let exports: Vec<&str> = shape.exports(engine).map(|(name, _)| name).collect();
        let other_version = |name: &&&str| name.starts_with("awning:") && !name.contains("@1.");
        if let Some(name) = imports.iter().chain(&exports).find(other_version) {
            return Err(LoadError::Version((*name).into()));
        }
        if let Some(name) = imports.iter().find(|name| !name.starts_with("awning:policy/log@")) {
            return Err(LoadError::Import((*name).into()));
        }

        let misfit = |error| LoadError::World(one_line(&error));
        let pre = linker.instantiate_pre(&component).map_err(misfit)?;
        let has =
            |interface: &str| exports.iter().any(|name| name.starts_with(&format!("awning:{interface}@")));
        let about = about::GuestIndices::new(&pre).map_err(misfit)?;
        let eviction =
            has("policy/eviction").then(|| eviction::GuestIndices::new(&pre)).transpose().map_err(misfit)?;
        let sampling =
            has("policy/sampling").then(|| sampling::GuestIndices::new(&pre)).transpose().map_err(misfit)?;
        let grouping =
            has("groups/grouping").then(|| grouping::GuestIndices::new(&pre)).transpose().map_err(misfit)?;
        let pacing =
            has("pacing/pacing").then(|| pacing::GuestIndices::new(&pre)).transpose().map_err(misfit)?;
        if (grouping.is_some() || pacing.is_some()) && sampling.is_none() {
            let addition = if grouping.is_some() { "grouping" } else { "pacing" };
            return Err(LoadError::World(format!("it exports {addition}, which needs sampling too")));
        }
        if eviction.is_none() && sampling.is_none() {
            return Err(LoadError::World("it exports neither eviction nor sampling".into()));
        }

        let (mut sandbox, guest) = Sandbox::new(&pre, "", BASE_MEMORY, |store, it| about.load(store, it))?;
        let about::Description { name, summary, parameters } =
            sandbox.call("describe", Duration::ZERO, |store| guest.call_describe(store))?;
        if let Some(name) = parameters.iter().map(|it| &it.name).chain([&name]).find(|name| !is_name(name)) {
            let name: String = name.chars().take(80).collect();
            return Err(LoadError::World(format!(
                "the name {name:?} is not 1 to 64 letters, digits, '-', '_' or '.'"
            )));
        }
        let parameters = parameters.into_iter().map(Parameter::declared).collect::<Result<_, _>>()?;
        Ok(Arc::new(Self {
            name,
            summary: sandbox::printable(&summary),
            sha256,
            bytes: bytes.to_vec(),
            parameters,
            pre,
            eviction,
            sampling,
            grouping,
            pacing,
        }))
    }

    pub fn evicts(&self) -> bool {
        self.eviction.is_some()
    }

    pub fn samples(&self) -> bool {
        self.sampling.is_some()
    }

    pub fn groups(&self) -> bool {
        self.grouping.is_some()
    }
}

/// Names go into metric labels, headers and logs.
fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn one_line(error: &wasmtime::Error) -> String {
    sandbox::printable(&format!("{error:#}"))
}

/// Wraps the core module that `cargo build` makes of a policy into a component.
pub fn componentize(core_module: &[u8]) -> Result<Vec<u8>, LoadError> {
    let encoder = wit_component::ComponentEncoder::default().validate(true).module(core_module);
    encoder.and_then(|mut encoder| encoder.encode()).map_err(|error| LoadError::World(format!("{error:#}")))
}
