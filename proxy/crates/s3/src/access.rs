//! Who may do what. Rights are checked before the cache is asked, so a hit needs the same as a miss.

use awning_core::{Effect, Error, Op, Result, refuse_web_pages};
use awning_jobs::Caller;
use http::request::Parts;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Key {
    pub access_key: String,
    pub secret_key: String,
    /// `None` for every bucket.
    pub buckets: Option<Vec<String>>,
    #[serde(default)]
    pub read_only: bool,
}

impl Key {
    pub(crate) fn check_object(&self, object: &str) -> Result<()> {
        if self.buckets.is_some() { awning_core::check_confined(object) } else { Ok(()) }
    }

    pub(crate) fn may_read(&self, bucket: &str) -> bool {
        self.buckets.as_ref().is_none_or(|buckets| buckets.iter().any(|allowed| allowed == bucket))
    }
}

/// `key` is `None` on a port without keys.
pub(crate) fn caller(key: Option<&Key>) -> Caller<'_> {
    Caller { id: key.map_or("", |key| &key.access_key), buckets: key.and_then(|key| key.buckets.as_deref()) }
}

pub struct Access {
    /// With none, any signature or none is accepted.
    pub keys: Vec<Key>,
    pub read_only: bool,
    /// Whether the port is open to all, and not only to programs on this machine.
    pub allow_anonymous: bool,
    /// In lower case, without a port.
    pub domain: Option<String>,
}

impl Access {
    pub(crate) fn screen(&self, request: &Parts) -> Result<()> {
        if self.keys.is_empty() && !self.allow_anonymous {
            refuse_web_pages(request, self.domain.as_deref())
        } else {
            Ok(())
        }
    }

    pub(crate) fn key(&self, access_key: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.access_key == access_key)
    }

    /// `key` is `None` on a port without keys.
    pub(crate) fn authorize(&self, key: Option<&Key>, op: Op, bucket: &str, object: &str) -> Result<()> {
        key.map_or(Ok(()), |key| key.check_object(object))?;
        if op != Op::ListBuckets && key.is_some_and(|key| !key.may_read(bucket)) {
            return Err(Error::denied(format!("This key may not use the bucket {bucket:?}.")));
        }
        match op.effect() {
            Effect::Reads => Ok(()),
            _ if self.read_only => Err(Error::denied("The proxy is read-only.")),
            _ if key.is_some_and(|key| key.read_only) => Err(Error::denied("This key is read-only.")),
            _ => Ok(()),
        }
    }

    pub(crate) fn bucket_in_host<'a>(&self, host: &'a str) -> Option<&'a str> {
        let domain = self.domain.as_ref()?;
        let (labels, end) = host.split_at_checked(host.len().checked_sub(domain.len())?)?;
        labels.strip_suffix('.').filter(|_| end.eq_ignore_ascii_case(domain))
    }
}
