//! The formats of shards. Each turns a file into a [`Layout`], which says where its samples lie and which of
//! them are fetched together. Nothing here does I/O: callers bring the bytes.

mod layout;
pub mod parquet;
pub mod tar;
pub mod tokens;

pub use layout::{Group, Layout};

/// Whether a key is something that tools leave beside the data, and so no sample unless it is named.
pub fn is_litter(key: &str) -> bool {
    let mut folders = key.split('/');
    let file = folders.next_back().unwrap_or_default();
    file.starts_with("._")
        || matches!(file, ".DS_Store" | "Thumbs.db")
        || file.ends_with(tar::INDEX_SUFFIX)
        || folders.any(|folder| matches!(folder, "__MACOSX" | ".ipynb_checkpoints"))
}
