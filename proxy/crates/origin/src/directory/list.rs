//! Listings. Sorting each folder with a slash after its subfolders' names makes a depth-first walk give
//! keys in byte order, so a page reads only the folders that it crosses.

use std::fs::{self, File};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use awning_core::origin::Listed;
use awning_core::{Error, MAX_KEY, Result};
use rustix::fs::{Dir, FileType};

use super::errors::failed;
use super::stamp::Stamp;
use super::tree::{STAGING, is_absent};
use super::{Directory, metadata};
use crate::listing::{Found, Listing};
use crate::{Request, Response};

/// The last folder with this many names stays sorted, or paging through it would be quadratic.
const LARGE_FOLDER: usize = 4096;
/// A folder that changed more recently could change again within the same tick of the file clock.
const SETTLED: Duration = Duration::from_millis(100);

struct Walk<'a> {
    directory: &'a Directory,
    bucket: &'a str,
    prefix: &'a str,
    delimiter: &'a str,
    after: &'a str,
    /// One more than a page, to tell whether another follows.
    limit: usize,
    /// Keys with their stamps, and common prefixes without.
    found: Vec<(String, Option<Stamp>)>,
    /// The common prefix whose keys are being passed over.
    skipping: Option<String>,
    /// The inodes of the folders above, since links can form a circle.
    above: Vec<u64>,
}

impl Walk<'_> {
    fn is_done_with(&self, path: &str) -> bool {
        self.found.len() >= self.limit || self.skipping.as_ref().is_some_and(|group| path.starts_with(group))
    }

    /// `path` is empty, or ends in a slash.
    fn folder(&mut self, path: &str) -> Result<()> {
        let folder = match self.directory.tree.folder(&format!("{}/{path}", self.bucket)) {
            Err(error) if is_absent(error) => return Ok(()),
            opened => opened.map_err(failed)?,
        };
        let stamp = Stamp::of_file(&folder)?;
        if self.above.contains(&stamp.inode) {
            return Ok(());
        }
        if !path.is_empty() && path.starts_with(self.prefix) && path > self.after && metadata::exists(&folder)
        {
            self.key(path, || Some(stamp));
        }
        self.above.push(stamp.inode);
        let names = self.directory.sorted_names(&format!("{}/{path}", self.bucket), &folder, stamp)?;
        let start = self.after.max(self.prefix).strip_prefix(path).unwrap_or("");
        // One before the first name at or past the start, since the start may lie within that folder.
        for name in &names[names.partition_point(|name| name.as_str() < start).saturating_sub(1)..] {
            let key = format!("{path}{name}");
            let under_prefix = key.starts_with(self.prefix);
            if self.is_done_with(path) || (!under_prefix && key.as_str() > self.prefix) {
                break;
            }
            if self.is_done_with(&key) || key.len() > MAX_KEY || key.strip_suffix('/') == Some(STAGING) {
                continue;
            }
            if name.ends_with('/') {
                let reaches_start = key.as_str() > self.after || self.after.starts_with(&key);
                if reaches_start && (under_prefix || self.prefix.starts_with(&key)) {
                    self.folder(&key)?;
                }
            } else if under_prefix && key.as_str() > self.after {
                let (tree, bucket) = (&self.directory.tree, self.bucket);
                self.key(&key, || {
                    match fs::symlink_metadata(tree.path(&format!("{bucket}/{key}"))).ok()? {
                        file if file.is_file() => Some(Stamp::of(&file)),
                        _ => tree.object(bucket, &key).ok().map(|(_, stamp)| stamp),
                    }
                });
            }
        }
        self.above.pop();
        Ok(())
    }

    fn key(&mut self, key: &str, stamp: impl FnOnce() -> Option<Stamp>) {
        let Some(stamp) = stamp() else { return };
        match key[self.prefix.len()..].find(self.delimiter).filter(|_| !self.delimiter.is_empty()) {
            None => self.found.push((key.to_owned(), Some(stamp))),
            Some(at) => {
                let group = &key[..self.prefix.len() + at + self.delimiter.len()];
                if group > self.after {
                    self.found.push((group.to_owned(), None));
                }
                self.skipping = Some(group.to_owned());
            }
        }
    }
}

impl Directory {
    fn sorted_names(&self, path: &str, folder: &File, stamp: Stamp) -> Result<Arc<Vec<String>>> {
        if let Some((_, names)) = self.large_folder.lock().as_ref().filter(|(then, _)| *then == stamp) {
            return Ok(names.clone());
        }
        let settled = UNIX_EPOCH
            .elapsed()
            .is_ok_and(|now| now.saturating_sub(SETTLED).as_nanos() as i128 > stamp.changed);
        let mut names = Vec::new();
        for entry in Dir::read_from(folder).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            // A name that is not UTF-8 cannot be a key.
            let Some(name) = entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | ".."))
            else {
                continue;
            };
            let is_folder = match entry.file_type() {
                FileType::Symlink | FileType::Unknown => self.tree.folder(&format!("{path}{name}")).is_ok(),
                kind => kind == FileType::Directory,
            };
            names.push(if is_folder { format!("{name}/") } else { name.to_owned() });
        }
        names.sort_unstable();
        let names = Arc::new(names);
        if settled && names.len() >= LARGE_FOLDER {
            *self.large_folder.lock() = Some((stamp, names.clone()));
        }
        Ok(names)
    }

    pub(super) fn list(&self, request: &Request) -> Result<Response> {
        let listing = Listing::of(request)?;
        let Listing { prefix, delimiter, most, ref after, store_token: None, .. } = listing else {
            return Err(Error::new(400, "InvalidArgument", "The continuation token is not valid."));
        };
        let mut walk = Walk {
            directory: self,
            bucket: &request.bucket,
            prefix,
            delimiter,
            after,
            limit: if most == 0 { 0 } else { most + 1 },
            found: Vec::new(),
            skipping: None,
            above: Vec::new(),
        };
        walk.folder("")?;
        let mut found = Found { is_truncated: walk.found.len() > most, ..Found::default() };
        for (key, stamp) in walk.found.into_iter().take(most) {
            match stamp {
                Some(it) => found.objects.push(Listed {
                    key,
                    size: it.size,
                    etag: it.etag(),
                    modified: Some(it.modified()),
                }),
                None => found.common_prefixes.push(key),
            }
        }
        Ok(listing.reply(&found))
    }
}

#[test]
fn a_walk_agrees_with_a_sorted_list_of_keys() {
    let (root, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut text = |most: usize| {
        (0..rng.usize(..=most)).map(|_| rng.choice(['a', '-', '/', '0']).unwrap()).collect::<String>()
    };
    let mut keys = std::collections::BTreeSet::new();
    for key in std::iter::repeat_with(|| text(7)).take(600).filter(|key| super::tree::check_key(key).is_ok())
    {
        let path = root.path().join("b").join(&key);
        if key.len() > 2 && fs::create_dir_all(path.parent().unwrap()).is_ok() && fs::write(path, "").is_ok()
        {
            keys.insert(key);
        }
    }
    let directory = Directory::open(root.path()).unwrap();
    for _ in 0..2000 {
        let (prefix, delimiter, after) = (&text(2), &text(1), &text(4));
        let group = |key: &String| match key[prefix.len()..]
            .find(delimiter.as_str())
            .filter(|_| !delimiter.is_empty())
        {
            Some(at) => key[..prefix.len() + at + 1].to_owned(),
            None => key.clone(),
        };
        let mut expected: Vec<_> =
            keys.iter().filter(|key| key.starts_with(prefix)).map(group).filter(|it| it > after).collect();
        expected.dedup();
        expected.truncate(9);
        let (found, skipping, above) = Default::default();
        let mut walk = Walk {
            directory: &directory,
            bucket: "b",
            prefix,
            delimiter,
            after,
            limit: 9,
            found,
            skipping,
            above,
        };
        walk.folder("").unwrap();
        assert_eq!(
            walk.found.into_iter().map(|it| it.0).collect::<Vec<_>>(),
            expected,
            "{prefix} {delimiter} {after}"
        );
    }
}
