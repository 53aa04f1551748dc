//! The unit of every stored log: `AWF1`, the payload's length and its XXH3-64 as little-endian `u64`s, and
//! the payload. The checksum's seed is the file's own, so a key cannot pose as a frame.

use bytes::Buf;
use twox_hash::XxHash3_64;

const MAGIC: &[u8; 4] = b"AWF1";
pub(crate) const HEAD: usize = 20;

pub(crate) fn head(payload: &[u8], seed: u64) -> [u8; HEAD] {
    let mut head = [0; HEAD];
    head[..4].copy_from_slice(MAGIC);
    head[4..12].copy_from_slice(&(payload.len() as u64).to_le_bytes());
    head[12..].copy_from_slice(&XxHash3_64::oneshot_with_seed(seed, payload).to_le_bytes());
    head
}

/// The payload of the frame that `bytes` start with, if it is whole and sound.
pub(crate) fn payload(bytes: &[u8], seed: u64) -> Option<&[u8]> {
    let mut rest = bytes.strip_prefix(MAGIC)?;
    let (length, checksum) = (rest.try_get_u64_le().ok()?, rest.try_get_u64_le().ok()?);
    rest.get(..length.try_into().ok()?)
        .filter(|payload| XxHash3_64::oneshot_with_seed(seed, payload) == checksum)
}

/// How far it is from the damage at the start of `bytes` to what may be the next frame.
pub(crate) fn damage(bytes: &[u8]) -> usize {
    bytes.get(1..).and_then(|rest| memchr::memmem::find(rest, MAGIC)).map_or(bytes.len(), |at| at + 1)
}
