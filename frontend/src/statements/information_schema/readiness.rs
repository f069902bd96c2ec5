//! TABLE_READINESS, measured when it is read. Each measurement is a read-only statement of the reader's own, so it
//! tells nobody what they could not have selected. What cannot be measured counts as 0, and `problems` says why.

use std::time::Duration;

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch},
    compute::cast,
    datatypes::{DataType, Float64Type, Int64Type, TimeUnit},
};
use futures::TryStreamExt;
use hearth_catalog::Catalog;
use hearth_query::{
    statement,
    text::{excerpt, quote_name},
};
use hearth_types::{Code, Error, Result, TableDef};
use tokio::time::{Instant, timeout_at};

use super::{Cell, Row, Run, time_cell};
use crate::{Outcome, variables::Settings};

const STATEMENT_TIME_MAX: Duration = Duration::from_secs(10);
/// For all the tables together.
const TIME_MAX: Duration = Duration::from_secs(30);
const PROBLEM_CHARS_MAX: usize = 200;

#[derive(Default)]
struct Measured {
    freshness: f64,
    completeness: f64,
    /// In Unix microseconds.
    newest: Option<i64>,
    /// Every critical column is known to have no NULL.
    is_whole: bool,
}

fn number(values: &ArrayRef) -> Result<Option<f64>> {
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().iter().next().flatten())
}

fn micros(values: &ArrayRef) -> Result<Option<i64>> {
    let times = cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
    Ok(cast(&times, &DataType::Int64)?.as_primitive::<Int64Type>().iter().next().flatten())
}

/// Rounded, so that three whole parts give exactly 1.
fn share(value: f64) -> String {
    ((value * 1e12).round() / 1e12).to_string()
}

impl Run {
    pub(super) async fn readiness(&self, catalog: &Catalog) -> Vec<Row> {
        let time_max = self.state.settings.query_time_max.map_or(TIME_MAX, |time| time.min(TIME_MAX));
        let (deadline, mut rows) = (Instant::now() + time_max, Vec::new());
        let ids = catalog.databases.values().flat_map(|database| database.tables.values());
        for table in ids.filter_map(|id| catalog.tables.get(id)).filter(|table| table.def.declares_readiness()) {
            rows.push(self.readiness_of(&table.def, deadline).await);
        }
        rows
    }

    async fn readiness_of(&self, def: &TableDef, deadline: Instant) -> Row {
        let (checks, mut problems, mut holding) = (&def.readiness.checks, Vec::new(), 0);
        let why = |error: Error| excerpt(&error.message, PROBLEM_CHARS_MAX).into_owned();
        let measured = self.measure(def, deadline, &mut problems).await.unwrap_or_else(|error| {
            problems.push(format!("the table cannot be measured: {}", why(error)));
            Measured::default()
        });
        for (name, sql) in checks {
            match self.holds(sql, &def.database, deadline).await {
                Ok(true) => holding += 1,
                Ok(false) => problems.push(format!("check '{name}' does not hold")),
                Err(error) => problems.push(format!("check '{name}' failed: {}", why(error))),
            }
        }
        let consistency = if checks.is_empty() { 1.0 } else { f64::from(holding) / checks.len() as f64 };
        let Measured { freshness, completeness, newest, is_whole } = measured;
        let score = if is_whole { 0.4 * freshness + 0.3 * completeness + 0.3 * consistency } else { 0.0 };
        row![
            table_schema: def.database.as_str(), table_name: def.name.as_str(), freshness: share(freshness),
            completeness: share(completeness), consistency: share(consistency), score: share(score),
            newest_event: newest.map_or(Cell::Null, time_cell), problems: problems.join("; "),
        ]
    }

    /// Freshness and completeness, in one scan.
    async fn measure(&self, def: &TableDef, deadline: Instant, problems: &mut Vec<String>) -> Result<Measured> {
        let declared = &def.readiness;
        let mut measured = Measured { freshness: 1.0, completeness: 1.0, newest: None, is_whole: true };
        let event_time = def.columns_among(declared.time_column.as_slice()).next().zip(declared.lag_seconds_max);
        let fields = [&declared.columns[..], &declared.critical_columns].concat();
        let counted: Vec<_> = def.columns_among(&fields).collect();
        if event_time.is_none() && counted.is_empty() {
            return Ok(measured);
        }
        let newest = event_time.map_or("NULL".into(), |(column, _)| format!("max({})", quote_name(&column.name)));
        let counts: String = counted.iter().map(|column| format!(", count({})", quote_name(&column.name))).collect();
        let sql =
            format!("SELECT {newest}, count(*){counts} FROM {}.{}", quote_name(&def.database), quote_name(&def.name));
        let row = self.one_row(&sql, &def.database, deadline).await?;

        if let Some((_, allowed)) = event_time {
            measured.newest = micros(row.column(0))?;
            let (now, allowed) = (chrono::Utc::now().timestamp_micros(), f64::from(allowed));
            let lag = measured.newest.map(|newest| now.saturating_sub(newest) as f64 / 1e6);
            measured.freshness = lag.map_or(0.0, |lag| allowed / lag.max(allowed));
            problems.extend(match lag {
                None => Some("there is no event".into()),
                Some(lag) => (lag > allowed).then(|| format!("the newest event is {lag:.0} s old")),
            });
        }
        let (rows, mut missing) = (number(row.column(1))?.unwrap_or_default(), 0.0);
        for (column, count) in counted.iter().zip(&row.columns()[2..]) {
            let nulls = rows - number(count)?.unwrap_or_default();
            missing += nulls;
            if nulls > 0.0 && declared.critical_columns.contains(&column.id) {
                measured.is_whole = false;
                problems.push(format!("critical column '{}' is NULL in {nulls} of {rows} rows", column.name));
            }
        }
        if missing > 0.0 {
            measured.completeness = 1.0 - missing / (rows * counted.len() as f64);
        }
        Ok(measured)
    }

    async fn one_row(&self, sql: &str, database: &str, deadline: Instant) -> Result<RecordBatch> {
        // None of the reader's variables, so that another's check cannot read them or depend on them.
        let mut state = self.state.clone();
        (state.process, state.settings) = (state.process.assistant(), Settings::new(&self.node.options));
        (state.database, state.transaction) = (Some(database.to_owned()), None);
        state.settings.read_only = true;
        let mut run = Run::new(self.node.clone(), state);
        let reading = async {
            statement::parse(sql, &mut Vec::new())?.check_only_reads()?;
            let wrong = || Error::invalid("it must give exactly one row");
            let Outcome::Rows { mut batches, .. } = Box::pin(run.statement(sql)).await? else { return Err(wrong()) };
            let first = batches.try_next().await?.filter(|batch| batch.num_rows() == 1).ok_or_else(wrong)?;
            batches.try_next().await?.map_or(Ok(first), |_| Err(wrong()))
        };
        let limits = || format!("a statement has {STATEMENT_TIME_MAX:?}, and all of them together {TIME_MAX:?}");
        let late = || Error::coded(Code::TIMEOUT, format_args!("time ran out: {}", limits()));
        if Instant::now() >= deadline {
            return Err(late());
        }
        timeout_at(deadline.min(Instant::now() + STATEMENT_TIME_MAX), reading).await.map_err(|_| late())?
    }

    async fn holds(&self, sql: &str, database: &str, deadline: Instant) -> Result<bool> {
        let row = self.one_row(sql, database, deadline).await?;
        let [value] = row.columns() else { return Err(Error::invalid("it must give exactly one column")) };
        Ok(number(value)?.is_some_and(|value| value != 0.0))
    }
}
