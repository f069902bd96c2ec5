//! The commit that adds rows and tombstones: one statement's, or one transaction's.

use std::sync::Arc;

use hearth_types::{
    Code, Error, FieldId, JobId, KeySet, Result, SegmentMeta, TableId, Tablet, TabletId, TailPiece, Version,
    vector::Dims,
};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Copies, Label, Table};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Write {
    /// In the order of their statements.
    pub tables: Vec<TableWrite>,
    /// Those that wrote its files or hold its locks. It ends them.
    pub jobs: Vec<JobId>,
    pub copies: Copies,
    pub label: Option<Label>,
}

/// One statement's part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableWrite {
    pub table: TableId,
    /// Of the definition that the rows were checked against.
    pub revision: Version,
    pub pieces: Vec<(TabletId, TailPiece)>,
    pub segments: Vec<(TabletId, SegmentMeta)>,
    /// The lengths of the new vectors, checked again here because an index may have appeared meanwhile.
    pub dims: Vec<(FieldId, Dims)>,
    /// The identities written, unless they are all new row ids.
    pub keys: Option<KeySet>,
    /// Set if the write depends on those rows being as they were at this version.
    pub read_at: Option<Version>,
    /// Tablets that are emptied first.
    pub overwrites: Vec<TabletId>,
    /// The highest value that was given, not generated, for the AUTO_INCREMENT column.
    pub auto_given: u64,
}

fn altered(table: &Table) -> Error {
    let message = format!("Table '{}' was altered while the rows were written; try again", table.def.name);
    Error { code: Code::WRITE_CONFLICT, ..Error::conflict(message) }
}

impl Catalog {
    pub(crate) fn write(&mut self, mut write: Write) -> Result<()> {
        if let Some(label) = write.label {
            self.labels.claim(label)?;
        }
        for part in &write.tables {
            if part.keys.is_some() || !part.overwrites.is_empty() {
                self.check_unlocked(part.table, &write.jobs)?;
            }
            if let Some((keys, snapshot)) = part.keys.as_ref().zip(part.read_at) {
                self.check_unchanged(part.table, keys, snapshot)?;
            }
        }
        for part in &mut write.tables {
            part.keys.take().into_iter().for_each(|keys| self.remember_keys(part.table, keys));
        }
        self.add_rows(write.tables, write.copies)?;
        for job in write.jobs {
            self.publish_staged(job)?;
            self.end_job(job)?;
        }
        Ok(())
    }

    /// This catalog as a writer sees it, with its own uncommitted rows.
    pub fn with_pending<'a>(
        self: &Arc<Self>,
        parts: impl Iterator<Item = &'a TableWrite>,
        copies: Copies,
    ) -> Result<Arc<Self>> {
        let mut view = Self { version: Version::PENDING, base: Some(self.clone()), ..Self::clone(self) };
        let without_keys = |part: &TableWrite| {
            let (pieces, segments, dims, overwrites) =
                (part.pieces.clone(), part.segments.clone(), part.dims.clone(), part.overwrites.clone());
            TableWrite { keys: None, pieces, segments, dims, overwrites, ..*part }
        };
        view.add_rows(parts.map(without_keys).collect(), copies)?;
        Ok(Arc::new(Self { version: self.version, ..view }))
    }

    fn add_rows(&mut self, parts: Vec<TableWrite>, copies: Copies) -> Result<()> {
        let mut with_files = Vec::new();
        for part in parts {
            if !part.segments.is_empty() || !part.overwrites.is_empty() {
                with_files.push(part.table);
            }
            let version = self.version;
            let (freed, added) = self.table_mut(part.table)?.add_rows(part, version)?;
            self.tail_bytes = self.tail_bytes - freed + added;
        }
        with_files.sort_unstable();
        with_files.dedup();
        with_files.into_iter().try_for_each(|table| self.add_copies(table, copies.clone()))
    }
}

impl Table {
    /// Returns the bytes of tails freed.
    pub(crate) fn clear(&mut self, tablets: &[TabletId], version: Version) -> Result<u64> {
        let mut freed = 0;
        for &id in tablets {
            let tablet = self.tablets.insert(id, Arc::new(Tablet { id, ..Tablet::default() }));
            let tablet = tablet.ok_or_else(|| altered(self))?;
            freed += tablet.tail_bytes;
            if tablet.rows() > 0 || self.history.contains_key(&id) {
                self.forget_changes(version);
            }
            self.keys_known_after = version;
        }
        Ok(freed)
    }

    /// Returns the bytes of tails freed, and added.
    fn add_rows(&mut self, part: TableWrite, version: Version) -> Result<(u64, u64)> {
        let mut tablets = part.pieces.iter().map(|piece| piece.0).chain(part.segments.iter().map(|segment| segment.0));
        if part.revision < self.narrowed_at || tablets.any(|tablet| !self.tablets.contains_key(&tablet)) {
            return Err(altered(self));
        }
        let (freed, mut added) = (self.clear(&part.overwrites, version)?, 0);
        if part.overwrites.len() == self.tablets.len() {
            self.calibrations.clear();
            // They describe none of the new rows, so they are due for training.
            self.centroids = self
                .centroids
                .iter()
                .map(|(id, old)| (*id, hearth_types::CentroidsMeta { table_vectors: 0, ..*old }))
                .collect();
        }
        for (field, dims) in part
            .dims
            .into_iter()
            .filter(|(field, _)| self.def.columns.iter().any(|column| column.id == *field))
            .collect::<Vec<_>>()
        {
            let merged = self.dims.get(&field).map_or(dims, |stored| stored.merge(dims));
            self.dims.insert(field, merged);
            self.check_dims(field)?;
        }
        self.written_at = version;
        self.auto.given = self.auto.given.max(part.auto_given);
        for (tablet, piece) in part.pieces {
            let (tablet, piece) = (self.tablet_mut(tablet)?, TailPiece { version, ..piece });
            if version == Version::PENDING {
                tablet.pending.push(piece);
                continue;
            }
            added += piece.ipc.len() as u64;
            tablet.tail_bytes += piece.ipc.len() as u64;
            tablet.tail_rows += u64::from(piece.rows);
            tablet.tail_superseding += u32::from(piece.supersedes);
            tablet.tail.push_back(piece);
        }
        for (tablet, segment) in part.segments {
            let segment = self.adopt(SegmentMeta { version, ..segment });
            self.tablet_mut(tablet)?.segments.push(segment);
        }
        Ok((freed, added))
    }
}
