//! Commits that change a table's definition. The frontend works out the new one, and here it replaces the old, with
//! tablets made and dropped to match.

use std::{collections::HashSet, sync::Arc};

use hearth_types::{Code, Column, Error, IndexId, PartitionId, Result, TableDef, TableId, Tablet, TabletId, Version};
use serde::{Deserialize, Serialize};

use crate::{AutoIncrement, Catalog, Table};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alter {
    /// It keeps the revision that it was made from. New partitions have no tablets, and new indexes no id.
    pub def: TableDef,
    /// Set if it narrows a column: the version at which every stored value was found to fit.
    pub checked_at: Option<Version>,
}

impl Catalog {
    pub(crate) fn alter(&mut self, Alter { def, checked_at }: Alter) -> Result<()> {
        let mut table = self.table_by_id(def.id)?.clone();
        // An earlier step of this commit may have renamed it.
        let is_current = [def.revision, self.version].contains(&table.def.revision);
        if !is_current || checked_at.is_some_and(|checked| checked < table.written_at) {
            return Err(Error::conflict(format_args!("Table '{}' changed while it was being altered", table.def.name)));
        }
        if checked_at.is_some() {
            table.narrowed_at = self.version;
            // Only the rows that count were found to fit.
            table.forget_changes(table.version());
        }
        if (&def.database, &def.name) != (&table.def.database, &table.def.name) {
            self.databases[&table.def.database].tables.remove(&table.def.name);
            self.name_table(&def)?;
        }
        self.redefine(table, def)
    }

    pub(crate) fn name_table(&mut self, def: &TableDef) -> Result<()> {
        self.check_name_is_free(&def.database, &def.name)?;
        self.databases[&def.database].tables.insert(def.name.clone(), def.id);
        Ok(())
    }

    pub fn check_name_is_free(&self, database: &str, name: &str) -> Result<()> {
        let database = self.database(database)?;
        if database.tables.contains_key(name) || database.views.contains_key(name) {
            return Err(Error::coded(Code::TABLE_EXISTS, format_args!("Table '{name}' already exists")));
        }
        Ok(())
    }

    pub(crate) fn redefine(&mut self, mut table: Table, mut def: TableDef) -> Result<()> {
        def.revision = self.version;
        if table.created_at == Version::default() {
            table.created_at = self.version;
        }
        self.check_policies(&def)?;
        let old = |column: &Column| table.def.columns.iter().find(|old| old.id == column.id);
        if def.columns.iter().any(|new| old(new).map_or(new.initial.is_some(), |old| old.ty.arrow() != new.ty.arrow()))
        {
            table.reshaped_at = self.version;
        }
        if def.retired_names.len() > table.def.retired_names.len() {
            table.column_dropped_at = self.version;
        }
        for partition in def.partitions.iter_mut().filter(|partition| partition.tablets.is_empty()) {
            partition.id = PartitionId(self.new_id());
            partition.tablets = (0..def.buckets).map(|_| TabletId(self.new_id())).collect();
            for &id in &partition.tablets {
                table.tablets.insert(id, Arc::new(Tablet { id, ..Tablet::default() }));
                table.homes.insert(id, self.first_homes(id, def.replication_num));
            }
        }
        for index in def.indexes.iter_mut().filter(|index| index.id == IndexId::default()) {
            index.id = IndexId(self.new_id());
        }
        table.def = Arc::new(def);
        self.tail_bytes -= table.drop_unlisted();
        table.def.columns.iter().try_for_each(|column| table.check_dims(column.id))?;
        self.tables.insert(table.def.id, table);
        Ok(())
    }

    /// With `None` the table is as new: it forgets its centroids, its vectors' dimension and its AUTO_INCREMENT.
    pub(crate) fn truncate(&mut self, id: TableId, tablets: Option<Vec<TabletId>>) -> Result<()> {
        let mut table = self.table_by_id(id)?.clone();
        let mut def = TableDef::clone(&table.def);
        if tablets.is_none() {
            // Centroids that are being trained on the old rows then have no index to go to.
            def.indexes.iter_mut().for_each(|index| index.id = IndexId::default());
            (table.dims, table.auto) =
                (Default::default(), AutoIncrement { reset_at: self.version, ..Default::default() });
            // A write in progress has values from the old counter.
            table.narrowed_at = self.version;
        }
        let tablets = tablets.unwrap_or_else(|| table.tablets.keys().copied().collect());
        self.tail_bytes -= table.clear(&tablets, self.version)?;
        self.redefine(table, def)
    }

    /// Takes the values from `first` to `last`, unless another frontend has taken some meanwhile.
    pub(crate) fn reserve_auto(&mut self, table: TableId, first: u64, last: u64) -> Result<()> {
        let auto = &mut self.table_mut(table)?.auto;
        if first <= auto.reserved.max(auto.given) {
            return Err(Error::conflict("the AUTO_INCREMENT values were taken"));
        }
        auto.reserved = last;
        Ok(())
    }
}

impl Table {
    /// Forgets whatever belongs to a partition, an index or a column that is gone. Returns the bytes of tails freed.
    fn drop_unlisted(&mut self) -> u64 {
        let (def, mut freed) = (self.def.clone(), 0);
        let listed: HashSet<_> = def.partitions.iter().flat_map(|partition| &partition.tablets).collect();
        let has_index = |id: IndexId| def.indexes.iter().any(|index| index.id == id);
        for (id, mut tablet) in self.tablets.clone() {
            if !listed.contains(&id) {
                freed += tablet.tail_bytes;
                if tablet.rows() > 0 || self.history.contains_key(&id) {
                    self.forget_changes(def.revision);
                }
                self.tablets.remove(&id);
                self.homes.remove(&id);
            } else if tablet.segments.iter().flat_map(|segment| &segment.indexes).any(|lists| !has_index(lists.index)) {
                for segment in &mut Arc::make_mut(&mut tablet).segments {
                    Arc::make_mut(segment).indexes.retain(|lists| has_index(lists.index));
                }
                self.tablets.insert(id, tablet);
            }
        }
        self.centroids = self.centroids.clone().into_iter().filter(|(index, _)| has_index(*index)).collect();
        self.calibrations = self.calibrations.clone().into_iter().filter(|(index, _)| has_index(*index)).collect();
        let has_field = |(field, _): &(_, _)| def.columns.iter().any(|column| column.id == *field);
        self.dims = self.dims.clone().into_iter().filter(has_field).collect();
        self.forget_unused_copies();
        freed
    }
}
