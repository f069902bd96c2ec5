//! A bulk load: files become a table's rows in one commit, or nothing is stored.
//!
//! Files can be read again, so a load that loses a race, or finds that it needs the rows that are there, starts over.

mod mapping; // From a file's columns to the table's.

use std::{mem, pin::pin, sync::Arc};

use futures::TryStreamExt;
use hearth_catalog::{Catalog, Need, Privilege};
use hearth_formats::{Chunk, Depth, File, Note, Origin};
use hearth_query::{
    plan::ResultColumn,
    statement::{self, Warning},
    text::quote_name,
};
use hearth_types::{Code, ColumnType, Element, Error, ErrorKind, KeyModel, Result, TableDef, Version};

use self::mapping::Mapping;
use super::{
    Run, WARNINGS_MAX,
    write::{LOSSES_MAX, label},
};
use crate::{
    load::{IfExists, LISTED_REJECTS_MAX, LoadFiles, LoadRequest, Merge, Tally, Update},
    write::{Draft, Intent, Rules, TableLock, Writer},
};

/// When no row may be rejected, reading goes on to count them, up to this many.
const COUNTED_REJECTS_MAX: u64 = 10_000;

impl Tally {
    fn count(&mut self, chunk: &mut Chunk) {
        chunk.rejects.sort_by_key(|reject| reject.place);
        self.rejected += chunk.rejects.len() as u64;
        self.rejects.extend(mem::take(&mut chunk.rejects).into_iter().take(LISTED_REJECTS_MAX - self.rejects.len()));
        for (note, count) in mem::take(&mut chunk.notes) {
            if self.notes.len() < WARNINGS_MAX || self.notes.contains_key(&note) {
                *self.notes.entry(note).or_default() += count;
            }
        }
    }

    fn check(&self, request: &LoadRequest, has_ended: bool) -> Result<()> {
        let (rejected, all) = (self.rejected, self.rejected + self.accepted);
        let is_hopeless = has_ended || request.rejected_ratio_max == 0.0 && rejected >= COUNTED_REJECTS_MAX;
        let Some(first) =
            self.rejects.first().filter(|_| is_hopeless && rejected as f64 > request.rejected_ratio_max * all as f64)
        else {
            return Ok(());
        };
        let mut message = format!(
            "{first}. Nothing was loaded: {rejected} of {}{all} rows were rejected",
            if has_ended { "" } else { "the first " }
        );
        if request.read.origin != Origin::Ingest && rejected < all {
            let ratio = (rejected as f64 / all as f64 * 100.0).ceil() / 100.0;
            message +=
                &format!(", and {} would load the others", request.read.hint("max_filter_ratio", &ratio.to_string()));
        }
        Err(Error { message, ..first.error.clone() })
    }
}

async fn in_time<T>(request: &LoadRequest, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some((deadline, allowed)) = request.deadline else { return work.await };
    match tokio::time::timeout_at(deadline.into(), work).await {
        Ok(outcome) if std::time::Instant::now() < deadline => outcome,
        _ => Err(Error::unavailable(format_args!("The load passed its timeout of {} s", allowed.as_secs()))),
    }
}

impl Run {
    pub async fn load(&mut self, request: LoadRequest, files: LoadFiles, tally: &mut Tally) -> Result<Version> {
        self.writes = true;
        self.check_writable()?;
        let mut running =
            self.node.processes.start(&self.state.process, &format!("LOAD INTO {}", quote_name(&request.table)), None);
        let outcome = running.finish(true, self.load_and_commit(&request, files, tally)).await;
        self.state.warnings = tally.warnings().into_iter().map(Warning::new).collect();
        outcome
    }

    /// The table to add rows to, or `None` if one is to be made. It refuses what the user may not do.
    fn load_target(&self, catalog: &Catalog, request: &LoadRequest) -> Result<Option<Arc<TableDef>>> {
        let database = self.database(&request.database)?;
        let require = |privilege| self.require(Need::Table(privilege, database, &request.table));
        let table = match (catalog.table(database, &request.table), request.if_exists) {
            (Ok(table), IfExists::Append) => &table.def,
            (Ok(_), IfExists::Replace) => {
                return require(Privilege::Create).and(require(Privilege::Drop)).map(|()| None);
            }
            (Err(error), _) if !request.creates => return Err(error),
            // A table that is made meanwhile would be replaced.
            (_, IfExists::Replace) if let Err(denial) = require(Privilege::Drop) => return Err(denial),
            _ => {
                return require(Privilege::Create)
                    .and(catalog.check_name_is_free(database, &request.table))
                    .map(|()| None);
            }
        };
        let deletes = Mapping::new(request, table)?.deletes();
        if deletes {
            require(Privilege::Delete)?;
        }
        let replaces = request.merge != Merge::Delete && (deletes || request.update != Update::AsTheKeySays);
        if replaces && table.model == KeyModel::Primary {
            require(Privilege::Update)?;
        }
        Ok(Some(table.clone()))
    }

    async fn load_and_commit(&mut self, request: &LoadRequest, files: LoadFiles, tally: &mut Tally) -> Result<Version> {
        let (node, catalog) = (self.node.clone(), self.node.snapshot().await?);
        let label = request.label.clone().map(|text| label(self.database(&request.database)?, text)).transpose()?;
        self.require(Need::Table(Privilege::Insert, self.database(&request.database)?, &request.table))?;
        label.iter().try_for_each(|label| catalog.check_label(label))?;
        if self.load_target(&catalog, request)?.is_none() {
            // As any DDL does.
            self.commit().await?;
        }
        drop(catalog);
        let files = in_time(request, files).await?;
        let (mut keeps, mut losses, mut lock) = (false, 0, None);
        loop {
            *tally = Tally::default();
            let catalog = node.snapshot().await?;
            let (draft, table, is_alone) = match self.load_target(&catalog, request)? {
                Some(table) => {
                    self.enter_transaction().await?;
                    match self.state.transaction.as_ref().and_then(|open| open.draft.as_deref()) {
                        Some(draft) => (draft.clone(), draft.snapshot.table_by_id(table.id)?.def.clone(), false),
                        None => (Draft::new(catalog), table, true),
                    }
                }
                None => {
                    let def = in_time(request, self.table_for_files(request, &files, tally)).await?;
                    let def = self.complete(&catalog, &request.database, def)?;
                    let (draft, table) = self.stage(def, request.if_exists == IfExists::Replace).await?;
                    (draft, table, true)
                }
            };
            let Some(draft) = in_time(request, self.load_rows(request, &files, (draft, &table), keeps, tally)).await?
            else {
                keeps = true;
                continue;
            };
            if !is_alone {
                let version = draft.snapshot.version;
                self.state.transaction.get_or_insert_default().draft = Some(draft.into());
                return Ok(version);
            }
            losses += 1;
            match draft.commit(&node, label.clone(), lock.take()).await {
                Err(error) if losses > LOSSES_MAX => return Err(error),
                Err(error) if error.code == Code::TABLE_EXISTS && request.if_exists == IfExists::Append => {}
                Err(error) if error.kind == ErrorKind::Conflict => {
                    lock = Some(TableLock::take(&node, &[table.id]).await?)
                }
                outcome => return outcome,
            }
        }
    }

    /// `None` if a row lacks columns that have to be looked up, and `keeps` is not set.
    async fn load_rows(
        &self,
        request: &LoadRequest,
        files: &[File],
        (draft, table): (Draft, &Arc<TableDef>),
        keeps: bool,
        tally: &mut Tally,
    ) -> Result<Option<Draft>> {
        let (mut mapping, scope) = (Mapping::new(request, table)?, self.scope_of(draft.view()?));
        let refuses_duplicates =
            table.model == KeyModel::Primary && request.update == Update::AsTheKeySays && !mapping.deletes();
        let (keeps, partitions) = (keeps || request.refuses_new_keys, request.partitions.clone());
        let reads = keeps || refuses_duplicates;
        let intent = Intent { reads, looks_up: reads, partitions, keeps_zero: true, ..Intent::insert(table) };
        let mut writer = Writer::new(&self.node, draft, table.id, &[], intent)?;
        let mut rules = Rules {
            keeps_columns: table.is_keyed()
                && !refuses_duplicates
                && request.update != Update::WholeRow
                && request.merge != Merge::Delete,
            refuses_duplicates,
            refuses_new_keys: request.refuses_new_keys,
            only_checks: false,
        };
        tally.notes.extend(mapping.unused().take(WARNINGS_MAX).map(|name| (Note::Unknown(name.into()), 1)));
        let slot = self.node.readers.clone().acquire_owned().await.map_err(Error::internal)?;
        let mut chunks = pin!(hearth_formats::read(files.to_vec(), request.read.clone(), mapping.wanted.clone(), slot));
        while let Some(mut chunk) = chunks.try_next().await? {
            if chunk.rows() > 0 {
                tally.unselected += mapping.apply(&mut chunk, &writer, &self.node.engine, &scope)?;
                if !keeps && !writer.inherited(&chunk, &rules).is_empty() {
                    return Ok(None);
                }
                rules.only_checks =
                    request.rejected_ratio_max == 0.0 && tally.rejected + chunk.rejects.len() as u64 > 0;
                tally.accepted += writer.load(&mut chunk, &rules).await?;
            }
            tally.count(&mut chunk);
            tally.check(request, false)?;
        }
        tally.check(request, true)?;
        writer.finish().await.map(Some)
    }

    async fn table_for_files(&self, request: &LoadRequest, files: &[File], tally: &mut Tally) -> Result<TableDef> {
        let (files, options, stated) = (files.to_vec(), request.read.clone(), mapping::stated_names(request)?);
        let slot = self.node.readers.clone().acquire_owned().await.map_err(Error::internal)?;
        let inferring = hearth_formats::on_own_thread(move |deliver| {
            let _slot = slot;
            let columns = hearth_formats::infer(&files, &options, stated, Depth::Whole, &mut || deliver(Vec::new()))?;
            deliver(columns);
            Ok(())
        });
        let mut columns = Vec::new();
        for (label, mut ty) in inferring.try_concat().await? {
            // Python's floats are doubles, and its lists of them are nearly always embeddings.
            if ty == ColumnType::Array(Element::Double) {
                ty = ColumnType::Vector(None);
                tally
                    .notes
                    .insert(Note::Other(format!("Column '{label}' is a vector of 32-bit floats, not of doubles")), 1);
            }
            columns.push(ResultColumn { label, data_type: ty.arrow(), nullable: true, declared: Some(ty) });
        }
        let sql = format!("CREATE TABLE {} AS SELECT 1", quote_name(&statement::check_name(request.table.clone())?));
        Ok(statement::table_for_query(&sql, &columns, &mut Vec::new())?.0)
    }
}
