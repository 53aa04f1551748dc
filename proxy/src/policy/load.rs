//! A policy that the user names on the command line.

use std::path::Path;

use anyhow::{Context, Result};
use awning_wasm::{Module, Policy};

use crate::usage::Usage;
use crate::values;

/// The bytes of the file that the user means, or `None` if it is a name.
pub(super) fn read_file(name_or_file: &str) -> Result<Option<Vec<u8>>> {
    let path = Path::new(name_or_file);
    let is_file = name_or_file.contains(['/', '.'])
        || (path.is_file() && !awning_wasm::builtin_names().contains(&name_or_file));
    let read = || {
        anyhow::ensure!(
            !path.is_dir(),
            "it is a folder; give the .wasm file that `awning policy build` prints"
        );
        anyhow::ensure!(path.metadata()?.len() <= 1 << 30, "it is larger than 1 GiB");
        Ok(std::fs::read(path)?)
    };
    is_file.then(read).transpose().with_context(|| format!("cannot read the policy {path:?}"))
}

/// Compiles a built-in policy or a file in this process.
pub(crate) fn load(name_or_file: &str, params: &[(String, String)]) -> Result<Policy> {
    let module = match read_file(name_or_file)? {
        Some(bytes) => {
            Module::compile(&bytes).with_context(|| format!("{name_or_file:?} is not a policy"))?
        }
        None => awning_wasm::builtin(name_or_file).map_err(|error| Usage(error.to_string()))?,
    };
    Ok(Policy::new(module).with(&values::given(params)).map_err(|error| Usage(error.to_string()))?)
}
