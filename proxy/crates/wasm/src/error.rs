//! The ways in which a file can fail to be a policy. Each says what to do.

use awning_core::Error;
use awning_core::policy::Fault;

const WORLD: &str = "awning:policy@1.0.0";

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    #[error("no built-in policy is named {0:?}; the built-in ones are {1}")]
    Unknown(String, String),
    #[error("this is not WebAssembly; give the .wasm file that `awning policy build` prints")]
    NotWasm,
    #[error("this is a core WebAssembly module, not a component; `awning policy build` makes the component")]
    CoreModule,
    #[error("the component is cut short or invalid: {0}")]
    Invalid(String),
    #[error("it was built for {0:?}, but this proxy speaks {WORLD}; rebuild it with this version's SDK")]
    Version(String),
    #[error("it imports {0:?}, but a policy may import only awning:policy/log; stub or remove the import")]
    Import(String),
    #[error("it does not fit the world {WORLD}: {0}")]
    World(String),
    #[error("{0}")]
    Parameter(String),
    #[error("it failed when run: {0}")]
    Fault(#[from] Fault),
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        Self::new(400, "InvalidPolicy", error.to_string())
    }
}
