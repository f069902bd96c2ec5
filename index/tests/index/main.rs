//! Tests of the public interface, against brute force, on seeded data.

mod batch;
mod build;
mod data;
mod exact;
mod format;
#[cfg(target_os = "linux")]
mod gpu;
mod recall;
