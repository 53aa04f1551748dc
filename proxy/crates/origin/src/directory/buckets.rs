//! The root's subfolders as buckets.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use awning_core::{Error, Result, is_bucket_name};
use http::StatusCode;

use super::errors::failed;
use super::metadata;
use super::multipart::children;
use super::tree::{STAGING, Tree};
use crate::xml::Writer;
use crate::{Request, Response};

impl Tree {
    pub(super) fn list_buckets(&self, request: &Request) -> Result<Response> {
        let wanted =
            |name: &str| name.starts_with(request.param("prefix").unwrap_or("")) && self.bucket(name).is_ok();
        let mut buckets: Vec<_> = children(self.path("")).filter(|(name, _)| wanted(name)).collect();
        buckets.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(Response::xml(Writer::document("ListAllMyBucketsResult", |xml| {
            xml.group("Owner", |xml| _ = xml.text("ID", "awning").text("DisplayName", "awning"));
            xml.group("Buckets", |xml| {
                for (name, stamp) in buckets {
                    xml.group("Bucket", |xml| {
                        _ = xml.text("Name", name).date("CreationDate", stamp.modified())
                    });
                }
            });
        })))
    }

    pub(super) fn create_bucket(&self, name: &str) -> Result<Response> {
        if !is_bucket_name(name) {
            return Err(Error::new(400, "InvalidBucketName", "The specified bucket is not valid."));
        }
        match fs::create_dir(self.path(name)) {
            Ok(()) => Ok(Response::empty(StatusCode::OK).with(http::header::LOCATION, format!("/{name}"))),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(Error::new(409, "BucketAlreadyOwnedByYou", "The bucket exists already.")
                    .with("BucketName", name))
            }
            Err(error) => Err(failed(error)),
        }
    }

    /// The caller holds the lock on commits.
    pub(super) fn delete_bucket(&self, name: &str) -> Result<Response> {
        let path = self.path(name);
        if !holds_only_bare_folders(&path, STAGING) {
            return Err(Error::new(409, "BucketNotEmpty", "The bucket you tried to delete is not empty.")
                .with("BucketName", name));
        }
        let _ = fs::remove_dir_all(path.join(STAGING));
        remove_empty(&path).map_err(failed)?;
        Ok(Response::empty(StatusCode::NO_CONTENT))
    }
}

fn holds_only_bare_folders(folder: &Path, except: &str) -> bool {
    let is_bare = |entry: fs::DirEntry| {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        let is_unmarked = || fs::File::open(entry.path()).is_ok_and(|folder| !metadata::exists(&folder));
        entry.file_name() == except
            || (is_folder && is_unmarked() && holds_only_bare_folders(&entry.path(), ""))
    };
    fs::read_dir(folder).is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(is_bare)))
}

/// Fails, and deletes no file, if another program has just added one.
fn remove_empty(folder: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}
