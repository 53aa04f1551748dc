//! The machine's NUMA nodes, and the kernel calls that bind threads and memory to them.

mod limits;
mod nodes;
mod region;

pub use limits::{memory_limit, raise_file_limit};
pub use nodes::{Node, usable_nodes};
pub use region::Region;
