//! What a statement can ask about its session.

use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use hearth_catalog::{Catalog, Need};
use hearth_formats::Places;
use hearth_state::{Live, Permit};
use hearth_types::Result;

pub const INFORMATION_SCHEMA: &str = "information_schema";

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Int(i64),
    Text(String),
}

impl From<Value> for ScalarValue {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Int(number) => number.into(),
            Value::Text(text) => text.into(),
        }
    }
}

/// Every name is given in lower case.
pub trait Variables: Send + Sync {
    /// `@@name`
    fn variable(&self, name: &str, global: bool) -> Result<Value>;
    /// `@name`, which is NULL until it is set.
    fn user_variable(&self, name: &str) -> ScalarValue;
    /// `name()`, if it is a function of the session such as `database`.
    fn function(&self, name: &str) -> Option<Value>;
    /// Whether the statement changes stored data.
    fn writes(&self) -> bool;
    fn time_zone(&self) -> &str;
    /// Session state, as the statement sees it.
    fn live(&self) -> Live;
    /// Refuses what the user may not do. Whatever finds a table by its name asks this first.
    fn check(&self, need: Need) -> Result<()>;
    /// The keys of session state that the user may use by their own names, rather than as a table's rows.
    fn permit(&self) -> Result<Permit>;
    /// Where its files may be.
    fn places(&self) -> &Places;
    /// Asks that the statement's result be held back this much longer.
    fn sleep(&self, time: Duration);
    /// The rows of a table of information_schema, with the names of its columns in lower case.
    fn system_table(&self, name: &str, catalog: &Catalog) -> Result<RecordBatch>;
}
