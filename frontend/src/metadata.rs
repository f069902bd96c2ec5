//! The catalog, for protocols that describe it without SQL. Each user sees what it has some privilege on.

use hearth_catalog::Need;
use hearth_query::plan::{ResultColumn, Scope};
use hearth_types::{KeyModel, Result, TableDef};

use crate::{Session, statements::Run};

pub struct TableInfo {
    pub database: String,
    pub name: String,
    pub is_view: bool,
    /// None for a view that no longer plans.
    pub columns: Vec<ResultColumn>,
    /// The columns that identify a row, if any do.
    pub key: Vec<String>,
}

fn columns(table: &TableDef) -> Vec<ResultColumn> {
    let columns = table.columns.iter();
    columns
        .map(|column| ResultColumn {
            label: column.name.clone(),
            data_type: column.ty.arrow(),
            nullable: column.nullable,
            declared: Some(column.ty),
        })
        .collect()
}

impl Session {
    pub async fn table_columns(&self, table: &str) -> Result<Vec<ResultColumn>> {
        let (catalog, database) = (self.node().snapshot().await?, Scope::database_of(None, self.database())?);
        self.require(Need::SeeTable(database, table))?;
        Ok(columns(&catalog.table(database, table)?.def))
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        Ok(self.new_run().seen(self.node().snapshot().await?)?.databases.keys().cloned().collect())
    }

    /// Those of every database.
    pub async fn tables(&self) -> Result<Vec<TableInfo>> {
        let run = self.new_run();
        self.node().threads.spawn(async move { run.tables().await }).await?
    }
}

impl Run {
    async fn tables(&self) -> Result<Vec<TableInfo>> {
        let (scope, mut all) = (self.scope().await?, Vec::new());
        for (database, contents) in &self.seen(scope.catalog.clone())?.databases {
            let info = |name: &String, is_view, columns, key| TableInfo {
                database: database.clone(),
                name: name.clone(),
                is_view,
                columns,
                key,
            };
            for (name, id) in &contents.tables {
                let def = &scope.catalog.table_by_id(*id)?.def;
                let key = def
                    .key
                    .iter()
                    .filter(|_| def.model != KeyModel::Duplicate)
                    .map(|field| def.column(*field).name.clone());
                all.push(info(name, false, columns(def), key.collect()));
            }
            for (name, view) in &contents.views {
                all.push(info(
                    name,
                    true,
                    self.node.engine.describe_view(view, &scope).unwrap_or_default(),
                    Vec::new(),
                ));
            }
        }
        Ok(all)
    }
}
