//! The rows that flushes and compactions have dropped and the change feed still needs, and how far back it reaches.

use std::sync::Arc;

use hearth_types::{Code, Error, FileName, Result, SegmentMeta, TabletId, Version};

use crate::{Table, swap::stale};

impl Table {
    pub fn history(&self) -> impl Iterator<Item = (TabletId, &Arc<SegmentMeta>)> {
        self.history.iter().flat_map(|(tablet, files)| files.iter().map(|file| (*tablet, file)))
    }

    /// The last commit that changed its rows.
    pub fn version(&self) -> Version {
        self.written_at.max(self.changes_after)
    }

    /// Of the newest row that has left the tablet for its history.
    pub fn history_version(&self, tablet: TabletId) -> Version {
        self.history.get(&tablet).and_then(|files| files.last()).map(|file| file.version).unwrap_or_default()
    }

    pub fn check_has_changes_after(&self, version: Version) -> Result<()> {
        // A version from before the table was made is that of another with its name.
        if version >= self.changes_after && (version == Version::default() || version >= self.created_at) {
            return Ok(());
        }
        let (name, oldest) = (&self.def.name, self.changes_after.max(self.created_at));
        let message = format!(
            "The changes of '{name}' after version {version} are no longer kept, only those after {oldest}: they have \
             expired (see \"change_retention\"), or rows were removed wholesale. Read the table again"
        );
        Err(Error::coded(Code::CHANGES_GONE, message))
    }

    pub(crate) fn forget_changes(&mut self, version: Version) {
        self.changes_after = self.changes_after.max(version);
        let kept = |(tablet, mut files): (TabletId, Vec<Arc<SegmentMeta>>)| {
            files.retain(|file| file.version > self.changes_after);
            (!files.is_empty()).then_some((tablet, files))
        };
        self.history = self.history.clone().into_iter().filter_map(kept).collect();
    }

    pub(crate) fn add_history(&mut self, tablet: TabletId, inputs: &[FileName], file: SegmentMeta) -> Result<()> {
        // The feed would let in a late row that was dropped meanwhile, and that the file's tombstones held off.
        if file.supersedes && file.version < self.history_version(tablet) {
            return Err(stale());
        }
        let files = self.history.entry(tablet).or_default();
        // A merged file takes its inputs' place. By its version alone it could pass one that forgot tombstones, be merged
        // with later files, and so bring back into the feed the rows that those tombstones had deleted.
        let later = match files.iter().rposition(|file| inputs.contains(&file.file.name)) {
            Some(last) => files.len() - 1 - last,
            None => files.len() - files.partition_point(|older| older.version <= file.version),
        };
        if files.extract_if(.., |file| inputs.contains(&file.file.name)).count() != inputs.len() {
            return Err(stale());
        }
        files.insert(files.len() - later, Arc::new(file));
        self.forget_changes(self.changes_after);
        Ok(())
    }
}
