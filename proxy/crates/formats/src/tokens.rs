//! Files of tokens: raw, NumPy's `.npy`, and Megatron's `.bin` with its `.idx`.
//!
//! A sample is `length` tokens, and one starts every `stride` tokens. A shorter rest is left out.

use std::ops::Range;

use awning_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// Enough of a `.npy` file for any header that NumPy writes for an array of integers.
pub const NPY_HEAD: u64 = 4096;
pub const IDX_HEAD: u64 = 34;
pub const SUFFIXES: &[&str] = &[".bin", ".npy"];
/// Files that users may take for token files, and that would read as noise.
const FOREIGN: [&str; 16] = [
    ".json",
    ".jsonl",
    ".txt",
    ".csv",
    ".tsv",
    ".md",
    ".parquet",
    ".arrow",
    ".tar",
    ".gz",
    ".zst",
    ".zip",
    ".npz",
    ".pt",
    ".safetensors",
    ".idx",
];

/// Little-endian. It is stored, so the variants' order is a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    Uint8,
    Int8,
    Uint16,
    Int16,
    Uint32,
    Int32,
    Uint64,
    Int64,
}

impl Dtype {
    pub fn width(self) -> u64 {
        1 << (self as u8 / 2)
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TokenLayout {
    pub dtype: Dtype,
    /// Where the tokens lie in the file.
    pub bytes: Range<u64>,
    /// These two are in tokens, and at least 1.
    pub length: u32,
    pub stride: u32,
}

impl TokenLayout {
    pub(crate) fn samples(&self) -> u64 {
        let tokens = (self.bytes.end - self.bytes.start) / self.dtype.width();
        tokens.checked_sub(self.length.into()).map_or(0, |rest| rest / u64::from(self.stride) + 1)
    }

    pub(crate) fn range(&self, sample: u32) -> Range<u64> {
        let start = self.bytes.start + u64::from(sample) * u64::from(self.stride) * self.dtype.width();
        start..start + u64::from(self.length) * self.dtype.width()
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.bytes.start <= self.bytes.end && self.length > 0 && self.stride > 0
    }
}

/// The place of a raw file's tokens.
pub fn raw(key: &str, size: u64, dtype: Option<Dtype>) -> Result<(Dtype, Range<u64>)> {
    if let Some(suffix) = FOREIGN.iter().find(|suffix| key.to_lowercase().ends_with(**suffix)) {
        return Err(Error::invalid(format!(
            "a {suffix} file holds no tokens; give raw .bin, .npy or Megatron files"
        )));
    }
    let dtype =
        dtype.ok_or_else(|| Error::invalid("it does not say what type its tokens are; give dtype"))?;
    if !size.is_multiple_of(dtype.width()) {
        return Err(Error::invalid(format!(
            "its {size} bytes are no multiple of the {} of a {} token; it is cut short, or dtype is wrong",
            dtype.width(),
            dtype.name()
        )));
    }
    Ok((dtype, 0..size))
}

/// The place of a `.npy` file's tokens, from its first bytes. An array of several dimensions reads row by row.
pub fn npy(head: &[u8], size: u64) -> Result<(Dtype, Range<u64>)> {
    let foreign = || Error::invalid("it is not a .npy file of integers, or its header is cut short");
    let (start, length) = match *head.strip_prefix(b"\x93NUMPY").ok_or_else(foreign)? {
        [1, _, low, high, ..] => (10, usize::from(u16::from_le_bytes([low, high]))),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err(foreign()),
    };
    let header =
        head.get(start..start + length).and_then(|it| str::from_utf8(it).ok()).ok_or_else(foreign)?;
    let header = header.replace([' ', '\n'], "").replace('"', "'");
    let field = |name: &str, end: char| Some(header.split_once(name)?.1.split_once(end)?.0);
    let descr = field("'descr':'", '\'').ok_or_else(foreign)?;
    let dtype = match descr {
        "|u1" => Dtype::Uint8,
        "|i1" => Dtype::Int8,
        "<u2" => Dtype::Uint16,
        "<i2" => Dtype::Int16,
        "<u4" => Dtype::Uint32,
        "<i4" => Dtype::Int32,
        "<u8" => Dtype::Uint64,
        "<i8" => Dtype::Int64,
        _ => {
            return Err(Error::invalid(format!("it holds {descr:?}, but tokens are little-endian integers")));
        }
    };
    let sides = field("'shape':(", ')').ok_or_else(foreign)?.split(',').filter(|side| !side.is_empty());
    let sides: Vec<u64> = sides.map(|side| side.parse().ok()).collect::<Option<_>>().ok_or_else(foreign)?;
    if header.contains("'fortran_order':True") && sides.iter().filter(|&&side| side > 1).count() > 1 {
        return Err(Error::invalid("it is in Fortran order; save it in C order"));
    }
    let start = (start + length) as u64;
    match sides.into_iter().try_fold(dtype.width(), u64::checked_mul).and_then(|it| it.checked_add(start)) {
        Some(end) if end == size => Ok((dtype, start..end)),
        _ => Err(Error::invalid(format!(
            "its header does not match its {size} bytes, so it is cut short or damaged"
        ))),
    }
}

/// The head of a Megatron `.idx` file. The lengths of its sequences follow, and then their places.
pub struct MegatronIndex {
    pub dtype: Dtype,
    sequences: u64,
}

impl MegatronIndex {
    /// `size` is that of the `.idx` file.
    pub fn parse(head: &[u8], size: u64) -> Result<Self> {
        let foreign = || Error::invalid("it is not a Megatron index of integer tokens, or is cut short");
        let rest = head.strip_prefix(b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0").ok_or_else(foreign)?;
        let (code, rest) = rest.split_first().ok_or_else(foreign)?;
        let dtype = match code {
            1 => Dtype::Uint8,
            2 => Dtype::Int8,
            3 => Dtype::Int16,
            4 => Dtype::Int32,
            5 => Dtype::Int64,
            8 => Dtype::Uint16,
            _ => return Err(foreign()),
        };
        let sequences = u64::from_le_bytes(*rest.first_chunk().ok_or_else(foreign)?);
        if size < IDX_HEAD || sequences > (size - IDX_HEAD) / 12 {
            return Err(foreign());
        }
        Ok(Self { dtype, sequences })
    }

    /// Where the last sequence's length and its place lie in the `.idx` file, if it has a sequence.
    pub fn last_sequence(&self) -> Option<[Range<u64>; 2]> {
        let (lengths_end, places_end) = (IDX_HEAD + 4 * self.sequences, IDX_HEAD + 12 * self.sequences);
        (self.sequences > 0).then(|| [lengths_end - 4..lengths_end, places_end - 8..places_end])
    }

    /// Checks that the `.bin` file ends where its last sequence does, given the bytes of those two ranges.
    pub fn check_size(&self, length: &[u8], place: &[u8], size: u64) -> Result<()> {
        let length = length.first_chunk().map_or(0, |&bytes| u64::from(u32::from_le_bytes(bytes)));
        let place = place.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        match place.saturating_add(length * self.dtype.width()) {
            end if end == size => Ok(()),
            end => Err(Error::invalid(format!(
                "it has {size} bytes, but its .idx file describes {end}; one is cut short or out of date"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_start_every_stride_and_a_shorter_rest_is_left_out() {
        let layout = |length, stride| TokenLayout { dtype: Dtype::Uint16, bytes: 128..148, length, stride };
        assert_eq!(
            [(4, 4), (5, 4), (10, 1), (11, 1)].map(|(length, stride)| layout(length, stride).samples()),
            [2, 2, 1, 0]
        );
        assert_eq!(layout(5, 4).range(1), 136..146);
    }

    #[test]
    fn fuzz_a_header_that_is_accepted_accounts_for_the_whole_file() {
        let header = b"{'descr': '<u2', 'fortran_order': False, 'shape': (5, 4), }\n";
        let file = [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header].concat();
        let size = file.len() as u64 + 40;
        assert_eq!(npy(&file, size).unwrap(), (Dtype::Uint16, size - 40..size));
        let index = b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0\x08\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0";
        assert_eq!(MegatronIndex::parse(index, 82).unwrap().last_sequence(), Some([38..42, 50..58]));
        awning_testing::fuzz!(&[&file, index], |bytes| {
            if let Ok((dtype, place)) = npy(bytes, size) {
                assert!(place.end == size && (place.end - place.start).is_multiple_of(dtype.width()));
            }
            let last = MegatronIndex::parse(bytes, 82).ok().and_then(|index| index.last_sequence());
            assert!(last.is_none_or(|[_, place]| place.end <= 82));
        });
    }
}
