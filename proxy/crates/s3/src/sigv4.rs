//! Signature Version 4 for the hit path and for signed chunks.
//!
//! Deriving a signing key takes four HMACs, and a client uses one key all day. So each thread keeps the
//! keys that have signed a valid request, and a hit costs one hash and one HMAC.

use std::cell::RefCell;

use hex_simd::{AsOut, AsciiCase};
use hmac::{Hmac, KeyInit, Mac};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::access::{Access, Key};
use crate::hit::Head;

pub(crate) const CONTENT_SHA256: HeaderName = HeaderName::from_static("x-amz-content-sha256");
const EMPTY_SHA256: &[u8] = b"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
/// The same as S3's, and s3s's.
const MAX_SKEW_SECONDS: u64 = 900;
const KEYS_KEPT: usize = 16;

type SigningKey = Hmac<Sha256>;

pub(crate) struct Authorization<'a> {
    /// `ACCESS_KEY/SCOPE`.
    credential: &'a str,
    pub(crate) signed_headers: &'a str,
    signature: &'a str,
}

impl<'a> Authorization<'a> {
    pub(crate) fn of(headers: &'a HeaderMap) -> Option<Self> {
        Self::parse(headers.get(AUTHORIZATION)?.to_str().ok()?)
    }

    fn parse(header: &'a str) -> Option<Self> {
        let rest = header.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let mut fields = rest.split(',').map(str::trim_ascii);
        let mut field = |name| fields.next()?.strip_prefix(name);
        let found = Self {
            credential: field("Credential=")?,
            signed_headers: field("SignedHeaders=")?,
            signature: field("Signature=")?,
        };
        (fields.next().is_none() && found.credential.ends_with("/s3/aws4_request")).then_some(found)
    }

    fn access_key_and_scope(&self) -> (&'a str, &'a str) {
        self.credential.split_once('/').unwrap_or_default()
    }

    fn signing_key(&self, secret: &str) -> Option<SigningKey> {
        let first = SigningKey::new_from_slice(format!("AWS4{secret}").as_bytes()).ok()?;
        let derive = |key: SigningKey, part| {
            SigningKey::new_from_slice(&key.chain_update(part).finalize().into_bytes()).ok()
        };
        self.access_key_and_scope().1.split('/').try_fold(first, derive)
    }
}

fn hex(digest: &[u8]) -> [u8; 64] {
    let mut text = [0; 64];
    let _ = hex_simd::encode(digest, text.as_mut_slice().as_out(), AsciiCase::Lower);
    text
}

fn sign(key: &SigningKey, lines: &[&[u8]]) -> [u8; 64] {
    let mut mac = key.clone();
    for (at, line) in lines.iter().enumerate() {
        mac.update(&b"\n"[..at.min(1)]);
        mac.update(line);
    }
    hex(&mac.finalize().into_bytes())
}

/// Reads `20260102T030405Z`.
fn seconds(date: &str) -> Option<i64> {
    let field =
        |at: std::ops::Range<usize>| date.get(at).filter(|it| !it.starts_with('+'))?.parse::<u8>().ok();
    let year = i32::from(field(0..2)?) * 100 + i32::from(field(2..4)?);
    let day = time::Date::from_calendar_date(year, field(4..6)?.try_into().ok()?, field(6..8)?).ok()?;
    let moment = day.with_hms(field(9..11)?, field(11..13)?, field(13..15)?).ok()?;
    (date.get(8..9) == Some("T") && date.get(15..) == Some("Z")).then(|| moment.assume_utc().unix_timestamp())
}

/// An unsigned header of this kind could be added to a request on its way.
pub(crate) fn unsigned_header<'a>(names: impl Iterator<Item = &'a str>, signed: &str) -> Option<&'a str> {
    let mut must_be_signed =
        names.filter(|name| name.starts_with("x-amz-") && *name != "x-amz-content-sha256");
    must_be_signed
        .find(|name| !signed.as_bytes().split(|&byte| byte == b';').any(|other| other == name.as_bytes()))
}

/// The key that signed a request without a body, if all of it is in the usual form and valid.
pub(crate) fn verify<'a>(access: &'a Access, request: &Head<'_>) -> Option<&'a Key> {
    thread_local! {
        static KEYS: RefCell<Vec<(String, SigningKey)>> = const { RefCell::new(Vec::new()) };
    }
    let authorization = Authorization::parse(request.only("authorization")?)?;
    let (access_key, scope) = authorization.access_key_and_scope();
    let (key, date, payload) =
        (access.key(access_key)?, request.only("x-amz-date")?, request.only("x-amz-content-sha256")?);
    let is_timely = seconds(date)?.abs_diff(awning_numa::coarse_seconds() as i64) < MAX_SKEW_SECONDS;
    let has_no_body = payload.as_bytes() == EMPTY_SHA256 || payload == "UNSIGNED-PAYLOAD";
    if !is_timely
        || !has_no_body
        || !scope.starts_with(date.get(..8)?)
        || unsigned_header(request.headers().map(|(name, _)| name), authorization.signed_headers).is_some()
    {
        return None;
    }

    let mut canonical = smallvec::SmallVec::<[u8; 1024]>::new();
    let mut line = |parts: &[&str]| {
        parts.iter().for_each(|part| canonical.extend_from_slice(part.as_bytes()));
        canonical.push(b'\n');
    };
    line(&[request.method, "\n", request.path, "\n", request.query]);
    for name in authorization.signed_headers.split(';') {
        line(&[name, ":", request.only(name)?]);
    }
    line(&["\n", authorization.signed_headers]);
    canonical.extend_from_slice(payload.as_bytes());
    let canonical = hex(&Sha256::digest(canonical));

    let is_signed_by = |signing_key: &SigningKey| {
        let expected =
            sign(signing_key, &[b"AWS4-HMAC-SHA256", date.as_bytes(), scope.as_bytes(), &canonical]);
        same_signature(&expected, authorization.signature.as_bytes())
    };
    KEYS.with_borrow_mut(|keys| {
        if let Some((_, signing_key)) =
            keys.iter().find(|(credential, _)| credential == authorization.credential)
        {
            return is_signed_by(signing_key).then_some(key);
        }
        let signing_key = authorization.signing_key(&key.secret_key).filter(is_signed_by)?;
        keys.truncate(KEYS_KEPT - 1);
        keys.insert(0, (authorization.credential.to_owned(), signing_key));
        Some(key)
    })
}

/// In constant time, a word at a time.
fn same_signature(expected: &[u8; 64], given: &[u8]) -> bool {
    let words = |bytes: &[u8; 64]| -> [u64; 8] {
        std::array::from_fn(|at| u64::from_ne_bytes(bytes.as_chunks().0[at]))
    };
    given.try_into().is_ok_and(|given| words(expected).ct_eq(&words(given)).into())
}

/// Follows the chain of signatures through a signed `aws-chunked` body.
pub(crate) struct ChunkSigner {
    key: SigningKey,
    date: String,
    scope: String,
    previous: [u8; 64],
}

impl ChunkSigner {
    /// For a request whose own signature is already verified.
    pub(crate) fn new(key: &Key, headers: &HeaderMap) -> Option<Self> {
        let authorization = Authorization::of(headers)?;
        Some(Self {
            key: authorization.signing_key(&key.secret_key)?,
            date: headers.get("x-amz-date")?.to_str().ok()?.to_owned(),
            scope: authorization.access_key_and_scope().1.to_owned(),
            previous: authorization.signature.as_bytes().try_into().ok()?,
        })
    }

    pub(crate) fn verify_chunk(&mut self, data: Sha256, signature: &str) -> bool {
        self.verify(b"AWS4-HMAC-SHA256-PAYLOAD", &[EMPTY_SHA256, &hex(&data.finalize())], signature)
    }

    pub(crate) fn verify_trailer(&mut self, canonical: &str, signature: &str) -> bool {
        self.verify(b"AWS4-HMAC-SHA256-TRAILER", &[&hex(&Sha256::digest(canonical))], signature)
    }

    fn verify(&mut self, algorithm: &[u8], hashes: &[&[u8]], signature: &str) -> bool {
        let lines =
            [&[algorithm, self.date.as_bytes(), self.scope.as_bytes(), &self.previous], hashes].concat();
        self.previous = sign(&self.key, &lines);
        same_signature(&self.previous, signature.as_bytes())
    }
}

#[test]
fn fuzz_no_change_to_a_signed_request_names_another_object() {
    let key = Key { access_key: "id".into(), secret_key: "secret".into(), buckets: None, read_only: false };
    let access = Access { keys: vec![key], read_only: false, allow_anonymous: false, domain: None };
    let format = time::macros::format_description!("[year][month][day]T[hour][minute][second]Z");
    let date = time::OffsetDateTime::now_utc().format(format).unwrap();
    let (scope, names) = (format!("{}/r/s3/aws4_request", &date[..8]), "host;range;x-amz-date");
    let headers = format!("host:h\nrange:bytes=1-2\nx-amz-date:{date}\n");
    let canonical = hex(&Sha256::digest(format!("GET\n/b/k\n\n{headers}\n{names}\nUNSIGNED-PAYLOAD")));
    let header = format!("AWS4-HMAC-SHA256 Credential=id/{scope}, SignedHeaders={names}, Signature=");
    let signing_key = Authorization::parse(&header).unwrap().signing_key("secret").unwrap();
    let signature = sign(&signing_key, &[b"AWS4-HMAC-SHA256", date.as_bytes(), scope.as_bytes(), &canonical]);
    let rest = format!(
        "x-amz-content-sha256: UNSIGNED-PAYLOAD\nAuthorization: {header}{}\n\n",
        signature.escape_ascii()
    );
    let (request, mut accepted) = (format!("GET /b/k HTTP/1.1\n{headers}{rest}").replace('\n', "\r\n"), 0);
    awning_fuzz::run(&[request.as_bytes()], |bytes| {
        Head::parse(&mut bytes.to_vec(), |head| {
            if let Some(head) = head.filter(|head| verify(&access, head).is_some()) {
                assert_eq!(
                    (head.method, head.path, head.query, head.only("range")),
                    ("GET", "/b/k", "", Some("bytes=1-2"))
                );
                accepted += 1;
            }
        });
    });
    assert!(accepted > 0);
}
