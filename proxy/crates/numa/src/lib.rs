//! The machine's NUMA nodes, and the kernel calls that bind threads and memory to them.

mod bind;
mod clock;
mod heap;
mod limits;
mod nodes;
mod pipe;
mod region;
mod shared;
mod topology;
mod turns;

pub use bind::bind_memory;
pub use clock::coarse_seconds;
pub use heap::trim_heap;
pub use limits::{file_limit, host_name, is_address_space_limited, memory_limit, raise_file_limit};
pub use nodes::{Node, node_of_file, pinned_node, usable_nodes};
pub use pipe::{lend_pages, pass_on, whole_pages};
pub use region::Region;
pub use shared::SharedMemory;
pub use topology::{Device, Kind, NodeInfo, Topology};
pub use turns::take_short_turns;
