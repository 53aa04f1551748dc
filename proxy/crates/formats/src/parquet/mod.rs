//! Parquet files. The footer gives a [`ParquetLayout`], and a [`Cursor`] decodes a row group into rows that
//! can each be sent alone.

mod chunks;
mod cursor;
mod encode;
mod footer;
mod layout;
mod nesting;
mod schema;
#[cfg(test)]
mod tests;

pub use chunks::{Arrival, Fetch};
pub use cursor::Cursor;
pub use footer::{TAIL, footer_length, read_footer};
pub use layout::ParquetLayout;
pub use schema::Columns;

pub const SUFFIXES: &[&str] = &[".parquet", ".parq", ".pq"];
