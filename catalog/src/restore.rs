//! The commits that bring back tables from a backup, which another cluster may have made.

use std::sync::Arc;

use hearth_types::{JobId, PartitionId, Result, TableDef, TableId, Tablet, TabletId, Version};
use serde::{Deserialize, Serialize};

use crate::{Accounts, Catalog, Copies, Table, View};

/// How far a catalog had counted. Stored rows have its versions in their stamps and row ids.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counters {
    pub version: Version,
    last_id: u64,
}

/// It ends the job that made the files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore {
    pub job: JobId,
    /// Those that are not there are made.
    pub databases: Vec<String>,
    /// With their new names, files and homes. They get new ids.
    pub tables: Vec<Table>,
    pub views: Vec<(String, String, View)>,
    pub accounts: Option<Arc<Accounts>>,
    pub copies: Copies,
}

impl Catalog {
    pub fn counters(&self) -> Counters {
        Counters { version: self.version, last_id: self.last_id }
    }

    pub(crate) fn count_past(&mut self, counters: Counters) {
        let lead = (counters.version.0 + 1).saturating_sub(self.version.0);
        (self.version_base, self.version) = (self.version_base + lead, Version(self.version.0 + lead));
        (self.restored_at, self.last_id) = (self.version, self.last_id.max(counters.last_id));
    }

    pub(crate) fn restore(&mut self, restore: Restore) -> Result<()> {
        self.end_job(restore.job)?;
        restore.databases.into_iter().for_each(|name| _ = self.databases.entry(name).or_default());
        for old in restore.tables {
            let mut def = TableDef { id: TableId(self.new_id()), revision: self.version, ..TableDef::clone(&old.def) };
            let (tablets, homes, copies, folders) = Default::default();
            let mut table = Table { tablets, homes, copies, folders, keys_known_after: self.version, ..old.clone() };
            table.forget_changes(self.version);
            for partition in &mut def.partitions {
                partition.id = PartitionId(self.new_id());
                for id in &mut partition.tablets {
                    let (tablet, homes) = (Tablet::clone(&old.tablets[id]), old.homes(*id).to_vec());
                    *id = TabletId(self.new_id());
                    self.tail_bytes += tablet.tail_bytes;
                    table.tablets.insert(*id, Arc::new(Tablet { id: *id, ..tablet }));
                    table.homes.insert(*id, homes);
                }
            }
            let (id, homes) = (def.id, table.homes.clone().into_iter().collect());
            self.check_policies(&def).and_then(|()| self.name_table(&def))?;
            self.tables.insert(id, Table { def: Arc::new(def), ..table });
            self.rehome(id, homes)?;
            self.add_copies(id, restore.copies.clone())?;
        }
        for (database, name, view) in restore.views {
            self.create_view(&database, name, view, false)?;
        }
        if let Some(accounts) = restore.accounts {
            Arc::make_mut(&mut self.accounts).restore(&accounts, self.version);
        }
        Ok(())
    }
}
