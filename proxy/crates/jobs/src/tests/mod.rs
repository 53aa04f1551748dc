//! Jobs over a scripted origin and logs in memory, with a paused clock and no Wasm.

mod faults;
mod interleavings;
mod rig;
