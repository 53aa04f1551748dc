//! Writes of files. Bytes go to a staged file, which is synced and then renamed into place, so readers
//! and crashes see the old object or the new one.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use awning_core::{Conditions, Error, Op, Result, Verdict};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, StatusCode};
use rustix::fs::{AtFlags, CWD, Mode, mkdirat, renameat, unlinkat};
use rustix::io::Errno;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;

use super::errors::failed;
use super::read::check_unchanged;
use super::stamp::Stamp;
use super::tree::{STAGING, check_key};
use super::{Directory, metadata};
use crate::xml::{self, Delete};
use crate::{Payload, Request, Response, copy_source};

impl Directory {
    pub(super) fn stage(&self, bucket: &str) -> Result<NamedTempFile> {
        self.tree.bucket(bucket)?;
        let folder = format!("{bucket}/{STAGING}");
        self.make_folders(&folder)?;
        tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(self.tree.path(&folder))
            .map_err(failed)
    }

    /// `PutObject` and `UploadPart`.
    pub(super) async fn upload(self: &Arc<Self>, mut request: Request) -> Result<Response> {
        check_key(&request.key)?;
        let (mut bytes, trailer) = match request.take_body() {
            Payload::Whole(bytes) => (stream::iter([Ok(bytes)]).boxed(), None),
            Payload::Stream { bytes, trailer, .. } => (bytes.into_inner(), trailer),
        };
        let bucket = request.bucket.clone();
        let staged = self.blocking(move |this| this.stage(&bucket)).await?;
        let file = tokio::fs::File::from_std(staged.as_file().try_clone().map_err(failed)?);
        let mut file = tokio::io::BufWriter::with_capacity(256 << 10, file);
        while let Some(chunk) = bytes.try_next().await? {
            file.write_all(&chunk).await.map_err(failed)?;
        }
        file.flush().await.map_err(failed)?;

        let mut checksums = metadata::only(&request.headers, metadata::is_checksum);
        checksums.extend(trailer.and_then(|trailer| Some((trailer.name, trailer.value.get()?.clone()))));
        self.blocking(move |this| {
            let stamp = if request.op == Op::UploadPart {
                this.commit_part(&request, staged)?
            } else {
                let mut headers = metadata::of_request(&request.headers);
                headers.extend(checksums.clone());
                this.commit(&request, staged, &headers)?
            };
            Ok(Response::new(StatusCode::OK, checksums, Bytes::new()).with(ETAG, stamp.etag()))
        })
        .await
    }

    pub(super) fn commit(
        &self,
        request: &Request,
        staged: NamedTempFile,
        headers: &HeaderMap,
    ) -> Result<Stamp> {
        check_key(&request.key)?;
        let path = format!("{}/{}", request.bucket, request.key);
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        if name.is_empty() && Stamp::of_file(staged.as_file())?.size > 0 {
            return Err(Error::new(
                400,
                "InvalidArgument",
                "In a directory origin, a key that ends in / holds no bytes.",
            ));
        }
        metadata::store(staged.as_file(), headers)?;
        staged.as_file().sync_all().map_err(failed)?;

        let turn = self.commit.lock();
        self.check_conditions(request)?;
        let parent = self.make_folders(folder)?;
        let stamp = if name.is_empty() {
            metadata::store(&parent, headers)?;
            Stamp::of_file(&parent)?
        } else {
            renameat(CWD, staged.path(), &parent, name).map_err(failed)?;
            Stamp::of_file(&staged.keep().map_err(|error| failed(error.error))?.0)?
        };
        drop(turn);
        parent.sync_all().map_err(failed)?;
        Ok(stamp)
    }

    fn check_conditions(&self, request: &Request) -> Result<()> {
        let (if_match, if_none_match) = (request.headers.get(IF_MATCH), request.headers.get(IF_NONE_MATCH));
        if if_match.is_none() && if_none_match.is_none() {
            return Ok(());
        }
        let etag = match self.tree.object(&request.bucket, &request.key) {
            Err(error) if error.code() == "NoSuchKey" && if_match.is_none() => return Ok(()),
            found => found?.1.etag(),
        };
        match Conditions::from_headers(&request.headers).evaluate(etag.as_bytes(), None)? {
            Verdict::NotModified => Err(Error::precondition("If-None-Match")),
            _ => Ok(()),
        }
    }

    /// Opens a folder within a bucket, making what is missing of it.
    pub(super) fn make_folders(&self, path: &str) -> Result<File> {
        let (Err(Errno::NOENT), Some((above, name))) = (self.tree.folder(path), path.rsplit_once('/')) else {
            return self.tree.folder(path).map_err(failed);
        };
        let parent = self.make_folders(above)?;
        match mkdirat(&parent, name, Mode::from_raw_mode(0o777)) {
            Ok(()) | Err(Errno::EXIST) => parent.sync_all().map_err(failed)?,
            Err(error) => return Err(failed(error)),
        }
        self.tree.folder(path).map_err(failed)
    }

    /// Opens the source of a copy, and checks the conditions on it.
    pub(super) fn open_source(&self, request: &Request) -> Result<(File, Stamp)> {
        let (source, version) = copy_source(&request.headers)?;
        if version.is_some_and(|version| version != "null") {
            return Err(Error::new(404, "NoSuchVersion", "A directory origin keeps no versions."));
        }
        let (file, stamp) = self.tree.object(source.bucket(), source.key())?;
        let conditions =
            Conditions::from_values(|name| request.headers.get(format!("x-amz-copy-source-{name}")));
        match conditions.evaluate(stamp.etag().as_bytes(), Some(stamp.modified()))? {
            Verdict::NotModified => Err(Error::precondition("x-amz-copy-source-If-None-Match")),
            _ => Ok((file, stamp)),
        }
    }

    pub(super) fn copy(&self, request: &Request) -> Result<Response> {
        let (source, stamp) = self.open_source(request)?;
        let mut headers = metadata::load(&source, &stamp)?;
        let name = copy_source(&request.headers)?.0;
        if request.headers.get("x-amz-metadata-directive").is_some_and(|directive| directive == "REPLACE") {
            headers = metadata::only(&headers, metadata::is_checksum);
            headers.extend(metadata::of_request(&request.headers));
        } else if (name.bucket(), name.key()) == (request.bucket.as_str(), request.key.as_str()) {
            return Err(Error::invalid("A copy of an object onto itself must replace its metadata."));
        }
        let staged = self.stage(&request.bucket)?;
        append(&source, &stamp, 0..stamp.size, &staged)?;
        Ok(copied("CopyObjectResult", &self.commit(request, staged, &headers)?))
    }

    pub(super) fn delete(&self, request: &Request) -> Result<Response> {
        let _turn = self.commit.lock();
        self.check_conditions(request)?;
        self.remove(&request.bucket, &request.key).map(|()| Response::empty(StatusCode::NO_CONTENT))
    }

    pub(super) fn delete_listed(&self, request: &Request) -> Result<Response> {
        let delete = Delete::parse(request.document())?;
        let _turn = self.commit.lock();
        let remove = |object: xml::Keyed| {
            let outcome = self.remove(&request.bucket, &object.key);
            (object.key, outcome)
        };
        Ok(Response::xml(xml::deleted(delete.objects.into_iter().map(remove), delete.quiet)))
    }

    /// Also removes the folders that this leaves empty, since S3 has none.
    fn remove(&self, bucket: &str, key: &str) -> Result<()> {
        let object = match self.tree.object(bucket, key) {
            Err(error) if error.code() == "NoSuchKey" => return Ok(()),
            found => found?.0,
        };
        let path = format!("{bucket}/{key}");
        let (mut folder, name) = path.rsplit_once('/').unwrap_or_default();
        let parent = self.tree.folder(folder).map_err(failed)?;
        if name.is_empty() {
            metadata::remove(&object);
        } else {
            unlinkat(&parent, name, AtFlags::empty()).map_err(failed)?;
        }
        parent.sync_all().map_err(failed)?;
        while let Some((above, _)) = folder.rsplit_once('/')
            && self.tree.folder(folder).is_ok_and(|folder| !metadata::exists(&folder))
            && fs::remove_dir(self.tree.path(folder)).is_ok()
        {
            folder = above;
        }
        Ok(())
    }
}

pub(super) fn append(
    mut source: &File,
    stamp: &Stamp,
    range: Range<u64>,
    target: &NamedTempFile,
) -> Result<()> {
    if !range.is_empty() {
        source.seek(SeekFrom::Start(range.start)).map_err(failed)?;
        io::copy(&mut source.take(range.end - range.start), &mut target.as_file()).map_err(failed)?;
    }
    check_unchanged(source, stamp)
}

pub(super) fn copied(root: &str, stamp: &Stamp) -> Response {
    Response::xml(xml::copied(root, stamp.modified(), &stamp.etag()))
}
