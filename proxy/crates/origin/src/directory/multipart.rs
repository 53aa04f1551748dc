//! Multipart uploads. Each is a folder `BUCKET/.awning/ID`, holding a file per part and the file `upload`:
//! a metadata record whose first line ends in the encoded key.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use awning_core::{Error, Result, encode_path, same_etag};
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use tempfile::NamedTempFile;

use super::errors::failed;
use super::stamp::Stamp;
use super::tree::{STAGING, check_key};
use super::write::{append, copied};
use super::{Directory, metadata};
use crate::xml::{self, Writer};
use crate::{Request, Response};

const RECORD: &str = "upload";
const SMALLEST_PART: u64 = 5 << 20;

struct Upload {
    folder: PathBuf,
    key: String,
    headers: HeaderMap,
}

impl Directory {
    fn find_upload(&self, bucket: &str, id: &str) -> Option<Upload> {
        let id = Some(id).filter(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        let folder = self.tree.path(&format!("{bucket}/{STAGING}/{id}"));
        let (key, headers) = metadata::decode(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        Some(Upload { folder, key: percent_decode_str(&key).decode_utf8_lossy().into_owned(), headers })
    }

    fn upload_of(&self, request: &Request) -> Result<Upload> {
        let upload = self.find_upload(&request.bucket, request.param("uploadId").unwrap_or_default());
        upload.filter(|upload| upload.key == request.key).ok_or_else(|| {
            Error::new(
                404,
                "NoSuchUpload",
                "The upload does not exist. It may have been completed or aborted.",
            )
        })
    }

    pub(super) fn begin_upload(&self, request: &Request) -> Result<Response> {
        check_key(&request.key)?;
        let (id, mut record) = (format!("{:032x}", fastrand::u128(..)), self.stage(&request.bucket)?);
        let folder = format!("{}/{STAGING}/{id}", request.bucket);
        let text =
            metadata::encode(&encode_path(&request.key).to_string(), &metadata::of_request(&request.headers));
        record.write_all(&text).map_err(failed)?;
        self.make_folders(&folder)?;
        keep(record, self.tree.path(&folder).join(RECORD))?;
        Ok(Response::xml(Writer::document("InitiateMultipartUploadResult", |xml| {
            xml.text("Bucket", &request.bucket).text("Key", &request.key).text("UploadId", id);
        })))
    }

    pub(super) fn commit_part(&self, request: &Request, staged: NamedTempFile) -> Result<Stamp> {
        let number = request.part_number()?;
        keep(staged, self.upload_of(request)?.folder.join(number.to_string()))
    }

    pub(super) fn copy_part(&self, request: &Request) -> Result<Response> {
        let (source, stamp) = self.open_source(request)?;
        let range = request.copy_source_range(stamp.size)?;
        let staged = self.stage(&request.bucket)?;
        append(&source, &stamp, range, &staged)?;
        Ok(copied("CopyPartResult", &self.commit_part(request, staged)?))
    }

    pub(super) fn complete_upload(&self, request: &Request) -> Result<Response> {
        let (upload, parts) = (self.upload_of(request)?, xml::parts(request.document())?);
        let staged = self.stage(&request.bucket)?;
        for (at, xml::Part { number, etag }) in parts.iter().enumerate() {
            let invalid =
                || Error::new(400, "InvalidPart", format!("Part {number} is missing, or has another ETag."));
            let file = File::open(upload.folder.join(number.to_string())).map_err(|_| invalid())?;
            let stamp = Stamp::of_file(&file)?;
            if !same_etag(stamp.etag().as_bytes(), etag.as_bytes()) {
                return Err(invalid());
            }
            if stamp.size < SMALLEST_PART && at + 1 < parts.len() {
                return Err(Error::new(
                    400,
                    "EntityTooSmall",
                    format!("Part {number} is under 5 MiB, and not the last."),
                ));
            }
            append(&file, &stamp, 0..stamp.size, &staged)?;
        }
        let stamp = self.commit(request, staged, &upload.headers)?;
        let _ = fs::remove_dir_all(&upload.folder);
        Ok(Response::xml(Writer::document("CompleteMultipartUploadResult", |xml| {
            xml.text("Location", format_args!("/{}/{}", request.bucket, encode_path(&request.key)));
            xml.text("Bucket", &request.bucket).text("Key", &request.key).text("ETag", stamp.etag());
        })))
    }

    pub(super) fn abort_upload(&self, request: &Request) -> Result<Response> {
        fs::remove_dir_all(self.upload_of(request)?.folder).map_err(failed)?;
        Ok(Response::empty(StatusCode::NO_CONTENT))
    }

    pub(super) fn list_parts(&self, request: &Request) -> Result<Response> {
        let number = |name: &str| request.param(name).and_then(|text| text.parse::<usize>().ok());
        let (after, most) =
            (number("part-number-marker").unwrap_or(0), number("max-parts").unwrap_or(1000).min(1000));
        let numbered = children(self.upload_of(request)?.folder)
            .filter_map(|(name, stamp)| Some((name.parse().ok()?, stamp)));
        let mut parts: Vec<(usize, Stamp)> = numbered.filter(|&(number, _)| number > after).collect();
        parts.sort_unstable_by_key(|&(number, _)| number);
        Ok(Response::xml(Writer::document("ListPartsResult", |xml| {
            xml.text("Bucket", &request.bucket).text("Key", &request.key);
            xml.text("UploadId", request.param("uploadId").unwrap_or_default())
                .text("IsTruncated", parts.len() > most);
            parts.truncate(most);
            xml.text("MaxParts", most)
                .text("NextPartNumberMarker", parts.last().map_or(after, |part| part.0));
            for (number, stamp) in parts {
                xml.group("Part", |xml| {
                    xml.text("PartNumber", number).text("ETag", stamp.etag()).text("Size", stamp.size);
                    xml.date("LastModified", stamp.modified());
                });
            }
        })))
    }

    /// All of them in one page.
    pub(super) fn list_uploads(&self, request: &Request) -> Result<Response> {
        let found =
            children(self.tree.path(&format!("{}/{STAGING}", request.bucket))).filter_map(|(id, stamp)| {
                Some((self.find_upload(&request.bucket, &id)?.key, id, stamp.modified()))
            });
        let mut uploads: Vec<_> =
            found.filter(|(key, ..)| key.starts_with(request.param("prefix").unwrap_or(""))).collect();
        uploads.sort_unstable();
        Ok(Response::xml(Writer::document("ListMultipartUploadsResult", |xml| {
            xml.text("Bucket", &request.bucket).text("IsTruncated", false);
            for (key, id, modified) in uploads {
                xml.group("Upload", |xml| {
                    _ = xml.text("Key", key).text("UploadId", id).date("Initiated", modified)
                });
            }
        })))
    }
}

fn keep(staged: NamedTempFile, path: PathBuf) -> Result<Stamp> {
    staged.as_file().sync_all().map_err(failed)?;
    Stamp::of_file(&staged.persist(path).map_err(|error| failed(error.error))?)
}

pub(super) fn children(folder: PathBuf) -> impl Iterator<Item = (String, Stamp)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, Stamp::of(&entry.metadata().ok()?))))
}
