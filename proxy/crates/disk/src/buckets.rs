//! `awning-buckets.json`: the origin of each bucket in a folder that has one of its own. A folder without the
//! file has no such bucket.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::folder::replace;

const FILE: &str = "awning-buckets.json";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    buckets: BTreeMap<String, String>,
}

/// The caller holds the folder.
pub fn read_buckets(folder: &Path) -> io::Result<BTreeMap<String, String>> {
    let path = folder.join(FILE);
    let text = match std::fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeMap::new()),
        text => text?,
    };
    match serde_json::from_slice(&text) {
        Ok(Record { version: VERSION, buckets }) => Ok(buckets),
        _ => Err(io::Error::other(format!(
            "{path:?} is damaged, or from a newer Awning; upgrade, or empty the folder"
        ))),
    }
}

pub fn write_buckets(folder: &Path, buckets: BTreeMap<String, String>) -> io::Result<()> {
    let record = serde_json::json!(Record { version: VERSION, buckets });
    replace(&folder.join(FILE), |file| writeln!(file, "{record}")).map(drop)
}
