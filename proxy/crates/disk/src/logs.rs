//! The logs of `--state-dir`: a file in `logs` for each, made of frames whose seed is 0.
//!
//! A log is replaced atomically or appended to, and each call returns once that is durable.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use bytes::Bytes;

use crate::{Folder, OpenError, folder, frames};

pub struct Logs {
    path: PathBuf,
    _folder: Folder,
}

impl Logs {
    pub fn open(folder: Folder) -> Result<Self, OpenError> {
        let path = folder.path.join("logs");
        if !folder.is_known && path.exists() {
            tracing::warn!(
                ?path,
                "the state's manifest is missing or damaged; taking the state to be this origin's"
            );
        }
        fs::create_dir_all(&path).and_then(|()| folder.claim(None)).map_err(|error| folder.error(error))?;
        Ok(Self { path, _folder: folder })
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        let names =
            fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.retain(|name| !name.contains('.'));
        Ok(names)
    }

    /// The frames before any damage. Replace the log before appending to it.
    pub fn read(&self, name: &str) -> io::Result<Vec<Bytes>> {
        let (mut rest, mut found) = (Bytes::from(fs::read(self.path.join(name))?), Vec::new());
        while let Some(length) = frames::payload(&rest, 0).map(<[u8]>::len) {
            found.push(rest.split_to(frames::HEAD + length).slice(frames::HEAD..));
        }
        if !rest.is_empty() {
            tracing::warn!(path = ?self.path.join(name), bytes = rest.len(), "the end of a log is torn or damaged");
        }
        Ok(found)
    }

    pub fn replace(&self, name: &str, payloads: &[Bytes]) -> io::Result<()> {
        folder::replace(&self.path.join(name), |file| write(file, payloads)).map(drop)
    }

    /// After a failure the log may end in a torn frame, and must be replaced.
    pub fn append(&self, name: &str, payloads: &[Bytes]) -> io::Result<()> {
        let mut file = File::options().append(true).open(self.path.join(name))?;
        write(&mut file, payloads).and_then(|()| file.sync_data())
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        folder::remove(&self.path.join(name))
    }

    /// Keeps a log that cannot be used, out of the way. Gives its new path.
    pub fn set_aside(&self, name: &str) -> io::Result<PathBuf> {
        let aside = self.path.join(name).with_extension("damaged");
        fs::rename(self.path.join(name), &aside).map(|()| aside)
    }
}

fn write(file: &mut File, payloads: &[Bytes]) -> io::Result<()> {
    payloads.iter().try_for_each(|it| file.write_all(&frames::head(it, 0)).and_then(|()| file.write_all(it)))
}
