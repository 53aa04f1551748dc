//! An object's headers, kept in an extended attribute so that one rename replaces bytes and headers.
//!
//! Version 1 of the record is a line `awning-metadata 1 SIZE MTIME_NS`, then a line `name: value` for each
//! header. Checksums count only while the file still has that size and time, since other programs may
//! change it in place.

use std::fs::File;

use awning_core::{Error, Meta, Result};
use http::{HeaderMap, HeaderName, HeaderValue};
use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

use super::errors::failed;
use super::stamp::Stamp;

const ATTRIBUTE: &str = "user.awning";
const FORMAT: &str = "awning-metadata 1 ";
const MAX_RECORD: usize = 8192;

pub(super) fn is_checksum(name: &HeaderName) -> bool {
    name.as_str()
        .strip_prefix("x-amz-checksum-")
        .is_some_and(|it| it.starts_with("crc") || it.starts_with("sha"))
}

pub(super) fn only(headers: &HeaderMap, keep: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    headers.iter().filter(|(name, _)| keep(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The headers of a request that are kept with its object, checksums aside.
pub(super) fn of_request(headers: &HeaderMap) -> HeaderMap {
    only(headers, |name| match name.as_str().strip_prefix("x-amz-") {
        Some(rest) => rest.starts_with("meta-"),
        None => Meta::describes_object(name),
    })
}

pub(super) fn encode(subject: &str, headers: &HeaderMap) -> Vec<u8> {
    let mut record = format!("{FORMAT}{subject}\n").into_bytes();
    for (name, value) in headers {
        record.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"].concat());
    }
    record
}

/// The rest of the first line, and the headers.
pub(super) fn decode(record: &[u8]) -> Result<(String, HeaderMap)> {
    let mut lines = record.split(|&byte| byte == b'\n');
    let Some(subject) = lines.next().and_then(|line| line.strip_prefix(FORMAT.as_bytes())) else {
        return Err(Error::not_implemented(
            "The object's metadata has a format that this Awning does not know.",
        ));
    };
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value.get(2..)?).ok()?))
    };
    Ok((String::from_utf8_lossy(subject).into_owned(), lines.filter_map(header).collect()))
}

fn subject(stamp: &Stamp) -> String {
    format!("{} {}", stamp.size, stamp.written)
}

pub(super) fn exists(file: &File) -> bool {
    fgetxattr(file, ATTRIBUTE, &mut [0u8; 0][..]).is_ok()
}

pub(super) fn remove(file: &File) {
    let _ = fremovexattr(file, ATTRIBUTE);
}

pub(super) fn load(file: &File, stamp: &Stamp) -> Result<HeaderMap> {
    let mut record = [std::mem::MaybeUninit::uninit(); MAX_RECORD];
    let (stored_for, headers) = match fgetxattr(file, ATTRIBUTE, &mut record) {
        Ok((record, _)) => decode(record)?,
        Err(Errno::NODATA | Errno::NOTSUP) => return Ok(HeaderMap::new()),
        Err(error) => return Err(failed(error)),
    };
    Ok(if stored_for == subject(stamp) { headers } else { only(&headers, |name| !is_checksum(name)) })
}

/// Call it after the last byte is written.
pub(super) fn store(file: &File, headers: &HeaderMap) -> Result<()> {
    let record = encode(&subject(&Stamp::of_file(file)?), headers);
    let stored = if record.len() > MAX_RECORD {
        Err(Errno::TOOBIG)
    } else {
        fsetxattr(file, ATTRIBUTE, &record, XattrFlags::empty())
    };
    // Clients add these unasked, so their loss must not fail every upload.
    let is_incidental = |name: &HeaderName| is_checksum(name) || name == http::header::CONTENT_TYPE;
    match stored {
        Err(Errno::NOTSUP) if headers.keys().all(is_incidental) => Ok(()),
        Err(Errno::NOTSUP) => {
            Err(Error::not_implemented("The origin's file system has no extended attributes for metadata."))
        }
        Err(Errno::TOOBIG | Errno::RANGE | Errno::NOSPC) if record.len() > 2048 => Err(Error::new(
            400,
            "MetadataTooLarge",
            "The metadata is larger than the origin's file system can keep.",
        )),
        other => other.map_err(failed),
    }
}

#[test]
fn version_1_records_open_and_later_ones_are_refused() {
    let record = b"awning-metadata 1 3 100\ncontent-type: image/png\nx-amz-meta-note: a: b\n";
    let (subject, headers) = decode(record).unwrap();
    assert_eq!((subject.as_str(), headers["x-amz-meta-note"].as_bytes()), ("3 100", &b"a: b"[..]));
    assert_eq!(encode(&subject, &headers), record);
    assert!(decode(b"awning-metadata 2 3 100\n").is_err());
}
