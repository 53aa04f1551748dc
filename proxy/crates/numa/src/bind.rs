//! The kernel's memory policies.
#![allow(unsafe_code)]

use std::io;
use std::ptr::NonNull;

const MPOL_BIND: libc::c_long = 2;
/// Unlike `MPOL_BIND`, it takes pages from another node when this one is full, and calls no OOM killer.
pub(crate) const MPOL_PREFERRED: libc::c_long = 1;

/// One word longer than it need be, since the kernel ignores the last bit that it is told of.
pub(crate) fn node_mask(node: u32) -> Vec<u64> {
    let mut mask = vec![0; node as usize / 64 + 2];
    mask[node as usize / 64] = 1 << (node % 64);
    mask
}

/// Takes the calling thread's new pages from one node. It lasts through `exec`.
pub fn bind_memory(node: u32) -> io::Result<()> {
    let mask = node_mask(node);
    // SAFETY: the kernel reads no more bits than `mask` holds, and changes no memory of ours.
    let result = unsafe { libc::syscall(libc::SYS_set_mempolicy, MPOL_BIND, mask.as_ptr(), mask.len() * 64) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub(crate) fn node_of_page(byte: NonNull<u8>) -> Option<u32> {
    const NODE_OF_ADDRESS: libc::c_ulong = 3;
    let mut node: libc::c_int = 0;
    // SAFETY: the kernel writes only `node`, and checks the address itself.
    let result = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut node, 0usize, 0usize, byte.as_ptr(), NODE_OF_ADDRESS)
    };
    (result == 0).then_some(node as u32)
}
