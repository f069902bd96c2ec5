//! What each statement needs. No match here has a catch-all arm, so a new statement does not compile without a decision.
//!
//! What a query reads is checked as the planner asks for each table, through [`hearth_query::plan::Variables::check`].

use std::sync::Arc;

use hearth_catalog::{
    Catalog, Need,
    Privilege::{self, *},
    ROOT, Rights,
};
use hearth_query::statement::{Access, Cluster, Ddl, InsertMode, Show, Statement, Storage, TableName, Write};
use hearth_types::Result;

use super::Run;

const ADMIN: Need = Need::Server(Admin);
/// Of a table's old name, whose rows will be under the grants of its new one.
pub(super) const RENAMED_FROM: [Privilege; 3] = [Select, Alter, Drop];
pub(super) const RENAMED_TO: [Privilege; 2] = [Create, Insert];

impl Run {
    /// Never from the statement's snapshot: a transaction must not outlive a REVOKE.
    pub fn rights(&self) -> Result<Rights> {
        self.node.rights(&self.state.process.user, self.state.account)
    }

    pub fn require(&self, need: Need) -> Result<()> {
        self.node.require(&self.state.process.user, self.state.account, need)
    }

    fn is_root(&self) -> bool {
        &*self.state.process.user == ROOT
    }

    pub fn is_admin(&self) -> bool {
        self.require(ADMIN).is_ok()
    }

    /// What the user may know of a catalog.
    pub fn seen(&self, catalog: Arc<Catalog>) -> Result<Arc<Catalog>> {
        Ok(if self.is_root() { catalog } else { catalog.seen_with(&self.rights()?).into() })
    }

    pub(super) async fn authorize(&self, statement: &Statement) -> Result<()> {
        if self.is_root() {
            return Ok(());
        }
        let needs = self.needs(statement)?;
        // What is about the session alone must not wait for a quorum.
        if !needs.is_empty() {
            self.node.snapshot().await?;
        }
        let rights = self.rights()?;
        needs.into_iter().try_for_each(|need| rights.check(need))
    }

    fn on<'a>(&'a self, privileges: &[Privilege], table: &'a TableName) -> Result<Vec<Need<'a>>> {
        let database = self.database(&table.database)?;
        Ok(privileges.iter().map(|privilege| Need::Table(*privilege, database, &table.name)).collect())
    }

    fn seeing<'a>(&'a self, table: &'a TableName) -> Result<Vec<Need<'a>>> {
        Ok(vec![Need::SeeTable(self.database(&table.database)?, &table.name)])
    }

    fn is_own(&self, user: &Option<String>) -> bool {
        user.as_deref().is_none_or(|user| user == &*self.state.process.user)
    }

    fn needs<'a>(&'a self, statement: &'a Statement) -> Result<Vec<Need<'a>>> {
        Ok(match statement {
            Statement::Query(_) | Statement::Explain { .. } | Statement::SelectInto { .. } | Statement::Do(_) => vec![],
            Statement::Outfile { .. } => vec![Need::Server(File)],
            Statement::ExportIndex(export) => [self.on(&[Select], &export.table)?, vec![Need::Server(File)]].concat(),
            Statement::Write(Write::Insert(insert)) => match insert.mode {
                InsertMode::Plain | InsertMode::Ignore => self.on(&[Insert], &insert.table)?,
                InsertMode::Replace | InsertMode::Overwrite => self.on(&[Insert, Delete], &insert.table)?,
                InsertMode::Update(..) => self.on(&[Insert, Update, Select], &insert.table)?,
            },
            // Which table changes depends on the snapshot, so the planner checks it.
            Statement::Write(Write::Change(_)) => vec![],
            // Each key is checked as the script reaches it.
            Statement::StateEval(_) => vec![],
            // Whose connection it is decides, and only its frontend knows that.
            Statement::Kill { .. } => vec![],
            Statement::Control(_) => vec![],
            Statement::Set(assignments) => assignments.iter().filter(|it| it.global).map(|_| ADMIN).collect(),
            Statement::Use(database) => vec![Need::SeeDatabase(database)],
            Statement::Show(show) => self.needs_to_show(show)?,
            Statement::Ddl(ddl) => self.needs_to_define(ddl)?,
            Statement::BuildIndex { table, .. } => self.on(&[Alter], table)?,
            Statement::Storage(Storage::WarmUp { table, .. }) => self.on(&[Select], table)?,
            Statement::Access(Access::AlterUser { name, is_locked: None, .. }) if self.is_own(name) => vec![],
            Statement::Compact(_)
            | Statement::Access(
                Access::CreateUsers { .. } | Access::AlterUser { .. } | Access::Grant { .. } | Access::Change { .. },
            )
            | Statement::Cluster(
                Cluster::ShowFrontends
                | Cluster::ShowBackends
                | Cluster::ShowTablets(_)
                | Cluster::Change(..)
                | Cluster::Repair(_)
                | Cluster::CheckCatalog,
            )
            | Statement::Storage(
                Storage::Create { .. }
                | Storage::Alter { .. }
                | Storage::Drop { .. }
                | Storage::Purge(_)
                | Storage::Backup(_)
                | Storage::Restore(_)
                | Storage::DropSnapshot { .. },
            ) => vec![ADMIN],
        })
    }

    /// Lists are made from the catalog that the user [sees](Self::seen).
    fn needs_to_show<'a>(&'a self, show: &'a Show) -> Result<Vec<Need<'a>>> {
        Ok(match show {
            Show::Filtered { show, .. } => self.needs_to_show(show)?,
            Show::Databases | Show::Listing(_) | Show::Variables { .. } | Show::Status | Show::Warnings { .. } => {
                vec![]
            }
            Show::Tables { database, .. } | Show::TableStatus { database } => {
                vec![Need::SeeDatabase(self.database(database)?)]
            }
            Show::CreateDatabase(database) => vec![Need::SeeDatabase(database)],
            Show::Columns { table, .. } | Show::CreateTable(table) | Show::Partitions(table) | Show::Index(table) => {
                self.seeing(table)?
            }
            Show::VectorIndex { table: Some(table), .. } => self.seeing(table)?,
            Show::VectorIndex { table: None, .. } => vec![Need::SeeDatabase(self.database(&None)?)],
            Show::Grants(user) if self.is_own(user) => vec![],
            Show::Grants(_)
            | Show::Users
            | Show::Roles
            | Show::Resources
            | Show::StoragePolicies
            | Show::PolicyUsers(_)
            | Show::Snapshots(_) => vec![ADMIN],
        })
    }

    /// What depends on the new definition is checked once that is known: a STATE table's prefix, and ALTER's clauses.
    fn needs_to_define<'a>(&'a self, ddl: &'a Ddl) -> Result<Vec<Need<'a>>> {
        Ok(match ddl {
            Ddl::CreateDatabase { name, .. } => vec![Need::Database(Create, name)],
            Ddl::DropDatabase { name, .. } => vec![Need::Database(Drop, name)],
            Ddl::CreateTable { database, def, .. } => vec![Need::Table(Create, self.database(database)?, &def.name)],
            Ddl::CreateTableLike { table, source, .. } => [self.on(&[Create], table)?, self.seeing(source)?].concat(),
            Ddl::CreateTableAs { table, .. } => self.on(&[Create, Insert], table)?,
            Ddl::CreateView { view, replaces: false, .. } => self.on(&[Create], view)?,
            Ddl::CreateView { view, replaces: true, .. } => self.on(&[Create, Drop], view)?,
            Ddl::DropTables { tables, .. } | Ddl::DropViews { views: tables, .. } => {
                tables.iter().map(|table| self.on(&[Drop], table)).collect::<Result<Vec<_>>>()?.concat()
            }
            Ddl::Truncate { table, .. } => self.on(&[Drop], table)?,
            Ddl::Alter(table) | Ddl::CreateIndex { table, .. } | Ddl::DropIndex { table, .. } => {
                self.on(&[Alter], table)?
            }
            Ddl::Rename(pairs) => {
                let both = pairs.iter().flat_map(|(from, to)| [self.on(&RENAMED_FROM, from), self.on(&RENAMED_TO, to)]);
                both.collect::<Result<Vec<_>>>()?.concat()
            }
        })
    }
}
