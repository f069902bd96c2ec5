//! Has backends write a job's files.

use std::sync::Arc;

use hearth_catalog::{Role, Table};
use hearth_rpc::{BuildLists, Calibrate, Merge, ObjectWork, SegmentRows, Train, WriteSegment};
use hearth_types::{
    CentroidsMeta, FileKind, IndexDef, IndexFileMeta, NodeId, Result, SegmentMeta, StoredFile, Tablet, TabletId,
    tier::{Cooled, Folder},
};

use super::Job;

#[derive(Clone, Copy)]
enum Destination<'a> {
    Backends(&'a [NodeId]),
    Folder(&'a Folder),
}

/// An index, a segment, and the centroids to assign its rows to.
pub(crate) type ListsOf<'a> = (&'a IndexDef, Arc<SegmentMeta>, CentroidsMeta);

impl Job {
    /// Writes a segment, with its lists for each index that has centroids. It is encoded once, and returns when a
    /// majority of its replicas have synced it. `None` when a merge leaves no row.
    pub async fn write_segment(
        &self,
        table: &Table,
        tablet: TabletId,
        rows: SegmentRows,
    ) -> Result<Option<SegmentMeta>> {
        let Some((segment, writer)) = self.write_copies(table, tablet, rows).await? else { return Ok(None) };
        Ok(Some(self.with_lists(table, segment, writer, Destination::Backends(table.homes(tablet))).await))
    }

    /// The same for a file of a tablet's history, which has no lists.
    pub async fn write_history(&self, table: &Table, tablet: Arc<Tablet>, merge: Merge) -> Result<Option<SegmentMeta>> {
        let written = self.write_copies(table, tablet.id, SegmentRows::Merged(tablet, merge)).await?;
        Ok(written.map(|(segment, _)| segment))
    }

    /// Also gives the backend that wrote it.
    async fn write_copies(
        &self,
        table: &Table,
        tablet: TabletId,
        rows: SegmentRows,
    ) -> Result<Option<(SegmentMeta, NodeId)>> {
        let homes = table.homes(tablet);
        let write = |node| {
            let rows = rows.clone();
            async move {
                let needed = self.majority(table.def.replication_num)?;
                let request = WriteSegment { name: self.new_file(FileKind::Segment), table: table.def.clone(), rows };
                let Some(segment) = self.node.backends.get(node).write_segment(request).await? else { return Ok(None) };
                self.spread(segment.stored(), node, homes, needed).await?;
                Ok(Some((segment, node)))
            }
        };
        self.on_any(homes, write).await
    }

    /// Like [`Self::write_segment`], but the files go to an object store and are verified there. No backend keeps them.
    pub async fn cool(
        &self,
        table: &Table,
        tablet: TabletId,
        rows: SegmentRows,
        place: Cooled,
    ) -> Result<Option<SegmentMeta>> {
        let destination = Destination::Folder(&place.folder);
        let write = |node| {
            let request =
                WriteSegment { name: self.new_file(FileKind::Segment), table: table.def.clone(), rows: rows.clone() };
            async move {
                let Some(segment) = self.node.backends.get(node).write_segment(request).await? else { return Ok(None) };
                self.deliver(segment.stored(), node, destination).await.map(|()| Some((segment, node)))
            }
        };
        let Some((segment, writer)) = self.on_any(table.homes(tablet), write).await? else { return Ok(None) };
        let segment = self.with_lists(table, segment, writer, destination).await;
        Ok(Some(SegmentMeta { cooled: Some(Arc::new(place)), ..segment }))
    }

    async fn deliver(&self, file: StoredFile, source: NodeId, destination: Destination<'_>) -> Result<()> {
        match destination {
            Destination::Backends(homes) => self.spread(file, source, homes, 1).await,
            Destination::Folder(folder) => {
                let upload = ObjectWork::Upload { file, from: None, to: folder.object(file.meta.name) };
                self.node.backends.get(source).objects(upload).await
            }
        }
    }

    async fn with_lists(
        &self,
        table: &Table,
        mut segment: SegmentMeta,
        writer: NodeId,
        destination: Destination<'_>,
    ) -> SegmentMeta {
        for index in &table.def.indexes {
            let Some(centroids) = table.centroids.get(&index.id) else { continue };
            let request = (index, Arc::new(segment.clone()), *centroids);
            // The rows are safe and searchable without their lists, which are then built in the background.
            match self.build_lists_on(writer, destination, table, request).await {
                Ok(lists) => segment.indexes.push(lists),
                Err(error) => tracing::warn!("index '{}' of '{}' falls behind: {error}", index.name, table.def.name),
            }
        }
        segment
    }

    pub async fn build_lists(&self, table: &Table, request: ListsOf<'_>) -> Result<IndexFileMeta> {
        let (holders, cooled) = (table.holders(request.1.file.name), request.1.cooled.as_ref());
        let destination = cooled.map_or(Destination::Backends(holders), |cooled| Destination::Folder(&cooled.folder));
        self.on_any(holders, |node| self.build_lists_on(node, destination, table, request.clone())).await
    }

    async fn build_lists_on(
        &self,
        node: NodeId,
        destination: Destination<'_>,
        table: &Table,
        of: ListsOf<'_>,
    ) -> Result<IndexFileMeta> {
        let (index, segment, centroids) = of;
        let request = BuildLists { name: self.new_file(FileKind::Lists), index: index.clone(), segment, centroids };
        let lists = self.node.backends.get(node).build_lists(request).await?;
        self.deliver(lists.file.into(), node, destination).await?;
        // The catalog forgets where centroids are once nothing names them, and these lists are about to.
        let name = centroids.file.name;
        self.copies.lock().extend(table.holders(name).iter().map(|&holder| (name, holder)));
        Ok(lists)
    }

    /// Every backend gets a copy of the centroids.
    pub async fn train(&self, table: &Table, index: &IndexDef, nlist: usize) -> Result<Option<CentroidsMeta>> {
        let segments: Vec<_> = table.segments().map(|(_, segment)| segment.clone()).collect();
        let backends: Vec<_> = self.node.machine.current().active(Role::Backend).collect();
        let fullest = self.fullest(table, &segments);
        let train = |node| {
            let name = self.new_file(FileKind::Centroids);
            let (request, backends) =
                (Train { name, index: index.clone(), segments: segments.clone(), nlist }, &backends);
            async move {
                let Some(centroids) = self.node.backends.get(node).train(request).await? else { return Ok(None) };
                self.spread(centroids.file.into(), node, backends, 1).await.map(|()| Some(centroids))
            }
        };
        self.on_any(fullest.as_slice(), train).await
    }

    /// The backend that holds the most of these rows.
    fn fullest(&self, table: &Table, segments: &[Arc<SegmentMeta>]) -> Option<NodeId> {
        let rows_on = |node: &NodeId| {
            let held = segments.iter().filter(|segment| table.holders(segment.file.name).contains(node));
            held.map(|segment| u64::from(segment.rows)).sum::<u64>()
        };
        self.node.machine.current().active(Role::Backend).max_by_key(rows_on)
    }

    pub async fn calibrate(&self, table: &Table, request: Calibrate) -> Result<Vec<(f32, Vec<u32>)>> {
        let calibrate = |node| {
            let (backend, request) = (self.node.backends.get(node), request.clone());
            async move { backend.calibrate(request).await }
        };
        self.on_any(self.fullest(table, &request.segments).as_slice(), calibrate).await
    }
}
