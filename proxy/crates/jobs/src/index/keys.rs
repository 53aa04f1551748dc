//! Gathers the keys that a job names, from a listing, a manifest or a list.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::origin::{Listed, Origin, PageStart};
use awning_core::{Error, MAX_KEY, Result};
use awning_formats::is_litter;
use awning_formats::tar::INDEX_SUFFIX;
use awning_sampling::Keys;

use super::Budget;

/// What a listing says of a file.
#[derive(Clone)]
pub(super) struct Described {
    pub(super) size: u64,
    pub(super) etag: String,
}

/// Stops as soon as the keys outgrow the budget.
pub(super) struct Gathered {
    pub(super) budget: Budget,
    pub(super) keys: Keys,
    /// Of the keys that were listed.
    pub(super) bytes: u64,
    /// For shards that were listed: each one's description, and those of the index files beside them.
    pub(super) listed: Option<HashMap<String, Described>>,
    /// In lower case.
    pub(super) suffixes: Vec<String>,
}

impl Gathered {
    pub(super) fn new(budget: Budget, suffixes: &[String]) -> Self {
        let suffixes = suffixes.iter().map(|suffix| suffix.to_lowercase()).collect();
        Self { budget, keys: Keys::default(), bytes: 0, listed: None, suffixes }
    }

    pub(super) fn add(&mut self, key: &str, size: Option<u64>) -> Result<()> {
        if key.is_empty() || key.len() > MAX_KEY {
            return Err(Error::invalid(format!(
                "key {} is not 1 to {MAX_KEY} bytes long",
                self.keys.len() + 1
            )));
        }
        if self.budget.is_confined {
            awning_core::check_confined(key)?;
        }
        if !self.suffixes.is_empty() {
            let lower = key.to_lowercase();
            if !self.suffixes.iter().any(|suffix| lower.ends_with(suffix)) {
                return Ok(());
            }
        }
        self.budget.check(self.keys.len() as u64 + 1, self.keys.memory() as u64)?;
        self.keys.push(key).ok_or_else(|| Error::too_large("a job's keys may take at most 4 GiB"))?;
        self.bytes = self.bytes.saturating_add(size.unwrap_or(0));
        self.budget.progress.samples.store(self.keys.len() as u64, Relaxed);
        Ok(())
    }

    pub(super) async fn add_listing(
        &mut self,
        origin: &dyn Origin,
        bucket: &str,
        prefix: &str,
        keeps_litter: bool,
    ) -> Result<()> {
        let mut token = None;
        let mut last = String::new();
        loop {
            let page = origin.list(bucket, prefix, PageStart::first_or(token.as_deref())).await;
            let page = page.map_err(|error| error.about(format_args!("the bucket {bucket:?}")))?;
            for Listed { key, size, etag, .. } in page.objects.into_iter().filter(|it| !it.key.ends_with('/'))
            {
                // Ids are positions in byte order, which some origins don't list in.
                if key <= last {
                    return Err(Error::invalid(
                        "the origin does not list keys in byte order; give keys or a manifest",
                    ));
                }
                let before = self.keys.len();
                if keeps_litter || !is_litter(&key) {
                    self.add(&key, Some(size))?;
                }
                let is_needed =
                    self.keys.len() > before || key.ends_with(INDEX_SUFFIX) || key.ends_with(".idx");
                if let Some(listed) = self.listed.as_mut().filter(|_| is_needed) {
                    listed.insert(key.clone(), Described { size, etag });
                }
                last = key;
            }
            token = page.next_token;
            if token.is_none() {
                return Ok(());
            }
        }
    }
}
