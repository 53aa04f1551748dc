//! The formats of shards. Each turns a file into a [`Layout`], which says where its samples lie and which of
//! them are fetched together. Nothing here does I/O: callers bring the bytes.

mod layout;
pub mod parquet;
pub mod tar;
pub mod tokens;

pub use layout::{Group, Layout, group_aim};

/// Whether a key is something that tools leave beside the data, and so no sample unless it is named.
pub fn is_litter(key: &str) -> bool {
    let mut folders = key.split('/');
    let file = folders.next_back().unwrap_or_default();
    file.starts_with("._")
        || matches!(file, ".DS_Store" | "Thumbs.db")
        || file.ends_with(tar::INDEX_SUFFIX)
        || folders.any(|folder| matches!(folder, "__MACOSX" | ".ipynb_checkpoints"))
}

/// Those with one of the suffixes, or all if none has. Spark and Hadoop start the names of their own files and
/// folders with a dot, or with `_` and no `=`.
pub fn choose_files<T>(listed: &mut Vec<T>, key: impl Fn(&T) -> &str, prefix: &str, suffixes: &[&str]) {
    let is_own = |name: &str| name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
    let is_data = |item: &T| !key(item).split('/').skip(prefix.matches('/').count()).any(is_own);
    let has_suffix = |item: &T| suffixes.iter().any(|suffix| key(item).to_lowercase().ends_with(suffix));
    listed.retain(is_data);
    if listed.iter().any(has_suffix) {
        listed.retain(has_suffix);
    }
}

#[test]
fn what_spark_keeps_beside_its_files_is_no_data() {
    let data = ["_t/kind=non_temporary/0.parquet", "_t/_c0=1/0.parquet"];
    let others = ["_t/_temporary/0.parquet", "_t/.spark-staging/0.parquet", "_t/_SUCCESS", "_t/README.md"];
    let mut keys = data.into_iter().chain(others).map(str::to_owned).collect();
    choose_files(&mut keys, String::as_str, "_t/", parquet::SUFFIXES);
    assert_eq!(keys, data);
}
