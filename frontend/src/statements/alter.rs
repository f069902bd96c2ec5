//! Statements that change a table's definition or empty it. The new definition is worked out from a snapshot, and
//! again if the table changed before it could be committed.

use std::{collections::HashSet, sync::Arc};

use futures::TryStreamExt;
use hearth_catalog::{Alter, Catalog, Command, Need, Privilege, Table};
use hearth_query::{
    rows::{check_fit, due_partitions},
    statement::{self, Altered, TableName, Warning},
    text::quote_name,
};
use hearth_types::{Column, Error, ErrorKind, Result, TableDef, TabletId};

use super::{
    Run,
    authorize::{RENAMED_FROM, RENAMED_TO},
    ddl::replication_warning,
};

const ATTEMPTS_MAX: usize = 5;

fn tablets_of(def: &TableDef, partitions: &[String]) -> Result<Vec<TabletId>> {
    let named = partitions.iter().map(|name| def.partition_named(name)).collect::<Result<Vec<_>>>()?;
    Ok(named.into_iter().flat_map(|partition| partition.tablets.clone()).collect())
}

impl Run {
    pub(super) async fn alter(&mut self, sql: &str, name: &TableName) -> Result<()> {
        self.redefine(name, |def, warnings| statement::alter_table(sql, def, warnings)).await
    }

    pub(super) async fn redefine(
        &mut self,
        name: &TableName,
        change: impl Fn(&TableDef, &mut Vec<Warning>) -> Result<Altered>,
    ) -> Result<()> {
        for attempt in 1.. {
            let (catalog, mut warnings) = (self.node.snapshot().await?, Vec::new());
            let table = self.table(&catalog, name)?;
            table.def.check_is_olap("Altering")?;
            let Altered { def, narrowed, needs_no_rows, truncated, moves } = change(&table.def, &mut warnings)?;
            self.check_clauses(&table.def, &def, !truncated.is_empty())?;
            if !truncated.is_empty() {
                if def != *table.def || !moves.is_empty() {
                    return Err(Error::unsupported("TRUNCATE PARTITION together with another change"));
                }
                return self.truncate(name, &truncated).await;
            }
            if let Some(why) = needs_no_rows.as_ref().filter(|_| table.rows() > 0) {
                return Err(Error::invalid(format_args!(
                    "This needs a table with no stored rows, as after TRUNCATE, because {why}"
                )));
            }
            for &field in &narrowed {
                self.check_column(&catalog, table, def.column(field)).await?;
            }
            moves
                .iter()
                .flat_map(|rows| &rows.resource)
                .try_for_each(|name| catalog.writable_resource(name).map(drop))?;
            if def.replication_num != table.def.replication_num {
                warnings.extend(replication_warning(&catalog, def.replication_num as usize));
            }
            let def = due_partitions(&def, chrono::Utc::now().timestamp_micros()).unwrap_or(def);
            let checked_at = (needs_no_rows.is_some() || !narrowed.is_empty()).then_some(catalog.version);
            match self.node.commit(Command::Alter(vec![Alter { def, checked_at }])).await {
                Err(error) if error.kind == ErrorKind::Conflict && attempt < ATTEMPTS_MAX => {}
                Err(error) if error.kind == ErrorKind::Conflict && checked_at.is_some() => {
                    return Err(error.context("A column can be narrowed only while nothing writes to its table"));
                }
                outcome => {
                    outcome.map(|_| self.state.warnings.append(&mut warnings))?;
                    // It would keep the files that the moves replace.
                    let id = table.def.id;
                    drop(catalog);
                    for rows in moves {
                        self.move_rows(id, rows).await?;
                    }
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The clauses that need more than ALTER.
    fn check_clauses(&self, old: &TableDef, new: &TableDef, truncates: bool) -> Result<()> {
        let require = |privileges: &[Privilege], def: &TableDef| {
            privileges.iter().try_for_each(|privilege| self.require(Need::Table(*privilege, &def.database, &def.name)))
        };
        if (&old.database, &old.name) != (&new.database, &new.name) {
            require(&RENAMED_FROM, old).and(require(&RENAMED_TO, new))?;
        }
        let kept: HashSet<_> = new.partitions.iter().map(|partition| partition.id).collect();
        // The rules of dynamic partitions and of retention drop old ones.
        let drops = old.partitioning.dynamic != new.partitioning.dynamic
            || old.partitioning.retention_count != new.partitioning.retention_count
            || old.partitions.iter().any(|partition| !kept.contains(&partition.id));
        if truncates || drops { require(&[Privilege::Drop], old) } else { Ok(()) }
    }

    async fn check_column(&self, catalog: &Arc<Catalog>, table: &Table, narrowed: &Column) -> Result<()> {
        let [column, database, name] =
            [&table.def.column(narrowed.id).name, &table.def.database, &table.def.name].map(|name| quote_name(name));
        let query = statement::parse_query(&format!("SELECT {column} FROM {database}.{name}"))?;
        let values = self.node.engine.plan("", query, &self.scope_of(catalog.clone())).await?.execute()?;
        values.try_for_each(|batch| std::future::ready(check_fit(batch.column(0), narrowed))).await
    }

    pub(super) async fn truncate(&self, name: &TableName, partitions: &[String]) -> Result<()> {
        let def = self.table(&*self.node.snapshot().await?, name)?.def.clone();
        def.check_is_olap("TRUNCATE of")?;
        let tablets = (!partitions.is_empty()).then(|| tablets_of(&def, partitions)).transpose()?;
        self.node.commit(Command::Truncate(def.id, tablets)).await.map(drop)
    }

    /// All in one commit, and in order, so that tables can swap names.
    pub(super) async fn rename(&self, pairs: &[(TableName, TableName)]) -> Result<()> {
        let (catalog, mut steps) = (self.node.snapshot().await?, Vec::<Alter>::new());
        for (from, to) in pairs {
            let database = self.database(&from.database)?;
            let renamed =
                steps.iter().rev().map(|step| &step.def).find(|def| def.database == database && def.name == from.name);
            let def = match renamed {
                Some(def) => def.clone(),
                None => TableDef::clone(&self.table(&catalog, from)?.def),
            };
            let def = TableDef { database: self.database(&to.database)?.to_owned(), name: to.name.clone(), ..def };
            steps.push(Alter { def, checked_at: None });
        }
        self.node.commit(Command::Alter(steps)).await.map(drop)
    }
}
