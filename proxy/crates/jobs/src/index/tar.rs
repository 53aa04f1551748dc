//! Finds the index of a tar shard's version: in memory, in the logs, in a file beside it, or by a scan.

use std::cell::RefCell;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use awning_core::log::{Commit, Log, Logs, Stamp, Writer};
use awning_core::origin::Opened;
use awning_core::{Error, Meta, ObjectName, Result, Version, blocking};
use awning_formats::Layout;
use awning_formats::tar::{Cuts, Rules, TarIndex, index_key, scan};
use awning_reader::Reader;
use futures::TryStreamExt;
use quick_cache::sync::Cache;

use super::files::Files;
use super::parse::{ATTEMPTS, parse_body};
use super::warmer::{Tee, Warmer};
use crate::dataset::Shard;

const MAX_INDEX_FILE: u64 = 256 << 20;

type Indexed = (Arc<Version>, Arc<TarIndex>);

#[derive(Clone)]
struct Weight;

impl quick_cache::Weighter<(ObjectName, Vec<u8>), Indexed> for Weight {
    fn weight(&self, _: &(ObjectName, Vec<u8>), (_, index): &Indexed) -> u64 {
        index.memory()
    }
}

/// How one job wants its shards scanned.
pub(super) struct Scanning<'a> {
    pub(super) rules: Rules,
    /// The bucket and prefix of index files that do not lie beside their shards.
    pub(super) elsewhere: Option<(&'a str, &'a str)>,
    pub(super) aim: u64,
    /// The bytes that its scans may still offer to the cache. More would only evict the first.
    pub(super) room: Arc<AtomicU64>,
}

pub(super) struct TarIndexes {
    /// By name and ETag. Jobs that ask for one together share its scan.
    known: Cache<(ObjectName, Vec<u8>), Indexed, Weight>,
    logs: Option<Arc<dyn Logs>>,
}

impl TarIndexes {
    pub(super) fn new(memory: u64, logs: Option<Arc<dyn Logs>>) -> Self {
        Self { known: Cache::with_weighter(64, memory, Weight), logs }
    }

    pub(super) async fn open(&self, files: &Files<'_>, key: &str, scanning: &Scanning<'_>) -> Result<Shard> {
        let current = files.current(key).await?.version;
        let find = async {
            if let Some(index) = self.read_log(&current).await {
                return Ok((current.clone(), index));
            }
            let indexed = match read_index_file(files, &current, scanning.elsewhere).await? {
                Some(index) => (current.clone(), index),
                None => scan_with_retries(files.reader, &current.name, scanning).await?,
            };
            self.write_log(indexed.clone()).await;
            Ok::<_, Error>(indexed)
        };
        let (version, index) = match scanning.rules {
            Rules::Current => {
                self.known.get_or_insert_async(&(current.name.clone(), current.etag.clone()), find).await?
            }
            Rules::First => scan_with_retries(files.reader, &current.name, scanning).await?,
        };
        Ok(Shard { version, layout: Layout::Tar(index) })
    }

    async fn read_log(&self, version: &Arc<Version>) -> Option<Arc<TarIndex>> {
        let log = self.logs.as_ref()?.read(&log_name(&version.name), &Stamp::default(), true).await.ok()?;
        let Log::Replaced(_, frames) = log else { return None };
        unpack(frames.first()?.to_vec(), version).await
    }

    /// Without it the shard is only scanned again.
    async fn write_log(&self, (version, index): Indexed) {
        let Some(logs) = &self.logs else { return };
        let name = log_name(&version.name);
        let written = async {
            let file = blocking(move || Ok(index.to_file(&version.etag))).await?;
            logs.write(&name, Commit::Replace, Writer::Anyone, vec![file.into()]).await
        };
        if let Err(error) = written.await {
            tracing::warn!(error = error.message(), "a shard's index is not stored");
        }
    }
}

/// A new version's index takes the place of the old one's.
fn log_name(name: &ObjectName) -> String {
    format!("index-{:032x}", twox_hash::XxHash3_128::oneshot(name.as_bytes()))
}

async fn unpack(file: Vec<u8>, version: &Arc<Version>) -> Option<Arc<TarIndex>> {
    let version = version.clone();
    blocking(move || Ok(TarIndex::from_file(&file, &version.etag))).await.ok()?.map(Arc::new)
}

async fn read_index_file(
    files: &Files<'_>,
    shard: &Arc<Version>,
    elsewhere: Option<(&str, &str)>,
) -> Result<Option<Arc<TarIndex>>> {
    let (bucket, folder) = elsewhere.unwrap_or((files.bucket, ""));
    let name = ObjectName::new(bucket, &index_key(folder, shard.name.key()));
    if elsewhere.is_none() && !files.may_exist(name.key()) {
        return Ok(None);
    }
    let mut attempt = 1;
    let file = loop {
        let body = match files.reader.origin().open(&name, None).await {
            Ok(Opened::Sized { meta, body }) if Meta::unpack(&meta).size <= MAX_INDEX_FILE => body,
            Err(error) if error.is_transient() => return Err(error),
            _ => return Ok(None),
        };
        match body.try_collect::<Vec<_>>().await {
            Err(_) if attempt < ATTEMPTS => attempt += 1,
            pieces => break pieces?.concat(),
        }
    };
    let index = unpack(file, shard).await;
    if index.is_none() {
        tracing::warn!(index = %name, "an index is damaged or out of date, so its shard is scanned; run `awning index` again");
    }
    Ok(index)
}

async fn scan_with_retries(
    reader: &Arc<Reader>,
    name: &ObjectName,
    scanning: &Scanning<'_>,
) -> Result<Indexed> {
    let mut attempt = 1;
    loop {
        let mut has_begun = false;
        let open = async {
            let Opened::Sized { meta, body } = reader.origin().open(name, None).await? else {
                return Err(Error::invalid("the origin does not give its size"));
            };
            has_begun = true;
            let Meta { etag, size, .. } = Meta::unpack(&meta);
            Ok(((Arc::new(Version { name: name.clone(), etag: etag.to_vec() }), size), body))
        };
        let (reader, room, rules, aim) =
            (reader.clone(), scanning.room.clone(), scanning.rules, scanning.aim);
        let parse = move |(version, size): (Arc<Version>, u64), body: &mut dyn Read| {
            let warmer = RefCell::new(Warmer::new(reader, version.clone(), Cuts::new(size, aim), room));
            let index = scan(Tee { body, warmer: &warmer }, rules, |sample| warmer.borrow_mut().add(sample))?;
            warmer.into_inner().offer_group();
            Ok((version, Arc::new(index)))
        };
        match parse_body(open, parse).await {
            Err(error) if error.is_transient() && has_begun && attempt < ATTEMPTS => attempt += 1,
            outcome => return outcome,
        }
    }
}
