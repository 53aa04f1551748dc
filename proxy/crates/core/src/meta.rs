//! An object's size and headers, packed into a few bytes that are cached beside its data.
//!
//! The disk tier stores it, so the layout and the order of the two tables are a format: the size, the date
//! plus one (0 for none), the ETag, and then each header. That is a byte below 128 for a name in `COMMON`
//! and then the value, 128 and up for a whole `Content-Type` in `TYPES`, or 255, the name and the value.
//! Numbers are LEB128, and each text has its length before it.

use http::header::{self, ETAG, LAST_MODIFIED};
use http::{HeaderMap, HeaderName};

use crate::conditions::seconds;

static COMMON: [HeaderName; 13] = [
    header::CONTENT_TYPE,
    header::CONTENT_ENCODING,
    header::CONTENT_LANGUAGE,
    header::CONTENT_DISPOSITION,
    header::CACHE_CONTROL,
    header::EXPIRES,
    HeaderName::from_static("x-amz-checksum-crc32"),
    HeaderName::from_static("x-amz-checksum-crc32c"),
    HeaderName::from_static("x-amz-checksum-crc64nvme"),
    HeaderName::from_static("x-amz-checksum-type"),
    HeaderName::from_static("x-amz-server-side-encryption"),
    HeaderName::from_static("x-amz-storage-class"),
    HeaderName::from_static("x-amz-version-id"),
];
const TYPES: [&str; 6] = [
    "application/octet-stream",
    "binary/octet-stream",
    "image/jpeg",
    "image/png",
    "application/json",
    "text/plain",
];
const FIRST_TYPE: u8 = 128;
const NAMED: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub struct Meta<'a> {
    pub size: u64,
    /// Seconds since 1970.
    pub modified: Option<u64>,
    /// As the origin sent it, with its quotes. Empty if it sent none.
    pub etag: &'a [u8],
    headers: &'a [u8],
}

impl<'a> Meta<'a> {
    /// Whether a response header belongs to the object, and not to one exchange.
    pub fn describes_object(name: &HeaderName) -> bool {
        let amz = name.as_str().strip_prefix("x-amz-");
        COMMON.contains(name)
            || amz.is_some_and(|rest| !matches!(rest, "request-id" | "id-2" | "request-charged"))
    }

    pub fn pack(size: u64, headers: &HeaderMap) -> Vec<u8> {
        fn number(packed: &mut Vec<u8>, mut number: u64) {
            while number >= 0x80 {
                packed.push(number as u8 | 0x80);
                number >>= 7;
            }
            packed.push(number as u8);
        }
        fn text(packed: &mut Vec<u8>, text: &[u8]) {
            number(packed, text.len() as u64);
            packed.extend(text);
        }
        let mut packed = Vec::with_capacity(128);
        number(&mut packed, size);
        number(&mut packed, headers.get(LAST_MODIFIED).and_then(seconds).map_or(0, |date| date + 1));
        text(&mut packed, headers.get(ETAG).map_or(&[], |etag| etag.as_bytes()));
        for (name, value) in headers.iter().filter(|(name, _)| Self::describes_object(name)) {
            if let Some(code) = TYPES.iter().position(|kind| name == header::CONTENT_TYPE && value == kind) {
                packed.push(FIRST_TYPE + code as u8);
                continue;
            }
            match COMMON.iter().position(|common| common == name) {
                Some(code) => packed.push(code as u8),
                None => {
                    packed.push(NAMED);
                    text(&mut packed, name.as_str().as_bytes());
                }
            }
            text(&mut packed, value.as_bytes());
        }
        packed
    }

    /// Reads what [`pack`](Self::pack) wrote. No bytes at all read as an empty object.
    #[inline]
    pub fn unpack(mut packed: &'a [u8]) -> Self {
        let mut number = || take_number(&mut packed).unwrap_or(0);
        let (size, modified) = (number(), number().checked_sub(1));
        Self { size, modified, etag: take_text(&mut packed).unwrap_or_default(), headers: packed }
    }

    /// The headers other than size, date and ETag.
    pub fn headers(&self) -> impl Iterator<Item = (HeaderName, &'a [u8])> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            let name = match *rest.split_off_first()? {
                NAMED => HeaderName::from_bytes(take_text(&mut rest)?).ok()?,
                code @ FIRST_TYPE.. => {
                    return Some((
                        header::CONTENT_TYPE,
                        TYPES.get(usize::from(code - FIRST_TYPE))?.as_bytes(),
                    ));
                }
                code => COMMON.get(usize::from(code))?.clone(),
            };
            Some((name, take_text(&mut rest)?))
        })
    }

    /// Whether a reply or a listing shows this very version. A copy onto itself can change an object's
    /// headers and keep its ETag, so the date counts too where there is one.
    pub fn is_version(&self, etag: &[u8], modified: Option<u64>) -> bool {
        crate::same_etag(self.etag, etag) && (modified.is_none() || modified == self.modified)
    }
}

#[inline]
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    Some(
        bytes.split_off(..=last)?.iter().rev().fold(0, |number, byte| (number << 7) | u64::from(byte & 0x7f)),
    )
}

#[inline]
fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_number(bytes)?.try_into().ok()?;
    bytes.split_off(..length)
}

#[test]
fn packing_keeps_the_headers_of_the_object_and_drops_those_of_the_exchange() {
    let headers = [
        ("etag", "\"e\""),
        ("last-modified", "Thu, 01 Jan 1970 00:00:00 GMT"),
        ("content-type", "image/png"),
        ("x-amz-meta-label", "7"),
        ("x-amz-request-id", "1"),
        ("server", "other"),
    ];
    let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let packed = Meta::pack(5 << 40, &headers.collect());
    let meta = Meta::unpack(&packed);
    assert_eq!((meta.size, meta.modified, meta.etag), (5 << 40, Some(0), &b"\"e\""[..]));
    let kept: Vec<_> =
        meta.headers().map(|(name, value)| format!("{name}={}", value.escape_ascii())).collect();
    assert_eq!(kept, ["content-type=image/png", "x-amz-meta-label=7"]);
}
