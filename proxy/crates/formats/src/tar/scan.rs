//! Finds the samples of a shard in one pass. It refuses what would lose, merge or shift one.

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::Range;

use awning_core::{Error, Result};
use tar::{Archive, Entry, EntryType};

use super::TarIndex;

const RECORD: u64 = 512;
const PACKED: [&str; 9] =
    [".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tar.lz4", ".tar.zstd"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rules {
    Current,
    /// Those of the first release, which refused and left out less. Its checkpoints name samples by them.
    First,
}

/// Which keys of a listing are shards. They often lie beside index and statistics files.
pub fn choose_shards<T>(listed: &mut Vec<T>, key: impl Fn(&T) -> &str, rules: Rules) -> Result<()> {
    let has_suffix = |item: &T, suffix: &str| key(item).to_lowercase().ends_with(suffix);
    let packed = listed.iter().find(|item| PACKED.iter().any(|suffix| has_suffix(item, suffix)));
    if let Some(packed) = packed.filter(|_| rules == Rules::Current) {
        return Err(Error::invalid(format!(
            "the shard {:?} is not an uncompressed tar file; unpack it, or name the shards with keys or suffixes",
            key(packed)
        )));
    }
    if listed.iter().any(|item| has_suffix(item, ".tar")) {
        listed.retain(|item| has_suffix(item, ".tar"));
    }
    Ok(())
}

struct Counted<R> {
    inner: R,
    count: u64,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&count| self.count += count as u64)
    }
}

/// The library's own message quotes the bytes that it could not read.
fn not_tar(_: io::Error) -> Error {
    Error::invalid("it is not an uncompressed tar file, or is cut short")
}

/// The sample that is being gathered.
struct Open {
    name: String,
    range: Range<u64>,
    extensions: HashSet<String>,
}

/// Reads the shard to its end. `on_sample` hears of each sample soon after its last byte has been read.
pub fn scan(shard: impl Read, rules: Rules, mut on_sample: impl FnMut(&Range<u64>)) -> Result<TarIndex> {
    let is_strict = rules == Rules::Current;
    let mut archive = Archive::new(Counted { inner: shard, count: 0 });
    let mut index = TarIndex::default();
    let mut close = |sample: Option<Open>| {
        let Some(Open { name, range, .. }) = sample else { return Ok(()) };
        on_sample(&range);
        index.push(&name, range).ok_or_else(|| Error::too_large("its members' names take more than 4 GiB"))
    };
    let mut seen = HashSet::new();
    let mut open: Option<Open> = None;
    let mut end = 0;
    for member in archive.entries().map_err(not_tar)? {
        let mut member = member.map_err(not_tar)?;
        let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        if is_strict && is_sparse(&mut member).map_err(not_tar)? {
            return Err(Error::invalid(format!("the member {path:?} is sparse; pack the shard without -S")));
        }
        // From the end of the one before, which takes in any headers that carry a long name.
        let start = end;
        end = member
            .raw_file_position()
            .saturating_add(member.size().checked_next_multiple_of(RECORD).unwrap_or(u64::MAX));
        let Some((name, extension)) = split(&path).filter(|_| !(is_strict && is_metadata(&path))) else {
            continue;
        };
        match member.header().entry_type() {
            EntryType::Regular => {}
            EntryType::Continuous if is_strict => {}
            EntryType::Link | EntryType::Symlink if is_strict => {
                return Err(Error::invalid(format!(
                    "the member {path:?} is a link; pack the shard with --dereference and --hard-dereference"
                )));
            }
            _ => continue,
        }
        if open.as_ref().is_none_or(|open| open.name != name) {
            if is_strict && !seen.insert(twox_hash::XxHash3_128::oneshot(name.as_bytes())) {
                return Err(Error::invalid(format!(
                    "the member {path:?} is not next to the other members of {name:?}; pack the shard with --sort=name"
                )));
            }
            close(open.take())?;
        }
        let sample = open.get_or_insert_with(|| Open {
            name: name.to_owned(),
            range: start..end,
            extensions: HashSet::new(),
        });
        sample.range.end = end;
        if !sample.extensions.insert(extension.to_lowercase()) && is_strict {
            return Err(Error::invalid(format!(
                "it holds the member {path:?} twice; give each sample a name of its own"
            )));
        }
    }
    close(open)?;
    index.size = read_to_end(archive.into_inner(), end, is_strict)?;
    Ok(index)
}

/// Checks what follows the last member, which ends at `end`, and gives the shard's size.
fn read_to_end(mut rest: Counted<impl Read>, end: u64, is_strict: bool) -> Result<u64> {
    let mut buffer = [0; 8192];
    while let count @ 1.. = rest.read(&mut buffer).map_err(not_tar)? {
        if is_strict && buffer[..count].iter().any(|&byte| byte != 0) {
            return Err(Error::invalid(
                "it has data after its end, as when tar files are joined with cat; use tar --concatenate",
            ));
        }
    }
    if rest.count < end || (is_strict && rest.count == end) {
        return Err(not_tar(io::ErrorKind::UnexpectedEof.into()));
    }
    Ok(rest.count)
}

/// A member's sample and extension. `None` if its file name has no dot, or starts with one.
fn split(path: &str) -> Option<(&str, &str)> {
    let file = path.rfind('/').map_or(0, |slash| slash + 1);
    let dot = file + path[file..].find('.').filter(|&dot| dot > 0)?;
    Some((&path[..dot], &path[dot + 1..]))
}

/// WebDataset keeps a shard's own metadata under names like `__meta__`, and macOS its own under `__MACOSX`.
fn is_metadata(path: &str) -> bool {
    let top = path.trim_start_matches("./").split('/').next().unwrap_or_default();
    top == "__MACOSX" || (top.len() >= 4 && top.starts_with("__") && top.ends_with("__"))
}

fn is_sparse(member: &mut Entry<'_, impl Read>) -> io::Result<bool> {
    match member.header().entry_type() {
        EntryType::GNUSparse => Ok(true),
        EntryType::Regular => {
            let mut records = member.pax_extensions()?.into_iter().flatten().flatten();
            Ok(records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")))
        }
        _ => Ok(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shard(paths: &[&str]) -> Vec<u8> {
        let mut shard = tar::Builder::new(Vec::new());
        for path in paths {
            let mut header = tar::Header::new_gnu();
            header.set_size(3);
            shard.append_data(&mut header, path, &b"abc"[..]).unwrap();
        }
        shard.into_inner().unwrap()
    }

    fn samples(shard: &[u8], rules: Rules) -> Result<Vec<(String, Range<u64>)>> {
        let index = scan(shard, rules, |_| {})?;
        assert!(index.is_sound() && index.size == shard.len() as u64);
        Ok((0..).zip(&index.ranges).map(|(at, range)| (index.name(at).to_owned(), range.clone())).collect())
    }

    #[test]
    fn what_would_lose_or_merge_a_sample_is_refused_unless_the_first_rules_apply() {
        let whole = shard(&["a.jpg", "b.jpg"]);
        for (shard, reason, before) in [
            (shard(&["a.jpg", "a.cls", "a.JPG"]), "twice", 1),
            (shard(&["a.jpg", "b.jpg", "a.cls"]), "not next to", 3),
            (whole[..1024].to_vec(), "cut short", 1),
            ([&whole[..], &whole].concat(), "after its end", 2),
        ] {
            assert!(samples(&shard, Rules::Current).unwrap_err().message().contains(reason), "{reason}");
            assert_eq!(samples(&shard, Rules::First).unwrap().len(), before);
        }
    }

    #[test]
    fn fuzz_samples_span_their_members_with_long_name_headers() {
        let long = format!("{}.seg.png", "x".repeat(150));
        let shard = shard(&["a.b/1.png", "a.b/1.cls", "README", "__meta__/info.json", &long]);
        let expected = [("a.b/1".to_owned(), 0..2048), ("x".repeat(150), 4096..6144)];
        assert_eq!(samples(&shard, Rules::Current).unwrap(), expected);
        awning_testing::fuzz!(&[&shard], |bytes| {
            // With the checksums mended, so that the parser gets past them.
            let mut bytes = bytes.to_vec();
            for record in bytes.chunks_exact_mut(512).filter(|record| record[257..].starts_with(b"ustar")) {
                let mut header = tar::Header::from_byte_slice(record).clone();
                header.set_cksum();
                record.copy_from_slice(header.as_bytes());
            }
            let found = samples(&bytes, Rules::Current).unwrap_or_default();
            assert!(found.iter().all(|(_, range)| range.end < bytes.len() as u64));
        });
    }
}
