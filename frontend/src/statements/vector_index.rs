//! SHOW VECTOR INDEX, and what the backends search with.

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;
use hearth_catalog::{Catalog, Role, Table};
use hearth_index::Lists;
use hearth_query::statement::{TableName, Warning};
use hearth_rpc::DeviceReport;
use hearth_types::{Code, Error, IndexDef, NodeId, Result, recall::Calibration};

use super::{
    Run,
    listing::{Cell, table},
};
use crate::Outcome;

const DEVICE_WAIT_MAX: Duration = Duration::from_secs(2);
const SHOWN_KS: [usize; 3] = [1, 10, 100];
const SHOWN_RECALLS: [f64; 5] = [0.5, 0.8, 0.9, 0.95, 0.99];

/// JSON: for each k, the lists that each recall takes.
fn curve(calibration: &Calibration, rows: u64, nlist: usize) -> Option<String> {
    let of = |k: usize| {
        let point =
            |recall| Some(format!("\"{recall}\": {}", calibration.widths(recall)?.lists(k, rows as f64, nlist)));
        Some(format!("\"k={k}\": {{{}}}", SHOWN_RECALLS.into_iter().map(point).collect::<Option<Vec<_>>>()?.join(", ")))
    };
    Some(format!("{{{}}}", SHOWN_KS.into_iter().map(of).collect::<Option<Vec<_>>>()?.join(", ")))
}

fn row(table: &Table, index: &IndexDef) -> [Cell; 11] {
    let (mut indexed, mut vectors, mut crowding, mut centroids) = (0, 0, 0.0, HashMap::new());
    for (segment, lists) in table.segments().filter_map(|(_, segment)| Some((segment, segment.index(index.id)?))) {
        indexed += u64::from(segment.rows);
        vectors += u64::from(lists.vectors);
        crowding += lists.crowding * f64::from(lists.vectors);
        centroids.insert(lists.centroids.file.name, lists.centroids.file.bytes);
    }
    let (dim, nlist) = (table.fixed_dim(index.field), table.centroids.get(&index.id).map(|centroids| centroids.nlist));
    // In memory, centroids have a byte for each float as well.
    let bytes = Lists::bytes_for(vectors, dim.unwrap_or(0) as usize) + centroids.values().sum::<u64>() * 5 / 4;
    let curve = table.calibrations.get(&index.id).zip(nlist).and_then(|(it, nlist)| curve(it, vectors, nlist as usize));
    let number = |number: Option<u32>| number.map_or(Cell::Null, |number| Cell::Number(number.into()));
    [
        table.def.name.as_str().into(),
        index.name.as_str().into(),
        table.def.column(index.field).name.as_str().into(),
        index.metric.name().into(),
        number(dim),
        number(nlist),
        indexed.into(),
        (table.rows() - indexed).into(),
        if vectors == 0 { Cell::Null } else { format!("{:.2}", crowding / vectors as f64).into() },
        bytes.into(),
        curve.map_or(Cell::Null, Cell::Text),
    ]
}

impl Run {
    pub(super) fn show_vector_index(
        &self,
        catalog: &Catalog,
        of: Option<TableName>,
        name: Option<String>,
    ) -> Result<Outcome> {
        let tables = match &of {
            Some(table) => vec![self.table(catalog, table)?],
            None => catalog
                .database(self.database(&None)?)?
                .tables
                .values()
                .filter_map(|id| catalog.tables.get(id))
                .collect(),
        };
        let rows: Vec<_> = match name {
            Some(name) => vec![row(tables[0], tables[0].def.index_named(&name)?)],
            None => tables.iter().flat_map(|table| table.def.indexes.iter().map(|index| row(table, index))).collect(),
        };
        #[rustfmt::skip]
        let labels = [
            "TableName", "IndexName", "ColumnName", "Metric", "Dimension", "Lists", "RowsIndexed", "RowsPending",
            "ListImbalance", "MemoryBytes", "RecallCurve",
        ];
        table(labels, rows)
    }

    /// Of the backends that answer.
    pub(super) async fn devices(&self, catalog: &Catalog) -> HashMap<NodeId, DeviceReport> {
        let ask = |node| {
            let backend = self.node.backends.get(node);
            async move { Some((node, tokio::time::timeout(DEVICE_WAIT_MAX, backend.device()).await.ok()?.ok()?)) }
        };
        let asked: Vec<_> = self.node.serving(catalog, Role::Backend).into_iter().map(ask).collect();
        join_all(asked).await.into_iter().flatten().collect()
    }

    pub(super) async fn require_gpu(&mut self) -> Result<()> {
        let devices = self.devices(&self.node.machine.current()).await;
        let trouble = devices.values().find_map(|device| device.trouble.as_deref());
        if !devices.values().any(|device| device.has_gpu) {
            let why = trouble.unwrap_or("no backend is alive");
            let message = format!("Variable 'vector_device' can't be set to 'gpu': {why}; see SHOW BACKENDS");
            return Err(Error::coded(Code::WRONG_VARIABLE_VALUE, message));
        }
        self.state.warnings.extend(trouble.map(|why| Warning::new(format!("On a backend, {why}; see SHOW BACKENDS"))));
        Ok(())
    }
}
