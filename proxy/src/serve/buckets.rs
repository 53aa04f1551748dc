//! Reads `--bucket` and the file's `[buckets.NAME]`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use awning_origin::Options;
use clap::ValueEnum;
use toml::{Table, Value};

use super::args::Addressing;
use crate::values;

/// A setting that is `None` is that of `--origin`.
#[derive(Default)]
pub(super) struct Bucket {
    pub(super) url: String,
    pub(super) ttl: Option<Duration>,
    pub(super) timeout: Option<Duration>,
    pub(super) connections: Option<usize>,
    pub(super) ca: Option<PathBuf>,
    pub(super) addressing: Option<Addressing>,
    pub(super) requester_pays: Option<bool>,
    pub(super) options: Options,
}

pub(super) type Buckets = BTreeMap<String, Bucket>;

pub(super) fn of_file(tables: Option<Value>) -> Result<Buckets, String> {
    let form = "give each bucket a table, as [buckets.NAME], with a url";
    let tables: BTreeMap<String, Table> =
        tables.map(Value::try_into).transpose().map_err(|_| form)?.unwrap_or_default();
    let read = |(name, table): (String, Table)| {
        let bucket = check_name(&name).and_then(|()| of_table(table));
        bucket.map_err(|why| format!("[buckets.{name}]: {why}")).map(|bucket| (name, bucket))
    };
    tables.into_iter().map(read).collect()
}

fn of_table(table: Table) -> Result<Bucket, String> {
    let mut bucket = Bucket::default();
    for (key, value) in table {
        let (key, text) =
            (key.replace('-', "_"), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        let wrong = |why: String| format!("{key}: {why}");
        match key.as_str() {
            _ if value.is_table() || value.is_array() => return Err(wrong("give one text or number".into())),
            "url" => bucket.url = text,
            "ttl" => bucket.ttl = Some(values::duration_or_forever(&text).map_err(wrong)?),
            "timeout" => bucket.timeout = Some(values::timeout(&text).map_err(wrong)?),
            "connections" => {
                bucket.connections = Some(values::count(&text).map_err(wrong)?.min(u16::MAX.into()))
            }
            "ca" => bucket.ca = Some(text.into()),
            "addressing" => {
                let style =
                    Addressing::from_str(&text, true).map_err(|_| wrong("give auto, path or virtual".into()));
                bucket.addressing = Some(style?);
            }
            "requester_pays" => {
                bucket.requester_pays =
                    Some(value.as_bool().ok_or_else(|| wrong("give true or false".into()))?)
            }
            _ => _ = bucket.options.insert(key, text),
        }
    }
    if bucket.url.is_empty() { Err("give it a url".into()) } else { Ok(bucket) }
}

/// No message repeats a URL, which may hold a secret.
pub(super) fn add_flags(buckets: &mut Buckets, flags: &[String]) -> Result<(), String> {
    for flag in flags {
        let named = flag.split_once('=').filter(|(name, url)| !name.contains('/') && !url.is_empty());
        let (name, url) = named.ok_or("give --bucket as NAME=URL, such as data=gs://my-data")?;
        check_name(name).map_err(|why| format!("--bucket {name:?}: {why}"))?;
        if buckets.insert(name.to_owned(), Bucket { url: url.to_owned(), ..Bucket::default() }).is_some() {
            return Err(format!("the bucket {name:?} is given twice; give each origin a name of its own"));
        }
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), String> {
    if awning_core::is_bucket_name(name) {
        Ok(())
    } else {
        Err("a name has only letters, digits, '-', '_' and '.'".into())
    }
}
