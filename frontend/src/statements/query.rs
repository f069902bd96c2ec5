//! Plans, runs and describes queries, and keeps the templates of those that can run again without planning.

use std::{mem, sync::Arc};

use arrow::array::RecordBatch;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use hearth_catalog::{Need, Privilege};
use hearth_query::{
    plan::{Lookup, ResultColumn},
    statement::{self, Statement, Write},
    text::{KeyShape, Shape},
};
use hearth_types::{Code, Result};

use super::{Run, live};
use crate::{Outcome, search};

impl Run {
    pub(super) async fn query(&mut self, sql: &str, query: Box<ast::Query>) -> Result<Outcome> {
        let (node, scope) = (&self.node, self.scope().await?);
        let may_cache = self.state.warnings.is_empty()
            && self.state.transaction.is_none()
            && self.state.settings.select_limit.is_none();
        let shape = may_cache.then(|| KeyShape::of(scope.database.unwrap_or_default(), sql)).flatten();
        let lookup = shape.and_then(|shape| Some((shape, Lookup::compile(&query, &scope)?)));
        let mut planned = node.engine.plan(sql, query, &scope).await?;
        if let Some((shape, mut lookup)) = lookup {
            lookup.columns = planned.columns.clone();
            node.lookups.insert(shape.key, Arc::new(lookup));
        }
        if let Some(template) = planned.template.take().filter(|_| may_cache)
            && let Some(shape) = Shape::of(scope.database.unwrap_or_default(), sql)
            && let Some((key, template)) = template.fitted(sql, &shape, &scope)
        {
            let literals = shape.without_literals().map(|general| general.literals).unwrap_or_default();
            // The first run uses it too, so that rows at equal distances come in the same order every time.
            let call = search::Call { template: &template, vector: shape.vector, literals: &literals };
            if let Some(batches) = call.run_on(node, &scope.catalog, &self.state).await? {
                node.templates.insert(key, Arc::new(template));
                return Ok(Outcome::ready(planned.columns, batches));
            }
        }
        self.state.warnings.append(&mut planned.notes);
        self.pause().await;
        Ok(Outcome::Rows { columns: planned.columns.clone(), batches: self.node.threads.pump(planned.execute()?) })
    }

    pub(super) async fn pause(&self) {
        let time = mem::take(&mut *self.sleep.lock());
        if !time.is_zero() {
            tokio::time::sleep(time).await;
        }
    }

    /// At least the first two rows, if there are that many.
    pub(super) async fn first_rows(&self, query: Box<ast::Query>) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut first) =
            (self.node.engine.plan("", query, &self.scope().await?).await?.execute()?, Vec::new());
        self.pause().await;
        while first.len() < 2
            && let Some(batch) = batches.try_next().await?
        {
            first.extend((batch.num_rows() > 0).then_some(batch));
        }
        Ok(first)
    }

    /// The columns that a statement would return, given with NULL for each parameter.
    pub async fn describe(&self, sql: &str) -> Result<Arc<[ResultColumn]>> {
        let _room = self.node.backpressure.room_to_parse(sql).await?;
        let described = match statement::parse(sql, &mut Vec::new()) {
            Ok(Statement::Query(query)) => self.node.engine.describe(sql, query, &self.scope().await?),
            Ok(Statement::StateEval(_)) => live::reply_columns(),
            Ok(Statement::Write(Write::Insert(insert))) => {
                let catalog = self.node.snapshot().await?;
                self.require(Need::Table(
                    Privilege::Insert,
                    self.database(&insert.table.database)?,
                    &insert.table.name,
                ))?;
                self.table(&catalog, &insert.table).map(|_| [].into())
            }
            other => other.map(|_| [].into()),
        };
        // Any other fault may come from the NULLs, and will show at execution if it does not.
        let certain =
            [Code::SYNTAX, Code::EMPTY_QUERY, Code::UNKNOWN_TABLE, Code::UNKNOWN_DATABASE, Code::UNKNOWN_COLUMN];
        described.or_else(|error| {
            if certain.contains(&error.code) || error.code.is_denial() { Err(error) } else { Ok([].into()) }
        })
    }
}
