//! What a statement or a transaction has written on top of its snapshot, until one commit makes all of it visible.
//!
//! A write that depends on what it read is refused if another has changed the same rows since the snapshot. A small
//! one brings its keys to the log, where that is checked. A large one is checked here, while it holds its tables' locks.

use std::sync::Arc;

use arrow::compute::concat_batches;
use hearth_catalog::{Catalog, Command, Label, TableWrite, Write};
use hearth_state::Live;
use hearth_types::{Code, Error, Result, STEPS_MAX, TailPiece, Version, failpoint};

use super::lock::{TableLock, unlocked};
use crate::{job::Job, node::Node};

/// The log gets only the range of any more keys than this.
const LOGGED_KEYS_MAX: usize = 16_384;

#[derive(Clone)]
pub(crate) struct Draft {
    /// Holding it keeps its files, and the centroids that new segments are assigned to.
    pub snapshot: Arc<Catalog>,
    /// Then every write is checked for conflicts, since any may depend on what an earlier statement read.
    pub is_transaction: bool,
    /// A transaction's session state. It may have writes there or here, never both.
    pub live: Option<Live>,
    parts: Vec<TableWrite>,
    job: Option<Arc<Job>>,
    steps: u32,
}

fn inline_bytes(part: &TableWrite) -> u64 {
    part.pieces.iter().map(|(_, piece)| piece.ipc.len() as u64).sum()
}

fn has_many_keys(part: &TableWrite) -> bool {
    part.keys.as_ref().is_some_and(|keys| keys.hashes.as_ref().is_none_or(|hashes| hashes.len() > LOGGED_KEYS_MAX))
}

impl Draft {
    pub fn new(snapshot: Arc<Catalog>) -> Self {
        Self { snapshot, is_transaction: false, live: None, parts: Vec::new(), job: None, steps: 0 }
    }

    /// Its commit ends the job, even if it has no rows.
    pub fn with_job(snapshot: Arc<Catalog>, job: Job) -> Self {
        Self { job: Some(Arc::new(job)), ..Self::new(snapshot) }
    }

    pub fn emptied(&self) -> Self {
        let live = self.live.as_ref().map(Live::emptied);
        Self { is_transaction: self.is_transaction, live, ..Self::new(self.snapshot.clone()) }
    }

    pub fn has_rows(&self) -> bool {
        !self.parts.is_empty()
    }

    /// The snapshot, with the draft's own rows.
    pub fn view(&self) -> Result<Arc<Catalog>> {
        self.view_with(None)
    }

    pub(super) fn view_with(&self, more: Option<&TableWrite>) -> Result<Arc<Catalog>> {
        if self.parts.is_empty() && more.is_none() {
            return Ok(self.snapshot.clone());
        }
        self.snapshot
            .with_pending(self.parts.iter().chain(more), self.job.as_ref().map(|job| job.copies()).unwrap_or_default())
    }

    pub(super) async fn job(&mut self, node: &Arc<Node>) -> Result<Arc<Job>> {
        match &self.job {
            Some(job) => Ok(job.clone()),
            None => Ok(self.job.insert(Arc::new(Job::begin(node).await?)).clone()),
        }
    }

    pub(super) fn next_step(&mut self) -> Result<u32> {
        self.steps += 1;
        let too_many = || Error::invalid(format_args!("A transaction has at most {STEPS_MAX} writes"));
        Some(self.steps).filter(|&step| step < STEPS_MAX).ok_or_else(too_many)
    }

    pub(super) fn inline_bytes(&self) -> u64 {
        self.parts.iter().map(inline_bytes).sum()
    }

    /// Joins small writes to a table as they come, so that a transaction of many reads its own rows from few pieces.
    pub(super) fn push(&mut self, mut part: TableWrite) -> Result<()> {
        if part.pieces.is_empty() && part.segments.is_empty() && part.overwrites.is_empty() {
            return Ok(());
        }
        let is_small = |part: &TableWrite| part.segments.is_empty() && part.overwrites.is_empty();
        while let Some(last) = self.parts.iter().rposition(|earlier| earlier.table == part.table)
            && is_small(&part)
            && is_small(&self.parts[last])
            && inline_bytes(&self.parts[last]) <= 2 * inline_bytes(&part)
        {
            part = joined(self.parts.remove(last), part)?;
        }
        self.parts.push(part);
        Ok(())
    }

    /// `lock` is one that the statement already holds.
    pub async fn commit(self, node: &Arc<Node>, label: Option<Label>, mut lock: Option<TableLock>) -> Result<Version> {
        let Self { mut parts, job, snapshot, live, .. } = self;
        if let Some(live) = live.filter(Live::has_writes) {
            return live.commit().await.map(|()| snapshot.version);
        }
        if parts.is_empty() && label.is_none() && job.is_none() {
            return Ok(snapshot.version);
        }
        let mut tables: Vec<_> = parts
            .iter()
            .filter(|part| part.keys.is_some() || !part.overwrites.is_empty())
            .map(|part| part.table)
            .collect();
        tables.sort_unstable();
        tables.dedup();
        if lock.is_none() && parts.iter().any(|part| part.read_at.is_some() && has_many_keys(part)) {
            lock = Some(TableLock::take(node, &tables).await?);
        }
        for part in parts.iter_mut().filter(|part| has_many_keys(part)) {
            let (Some(keys), current) = (part.keys.take(), node.machine.current()) else { continue };
            part.read_at.iter().try_for_each(|&read_at| current.check_unchanged(part.table, &keys, read_at))?;
            (part.read_at, part.keys) = (part.read_at.map(|_| current.version), Some(keys.range_only()));
        }
        let jobs: Vec<_> = job.as_deref().into_iter().chain(lock.as_ref().map(|lock| &lock.job)).collect();
        let write = Write {
            tables: parts,
            jobs: jobs.iter().map(|job| job.id).collect(),
            copies: job.as_ref().map(|job| job.copies()).unwrap_or_default(),
            label,
        };
        if job.is_some() {
            failpoint::reach("staged").await;
        }
        loop {
            unlocked(node, &tables, &write.jobs).await?;
            match node.commit(Command::Write(write.clone())).await {
                Err(error) if error.code == Code::LOCK_WAIT => {}
                Err(error) => return Err(error),
                Ok(version) => {
                    failpoint::reach("committed").await;
                    return Ok(version);
                }
            }
        }
    }
}

/// Within a piece, a later row outranks an earlier one.
fn joined(earlier: TableWrite, mut later: TableWrite) -> Result<TableWrite> {
    for (tablet, first) in earlier.pieces {
        match later.pieces.iter_mut().find(|(other, _)| *other == tablet) {
            None => later.pieces.push((tablet, first)),
            Some((_, second)) => {
                let batches = [first.decode()?, second.decode()?];
                let rows = concat_batches(batches[0].schema_ref(), &batches)?;
                *second = TailPiece::encode(&rows, second.step, first.supersedes || second.supersedes)?;
            }
        }
    }
    later.dims.extend(earlier.dims);
    later.dims.sort_by_key(|(field, _)| *field);
    later.dims.dedup_by(|next, kept| (next.0 == kept.0).then(|| kept.1 = kept.1.merge(next.1)).is_some());
    later.keys = earlier.keys.into_iter().chain(later.keys).reduce(hearth_types::KeySet::union);
    later.auto_given = later.auto_given.max(earlier.auto_given);
    Ok(later)
}
