//! Offers the cache each group that a scan of a tar shard has passed, so that the scan is not wasted.

use std::cell::RefCell;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::Version;
use awning_formats::tar::Cuts;
use awning_reader::{Reader, Span};

/// A scan holds one group at a time, and does not cache one that is larger than this.
const LARGEST_WARMED: usize = 32 << 20;

pub(super) struct Warmer {
    reader: Arc<Reader>,
    version: Arc<Version>,
    cuts: Cuts,
    room: Arc<AtomicU64>,
    /// The latest bytes of the shard, and where they end.
    bytes: Vec<u8>,
    end: u64,
    /// The open group's start, and its last sample.
    group: Option<(u64, Range<u64>)>,
}

impl Warmer {
    pub(super) fn new(reader: Arc<Reader>, version: Arc<Version>, cuts: Cuts, room: Arc<AtomicU64>) -> Self {
        Self { reader, version, cuts, room, bytes: Vec::new(), end: 0, group: None }
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.end += bytes.len() as u64;
        if self.bytes.len() > LARGEST_WARMED || self.room.load(Relaxed) == 0 {
            self.bytes = Vec::new();
        } else {
            self.bytes.extend_from_slice(bytes);
        }
    }

    pub(super) fn add(&mut self, sample: &Range<u64>) {
        if self.group.as_ref().is_some_and(|(_, last)| !self.cuts.joins(last, sample)) {
            self.offer_group();
        }
        self.group = Some((self.group.as_ref().map_or(sample.start, |group| group.0), sample.clone()));
    }

    pub(super) fn offer_group(&mut self) {
        let Some((start, Range { end, .. })) = self.group.take() else { return };
        let held_from = self.end - self.bytes.len() as u64;
        if end <= held_from || end > self.end {
            return;
        }
        let rest = self.bytes.split_off((end - held_from) as usize);
        let bytes = bytes::Bytes::from(std::mem::replace(&mut self.bytes, rest));
        let spend = |room: u64| (room > 0).then(|| room.saturating_sub(end - start));
        if start >= held_from && self.room.fetch_update(Relaxed, Relaxed, spend).is_ok() {
            let span = Span::new(self.version.clone(), start..end, None);
            self.reader.offer(&span, &bytes.slice((start - held_from) as usize..));
        }
    }
}

/// Shows the warmer all that is read.
pub(super) struct Tee<'a> {
    pub(super) body: &'a mut dyn Read,
    pub(super) warmer: &'a RefCell<Warmer>,
}

impl Read for Tee<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer).inspect(|&count| self.warmer.borrow_mut().extend(&buffer[..count]))
    }
}
