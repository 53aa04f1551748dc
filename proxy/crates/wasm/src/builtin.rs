//! The built-in policies: ordinary components, which `policies/build` makes and git tracks.

use std::sync::{Arc, OnceLock};

use crate::{LoadError, Module};

macro_rules! builtins {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../../../../policies/built/", $name, ".wasm")))),*]
    };
}

const BUILTINS: [(&str, &[u8]); 8] =
    builtins!("shade", "auto", "carousel", "stream", "lru", "lfu", "s3fifo", "keep");

pub fn builtin_names() -> [&'static str; 8] {
    BUILTINS.map(|(name, _)| name)
}

/// Compiles it on first use, which blocks.
pub fn builtin(name: &str) -> Result<Arc<Module>, LoadError> {
    static COMPILED: [OnceLock<Result<Arc<Module>, LoadError>>; 8] = [const { OnceLock::new() }; 8];
    let at = BUILTINS
        .iter()
        .position(|(known, _)| *known == name)
        .ok_or_else(|| LoadError::Unknown(name.into(), builtin_names().join(", ")))?;
    COMPILED[at].get_or_init(|| Module::compile(BUILTINS[at].1)).clone()
}

impl Module {
    pub fn is_builtin(&self) -> bool {
        BUILTINS.contains(&(&self.name, &self.bytes))
    }
}
