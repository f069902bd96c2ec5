//! Statements that write session state: INSERT, UPDATE and DELETE on a STATE table, and `CALL state_eval`.
//! As with any table, a statement works on a snapshot, and is run again if another changed one of its rows meanwhile.

use std::{collections::HashSet, sync::Arc};

use arrow::{
    array::{ArrayRef, RecordBatch},
    compute::{filter_record_batch, is_not_null},
};
use datafusion::sql::sqlparser::ast::Expr;
use futures::TryStreamExt;
use hearth_catalog::Catalog;
use hearth_query::{
    plan::{ChangeQuery, OnDuplicate, ResultColumn, Scope, StateTable, Variables, field_values},
    rows::Conformer,
    statement::{Change, Insert, InsertMode, Write},
};
use hearth_state::{Blob, Live};
use hearth_types::{Code, Error, ErrorKind, KeyModel, Result, TableDef};

use super::{Run, listing, listing::Cell};
use crate::{
    Done, Outcome,
    maintenance::Work,
    write::{Columns, Hashes, both_engines},
};

/// Redis clients take no lock, so a statement can lose to them any number of times.
const LOSSES_MAX: usize = 100;

/// What `CALL state_eval` returns.
pub(super) fn reply_columns() -> Result<Arc<[ResultColumn]>> {
    match listing::table(["value"], [])? {
        Outcome::Rows { columns, .. } => Ok(columns),
        _ => Err(Error::internal("a listing has no rows")),
    }
}

impl Run {
    pub(super) async fn state_eval(&mut self, arguments: &[Expr]) -> Result<Outcome> {
        if self.state.transaction.is_some() {
            return Err(Error::unsupported("CALL state_eval inside a transaction, which could not undo it,"));
        }
        let mut words = vec![Blob::new("EVAL")];
        for value in self.node.engine.evaluate(arguments, &self.scope().await?).await.map_err(|(_, error)| error)? {
            let null = || Error::coded(Code::WRONG_ARGUMENTS, "No argument of state_eval may be NULL");
            words.push(field_values(&value)?.pop().flatten().ok_or_else(null)?);
        }
        let mut values = Vec::new();
        self.node.state.call(words, &self.permit()?).await?.flatten(&mut values);
        let cell =
            |value: Option<Blob>| value.map_or(Cell::Null, |bytes| String::from_utf8_lossy(&bytes).into_owned().into());
        listing::table(["value"], values.into_iter().map(|value| [cell(value)]))
    }

    /// The table that a statement writes, if it is a STATE table. A name that is wrong is reported later.
    pub(super) fn state_table(&self, statement: &Write, catalog: &Arc<Catalog>) -> Option<Arc<TableDef>> {
        let def = match statement {
            Write::Insert(insert) => self.table(catalog, &insert.table).ok()?.def.clone(),
            Write::Change(change) => ChangeQuery::target(change, &self.scope_of(catalog.clone())).ok()?,
        };
        def.state.is_some().then_some(def)
    }

    /// Inside a transaction, the writes join its draft.
    pub(super) async fn write_state(
        &mut self,
        statement: &Write,
        catalog: Arc<Catalog>,
        def: Arc<TableDef>,
    ) -> Result<Done> {
        if let Some(draft) = self.state.transaction.as_ref().and_then(|open| open.draft.clone()) {
            let (live, done) = self.draft_state(statement, catalog, &def).await?;
            if live.has_writes() && draft.has_rows() {
                return Err(both_engines());
            }
            let mut draft = Arc::unwrap_or_clone(draft);
            draft.live = Some(live);
            self.state.transaction.get_or_insert_default().draft = Some(Arc::new(draft));
            return Ok(done);
        }
        let (node, warnings) = (self.node.clone(), self.state.warnings.len());
        let (mut losses, mut _turn) = (0, None);
        loop {
            let (live, done) = self.draft_state(statement, catalog.clone(), &def).await?;
            match live.commit().await {
                Err(error) if error.kind == ErrorKind::Conflict && losses < LOSSES_MAX => losses += 1,
                Err(error) if error.kind == ErrorKind::Conflict => {
                    return Err(Error { code: Code::WRITE_CONFLICT, ..error });
                }
                outcome => return outcome.map(|()| done),
            }
            if losses == 1 {
                _turn = Some(node.locks.lock(def.id, Work::Retry).await);
            }
            self.state.warnings.truncate(warnings);
            self.live = Live::new(node.state.clone());
        }
    }

    async fn draft_state(
        &mut self,
        statement: &Write,
        catalog: Arc<Catalog>,
        def: &Arc<TableDef>,
    ) -> Result<(Live, Done)> {
        let scope = self.scope_of(catalog);
        let table = StateTable::of(def.clone()).ok_or_else(|| Error::internal("not a STATE table"))?;
        let mut rows = Hashes::new(table, scope.variables.live());
        match statement {
            Write::Insert(insert) => self.insert_state(insert, &scope, &mut rows).await?,
            Write::Change(change) => self.change_state(change, &scope, &mut rows).await?,
        }
        self.state.warnings.append(&mut rows.warnings);
        Ok((rows.live, rows.done))
    }

    async fn insert_state(&self, insert: &Insert, scope: &Scope<'_>, rows: &mut Hashes) -> Result<()> {
        if insert.label.is_some() || !insert.partitions.is_empty() || matches!(insert.mode, InsertMode::Overwrite) {
            return Err(Error::unsupported("WITH LABEL, PARTITION or OVERWRITE on a STATE table"));
        }
        let def = rows.table.def.clone();
        let names = super::insert::column_names(insert, &def);
        let mut conformer = Conformer::new(scope.catalog.table_by_id(def.id)?, &names)?;
        let on_duplicate = match &insert.mode {
            InsertMode::Update(assignments, alias) => Some(OnDuplicate::new(&def, assignments, alias.as_deref())?),
            _ => None,
        };
        let mut batches = self.inserted_rows(insert, &def, &names, scope, &mut rows.warnings).await?;
        while let Some(batch) = batches.try_next().await? {
            let new = RecordBatch::try_new(def.schema(), conformer.conform(&batch)?)?;
            let columns = texts(new.columns().iter().cloned().enumerate())?;
            for (row, key) in rows.keys(new.column(rows.table.key_position))?.into_iter().flatten().enumerate() {
                match (rows.exists(&key).await?, &insert.mode, &on_duplicate) {
                    (false, ..) => rows.add(&key, &columns, row, 1).await?,
                    (true, _, Some(on_duplicate)) => {
                        let (view, all) = (rows.live.view().await?, Vec::from_iter(0..def.columns.len()));
                        let old = rows.table.rows(view.get(0, &key).as_slice(), &all)?;
                        let assigned =
                            on_duplicate.evaluate(&self.node.engine, scope, &old, &new.slice(row, 1)).await?;
                        rows.update(&key, &conformed(&mut conformer, assigned, row as u64)?, 0, 2).await?;
                    }
                    (true, InsertMode::Ignore, _) => rows.ignore(&key),
                    (true, InsertMode::Plain, _) if def.model == KeyModel::Primary => return Err(rows.duplicate(&key)),
                    (true, ..) => rows.add(&key, &columns, row, 2).await?,
                }
            }
        }
        Ok(())
    }

    async fn change_state(&self, change: &Change, scope: &Scope<'_>, rows: &mut Hashes) -> Result<()> {
        let ChangeQuery { query, table, assigned, .. } = ChangeQuery::new(change, scope)?;
        let mut conformer = Conformer::new(scope.catalog.table_by_id(table.id)?, &[""; 0])?;
        let mut planned = self.node.engine.plan("", query, scope).await?;
        rows.warnings.append(&mut planned.notes);
        let (mut batches, mut seen) = (planned.execute()?, HashSet::new());
        while let Some(batch) = batches.try_next().await? {
            // An outer join also gives rows that are not the table's.
            let batch = filter_record_batch(&batch, &is_not_null(batch.column(0))?)?;
            let values = assigned.values(&table, &batch.columns()[1..], batch.num_rows())?;
            let columns = conformed(&mut conformer, values, rows.done.matched_rows)?;
            for (row, key) in rows.keys(batch.column(0))?.into_iter().flatten().enumerate() {
                match seen.insert(key.clone()) {
                    true if change.assignments.is_empty() => rows.delete(&key).await?,
                    true => rows.update(&key, &columns, row, 1).await?,
                    false => {}
                }
            }
        }
        Ok(())
    }
}

fn texts(columns: impl Iterator<Item = (usize, ArrayRef)>) -> Result<Columns> {
    columns.map(|(position, values)| Ok((position, field_values(&values)?))).collect()
}

fn conformed(conformer: &mut Conformer, assigned: Vec<(usize, ArrayRef)>, rows_before: u64) -> Result<Columns> {
    let conform = |(position, values)| Ok((position, conformer.conform_column(position, &values, rows_before)?));
    texts(assigned.into_iter().map(conform).collect::<Result<Vec<_>>>()?.into_iter())
}
