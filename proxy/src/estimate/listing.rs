//! The objects that a job on a prefix would read.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use awning_core::origin::{Listed, Origin, PageStart};
use awning_formats::tar::{INDEX_SUFFIX, Rules, choose_shards, index_key};
use awning_formats::{choose_files, is_litter, parquet, tokens};
use awning_origin::Endpoint;

use super::args::{Args, Format};

/// How many keys are listed at most, and how many if the user has given their count.
const MOST_KEYS: usize = 2_000_000;
const SAMPLE_KEYS: usize = 5000;

pub(super) struct Listing {
    pub(super) format: Format,
    /// Not empty.
    pub(super) objects: Vec<Listed>,
    /// How many objects each of those stands for.
    pub(super) scale: f64,
    /// Whether most of them have an index file.
    pub(super) is_indexed: bool,
}

fn guess_format(objects: &[Listed]) -> Format {
    let bytes_of = |suffixes: &[&str]| {
        let has_one = |it: &&Listed| suffixes.iter().any(|suffix| it.key.to_lowercase().ends_with(suffix));
        objects.iter().filter(has_one).map(|it| it.size as f64).sum::<f64>()
    };
    let half = bytes_of(&[""]) / 2.0;
    let formats = [(Format::Tar, &[".tar"][..]), (Format::Parquet, parquet::SUFFIXES)];
    formats.into_iter().find(|(_, suffixes)| bytes_of(suffixes) > half).map_or(Format::Objects, |it| it.0)
}

impl Listing {
    pub(super) async fn of(server: &Endpoint, args: &Args) -> Result<Self> {
        let (bucket, prefix) = &args.place;
        let mut objects = Vec::new();
        let mut token = None;
        loop {
            let page = server.list(bucket, prefix, PageStart::first_or(token.as_deref())).await?;
            objects.extend(page.objects);
            token = page.next_token;
            if token.is_none() || (args.objects.is_some() && objects.len() >= SAMPLE_KEYS) {
                break;
            }
            ensure!(
                objects.len() < MOST_KEYS,
                "it has over {MOST_KEYS} objects; give their count as --objects"
            );
        }
        let keys = objects.iter().map(|it| &it.key);
        let indexes: HashSet<String> = keys.filter(|key| key.ends_with(INDEX_SUFFIX)).cloned().collect();
        objects.retain(|it| !it.key.ends_with('/') && !is_litter(&it.key));
        let format = args.format.unwrap_or_else(|| guess_format(&objects));
        match format {
            Format::Objects => {}
            Format::Tar => choose_shards(&mut objects, |it| &it.key, Rules::Current)?,
            Format::Parquet => choose_files(&mut objects, |it| &it.key, prefix, parquet::SUFFIXES),
            Format::Tokens => choose_files(&mut objects, |it| &it.key, prefix, tokens::SUFFIXES),
        }
        ensure!(objects.iter().any(|it| it.size > 0), "it holds no data; check the bucket and the prefix");
        let indexed = objects.iter().filter(|it| indexes.contains(&index_key("", &it.key))).count();
        Ok(Self {
            format,
            scale: args.objects.map_or(1.0, |count| count as f64 / objects.len() as f64),
            is_indexed: 2 * indexed > objects.len(),
            objects,
        })
    }

    pub(super) fn count(&self) -> u64 {
        (self.scale * self.objects.len() as f64).round() as u64
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.scale * self.objects.iter().map(|it| it.size as f64).sum::<f64>()) as u64
    }

    /// At most this many that are not empty, from all over the listing.
    pub(super) fn spread(&self, most: usize) -> Vec<&Listed> {
        let filled: Vec<_> = self.objects.iter().filter(|it| it.size > 0).collect();
        filled.iter().copied().step_by(filled.len().div_ceil(most)).collect()
    }
}
