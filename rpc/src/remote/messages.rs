//! The calls to a backend, and the wire form of what cannot travel as it is: rows, filters and tails.

use std::sync::Arc;

use arrow::{
    array::RecordBatch,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use bytes::Bytes;
use datafusion::execution::TaskContext;
use datafusion_proto::{
    physical_plan::{
        DefaultPhysicalExtensionCodec, from_proto::parse_physical_expr, to_proto::serialize_physical_expr,
    },
    protobuf::PhysicalExprNode,
};
use hearth_types::{
    CentroidsMeta, Error, FileName, IndexFileMeta, NodeId, Result, SegmentMeta, StoredFile, TableDef, TableId,
    TabletId, TailPiece, Version,
};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::tails::WireTablet;
use crate::{
    Ask, BackendSettings, BuildLists, Calibrate, Changes, DeviceReport, Filter, Inventory, Merge, ObjectWork,
    ReadStats, Searched, Share, Train,
    net::{Lane, Request},
};

macro_rules! requests {
    ($($request:ty => $reply:ty, $lane:ident, $path:literal;)*) => {$(
        impl Request for $request {
            const PATH: &str = $path;
            const LANE: Lane = Lane::$lane;
            type Reply = $reply;
        }
    )*};
}

// Routine calls go by the control lane, where they do not keep a draining backend from finding a lull.
requests! {
    ReadRequest => WireChunk, Data, "/hearth.Backend/Read";
    WriteRequest => Option<SegmentMeta>, Data, "/hearth.Backend/WriteSegment";
    Reclaimable => Vec<u32>, Data, "/hearth.Backend/Reclaimable";
    Train => Option<CentroidsMeta>, Data, "/hearth.Backend/Train";
    BuildLists => IndexFileMeta, Data, "/hearth.Backend/BuildLists";
    Calibrate => Vec<(f32, Vec<u32>)>, Data, "/hearth.Backend/Calibrate";
    CopyFile => (), Data, "/hearth.Backend/CopyFile";
    ObjectWork => (), Data, "/hearth.Backend/Objects";
    VerifyFile => (), Data, "/hearth.Backend/VerifyFile";
    ReadFile => Bytes, Data, "/hearth.Backend/ReadFile";
    ListDamaged => Vec<FileName>, Control, "/hearth.Backend/ListDamaged";
    NameDevice => DeviceReport, Control, "/hearth.Backend/NameDevice";
    ListSearched => Searched, Control, "/hearth.Backend/ListSearched";
    ListFiles => Inventory, Control, "/hearth.Backend/ListFiles";
    DeleteFiles => (), Control, "/hearth.Backend/DeleteFiles";
    BackendSettings => (), Control, "/hearth.Backend/Configure";
    FetchTail => Vec<TailPiece>, Data, "/hearth.Frontend/FetchTail";
}

/// A scan or a search, ready to be sent to its backend or to be shipped inside a plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadRequest {
    pub(super) rows: WireRows,
    pub(super) columns: Arc<[usize]>,
    pub(super) filter: Option<WireFilter>,
    pub(super) identities: Option<Arc<[Bytes]>>,
    pub(super) changes: Option<Arc<Changes>>,
    pub(super) search: Option<Ask>,
    /// Of a scan.
    pub share: Share,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct WireRows {
    /// The frontend that holds the snapshot.
    pub origin: NodeId,
    /// Without its partitions.
    pub table: Arc<TableDef>,
    pub tablets: Vec<WireTablet>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct WireFilter {
    predicate: Bytes,
    columns: Vec<usize>,
}

impl WireFilter {
    pub fn encode(filter: &Filter) -> Result<Self> {
        let predicate = serialize_physical_expr(&filter.predicate, &DefaultPhysicalExtensionCodec {});
        let predicate = predicate.map_err(|error| Error::internal(error).context("cannot send the filter"))?;
        Ok(Self { predicate: predicate.encode_to_vec().into(), columns: filter.columns.clone() })
    }

    /// Functions are found by name among those of `functions`.
    pub fn decode(self, table: &TableDef, functions: &TaskContext) -> Result<Arc<Filter>> {
        let schema = table.schema_of(&self.columns);
        let predicate = PhysicalExprNode::decode(self.predicate).map_err(Error::internal)?;
        let predicate = parse_physical_expr(&predicate, functions, &schema, &DefaultPhysicalExtensionCodec {});
        Ok(Arc::new(Filter { predicate: predicate.map_err(Error::internal)?, schema, columns: self.columns }))
    }
}

#[derive(Serialize, Deserialize)]
pub struct WireChunk {
    pub(super) rows: Bytes,
    pub(super) stats: ReadStats,
}

#[derive(Serialize, Deserialize)]
pub(super) struct WriteRequest {
    pub name: FileName,
    /// With no tablet for a load.
    pub rows: WireRows,
    pub new: Option<Bytes>,
    pub merge: Option<Merge>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reclaimable {
    pub rows: WireRows,
    pub merge: Merge,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CopyFile(pub StoredFile);

#[derive(Serialize, Deserialize)]
pub(super) struct VerifyFile(pub StoredFile);

#[derive(Serialize, Deserialize)]
pub(super) struct ReadFile {
    pub name: FileName,
    pub offset: u64,
    pub bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListDamaged;

#[derive(Serialize, Deserialize)]
pub(super) struct ListFiles;

#[derive(Serialize, Deserialize)]
pub(super) struct NameDevice;

#[derive(Serialize, Deserialize)]
pub(super) struct ListSearched;

#[derive(Serialize, Deserialize)]
pub(super) struct DeleteFiles {
    pub files: Vec<FileName>,
    pub listing: u64,
}

/// A backend asks a frontend for the pieces at these positions of the tail that starts with `first`.
#[derive(Serialize, Deserialize)]
pub struct FetchTail {
    pub table: TableId,
    pub tablet: TabletId,
    pub first: Version,
    pub positions: std::ops::Range<usize>,
}

/// An Arrow IPC stream. There must be a batch.
pub(super) fn encode_rows(batches: &[RecordBatch]) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), batches[0].schema_ref())?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?.into())
}

pub(super) fn decode_rows(ipc: &[u8]) -> Result<Vec<RecordBatch>> {
    Ok(StreamReader::try_new(ipc, None)?.collect::<Result<_, _>>()?)
}
