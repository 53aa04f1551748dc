//! Gives the allocator's free pages back to the kernel. Each of glibc's arenas would otherwise keep the most
//! that its threads ever needed.
#![allow(unsafe_code)]

/// Blocks while it walks the free lists.
pub fn trim_heap() {
    // SAFETY: it takes no pointer, locks each arena itself, and touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
