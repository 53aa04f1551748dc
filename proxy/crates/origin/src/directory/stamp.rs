//! A file's identity and times, from which its ETag is made.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use awning_core::{Result, key_hash};

use super::errors::failed;

/// What tells one state of a file from another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) inode: u64,
    pub(super) size: u64,
    /// Nanoseconds since 1970.
    pub(super) written: i128,
    pub(super) changed: i128,
}

impl Stamp {
    pub(super) fn of(file: &std::fs::Metadata) -> Self {
        let nanos = |seconds: i64, nanos: i64| i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
        let (written, changed) =
            (nanos(file.mtime(), file.mtime_nsec()), nanos(file.ctime(), file.ctime_nsec()));
        let size = if file.is_dir() { 0 } else { file.len() };
        Self { inode: file.ino(), size, written, changed }
    }

    pub(super) fn of_file(file: &File) -> Result<Self> {
        file.metadata().map(|metadata| Self::of(&metadata)).map_err(failed)
    }

    /// Not shaped like an MD5, which clients would check the bytes against.
    pub(super) fn etag(&self) -> String {
        let fields = [self.inode.into(), self.size.into(), self.written, self.changed].map(i128::to_le_bytes);
        format!("\"f-{:016x}\"", key_hash(fields.as_flattened()))
    }

    /// Seconds since 1970, within the years that an HTTP date can name.
    pub(super) fn modified(&self) -> u64 {
        (self.written / 1_000_000_000).clamp(0, 253_402_300_799) as u64
    }
}

/// A folder's names in order, as they were at a stamp.
pub(super) type Sorted = (Stamp, Arc<Vec<String>>);
