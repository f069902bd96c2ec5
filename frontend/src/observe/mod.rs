//! What an operator and an agent can see of a frontend. All of it is in memory, and starts afresh with the process.

mod cached;
mod filters; // The columns that queries filter on.
mod history; // What became of statements.
mod metrics;
mod page; // Prometheus's text format.
mod process; // The operating system's figures.
mod schema; // Tables, described for a model.
pub(crate) mod survey; // Sessions and slow statements, from every frontend.

pub(crate) use cached::record_cached;
pub(crate) use filters::Filters;
use hearth_query::statement;
use hearth_types::Result;
pub(crate) use history::{Ended, History, Kind, QueryId, Slow};
pub use page::Page;
pub use process::process_metrics;
pub use schema::{ColumnSketch, Sketches, TableSketch};

use crate::Session;

impl Session {
    /// Refuses a statement that could change anything, or reach a file.
    pub async fn check_only_reads(&self, sql: &str) -> Result<()> {
        let sql = sql.to_owned();
        self.node().threads.spawn(async move { statement::parse(&sql, &mut Vec::new())?.check_only_reads() }).await?
    }
}
