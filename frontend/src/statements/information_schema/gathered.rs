//! The tables whose rows take waiting. The planner asks for a table synchronously, so its thread waits.

use std::pin::pin;

use arrow::array::RecordBatch;
use futures::FutureExt;
use hearth_catalog::Catalog;
use hearth_types::{Error, Result};
use tokio::{runtime::Handle, task::block_in_place};

use super::{Run, batch};
use crate::processes::{GATHERERS_MAX, interruption};

pub(super) const GATHERED: [&str; 3] = ["processlist", "slow_queries", "table_readiness"];

impl Run {
    pub(super) fn gathered(&self, table: &str, catalog: &Catalog) -> Result<RecordBatch> {
        let process = &self.state.process;
        if process.is_assistant {
            return Err(Error::invalid(format_args!("a check cannot read information_schema.{table}")));
        }
        // A statement that is only being described needs no rows.
        if !process.is_running() {
            return batch(table, &[]);
        }
        process.once_per_statement(table, || {
            let rows = async {
                match table {
                    "processlist" => self.processlist().await,
                    "slow_queries" => self.slow_queries().await,
                    _ => self.readiness(catalog).await,
                }
            };
            let mut rows = pin!(async {
                tokio::select! {
                    () = process.interrupted() => Err(interruption()),
                    rows = rows => batch(table, &rows),
                }
            });
            if let Some(rows) = rows.as_mut().now_or_never() {
                return rows;
            }
            let busy =
                || format!("{GATHERERS_MAX} statements are already reading information_schema.{table}: try again");
            let gatherers = &self.node.processes.gatherers[usize::from(table == "table_readiness")];
            let _place = gatherers.try_acquire().map_err(|_| Error::unavailable(busy()))?;
            block_in_place(|| Handle::current().block_on(rows))
        })
    }
}
