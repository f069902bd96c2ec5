//! IVF_FLAT: nearest-neighbour search over inverted lists of compact codes, with exact distances in the result.
//!
//! [`Centroids`] belong to a table's index. A [`ListsBuilder`] assigns one segment's rows to them and yields its
//! [`Lists`]. [`search`] scans the codes of the nearest lists and reads a vector from its [`VectorSource`] only
//! when an error bound cannot rule it out. The crate does no I/O and knows nothing of tables or versions.

#[cfg(target_endian = "big")]
compile_error!("the kernels and the stored formats assume a little-endian CPU");

mod builder; // Assigns and codes a segment's rows.
mod calibrate; // Measures the probe width that a recall takes.
mod centroids; // The lists' centres.
mod code; // One row's residual in six bits per dimension.
mod defaults; // List counts and probe widths.
mod directory; // Single lists of a stored file.
mod format; // The stored bytes.
mod gpu; // The same searches and builds on an NVIDIA device.
mod kernel; // SIMD, chosen at run time.
mod lists; // One segment's codes, grouped by list.
mod memory; // Prefetching and huge pages.
mod metric; // Exact distances.
mod ranking; // Which centroids are nearest.
mod rotation; // Spreads a vector evenly over its dimensions.
mod search; // Probe, scan, rescore.
mod space; // Where codes live, and how its scores relate to distances.
mod train; // k-means.

pub use builder::ListsBuilder;
pub use calibrate::{CALIBRATION_ROWS, Measured, calibrate, is_held_out};
pub use centroids::Centroids;
pub use defaults::{default_nlist, default_nprobe, sample_rows};
pub use directory::Directory;
pub use format::{Damaged, is_sealed};
pub use gpu::{Answer, Estimate, Fallback, Gpu, Request, Usage};
pub use kernel::kernel_name;
pub use lists::Lists;
pub use metric::{Metric, distance, l1_distance};
pub use search::{
    Basis, Found, Hit, Part, Picked, Query, VectorSource, probe::few_rows, search, search_batch, search_picked,
};
