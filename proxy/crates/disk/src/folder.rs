//! A folder that one process holds for one origin. One that is refused is left as it was.
//!
//! `awning-KIND.json` gives the format, its version, the origin and the origin's XXH3-64 as `check`. A
//! drive's also has its random `id`, and as `set` a hash of the ids of the drives that it last served with.
//! `awning-KIND.lock` is held with `flock`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;

#[derive(Clone, Copy)]
pub enum Kind {
    Disk,
    State,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {flag} {path:?}: {why}")]
pub struct OpenError {
    flag: &'static str,
    path: PathBuf,
    why: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Manifest {
    format: String,
    version: u64,
    origin: String,
    check: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    set: Option<String>,
}

fn check(origin: &str) -> String {
    format!("{:016x}", awning_core::key_hash(origin.as_bytes()))
}

/// The drives of a disk tier.
#[derive(Clone, Copy)]
pub struct Set {
    pub(crate) id: u64,
    /// If so, one of them may have missed invalidations while the others served without it.
    pub(crate) is_new: bool,
}

impl Set {
    pub fn of(folders: &[Folder]) -> Self {
        let id = folders.iter().fold(0, |id, folder| id ^ awning_core::key_hash(folder.id().as_bytes()));
        Self { id, is_new: folders.iter().any(|folder| folder.manifest.set != Some(format!("{id:016x}"))) }
    }
}

pub struct Folder {
    pub(crate) path: PathBuf,
    /// False if the manifest was missing or damaged, so that the contents may be any origin's.
    pub(crate) is_known: bool,
    kind: Kind,
    manifest: Manifest,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path, kind: Kind, origin: &str) -> Result<Self, OpenError> {
        let format = if matches!(kind, Kind::Disk) { "awning-disk" } else { "awning-state" };
        let refuse = |why: &dyn std::fmt::Display| kind.error(path, why);
        let read = || {
            let text = match fs::read(path.join(format).with_extension("json")) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                text => text.map_err(|error| refuse(&error))?,
            };
            match serde_json::from_slice(&text).unwrap_or_default() {
                Manifest { version, .. } if version > VERSION => Err(refuse(&format_args!(
                    "it has format version {version}, newer than this Awning's {VERSION}; upgrade, or give another folder"
                ))),
                found if found.version == 0 || found.check != check(&found.origin) => Ok(None),
                found if found.origin != origin => Err(refuse(&format_args!(
                    "it belongs to another origin, {:?}; give another folder, or empty this one",
                    found.origin
                ))),
                found => Ok(Some(found)),
            }
        };
        // Once before anything is made, and again under the lock.
        let is_taken =
            |name: &&str| path.join(name).exists() && !path.join(format).with_extension("lock").exists();
        let names: &[&str] =
            if matches!(kind, Kind::Disk) { &["index", "segment-0"] } else { &["logs/policy"] };
        if let (None, Some(name)) = (read()?, names.iter().copied().find(is_taken)) {
            return Err(refuse(&format_args!(
                "it holds a file {name:?} that is not Awning's; give another folder"
            )));
        }
        fs::create_dir_all(path).map_err(|error| refuse(&error))?;
        let lock = File::options().create(true).append(true).open(path.join(format).with_extension("lock"));
        let lock = lock.map_err(|error| refuse(&error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                refuse(&"it is in use by another process, or given twice; stop that, or give another folder")
            }
            TryLockError::Error(error) => refuse(&error),
        })?;
        let found = read()?;
        let (is_known, Manifest { id, set, .. }) = (found.is_some(), found.unwrap_or_default());
        let id = id.or(matches!(kind, Kind::Disk).then(|| format!("{:016x}", fastrand::u64(..))));
        let manifest = Manifest {
            format: format.into(),
            version: VERSION,
            origin: origin.into(),
            check: check(origin),
            id,
            set,
        };
        Ok(Self {
            path: path.canonicalize().map_err(|error| refuse(&error))?,
            is_known,
            kind,
            manifest,
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A drive's, which stays the same wherever it is mounted.
    pub fn id(&self) -> &str {
        self.manifest.id.as_deref().unwrap_or_default()
    }

    /// Says that the contents are this origin's from now on.
    pub(crate) fn claim(&self, set: Option<u64>) -> io::Result<()> {
        let manifest = Manifest { set: set.map(|id| format!("{id:016x}")), ..self.manifest.clone() };
        if self.is_known && manifest.set == self.manifest.set {
            return Ok(());
        }
        let path = self.path.join(&self.manifest.format).with_extension("json");
        replace(&path, |file| writeln!(file, "{}", serde_json::json!(manifest))).map(drop)
    }

    pub(crate) fn error(&self, why: io::Error) -> OpenError {
        self.kind.error(&self.path, &why)
    }
}

impl Kind {
    fn error(self, path: &Path, why: &dyn std::fmt::Display) -> OpenError {
        let flag = if matches!(self, Self::Disk) { "--disk-dir" } else { "--state-dir" };
        OpenError { flag, path: path.to_owned(), why: why.to_string() }
    }
}

/// Replaces a file atomically and durably, and gives it back open.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<File> {
    let draft = path.with_extension("draft");
    let attempt = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        write(&mut file)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path).map(|()| file)
    };
    attempt().inspect_err(|_| _ = fs::remove_file(&draft))
}

/// Removes a file durably, if it is there.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| sync_parent(path)),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
