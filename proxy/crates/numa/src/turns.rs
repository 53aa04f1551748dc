//! The length of a thread's turns on a CPU. From Linux 6.12, a thread that takes shorter turns than the one
//! that is running gets the CPU as soon as it wakes. Its share of the time stays the same.
#![allow(unsafe_code)]

const TURN_NANOS: u64 = 300_000;

/// For the calling thread alone, and only under the usual scheduling policy. An older kernel ignores it.
pub fn take_short_turns() {
    let Ok(nice) = rustix::process::getpriority_process(None) else { return };
    let wish = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: TURN_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: neither call changes memory of ours, and the second reads only the `size` bytes of `wish`.
    unsafe {
        if libc::syscall(libc::SYS_sched_getscheduler, 0) == libc::SCHED_OTHER.into() {
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const wish, 0);
        }
    }
}
