//! How many samples and groups a dataset has, judging by a few of its files.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use awning_core::blocking;
use awning_core::origin::Listed;
use awning_formats::parquet::{TAIL, footer_length, read_footer};
use awning_formats::tar::{Rules, scan};
use awning_formats::{Layout, group_aim};
use awning_sim::{Dataset, Sharding};

use super::args::{Args, Format};
use super::listing::Listing;
use super::probe::Probe;

const FILES: usize = 4;

pub(super) async fn of(probe: &Probe<'_>, listing: &Listing, args: &Args) -> Result<Dataset> {
    let (bytes, aim) = (listing.bytes(), group_aim(args.memory));
    let sample_size = match listing.format {
        Format::Objects => return Ok(Dataset { samples: listing.count(), bytes, sharding: None }),
        Format::Parquet => return of_parquet(probe, listing, args).await,
        Format::Tar => tar_sample_size(probe, listing).await?,
        Format::Tokens => f64::from(args.length.unwrap_or(1)) * f64::from(args.token_bytes),
    };
    let samples = ((bytes as f64 / sample_size) as u64).max(1);
    let groups: f64 = listing.objects.iter().map(|it| (it.size as f64 / aim as f64).round().max(1.0)).sum();
    let sharding = Sharding {
        groups: ((listing.scale * groups) as u64).clamp(1, samples),
        decoded: bytes,
        pieces: None,
        is_scanned: listing.format == Format::Tar && !listing.is_indexed,
    };
    Ok(Dataset { samples, bytes, sharding: Some(sharding) })
}

async fn tar_sample_size(probe: &Probe<'_>, listing: &Listing) -> Result<f64> {
    let shards = listing.spread(FILES);
    let mut samples = 0;
    let mut bytes = 0;
    for shard in &shards {
        let head = probe.read(shard, 0..shard.size.min(probe.budget / 3 / shards.len() as u64)).await?;
        let scanned = scan(&head[..], Rules::Current, |sample| {
            samples += 1;
            bytes += sample.end - sample.start;
        });
        // A head ends in the middle of a member, which is an error too.
        if head.len() as u64 == shard.size || head.get(257..262) != Some(b"ustar") {
            scanned.with_context(|| format!("the shard {:?}", shard.key))?;
        }
    }
    // If no head held a whole sample, each is at least as large as one.
    Ok(if samples == 0 { (probe.budget / 3) as f64 } else { bytes as f64 / f64::from(samples) })
}

async fn read_layout(probe: &Probe<'_>, file: &Listed, args: &Args) -> Result<(Layout, u64)> {
    let size = file.size;
    let length = footer_length(&probe.read(file, size.saturating_sub(TAIL)..size).await?, size)?;
    let mut footer = probe.read(file, size - TAIL - length..size).await?;
    footer.truncate(length as usize);
    let columns = args.columns.clone();
    let (layout, _) = blocking(move || read_footer(&footer, size, columns.as_deref())).await?;
    let stored = layout.stored_size();
    Ok((Layout::Parquet(Arc::new(layout)), stored))
}

async fn of_parquet(probe: &Probe<'_>, listing: &Listing, args: &Args) -> Result<Dataset> {
    let mut files = Vec::new();
    for file in listing.spread(FILES) {
        let (layout, stored) =
            read_layout(probe, file, args).await.with_context(|| format!("the file {:?}", file.key))?;
        ensure!(layout.samples() < 1 << 32, "the file {:?} has too many rows for a job", file.key);
        files.push((file.size, layout, stored));
    }
    let scale = listing.bytes() as f64 / files.iter().map(|file| file.0 as f64).sum::<f64>();
    let total = |of: &dyn Fn(&Layout, u64) -> u64| {
        (scale * files.iter().map(|(_, layout, stored)| of(layout, *stored) as f64).sum::<f64>()).round()
            as u64
    };
    let aim = group_aim(args.memory);
    let samples = total(&|layout, _| layout.samples());
    ensure!(samples > 0, "its files have no rows");
    let groups = total(&|layout, _| layout.groups(aim).len() as u64).max(1);
    let row_groups = total(&|layout, _| layout.groups(aim).iter().filter(|it| !it.follows).count() as u64);
    let sharding = Sharding {
        groups,
        decoded: total(&|layout, _| layout.size()),
        pieces: Some((groups as f64 / row_groups.max(1) as f64).round().max(1.0) as u32),
        is_scanned: false,
    };
    Ok(Dataset { samples, bytes: total(&|_, stored| stored).max(1), sharding: Some(sharding) })
}
