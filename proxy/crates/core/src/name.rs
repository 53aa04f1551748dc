//! Object names and the cache keys made from them. Keys are never normalised.

use std::fmt;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

/// The bytes of the longest key that S3 allows.
pub const MAX_KEY: usize = 1024;

const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &QUERY.remove(b'/');

/// Encodes a path as SigV4 does.
pub fn encode_path(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, PATH)
}

/// Encodes a query's name or value as SigV4 does.
pub fn encode_query(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, QUERY)
}

/// Wider than S3's rule for new buckets, since old buckets and folders have capitals and underscores.
pub fn is_bucket_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_');
    (1..=255).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(allowed)
}

/// For a name in a JSON body.
pub fn check_bucket_name(name: &str) -> crate::Result<()> {
    let message =
        || format!("{name:?} is not a bucket's name; give the name alone, without s3:// or a prefix");
    is_bucket_name(name).then_some(()).ok_or_else(|| crate::Error::invalid(message()))
}

/// For a caller who is limited to some buckets. An origin that resolves `..` would lead it into another.
pub fn check_confined(key: &str) -> crate::Result<()> {
    let message =
        || format!("An access key that is limited to buckets cannot use '..' in a key, as {key:?} does.");
    key.split(['/', '\\'])
        .all(|part| part != "..")
        .then_some(())
        .ok_or_else(|| crate::Error::denied(message()))
}

/// Picks a cache key's partition, and names it to policies and jobs.
#[inline]
pub fn key_hash(key: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(key)
}

/// `bucket/key`, which is also the cache key of an object that is cached whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectName {
    path: String,
    slash: usize,
}

impl ObjectName {
    pub fn new(bucket: &str, key: &str) -> Self {
        Self { path: [bucket, "/", key].concat(), slash: bucket.len() }
    }

    /// Splits `bucket/key`. Neither may be empty.
    pub fn from_path(path: String) -> Option<Self> {
        let slash = path.find('/').filter(|&slash| slash > 0 && slash + 1 < path.len())?;
        Some(Self { path, slash })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// Names another object of the bucket, without allocating. The key is these parts together.
    pub fn set_key(&mut self, parts: [&str; 2]) {
        self.path.truncate(self.slash + 1);
        self.path.extend(parts);
    }

    pub fn bucket(&self) -> &str {
        &self.path[..self.slash]
    }

    pub fn key(&self) -> &str {
        &self.path[self.slash + 1..]
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.path.as_bytes()
    }

    pub fn hash(&self) -> u64 {
        key_hash(self.as_bytes())
    }
}

/// One version of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub name: ObjectName,
    /// As the origin sent it, with its quotes.
    pub etag: Vec<u8>,
}

impl Version {
    /// The cache key of a range of it. UTF-8 has no 0xFF, so no object's name equals it. `variant` tells
    /// decoded rows from bytes, and is empty for bytes.
    pub fn range_key(&self, range: &Range<u64>, variant: &[u8]) -> Vec<u8> {
        let (start, end) = (range.start.to_le_bytes(), range.end.to_le_bytes());
        [self.name.as_bytes(), &[0xFF], &start, &end, &self.etag, variant].concat()
    }
}

impl fmt::Display for ObjectName {
    /// Quoted and escaped, so that a key in a log line stays text.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_splits_at_its_first_slash_and_stays_as_it_is() {
        let name = ObjectName::from_path("b//m/../n".into()).unwrap();
        assert_eq!((name.bucket(), name.key()), ("b", "/m/../n"));
        assert!(["b", "b/", "/k"].iter().all(|path| ObjectName::from_path((*path).into()).is_none()));
    }

    #[test]
    fn encoding_leaves_only_unreserved_characters() {
        assert_eq!(encode_path("p%2Fq/x+y é~").to_string(), "p%252Fq/x%2By%20%C3%A9~");
        assert_eq!(encode_query("a/b").to_string(), "a%2Fb");
    }
}
