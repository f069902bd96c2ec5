//! SET, and the session's values as queries see them.

use std::{slice, time::Duration};

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::{common::ScalarValue, sql::sqlparser::ast::Query};
use hearth_catalog::{Catalog, Need, Role};
use hearth_query::{
    from_datafusion,
    plan::{Value, Variables, select},
    rows::to_text,
    statement::{Assignment, SHOWN, SetValue, Warning},
};
use hearth_types::{Code, Error, Result};

use super::Run;
use crate::{Outcome, SERVER_VERSION, variables::is_server_wide};

pub(super) fn text(value: Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Int(number) => number.to_string(),
        Value::Text(text) => text,
    }
}

impl Run {
    /// Changes every variable or none.
    pub(super) async fn set(&mut self, assignments: Vec<Assignment>) -> Result<()> {
        let (mut changes, mut session) = (Vec::new(), self.state.settings.clone());
        for Assignment { name, global, value } in assignments {
            if let (Some(name), SetValue::Expr(expr)) = (name.strip_prefix('@'), &value) {
                let row = self.only_row(select(slice::from_ref(expr))?).await?;
                session.user_variables.set(name, row.and_then(|mut row| row.pop()).unwrap_or(ScalarValue::Null))?;
                continue;
            }
            if is_server_wide(&name) && !global {
                let message = format!("Variable '{name}' belongs to the server; use SET GLOBAL");
                return Err(Error::coded(Code::GLOBAL_VARIABLE, message));
            }
            let value = match value {
                SetValue::Word(word) => word,
                SetValue::Default if global => text(self.node.options.default_settings().get(&name)?),
                SetValue::Default => text(self.variable(&name, true)?),
                SetValue::Expr(expr) => {
                    let values = self.node.engine.evaluate(slice::from_ref(&expr), &self.scope().await?).await;
                    to_text(&values.map_err(|(_, error)| error)?[0])?.unwrap_or_else(|| text(Value::Null))
                }
            };
            if name == "vector_device" && value.eq_ignore_ascii_case("gpu") {
                self.require_gpu().await?;
            }
            changes.push((name, global, value));
        }
        let had_autocommit = self.state.settings.autocommit;
        let changes_backends =
            changes.iter().any(|(name, global, _)| is_server_wide(name) || *global && name == "vector_device");
        let after = {
            let mut globals = self.node.globals.lock();
            let mut server = globals.clone();
            for (name, global, value) in changes {
                let settings = if global { &mut server } else { &mut session };
                self.state.warnings.extend(settings.set(&name, &value)?);
            }
            self.state.settings = session;
            *globals = server;
            globals.backend
        };
        if self.state.settings.autocommit && !had_autocommit {
            self.commit().await?;
        }
        if changes_backends {
            for backend in self.node.serving(&self.node.machine.current(), Role::Backend) {
                self.node.backends.get(backend).configure(after).await?;
            }
        }
        Ok(())
    }

    async fn only_row(&self, query: Box<Query>) -> Result<Option<Vec<ScalarValue>>> {
        match self.first_rows(query).await?.as_slice() {
            [] => Ok(None),
            [row] if row.num_rows() == 1 => {
                let value = |column: &ArrayRef| ScalarValue::try_from_array(column, 0).map(ScalarValue::compacted);
                row.columns().iter().map(value).collect::<Result<_, _>>().map(Some).map_err(from_datafusion)
            }
            _ => Err(Error::coded(Code::TOO_MANY_ROWS, "Result consisted of more than one row")),
        }
    }

    pub(super) async fn select_into(&mut self, query: Box<Query>, names: Vec<String>) -> Result<Outcome> {
        let Some(row) = self.only_row(query).await? else {
            self.state
                .warnings
                .push(Warning { code: Code::NO_ROWS, message: "No data: the variables keep their values".into() });
            return Ok(Outcome::DONE);
        };
        if row.len() != names.len() {
            return Err(Error::coded(Code::COLUMN_COUNTS, "INTO needs one variable for each column"));
        }
        let mut variables = self.state.settings.user_variables.clone();
        names.iter().zip(row).try_for_each(|(name, value)| variables.set(name, value))?;
        self.state.settings.user_variables = variables;
        Ok(Outcome::affected(1))
    }
}

impl Variables for Run {
    fn variable(&self, name: &str, global: bool) -> Result<Value> {
        if name == "have_ssl" && self.node.options.offers_tls {
            return Ok(Value::Text("YES".into()));
        }
        if global || is_server_wide(name) { self.node.globals.lock().get(name) } else { self.state.settings.get(name) }
    }

    fn user_variable(&self, name: &str) -> ScalarValue {
        self.state.settings.user_variables.get(name)
    }

    fn writes(&self) -> bool {
        self.writes
    }

    fn time_zone(&self) -> &str {
        &self.state.settings.time_zone
    }

    fn live(&self) -> hearth_state::Live {
        let draft = self.state.transaction.as_ref().and_then(|open| open.draft.as_ref());
        draft.and_then(|draft| draft.live.as_ref()).unwrap_or(&self.live).clone()
    }

    fn check(&self, need: Need) -> Result<()> {
        self.require(need)
    }

    fn permit(&self) -> Result<hearth_state::Permit> {
        Ok(hearth_state::Permit::of(self.rights()?.prefixes()))
    }

    fn places(&self) -> &hearth_formats::Places {
        &self.node.options.places
    }

    fn sleep(&self, time: Duration) {
        let mut total = self.sleep.lock();
        *total = total.saturating_add(time);
    }

    fn system_table(&self, name: &str, catalog: &Catalog) -> Result<RecordBatch> {
        match &self.shown {
            Some(rows) if name == SHOWN => Ok(rows.clone()),
            _ => self.information_schema(name, &catalog.seen_with(&self.rights()?)),
        }
    }

    fn function(&self, name: &str) -> Option<Value> {
        Some(match name {
            "database" | "schema" => self.state.database.clone().map_or(Value::Null, Value::Text),
            "version" => Value::Text(SERVER_VERSION.into()),
            "user" | "current_user" | "session_user" | "system_user" => {
                Value::Text(format!("{}@%", self.state.process.user))
            }
            "row_count" => Value::Int(self.state.row_count.map_or(-1, |rows| rows as i64)),
            "last_insert_id" => Value::Int(self.state.last_insert_id as i64),
            "connection_id" => Value::Int(self.state.process.id.into()),
            _ => return None,
        })
    }
}
