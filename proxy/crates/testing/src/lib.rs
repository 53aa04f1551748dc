//! What the Rust tests share. Nothing in the product depends on it.

mod fifo;
mod fuzz;
mod logs;
mod origin;

pub use fifo::FifoPolicy;
#[doc(hidden)]
pub use fuzz::{bolero, edited, run_seeded};
pub use logs::MemoryLogs;
pub use origin::{Call, ScriptedOrigin};
