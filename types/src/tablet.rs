//! A tablet is one bucket of one partition: segments, then a tail of small writes that no file holds yet.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    ipc::{
        MetadataVersion,
        reader::StreamReader,
        writer::{IpcWriteOptions, StreamWriter},
    },
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, KeySketch, Result, SegmentMeta, TabletId, Version};

/// A tablet as of one version. Clones share their parts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tablet {
    pub id: TabletId,
    /// Oldest first.
    pub segments: Vec<Arc<SegmentMeta>>,
    /// Oldest first.
    pub tail: imbl::Vector<TailPiece>,
    pub tail_rows: u64,
    pub tail_bytes: u64,
    /// The number of pieces that supersede.
    pub tail_superseding: u32,
    /// A transaction's own small writes, in its own view of the table. No committed tablet has any.
    pub pending: Vec<TailPiece>,
}

impl Tablet {
    pub fn segment_rows(&self) -> u64 {
        self.segments.iter().map(|segment| u64::from(segment.rows)).sum()
    }

    /// Includes tombstones, and the rows that they and newer rows hide.
    pub fn rows(&self) -> u64 {
        self.segment_rows() + self.tail_rows + self.pending.iter().map(|piece| u64::from(piece.rows)).sum::<u64>()
    }

    /// The newest commit among its rows.
    pub fn version(&self) -> Version {
        let segments = self.segments.iter().map(|segment| segment.version);
        segments.chain(self.tail.back().map(|piece| piece.version)).max().unwrap_or_default()
    }

    /// False when every stored row counts.
    pub fn may_hide_rows(&self) -> bool {
        let has_rivals = self.segments.len() > 1 || self.rows() > self.segment_rows();
        self.tail_superseding > 0
            || self.segments.iter().any(|segment| segment.tombstones > 0 || segment.supersedes && has_rivals)
            || self.pending.iter().any(|piece| piece.supersedes)
    }
}

/// The rows that one statement added to one tablet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TailPiece {
    pub version: Version,
    pub step: u32,
    /// As in [`SegmentMeta`].
    pub supersedes: bool,
    pub rows: u32,
    /// Of the rows' identities.
    pub keys: KeySketch,
    /// An Arrow IPC stream of one batch, whose fields are named by their ids.
    pub ipc: Bytes,
}

impl TailPiece {
    /// The version is set when the piece is committed.
    pub fn encode(batch: &RecordBatch, step: u32, supersedes: bool) -> Result<Self> {
        let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options)?;
        writer.write(batch)?;
        let ipc = writer.into_inner()?.into_boxed_slice().into();
        Ok(Self {
            version: Version::default(),
            step,
            supersedes,
            rows: batch.num_rows() as u32,
            keys: KeySketch::default(),
            ipc,
        })
    }

    pub fn decode(&self) -> Result<RecordBatch> {
        let batch = StreamReader::try_new(&self.ipc[..], None)?.next().transpose()?;
        batch
            .filter(|batch| batch.num_rows() == self.rows as usize)
            .ok_or_else(|| Error::corrupt(format_args!("the rows of commit {} are damaged", self.version)))
    }
}

/// The size of a batch's own rows, leaving out the rest of any buffer that it is a slice of.
pub fn decoded_bytes(batch: &RecordBatch) -> u64 {
    batch.columns().iter().map(array_bytes).sum::<usize>() as u64
}

fn array_bytes(array: &ArrayRef) -> usize {
    let Some(lists) = array.as_list_opt::<i32>() else {
        return array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size());
    };
    let [start, end] = [0, lists.len()].map(|row| lists.value_offsets()[row] as usize);
    array_bytes(&lists.values().slice(start, end - start)) + lists.len() * 4
}
