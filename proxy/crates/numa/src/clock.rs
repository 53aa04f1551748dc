//! The time of day, where the second is all that matters.

use rustix::time::{ClockId, clock_gettime};

/// Since 1970. It reads no hardware counter, and lags by a tick at most.
pub fn coarse_seconds() -> u64 {
    clock_gettime(ClockId::RealtimeCoarse).tv_sec as u64
}
