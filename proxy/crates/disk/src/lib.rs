//! What Awning keeps on disk: the drives of the disk tier, and the logs of `--state-dir`.
//!
//! Everything that is read back is checked first, so damage costs a miss and never a wrong byte.

mod buckets;
mod buffers;
mod config;
mod drive;
mod fill;
mod folder;
mod frames;
mod journal;
mod keeper;
mod logs;
mod meters;
mod reads;
mod record;
mod ring;
mod segments;
mod space;

pub use buckets::{read_buckets, write_buckets};
pub use config::Config;
pub use drive::Drive;
pub use folder::{Folder, Kind, OpenError, Set};
pub use keeper::Keeper;
pub use logs::Logs;
pub use meters::describe_metrics;
pub use record::Record;
