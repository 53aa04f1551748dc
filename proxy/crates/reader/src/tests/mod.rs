//! The reader over a scripted origin, with a paused clock and keepers that run only when a test steps them.

mod costs;
mod interleavings;
mod rig;
