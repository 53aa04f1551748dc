//! Signature Version 4 for the direct path and for signed chunks.
//!
//! Deriving a signing key takes four HMACs, and a client uses one key all day. So each thread keeps the
//! keys that have signed a valid request, and a hit costs one hash and one HMAC. Those are `ring`'s, since `sha2`
//! has no vector code for a CPU without SHA instructions.

use std::cell::RefCell;

use hex_simd::{AsOut, AsciiCase};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use ring::digest::{Context, SHA256, digest};
use ring::hmac::{self, HMAC_SHA256};
use subtle::ConstantTimeEq;

use crate::access::{Access, Key};
use crate::head::Head;

pub(crate) const CONTENT_SHA256: HeaderName = HeaderName::from_static("x-amz-content-sha256");
const EMPTY_SHA256: &[u8] = b"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
/// The same as S3's, and s3s's.
const MAX_SKEW_SECONDS: u64 = 900;
const KEYS_KEPT: usize = 32;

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

    fn signing_key(&self, secret: &str) -> hmac::Key {
        let first = hmac::Key::new(HMAC_SHA256, format!("AWS4{secret}").as_bytes());
        let derive =
            |key, part: &str| hmac::Key::new(HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref());
        self.access_key_and_scope().1.split('/').fold(first, derive)
    }
}

fn sha256(bytes: &[u8]) -> [u8; 64] {
    hex(digest(&SHA256, bytes).as_ref())
}

fn hex(digest: &[u8]) -> [u8; 64] {
    let mut text = [0; 64];
    let _ = hex_simd::encode(digest, text.as_mut_slice().as_out(), AsciiCase::Lower);
    text
}

fn sign(key: &hmac::Key, lines: &[&[u8]]) -> [u8; 64] {
    let mut mac = hmac::Context::with_key(key);
    for (at, line) in lines.iter().enumerate() {
        mac.update(&b"\n"[..at.min(1)]);
        mac.update(line);
    }
    hex(mac.sign().as_ref())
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
fn must_be_signed(name: &str) -> bool {
    name.starts_with("x-amz-") && name != "x-amz-content-sha256"
}

pub(crate) fn unsigned_header<'a>(mut names: impl Iterator<Item = &'a str>, signed: &str) -> Option<&'a str> {
    names.find(|name| must_be_signed(name) && !signed.split(';').any(|other| other == *name))
}

/// What an `Authorization` header says before its signature, which a client repeats all day.
struct Signer {
    text: Vec<u8>,
    /// Its place among the access keys.
    key: usize,
    scope: String,
    signed_headers: String,
    names: Vec<String>,
    signing_key: hmac::Key,
}

impl Signer {
    fn parse(access: &Access, text: &[u8]) -> Option<Self> {
        let authorization =
            Authorization::parse(str::from_utf8(text).ok()?).filter(|it| it.signature.is_empty())?;
        let (access_key, scope) = authorization.access_key_and_scope();
        let key = access.keys.iter().position(|key| key.access_key == access_key)?;
        Some(Self {
            text: text.to_vec(),
            key,
            scope: scope.to_owned(),
            signed_headers: authorization.signed_headers.to_owned(),
            names: authorization.signed_headers.split(';').map(str::to_owned).collect(),
            signing_key: authorization.signing_key(&access.keys[key].secret_key),
        })
    }

    /// `canonical` is scratch space.
    fn check(&self, request: &Head<'_>, signature: &[u8], canonical: &mut Vec<u8>) -> Option<()> {
        let (date, payload) = (request.only("x-amz-date")?, request.only_bytes("x-amz-content-sha256")?);
        let is_timely = seconds(date)?.abs_diff(awning_numa::coarse_seconds() as i64) < MAX_SKEW_SECONDS;
        let is_signed = |name: &str| !must_be_signed(name) || self.names.iter().any(|signed| signed == name);
        let is_covered = request.headers().all(|(name, _)| is_signed(name));
        (is_timely && is_covered && self.scope.starts_with(date.get(..8)?)).then_some(())?;

        canonical.clear();
        let mut add = |text: &[u8], end: u8| {
            canonical.extend_from_slice(text);
            canonical.push(end);
        };
        for line in [request.method, request.path, request.query] {
            add(line.as_bytes(), b'\n');
        }
        for name in &self.names {
            add(name.as_bytes(), b':');
            add(request.only_bytes(name).filter(|value| value.is_ascii())?, b'\n');
        }
        add(b"", b'\n');
        add(self.signed_headers.as_bytes(), b'\n');
        canonical.extend_from_slice(payload);
        let lines = [b"AWS4-HMAC-SHA256", date.as_bytes(), self.scope.as_bytes(), &sha256(canonical)];
        same_signature(&sign(&self.signing_key, &lines), signature).then_some(())
    }
}

/// Whether a value of `x-amz-content-sha256` allows this body.
#[inline]
pub(crate) fn covers(payload: &[u8], body: &[u8]) -> bool {
    match body {
        _ if payload == b"UNSIGNED-PAYLOAD" => true,
        [] => payload == EMPTY_SHA256,
        _ => payload == sha256(body),
    }
}

/// The key that signed a request's head, if that is in the usual form and valid. The caller checks the body
/// with `covers`.
pub(crate) fn verify<'a>(access: &'a Access, request: &Head<'_>) -> Option<&'a Key> {
    thread_local! {
        static SIGNERS: RefCell<(Vec<Signer>, Vec<u8>)> = const { RefCell::new((Vec::new(), Vec::new())) };
    }
    let (text, signature) = request.only_bytes("authorization")?.split_last_chunk::<64>()?;
    SIGNERS.with_borrow_mut(|(signers, scratch)| {
        if let Some(signer) = signers.iter().find(|signer| signer.text == text) {
            return signer.check(request, signature, scratch).and(access.keys.get(signer.key));
        }
        let signer = Signer::parse(access, text)?;
        let key = signer.check(request, signature, scratch).and(access.keys.get(signer.key))?;
        signers.truncate(KEYS_KEPT - 1);
        signers.insert(0, signer);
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
    key: hmac::Key,
    date: String,
    scope: String,
    previous: [u8; 64],
}

impl ChunkSigner {
    /// For a request whose own signature is already verified.
    pub(crate) fn new(key: &Key, headers: &HeaderMap) -> Option<Self> {
        let authorization = Authorization::of(headers)?;
        Some(Self {
            key: authorization.signing_key(&key.secret_key),
            date: headers.get("x-amz-date")?.to_str().ok()?.to_owned(),
            scope: authorization.access_key_and_scope().1.to_owned(),
            previous: authorization.signature.as_bytes().try_into().ok()?,
        })
    }

    pub(crate) fn verify_chunk(&mut self, data: Context, signature: &str) -> bool {
        self.verify(b"AWS4-HMAC-SHA256-PAYLOAD", &[EMPTY_SHA256, &hex(data.finish().as_ref())], signature)
    }

    pub(crate) fn verify_trailer(&mut self, canonical: &str, signature: &str) -> bool {
        self.verify(b"AWS4-HMAC-SHA256-TRAILER", &[&sha256(canonical.as_bytes())], signature)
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
    let canonical = sha256(format!("GET\n/b/k\n\n{headers}\n{names}\nUNSIGNED-PAYLOAD").as_bytes());
    let header = format!("AWS4-HMAC-SHA256 Credential=id/{scope}, SignedHeaders={names}, Signature=");
    let signing_key = Authorization::parse(&header).unwrap().signing_key("secret");
    let signature = sign(&signing_key, &[b"AWS4-HMAC-SHA256", date.as_bytes(), scope.as_bytes(), &canonical]);
    let rest = format!(
        "x-amz-content-sha256: UNSIGNED-PAYLOAD\nAuthorization: {header}{}\n\n",
        signature.escape_ascii()
    );
    let (request, mut accepted) = (format!("GET /b/k HTTP/1.1\n{headers}{rest}").replace('\n', "\r\n"), 0);
    awning_testing::fuzz!(&[request.as_bytes()], |bytes| {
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
