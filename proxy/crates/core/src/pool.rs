//! Large buffers that are used again. The allocator would give their pages back to the kernel each time, and
//! faulting them in anew costs more than filling them.

use std::ops::{Deref, DerefMut, Range};

use bytes::Bytes;
use parking_lot::Mutex;

const POOLED: Range<usize> = 16 << 10..2 << 20;
const MOST_IDLE: usize = 32 << 20;

/// Their total length, and the buffers, the one used last at the end.
static IDLE: Mutex<(usize, Vec<Vec<u8>>)> = Mutex::new((0, Vec::new()));

/// It may hold an earlier user's bytes, so give out only what has been written.
pub struct Pooled(Vec<u8>);

impl Pooled {
    /// Has at least this length.
    pub fn new(len: usize) -> Self {
        if !POOLED.contains(&len) {
            return Self(vec![0; len]);
        }
        let (size, mut idle) = (len.next_multiple_of(1 << (len.ilog2() - 2)), IDLE.lock());
        let Some(at) = idle.1.iter().rposition(|buffer| buffer.len() == size) else {
            drop(idle);
            return Self(vec![0; size]);
        };
        idle.0 -= size;
        Self(idle.1.remove(at))
    }

    pub fn freeze(self, written: Range<usize>) -> Bytes {
        Bytes::from_owner(self).slice(written)
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if POOLED.contains(&self.0.len()) {
            let (total, buffers) = &mut *IDLE.lock();
            *total += self.0.len();
            buffers.push(std::mem::take(&mut self.0));
            while *total > MOST_IDLE {
                *total -= buffers.remove(0).len();
            }
        }
    }
}

impl AsRef<[u8]> for Pooled {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Deref for Pooled {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn a_buffer_is_used_again_only_once_its_bytes_are_dropped() {
    let first = Pooled::new(100_000).freeze(0..10);
    let (address, second) = (first.as_ptr(), Pooled::new(100_000));
    assert_ne!(second.as_ptr(), address);
    drop(first);
    assert_eq!(Pooled::new(99_000).as_ptr(), address);
}
