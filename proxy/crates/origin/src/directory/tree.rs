//! Maps names to files. The kernel resolves every path beneath the root, so no key or symlink leaves it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use awning_core::{Error, Result, is_bucket_name};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::errors::{cannot_hold, failed};
use super::metadata;
use super::stamp::Stamp;
use crate::OpenError;

/// Each bucket's folder for uploads in progress. It is there, and not in the root, because a bucket may
/// be a mount of its own, and a rename cannot cross one.
pub(super) const STAGING: &str = ".awning";
/// The bucket's name, where the root is the one bucket.
pub(super) const ROOT: &str = ".";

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

pub(super) struct Tree {
    root: File,
    path: PathBuf,
    /// Whether the root is itself the one bucket.
    is_one_bucket: bool,
}

impl Tree {
    pub(super) fn open(path: &Path, is_one_bucket: bool) -> Result<Self, OpenError> {
        let unusable = |error: io::Error| {
            let advice = if is_one_bucket {
                "give an existing folder or a URL"
            } else {
                "give --origin an existing directory, s3:// or http(s)://host:port"
            };
            OpenError(format!("cannot open the origin {path:?}: {error}; {advice}"))
        };
        let tree = Self {
            root: File::open(path).map_err(unusable)?,
            path: path.canonicalize().map_err(unusable)?,
            is_one_bucket,
        };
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

    pub(super) fn may_be_bucket(&self, name: &str) -> bool {
        if self.is_one_bucket { name == ROOT } else { is_bucket_name(name) }
    }

    pub(super) fn bucket(&self, name: &str) -> Result<File> {
        let missing = || {
            Error::new(404, "NoSuchBucket", "The specified bucket does not exist.").with("BucketName", name)
        };
        if !self.may_be_bucket(name) {
            return Err(missing());
        }
        self.folder(name).map_err(|error| if is_absent(error) { missing() } else { failed(error) })
    }

    /// A regular file, or the folder that a marker names.
    pub(super) fn object(&self, bucket: &str, key: &str) -> Result<(File, Stamp)> {
        let opened = match check_key(key) {
            Ok(()) if self.may_be_bucket(bucket) => {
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
