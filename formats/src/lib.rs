//! Users' files, in and out. Stream Load, `hearth load`, Flight's ingest and the table functions all read through here.
//!
//! A file is not trusted: sizes are checked before anything is allocated for them, and reading ends without an error
//! only at the file's true end. This crate knows column types, and nothing of tables or SQL.

mod binary; // Parquet, Arrow, NumPy and fvecs.
mod chunk; // What a reader gives.
mod columns; // Matching a file's names with the wanted columns.
mod csv;
pub mod faiss; // Its index files.
mod infer; // A file's columns and their types.
mod json;
mod options;
mod places; // The files directory and S3.
mod read;
mod source; // A file's bytes.
mod text; // Decompressing and decoding them.
mod values; // Typed values, however they are spelled.
mod write;

pub use binary::slices;
pub use chunk::{Chunk, Note, Reject, Values};
pub use columns::{Others, Wanted, WantedColumn};
pub use infer::{Depth, infer};
pub use options::{Format, Origin, ReadOptions, parse_flag};
pub use places::{Place, Places};
pub use read::{fit, on_own_thread, read};
pub use source::{File, Spool};
pub use values::numbers::{NumberFault, scaled};
pub use write::{FileWriter, WriteOptions};

/// One line of text, one JSON value, or one row of any other file.
const ROW_BYTES_MAX: usize = 64 << 20;

#[cfg(test)]
mod tests;
