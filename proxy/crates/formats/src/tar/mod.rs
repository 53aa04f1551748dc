//! WebDataset shards. A sample is a run of members whose paths agree up to the first dot of the file name.

mod index;
mod scan;

pub use index::{Cuts, INDEX_SUFFIX, TarIndex, index_key};
pub use scan::{Rules, choose_shards, scan};
