//! What a training run is given: its data, its cache, its pace and the link to its origin.

#[derive(Clone, Copy)]
pub struct Dataset {
    /// At least one.
    pub samples: u64,
    /// Their bytes at the origin.
    pub bytes: u64,
    pub sharding: Option<Sharding>,
}

#[derive(Clone, Copy)]
pub struct Sharding {
    pub groups: u64,
    /// The bytes of all samples in the cache.
    pub decoded: u64,
    /// For Parquet: how many groups make up a row group, which can be read only from its start.
    pub pieces: Option<u32>,
    /// Whether a scan of every shard comes before the first epoch.
    pub is_scanned: bool,
}

#[derive(Clone, Copy)]
pub struct Link {
    /// The seconds to a reply's first byte.
    pub delay: f64,
    /// In bytes a second.
    pub rate: f64,
}

#[derive(Clone, Copy)]
pub struct Training {
    pub dataset: Dataset,
    pub memory: u64,
    pub epochs: u32,
    pub batch: u32,
    /// The samples a second that the trainer takes while it is fed.
    pub pace: f64,
    pub link: Link,
    pub seed: u64,
}
