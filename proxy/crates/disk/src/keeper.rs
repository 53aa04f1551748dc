//! The one writer of a drive. It keeps the space, the journal and the books in step.
//!
//! An entry is published only once its data is written. Nothing waits for that to be durable, since data
//! that a crash loses fails its checksum.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use awning_cache::{Books, Cached, Shared};
use awning_core::key_hash;
use awning_core::policy::EntryId;

use crate::buffers::Buffers;
use crate::fill::Fill;
use crate::journal::{self, Journal, Stored};
use crate::meters::Trouble;
use crate::segments::{Segments, offset};
use crate::space::{Extent, PAGE, SEGMENT_PAGES, Space, pages};
use crate::{Config, Folder, Record, Set};

/// About what an entry takes of memory, with a usual key and headers.
const RECORD_MEMORY: u64 = 320;
const LARGEST_BATCH: u64 = 4 << 20;
const REWRITE_RETRY: Duration = Duration::from_secs(10);

pub struct Keeper {
    pub books: Books<Record>,
    pub(crate) segments: Arc<Segments>,
    pub(crate) queue: VecDeque<Fill>,
    space: Arc<Space>,
    by_page: BTreeMap<u32, EntryId>,
    journal: Journal,
    rewritten: Instant,
    /// What the policy may fill. The rest of the space keeps holes of every size at hand.
    budget: u64,
    /// Charged for even the smallest entry, so that a full drive's records fit their share of memory.
    least_cost: u64,
    folder: Folder,
}

impl Keeper {
    pub(crate) fn open(folder: Folder, config: &Config) -> Result<Self, crate::OpenError> {
        let size = u32::try_from(config.capacity / PAGE as u64).unwrap_or(u32::MAX);
        let (path, mode) = (folder.path.join("index"), if config.is_shared { 0o640 } else { 0o600 });
        let prepare = || {
            if !folder.is_known && path.exists() {
                Trouble::Index
                    .report(&folder.path, "the manifest is missing or damaged, so the drive starts empty");
                crate::folder::remove(&path)?;
            }
            Segments::open(&folder.path, size, mode, Buffers::new(config.buffer_memory, config.node.id)?)
        };
        let segments = Arc::new(prepare().map_err(|error| folder.error(error))?);
        let capacity = u64::from(size) * PAGE as u64;
        let mut keeper = Self {
            books: Books::new(config.hints.clone()),
            segments,
            queue: VecDeque::new(),
            space: Space::new(size),
            by_page: BTreeMap::new(),
            journal: Journal::new(path),
            rewritten: Instant::now(),
            budget: capacity - capacity / 16,
            least_cost: (capacity / (config.index_memory / RECORD_MEMORY).max(1)).clamp(512, 1 << 30),
            folder,
        };
        match std::fs::read(&keeper.journal.path) {
            Ok(file) => keeper.restore(&file, config),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => Trouble::Index.report(&keeper.journal.path, error),
        }
        keeper.rewrite_journal();
        keeper.sync_removals().map_err(|error| keeper.folder.error(error))?;
        Ok(keeper)
    }

    /// Call it once all drives are open. The manifests vouch for the indexes, so none may change until every index
    /// says which of its entries are stale.
    pub fn join(&self, set: Set) -> Result<(), crate::OpenError> {
        self.folder.claim(Some(set.id)).map_err(|error| self.folder.error(error))
    }

    fn restore(&mut self, file: &[u8], config: &Config) {
        let ((entries, is_damaged), lengths) = (journal::replay(file), self.segments.lengths());
        if is_damaged {
            Trouble::Index.report(&self.journal.path, "the index is damaged, so every entry is revalidated");
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let (mut kept, mut bytes) = (Vec::with_capacity(entries.len()), 0);
        for stored in entries.into_iter().filter(|stored| (config.is_own)(key_hash(stored.key))) {
            let cost = self.cost(stored.len as usize);
            let Some(extent) = self.space.claim(stored.page, pages(stored.len as usize)) else { continue };
            let length = lengths.get((stored.page / SEGMENT_PAGES) as usize).copied().unwrap_or(0);
            if stored.len > 0 && offset(stored.page) + u64::from(stored.len) > length {
                Trouble::Read.report(&self.segments.path(stored.page), "the segment is missing or cut short");
            } else if bytes + cost <= self.budget {
                bytes += cost;
                // A time in the future means that the clock was set back.
                let checked =
                    if is_damaged || config.set.is_new || stored.checked > now { 0 } else { stored.checked };
                kept.push((Stored { checked, ..stored }, extent));
            }
        }
        for (stored, extent) in kept.into_iter().rev() {
            let cost = self.cost(stored.len as usize) as u32;
            if let Some((id, _)) = self.books.admit(key_hash(stored.key), stored.sample, cost, 0) {
                let record = self.hold(&stored, id, extent);
                self.books.publish(&record);
            }
        }
    }

    pub fn budget(&self) -> u64 {
        self.budget
    }

    fn cost(&self, len: usize) -> u64 {
        self.least_cost.max(len.next_multiple_of(PAGE) as u64)
    }

    fn hold(&mut self, stored: &Stored<'_>, id: EntryId, extent: Extent) -> Shared<Record> {
        self.by_page.extend((stored.len > 0).then_some((extent.pages.start, id)));
        let record = Shared::new(Record::new(stored, id, extent));
        self.books.hold(record.clone());
        record
    }

    /// Gives the count.
    fn note_gone(&mut self, gone: Vec<Shared<Record>>) -> usize {
        for record in &gone {
            self.journal.remove(record.hash());
            if record.data_len() > 0 {
                self.by_page.remove(&record.extent.pages.start);
            }
        }
        gone.len()
    }

    pub(crate) fn discard(&mut self, record: &Shared<Record>) {
        if self.books.holds(record) {
            let gone = self.books.remove(&[record.id()]);
            self.note_gone(gone);
        }
    }

    /// Removes objects by the hashes of their names, so that not even a crash brings them back. Counts
    /// the entries.
    pub fn forget_objects(&mut self, hashes: &[u64]) -> io::Result<usize> {
        self.queue.retain(|fill| !hashes.contains(&fill.sample));
        let gone = hashes.iter().flat_map(|&hash| self.books.remove_object(hash)).collect();
        let count = self.note_gone(gone);
        self.sync_removals().map(|()| count)
    }

    /// The same for every key that starts so.
    pub fn forget_prefix(&mut self, prefix: &[u8]) -> io::Result<usize> {
        self.queue.retain(|fill| !fill.key.starts_with(prefix));
        let gone = self.books.remove_prefix(prefix);
        let count = self.note_gone(gone);
        self.sync_removals().map(|()| count)
    }

    fn sync_removals(&mut self) -> io::Result<()> {
        let path = self.journal.path.clone();
        self.journal.sync_removals(|error| Trouble::Index.report(&path, error))
    }

    /// Writes the next few fills that the policy admits. Gives their bytes, or `None` if the drive failed.
    pub(crate) fn write_batch(&mut self) -> Option<u64> {
        let (mut batch, mut bytes, mut offered) = (Vec::new(), 0, 0);
        // Its entries hold their space even if later ones evict them, so a batch stays within the slack.
        while offered < LARGEST_BATCH.min(self.budget / 32)
            && let Some(fill) = self.queue.pop_front()
        {
            offered += fill.data.len().max(PAGE) as u64;
            batch.extend(self.admit(&fill).map(|record| (record, fill)));
        }
        // Or a kill now would leave a victim's entry standing over another's bytes.
        self.flush_journal();
        let adjoins = |(one, _): &(Shared<Record>, _), (next, _): &(Shared<Record>, _)| {
            let start = next.extent.pages.start;
            one.extent.pages.end == start && !start.is_multiple_of(SEGMENT_PAGES)
        };
        let mut failed = false;
        for run in batch.chunk_by(adjoins) {
            let (first, end) = (run[0].0.extent.pages.start, run[run.len() - 1].0.extent.pages.end);
            let mut buffer = self.segments.buffers.take(end - first);
            for (record, fill) in run {
                let at = (record.extent.pages.start - first) as usize * PAGE;
                let extent = &mut buffer.pages()[at..][..fill.data.len().next_multiple_of(PAGE)];
                let (data, padding) = extent.split_at_mut(fill.data.len());
                data.copy_from_slice(&fill.data);
                padding.fill(0);
            }
            bytes += buffer.pages().len() as u64;
            let written = if first == end { Ok(()) } else { self.segments.write(first, buffer.pages()) };
            if let Err(error) = written {
                Trouble::Write.report(&self.segments.path(first), error);
                run.iter().for_each(|(record, _)| self.discard(record));
                failed = true;
            }
        }
        batch.retain(|(record, _)| self.books.holds(record));
        batch.iter().for_each(|(record, _)| self.journal.put(&record.stored()));
        self.tend_journal();
        batch.iter().for_each(|(record, _)| self.books.publish(record));
        (!failed).then_some(bytes)
    }

    fn admit(&mut self, fill: &Fill) -> Option<Shared<Record>> {
        let (hash, len) = (key_hash(&fill.key), fill.data.len());
        if let Some(old) = self.books.find(hash).cloned() {
            if old.key() == &*fill.key && old.meta() == fill.meta && old.data_len() == len {
                old.renew(fill.checked);
                return None;
            }
            self.discard(&old);
        }
        u16::try_from(fill.key.len()).ok()?;
        let need = (self.books.bytes() + self.cost(len)).saturating_sub(self.budget);
        let (id, victims) = self.books.admit(hash, fill.sample, self.cost(len).try_into().ok()?, need)?;
        self.note_gone(victims);
        let Some(extent) = self.space.allocate(pages(len)).or_else(|| self.clear_place(pages(len))) else {
            self.books.remove(&[id]);
            return None;
        };
        let (Fill { key, meta, sample, checked, .. }, page) = (fill, extent.pages.start);
        let checksum = twox_hash::XxHash3_64::oneshot(&fill.data);
        let stored =
            Stored { key, meta, sample: *sample, page, len: len as u32, checksum, checked: *checked };
        Some(self.hold(&stored, id, extent))
    }

    fn clear_place(&mut self, count: u32) -> Option<Extent> {
        let place = self.space.cheapest_place(count)?;
        let overlaps = |&(_, &id): &(&u32, &EntryId)| {
            self.books.get(id).is_some_and(|it| it.extent.pages.end > place.start)
        };
        let ids: Vec<_> =
            self.by_page.range(..place.end).rev().take_while(overlaps).map(|(_, &id)| id).collect();
        let gone = self.books.remove(&ids);
        self.note_gone(gone);
        self.space.allocate(count)
    }

    fn flush_journal(&mut self) {
        if let Err(error) = self.journal.flush() {
            Trouble::Index.report(&self.journal.path, error);
        }
    }

    pub(crate) fn tend_journal(&mut self) {
        self.flush_journal();
        if self.journal.needs_rewrite(self.books.index().objects())
            && self.rewritten.elapsed() > REWRITE_RETRY
        {
            self.rewrite_journal();
        }
    }

    fn rewrite_journal(&mut self) {
        if let Err(error) = self.journal.rewrite(self.books.entries().map(|record| record.stored())) {
            Trouble::Index.report(&self.journal.path, error);
        }
        self.rewritten = Instant::now();
    }

    /// Writes all that is queued at full speed. A drive that fails loses the rest.
    pub fn write_all(&mut self) {
        while !self.queue.is_empty() && self.write_batch().is_some() {}
        self.queue.clear();
    }

    /// Makes the drive durable as it is, with each entry's latest time of validation.
    pub fn save(&mut self) {
        self.write_all();
        if let Err(error) = self.segments.sync() {
            Trouble::Write.report(&self.journal.path, error);
        }
        self.rewrite_journal();
    }
}
