//! The bytes of a row group's chosen columns, as the library's reader asks for them.
//!
//! They are fetched in blocks, each once. Every page's header is checked before the library sees it.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use awning_core::{Error, Result};
use bytes::{Bytes, BytesMut};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

/// Reading over a gap this small costs less than another request.
const MERGE_GAP: u64 = 16 << 10;
/// Larger blocks of one row group come in parallel.
const LARGEST_BLOCK: u64 = 4 << 20;
const SMALLEST_BLOCK: u64 = 64 << 10;
/// Blocks of each column that are fetched beyond the one being read, in a row group that is read in pieces.
const AHEAD: usize = 2;
const MAX_PAGE: u64 = 1 << 30;

/// Blocks until the bytes have come.
pub type Arrival = Box<dyn FnOnce() -> Result<Bytes> + Send>;

/// Starts to fetch a range of the file that is not empty.
pub type Fetch = Box<dyn Fn(Range<u64>) -> Arrival + Send>;

enum State {
    Unasked,
    Coming(Arrival),
    Here(Bytes),
}

struct Block {
    range: Range<u64>,
    /// Blocks of one stretch are read in order. `None` if it holds several columns.
    stretch: Option<usize>,
    state: State,
}

struct Blocks {
    fetch: Fetch,
    /// In order.
    blocks: Vec<Block>,
    /// Why a read failed, since the library would keep only its text.
    failure: Option<Error>,
}

#[derive(Clone)]
pub(super) struct Chunks(Arc<Mutex<Blocks>>);

impl Chunks {
    /// With `at_once`, all is fetched now. Otherwise each column is fetched as it is read, with about
    /// `held` bytes of them all in memory.
    pub(super) fn new(mut chunks: Vec<Range<u64>>, at_once: bool, held: u64, fetch: Fetch) -> Self {
        chunks.retain(|chunk| !chunk.is_empty());
        chunks.sort_by_key(|chunk| chunk.start);
        let total: u64 = chunks.iter().map(|chunk| chunk.end - chunk.start).sum();
        let mut blocks: Vec<Block> = Vec::new();
        for (number, chunk) in chunks.into_iter().enumerate() {
            let length = chunk.end - chunk.start;
            let share = (length as f64 / total as f64 * held as f64) as u64 / (AHEAD as u64 + 1);
            let size = if at_once { LARGEST_BLOCK } else { share.clamp(SMALLEST_BLOCK, LARGEST_BLOCK) };
            let is_near = |last: &&mut Block| {
                (last.range.end..=last.range.end + MERGE_GAP).contains(&chunk.start)
                    && chunk.end - last.range.start <= size
                    && (at_once || last.stretch.is_none())
            };
            if let Some(last) = blocks.last_mut().filter(is_near) {
                last.range.end = chunk.end;
                continue;
            }
            let size = length.div_ceil(length.div_ceil(size));
            let stretch = (!at_once && size < length).then_some(number);
            for start in chunk.clone().step_by(size as usize) {
                blocks.push(Block {
                    range: start..chunk.end.min(start + size),
                    stretch,
                    state: State::Unasked,
                });
            }
        }
        let mut blocks = Blocks { fetch, blocks, failure: None };
        for at in 0..blocks.blocks.len() {
            let stretch = blocks.blocks[at].stretch;
            if stretch.is_none() || at == 0 || blocks.blocks[at - 1].stretch != stretch {
                blocks.ask_from(at);
            }
        }
        Self(Arc::new(Mutex::new(blocks)))
    }

    pub(super) fn take_failure(&self) -> Option<Error> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).failure.take()
    }

    fn with<T>(&self, read: impl FnOnce(&mut Blocks) -> Result<T>) -> Result<T, ParquetError> {
        let mut blocks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        read(&mut blocks).map_err(|error| ParquetError::General(blocks.failure.insert(error).to_string()))
    }
}

impl Blocks {
    fn ask_from(&mut self, first: usize) {
        let stretch = self.blocks[first].stretch;
        let count = if stretch.is_some() { AHEAD + 1 } else { 1 };
        for block in self.blocks[first..].iter_mut().take(count).take_while(|block| block.stretch == stretch)
        {
            if matches!(block.state, State::Unasked) {
                block.state = State::Coming((self.fetch)(block.range.clone()));
            }
        }
    }

    /// The bytes from an offset to the end of their block.
    fn rest_from(&mut self, offset: u64) -> Result<Bytes> {
        let at = self.blocks.partition_point(|block| block.range.end <= offset);
        if self.blocks.get(at).is_none_or(|block| offset < block.range.start) {
            return Err(Error::invalid("it is damaged: a page runs past the end of its column"));
        }
        self.ask_from(at);
        let stretch = self.blocks[at].stretch;
        // The block just before stays, since a page's header is looked at twice.
        if let Some(done) =
            at.checked_sub(2).filter(|&done| stretch.is_some() && self.blocks[done].stretch == stretch)
        {
            self.blocks[done].state = State::Unasked;
        }
        let block = &mut self.blocks[at];
        let bytes = match std::mem::replace(&mut block.state, State::Unasked) {
            State::Here(bytes) => bytes,
            State::Coming(arrival) => arrival()?,
            State::Unasked => (self.fetch)(block.range.clone())()?,
        };
        block.state = State::Here(bytes.clone());
        Ok(bytes.slice((offset - block.range.start) as usize..))
    }

    /// Refuses a page whose header claims more than the limit, or more dictionary values than it has bytes.
    /// The header is a Thrift struct whose first fields are numbers.
    fn check_page(&mut self, mut offset: u64) -> Result<()> {
        let mut byte = || {
            offset += 1;
            Ok::<_, Error>(self.rest_from(offset - 1)?[0])
        };
        let damaged = || Error::invalid("it is damaged: a page's header makes no sense");
        let mut numbers = Vec::new();
        let mut is_nested = false;
        let values = loop {
            match byte()? {
                0x15 if numbers.len() < 5 => {}
                field if field & 0x0F == 0x0C && !is_nested && numbers.len() >= 3 => {
                    is_nested = true;
                    continue;
                }
                _ => return Err(damaged()),
            }
            let mut zigzag = 0u64;
            for shift in (0..35).step_by(7) {
                let next = byte()?;
                zigzag |= u64::from(next & 0x7F) << shift;
                if next < 0x80 {
                    break;
                }
            }
            if is_nested {
                break zigzag / 2;
            }
            numbers.push(zigzag / 2);
        };
        let (is_dictionary, claimed) = (numbers[0] == 2, numbers[1].max(numbers[2]));
        if claimed > MAX_PAGE {
            return Err(Error::too_large(format!("a page claims {claimed} bytes, and the limit is 1 GiB")));
        }
        if is_dictionary && values > claimed.max(8) { Err(damaged()) } else { Ok(()) }
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        u64::MAX
    }
}

/// Reads a page's header. The library also makes one, and never reads it, where it has the header already.
pub(super) struct Onwards {
    chunks: Chunks,
    offset: u64,
    is_checked: bool,
}

impl Read for Onwards {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !std::mem::replace(&mut self.is_checked, true) {
            self.chunks.with(|blocks| blocks.check_page(self.offset))?;
        }
        let bytes = self.chunks.with(|blocks| blocks.rest_from(self.offset))?;
        let count = bytes.len().min(buffer.len());
        buffer[..count].copy_from_slice(&bytes[..count]);
        self.offset += count as u64;
        Ok(count)
    }
}

impl ChunkReader for Chunks {
    type T = Onwards;

    fn get_read(&self, offset: u64) -> Result<Onwards, ParquetError> {
        Ok(Onwards { chunks: self.clone(), offset, is_checked: false })
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.with(|blocks| {
            let mut bytes = BytesMut::new();
            while bytes.len() < length {
                let piece = blocks.rest_from(offset + bytes.len() as u64)?;
                if bytes.is_empty() && piece.len() >= length {
                    return Ok(piece.slice(..length));
                }
                bytes.extend_from_slice(&piece[..piece.len().min(length - bytes.len())]);
            }
            Ok(bytes.freeze())
        })
    }
}
