//! The files of a job in shards: their current versions, and small reads from them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use awning_core::{Error, ErrorKind, Meta, ObjectName, Result, Time, Version};
use awning_reader::Reader;
use bytes::Bytes;

use super::keys::Described;

pub(super) struct File {
    pub(super) version: Arc<Version>,
    pub(super) size: u64,
}

pub(super) struct Files<'a> {
    pub(super) reader: &'a Arc<Reader>,
    pub(super) bucket: &'a str,
    /// `None` if the files were named and not listed.
    pub(super) listed: Option<HashMap<String, Described>>,
    /// When the listing began.
    pub(super) listed_at: Time,
}

impl Files<'_> {
    pub(super) async fn current(&self, key: &str) -> Result<File> {
        let name = ObjectName::new(self.bucket, key);
        let listed =
            self.listed.as_ref().and_then(|listed| listed.get(key)).filter(|it| it.etag.starts_with('"'));
        let (etag, size, asked) = match listed {
            Some(listed) => (listed.etag.clone().into_bytes(), listed.size, self.listed_at),
            None => {
                let asked = self.reader.freshness().now();
                let meta = self.reader.origin().stat(&name).await?.unwrap_or_default();
                let Meta { etag, size, .. } = Meta::unpack(&meta);
                (etag.to_vec(), size, asked)
            }
        };
        if etag.is_empty() {
            return Err(Error::invalid("the origin gave no ETag"));
        }
        let version = Arc::new(Version { name, etag });
        self.reader.vouch(&version, asked).await?;
        Ok(File { version, size })
    }

    /// False only if a listing shows that there is no such file.
    pub(super) fn may_exist(&self, key: &str) -> bool {
        self.listed.as_ref().is_none_or(|listed| listed.contains_key(key))
    }

    /// A file that may not be there. S3 denies, and does not say so, to those who may not list.
    pub(super) async fn optional(&self, key: &str) -> Result<Option<File>> {
        if !self.may_exist(key) {
            return Ok(None);
        }
        match self.current(key).await {
            Err(error)
                if matches!(error.kind(), ErrorKind::Missing | ErrorKind::Refused)
                    && self.listed.is_none() =>
            {
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    /// As much of the range as the file has.
    pub(super) async fn read(&self, file: &File, range: Range<u64>) -> Result<Bytes> {
        let range = range.start..range.end.min(file.size);
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.reader.source(&file.version).read(range).await.map_err(|error| match error.kind() {
            ErrorKind::Changed => {
                Error::new(409, "ShardChanged", "it was rewritten while the job was indexed")
            }
            _ => error,
        })
    }
}
