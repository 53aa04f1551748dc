//! Maps names to files. The kernel resolves every path beneath the root, so no key or symlink leaves it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use awning_core::{Error, Result, is_bucket_name, key_hash};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::metadata;
use crate::OpenError;

/// Each bucket's folder for uploads in progress. It is there, and not in the root, because a bucket may
/// be a mount of its own, and a rename cannot cross one.
pub(super) const STAGING: &str = ".awning";

pub(super) fn failed(error: impl Into<io::Error>) -> Error {
    let error: io::Error = error.into();
    match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Error::denied(format!("The origin's directory says: {error}"))
        }
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            Error::new(507, "InsufficientStorage", error.to_string())
        }
        ErrorKind::NotADirectory
        | ErrorKind::IsADirectory
        | ErrorKind::DirectoryNotEmpty
        | ErrorKind::CrossesDevices => {
            cannot_hold("a file and a folder would share a name, or a link leads out of the origin")
        }
        _ => Error::internal(format!("The origin's directory says: {error}")),
    }
}

fn cannot_hold(why: &str) -> Error {
    Error::new(400, "InvalidArgument", format!("A directory origin cannot hold this key: {why}."))
}

/// A key may end in one slash, which names a folder marker.
pub(super) fn check_key(key: &str) -> Result<()> {
    let parts = || key.strip_suffix('/').unwrap_or(key).split('/');
    if parts().any(|part| matches!(part, "" | "." | "..") || part.len() > 255 || part.contains('\0')) {
        return Err(cannot_hold("a part of it is empty, '.', '..' or longer than 255 bytes"));
    }
    if parts().next() == Some(STAGING) {
        return Err(cannot_hold("uploads in progress are kept under .awning/"));
    }
    Ok(())
}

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

pub(super) struct Tree {
    root: File,
    path: PathBuf,
}

impl Tree {
    pub(super) fn open(path: &Path) -> Result<Self, OpenError> {
        let unusable = |error: io::Error| {
            OpenError(format!(
                "cannot open the origin {path:?}: {error}; give --origin an existing directory, s3:// or http(s)://host:port"
            ))
        };
        let tree =
            Self { root: File::open(path).map_err(unusable)?, path: path.canonicalize().map_err(unusable)? };
        match tree.folder(".") {
            Err(Errno::NOSYS) => Err(OpenError("a directory origin needs openat2, from Linux 5.6".into())),
            outcome => outcome.map(|_| tree).map_err(|error| unusable(error.into())),
        }
    }

    /// For names that Awning chose itself, or has already opened through the tree.
    pub(super) fn path(&self, relative: &str) -> PathBuf {
        self.path.join(relative)
    }

    /// Without blocking on a named pipe.
    pub(super) fn open_at(&self, path: &str, flags: OFlags, resolve: ResolveFlags) -> Result<File, Errno> {
        let flags = flags | OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let open = || openat2(&self.root, path, flags, Mode::empty(), resolve | ResolveFlags::BENEATH);
        // A rename anywhere on the machine can make the kernel unsure of a link's "..".
        let attempts = if resolve.contains(ResolveFlags::CACHED) { 1 } else { 16 };
        let outcome = std::iter::repeat_with(open).take(attempts).find(|it| !matches!(it, Err(Errno::AGAIN)));
        outcome.unwrap_or(Err(Errno::AGAIN)).map(File::from)
    }

    pub(super) fn folder(&self, path: &str) -> Result<File, Errno> {
        self.open_at(path, OFlags::DIRECTORY, ResolveFlags::empty())
    }

    pub(super) fn bucket(&self, name: &str) -> Result<File> {
        let missing = || {
            Error::new(404, "NoSuchBucket", "The specified bucket does not exist.").with("BucketName", name)
        };
        if !is_bucket_name(name) {
            return Err(missing());
        }
        self.folder(name).map_err(|error| if is_absent(error) { missing() } else { failed(error) })
    }

    /// A regular file, or the folder that a marker names.
    pub(super) fn object(&self, bucket: &str, key: &str) -> Result<(File, Stamp)> {
        let opened = match check_key(key) {
            Ok(()) if is_bucket_name(bucket) => {
                self.open_at(&format!("{bucket}/{key}"), OFlags::empty(), ResolveFlags::empty())
            }
            _ => Err(Errno::NOENT),
        };
        match opened {
            Ok(file) => {
                let found = file.metadata().map_err(failed)?;
                if found.is_file() || (key.ends_with('/') && metadata::exists(&file)) {
                    return Ok((file, Stamp::of(&found)));
                }
            }
            Err(error) if !is_absent(error) => return Err(failed(error)),
            Err(_) => {}
        }
        self.bucket(bucket)?;
        Err(Error::no_such_key(key))
    }
}

/// A link that leads out of the root, or in a circle, counts as no file.
pub(super) fn is_absent(error: Errno) -> bool {
    matches!(
        error,
        Errno::NOENT | Errno::NOTDIR | Errno::XDEV | Errno::LOOP | Errno::NAMETOOLONG | Errno::NXIO
    )
}
