//! Holds back statements that would fill the memory, and refuses rows that would fill the disk.

use std::fs::File;

use hearth_types::{
    Error, Result,
    system::{self, Reserve},
};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::FrontendOptions;

/// Every connection may have a statement up to this size in hand.
const SMALL_BYTES_MAX: usize = 64 << 10;
/// About what a byte of VALUES takes as tokens and then as a syntax tree.
const PARSED_BYTES_PER_BYTE: usize = 128;

pub(crate) struct Backpressure {
    /// For parsed statements.
    parsing_kib: Semaphore,
    parsing_kib_max: u32,
    data_dir: Option<File>,
}

impl Backpressure {
    pub fn new(options: &FrontendOptions) -> Result<Self> {
        let parsing_kib_max = ((options.query_memory_bytes / 4) >> 10).clamp(1, 1 << 28) as u32;
        let data_dir = options.data_dir.as_ref().map(File::open).transpose()?;
        Ok(Self { parsing_kib: Semaphore::new(parsing_kib_max as usize), parsing_kib_max, data_dir })
    }

    /// Large statements take turns. One that needs more than there is runs alone.
    pub async fn room_to_parse(&self, sql: &str) -> Result<Option<SemaphorePermit<'_>>> {
        if sql.len() <= SMALL_BYTES_MAX {
            return Ok(None);
        }
        let kib = ((sql.len() * PARSED_BYTES_PER_BYTE) >> 10).min(self.parsing_kib_max as usize);
        self.parsing_kib.acquire_many(kib as u32).await.map(Some).map_err(Error::internal)
    }

    pub fn check_disk(&self, bytes: u64) -> Result<()> {
        let has_room = self.data_dir.iter().try_for_each(|dir| system::check_room(dir, bytes, Reserve::Whole));
        has_room.map_err(|error| Error::from(error).context("Nothing was written"))
    }
}
