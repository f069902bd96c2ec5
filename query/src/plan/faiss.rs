//! The table function `faiss(...)`: the ids and vectors in FAISS index files, read on the frontend.

use std::{fmt, sync::Arc};

use arrow::{
    array::{Int64Array, RecordBatch},
    datatypes::{DataType, Field, Schema, SchemaRef},
};
use datafusion::{
    catalog::streaming::StreamingTable,
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::Expr,
    physical_plan::{stream::RecordBatchReceiverStreamBuilder, streaming::PartitionStream},
};
use hearth_formats::{Places, faiss};
use hearth_types::{Error, Result, excerpt, vector};

use super::files::unpack_arguments;
use crate::{error::to_datafusion, from_datafusion};

pub(super) struct FaissTable {
    indexes: Vec<faiss::Index>,
    schema: SchemaRef,
}

impl fmt::Debug for FaissTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} FAISS files", self.indexes.len())
    }
}

impl FaissTable {
    /// Blocks, to check the files.
    pub fn open(args: &[Expr], places: &Places) -> Result<StreamingTable> {
        faiss::required(places)?;
        let (path, mut properties) = unpack_arguments("faiss", args)?;
        let place = places.any(&path, &mut properties)?;
        if let Some(name) = properties.keys().next() {
            return Err(Error::unsupported(format_args!("The property '{}' of faiss()", excerpt(name, 60))));
        }
        let indexes = place.files()?.into_iter().map(faiss::Index::open).collect::<Result<_>>()?;
        let fields =
            vec![Field::new("id", DataType::Int64, false), Field::new("embedding", vector::data_type(), false)];
        let schema = Arc::new(Schema::new(fields));
        StreamingTable::try_new(schema.clone(), vec![Arc::new(Self { indexes, schema })]).map_err(from_datafusion)
    }
}

impl PartitionStream for FaissTable {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (sender, schema, indexes) = (stream.tx(), self.schema.clone(), self.indexes.clone());
        stream.spawn_blocking(move || {
            for read in indexes.into_iter().flat_map(faiss::Index::batches) {
                let (ids, vectors) = read.map_err(to_datafusion)?;
                let batch =
                    RecordBatch::try_new(schema.clone(), vec![Arc::new(Int64Array::from(ids)), Arc::new(vectors)])?;
                if sender.blocking_send(Ok(batch)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}
