//! EXPORT VECTOR INDEX: a FAISS IVFFlat file with the index's centroids, and the table's vectors under their ids.

use std::collections::BTreeMap;

use arrow::{
    array::{Array, AsArray},
    compute::{CastOptions, cast_with_options},
    datatypes::{DataType, Int64Type},
};
use datafusion::execution::memory_pool::MemoryConsumer;
use futures::TryStreamExt;
use hearth_catalog::Table;
use hearth_formats::faiss::{self, Shape};
use hearth_index::Centroids;
use hearth_query::{
    from_datafusion,
    statement::{ExportIndex, parse_query},
    text::{excerpt, quote_name},
};
use hearth_rpc::Extent;
use hearth_types::{CentroidsMeta, Column, Error, IndexDef, Result, TableDef, vector};
use tokio::task::block_in_place;

use super::{Run, listing};
use crate::{
    Outcome,
    maintenance::{self, Build, Maintain},
};

const READ_BYTES: u64 = 4 << 20;

fn id_column(table: &TableDef, stated: Option<String>) -> Result<&Column> {
    let column = match (stated, &table.key[..]) {
        (Some(name), _) => Some(table.column_at(table.position_named(&name)?)),
        (None, key) => {
            let key = if let [only] = key { Some(table.column(*only)) } else { None };
            let named = table.position_named("id").ok().map(|position| table.column_at(position));
            named.into_iter().chain(key).find(|column| column.ty.arrow().is_integer())
        }
    };
    let remedy = "name an integer column with PROPERTIES(\"id_column\" = \"...\")";
    let column = column.filter(|column| column.ty.arrow().is_integer());
    column.ok_or_else(|| Error::invalid(format_args!("FAISS's ids are integers: {remedy}")))
}

fn index_of(table: &TableDef, stated: Option<String>) -> Result<&IndexDef> {
    match (stated, &table.indexes[..]) {
        (Some(name), _) => table.index_named(&name),
        (None, [only]) => Ok(only),
        (None, []) => Err(Error::invalid(format_args!("Table '{}' has no vector index; see CREATE INDEX", table.name))),
        (None, _) => Err(Error::invalid(format_args!("Table '{}' has several vector indexes: name one", table.name))),
    }
}

impl Run {
    pub(super) async fn export_index(&mut self, request: ExportIndex) -> Result<Outcome> {
        let (places, mut properties) = (&self.node.options.places, BTreeMap::from_iter(request.properties));
        let new_writer = faiss::required(places)?;
        let place = places.any(&request.path, &mut properties)?;
        let mut catalog = self.node.snapshot().await?;
        let def = self.table(&catalog, &request.table)?.def.clone();
        let (index, ids) = (index_of(&def, request.index)?, id_column(&def, properties.remove("id_column"))?);
        if let Some(name) = properties.keys().next() {
            return Err(Error::unsupported(format_args!("The property '{}' of EXPORT", excerpt(name, 60))));
        }
        block_in_place(|| place.check_free(place.path()))?;
        if !catalog.table_by_id(def.id)?.centroids.contains_key(&index.id) {
            let build = Build { index: Some(index.id), tablets: None };
            maintenance::run(&self.node, Maintain::BuildIndex(def.id, build)).await?;
            catalog = self.node.snapshot().await?;
        }
        let table = catalog.table_by_id(def.id)?;
        let empty = || Error::invalid(format_args!("Table '{}' has no vectors to export", def.name));
        let centroids = self.centroids(table, table.centroids.get(&index.id).ok_or_else(empty)?).await?;
        let (dim, nlist, rows) = (centroids.dim(), centroids.nlist(), table.rows());
        let width = self.state.settings.tuning.width(table, index);
        let (nprobe, _) = width.lists(Some(10), Extent { nlist, dim, rows, qualifying: rows });
        let shape = Shape { dim, metric: index.metric, centroids: centroids.vectors(), nprobe: nprobe.min(nlist) };
        let mut writer = new_writer(shape)?;

        let [id, vectors, database, name] =
            [&ids.name, &def.column(index.field).name, &def.database, &def.name].map(|name| quote_name(name));
        let sql = format!("SELECT {id}, {vectors} FROM {database}.{name} WHERE {vectors} IS NOT NULL");
        let mut batches = self.node.engine.plan(&sql, parse_query(&sql)?, &self.scope().await?).await?.execute()?;
        let memory = MemoryConsumer::new("EXPORT VECTOR INDEX").register(self.node.engine.memory_pool());
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            // FAISS holds every vector, in lists that double as they grow.
            memory
                .try_grow(batch.num_rows() * (dim * size_of::<f32>() + size_of::<i64>()) * 3 / 2)
                .map_err(from_datafusion)?;
            let numbers = cast_with_options(batch.column(0), &DataType::Int64, &CastOptions::default())?;
            let numbers = numbers.as_primitive::<Int64Type>();
            if numbers.null_count() > 0 || numbers.values().contains(&-1) {
                return Err(Error::invalid(format_args!(
                    "Column {id} has NULL, -1 or a value too large for a FAISS id"
                )));
            }
            let floats: Vec<_> =
                (0..batch.num_rows()).filter_map(|row| vector::at(batch.column(1).as_list(), row)).collect();
            block_in_place(|| writer.add(numbers.values(), floats.concat()))?;
            rows += batch.num_rows() as u64;
        }
        let file = block_in_place(|| faiss::finish(writer, places))?;
        block_in_place(|| place.create(place.path(), &file))?;
        listing::table(
            ["TotalRows", "FileSize", "URL"],
            [[rows.into(), file.bytes().into(), place.url(place.path()).into()]],
        )
    }

    async fn centroids(&self, table: &Table, meta: &CentroidsMeta) -> Result<Centroids> {
        let mut failure = Error::unavailable("no backend has the index's centroids");
        for &holder in table.holders(meta.file.name) {
            let (backend, mut bytes) = (self.node.backends.get(holder), Vec::new());
            let read = async {
                for offset in (0..meta.file.bytes).step_by(READ_BYTES as usize) {
                    let length = READ_BYTES.min(meta.file.bytes - offset) as usize;
                    bytes.extend(backend.read_file(meta.file.name, offset, length).await?);
                }
                Centroids::from_bytes(&bytes).map_err(Error::corrupt)
            };
            match read.await {
                Ok(centroids) => return Ok(centroids),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
