//! The files of one commit.

use awning_core::origin::Listed;
use http::Uri;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::listing::{Found, Listing};

/// As the Hub lists it.
#[derive(Deserialize)]
pub(super) struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    /// Git's hash. That of a large file's contents is hidden while its repository is gated.
    oid: String,
    #[serde(default)]
    size: u64,
}

pub(super) struct File {
    pub(super) path: String,
    pub(super) size: u64,
    pub(super) etag: String,
    /// Where its bytes were last found.
    pub(super) link: Mutex<Option<Uri>>,
}

pub(super) struct Tree {
    /// Sorted by path.
    files: Vec<File>,
    /// The commit's date, in seconds since 1970.
    pub(super) modified: u64,
}

impl Tree {
    pub(super) fn new(entries: Vec<Entry>, modified: u64) -> Self {
        let file = |Entry { path, oid, size, .. }| File {
            path,
            size,
            etag: format!("\"{oid}\""),
            link: Mutex::default(),
        };
        let mut files: Vec<_> = entries.into_iter().filter(|entry| entry.kind == "file").map(file).collect();
        files.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        Self { files, modified }
    }

    pub(super) fn find(&self, path: &str) -> Option<&File> {
        self.files.binary_search_by(|file| file.path.as_str().cmp(path)).ok().map(|at| &self.files[at])
    }

    pub(super) fn list(&self, listing: &Listing<'_>) -> Found {
        let Listing { prefix, delimiter, most, ref after, .. } = *listing;
        let mut rest =
            &self.files[self.files.partition_point(|it| it.path.as_str() < prefix || it.path <= *after)..];
        let mut found = Found::default();
        while let Some(File { path, size, etag, .. }) =
            rest.first().filter(|file| file.path.starts_with(prefix))
        {
            if found.objects.len() + found.common_prefixes.len() == most {
                found.is_truncated = most > 0;
                break;
            }
            let Some(at) = path[prefix.len()..].find(delimiter).filter(|_| !delimiter.is_empty()) else {
                found.objects.push(Listed {
                    key: path.clone(),
                    size: *size,
                    etag: etag.clone(),
                    modified: Some(self.modified),
                });
                rest = &rest[1..];
                continue;
            };
            let common = &path[..prefix.len() + at + delimiter.len()];
            if common > after.as_str() {
                found.common_prefixes.push(common.to_owned());
            }
            rest = &rest[rest.partition_point(|file| file.path.starts_with(common))..];
        }
        found
    }
}
