//! Where files are, and where they should be.
//!
//! A tablet's *homes* are the backends that should hold its files. A file's *holders* are those that have a synced
//! copy. Writes go to the homes, reads go to the holders, and repair makes the second match the first.

use std::collections::HashSet;

use hearth_types::{Error, FileKind, FileMeta, FileName, JobId, NodeId, Result, TableId, Tablet, TabletId};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Role, Table};

/// Synced copies, each of one file on one backend.
pub type Copies = Vec<(FileName, NodeId)>;

/// The outcome of a round of repair. It ends the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replicate {
    pub job: JobId,
    pub table: TableId,
    pub added: Copies,
    /// Copies that are no longer wanted. Each goes only if all the file's homes hold it.
    pub surplus: Vec<(TabletId, FileName, NodeId)>,
}

impl Table {
    pub fn holders(&self, file: FileName) -> &[NodeId] {
        self.copies.get(&file).map_or(&[], Vec::as_slice)
    }

    pub fn homes(&self, tablet: TabletId) -> &[NodeId] {
        self.homes.get(&tablet).map_or(&[], Vec::as_slice)
    }

    /// What a tablet has on backends' disks, its history included.
    pub fn hot_files_of<'a>(&'a self, tablet: &'a Tablet) -> impl Iterator<Item = FileMeta> + 'a {
        let segments = tablet.segments.iter().chain(self.history.get(&tablet.id).into_iter().flatten());
        segments.flat_map(|segment| segment.hot_files()).map(|file| file.meta)
    }

    pub fn files(&self) -> impl Iterator<Item = FileName> {
        let centroids = self.centroids.values().map(|centroids| centroids.file.name);
        self.segments().chain(self.history()).flat_map(|(_, segment)| segment.files()).chain(centroids)
    }

    pub(crate) fn forget_unused_copies(&mut self) {
        let live: HashSet<_> = self.files().collect();
        for file in self.copies.keys().filter(|file| !live.contains(file)).copied().collect::<Vec<_>>() {
            self.copies.remove(&file);
        }
    }
}

impl Catalog {
    /// Deals new tablets out in turn. Their ids are consecutive, so tables start at different backends too.
    pub fn first_homes(&self, tablet: TabletId, copies: u32) -> Vec<NodeId> {
        let backends: Vec<_> = self.active(Role::Backend).collect();
        let count = backends.len().min(copies as usize);
        (0..count).map(|copy| backends[(tablet.0 as usize + copy) % backends.len()]).collect()
    }

    /// Records the copies of files that a commit has just put in the table.
    pub(crate) fn add_copies(&mut self, table: TableId, mut copies: Copies) -> Result<()> {
        let segments: Vec<_> =
            copies.iter().map(|(file, _)| *file).filter(|file| file.kind == FileKind::Segment).collect();
        copies.retain(|(_, node)| self.standing(*node, Role::Backend).is_some());
        let table = self.table_mut(table)?;
        for (file, node) in copies {
            let holders = table.copies.entry(file).or_default();
            if let Err(position) = holders.binary_search(&node) {
                holders.insert(position, node);
            }
        }
        let is_live = |name: FileName| table.segments().any(|(_, segment)| segment.file.name == name);
        if segments.iter().any(|&segment| table.holders(segment).is_empty() && is_live(segment)) {
            return Err(Error::conflict("the backends that took the rows were dropped meanwhile"));
        }
        table.forget_unused_copies();
        Ok(())
    }

    pub(crate) fn rehome(&mut self, table: TableId, homes: Vec<(TabletId, Vec<NodeId>)>) -> Result<()> {
        for (tablet, mut homes) in homes {
            homes.retain(|&node| self.standing(node, Role::Backend).is_some());
            if let Some(current) = self.table_mut(table)?.homes.get_mut(&tablet) {
                *current = homes;
            }
        }
        Ok(())
    }

    pub(crate) fn replicate(&mut self, replicate: Replicate) -> Result<()> {
        self.end_job(replicate.job)?;
        self.add_copies(replicate.table, replicate.added)?;
        let table = self.table_mut(replicate.table)?;
        for (tablet, file, node) in replicate.surplus {
            let homes = table.homes(tablet);
            let is_safe = homes.iter().all(|home| *home != node && table.holders(file).contains(home));
            if is_safe && !homes.is_empty() {
                table.copies[&file].retain(|holder| *holder != node);
            }
        }
        Ok(())
    }
}
