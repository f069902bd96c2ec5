//! Merges segments into one, leaving out the rows that nothing needs. It reads around the page cache, so as not to
//! flush it.

use arrow::{array::RecordBatch, buffer::BooleanBuffer, compute::filter_record_batch};
use hearth_rpc::{Keep, Merge};
use hearth_storage::Fetched;
use hearth_types::{Keys, Result, SegmentMeta, TableDef, Tablet};

use crate::{
    ahead::Ahead,
    clustering::run_count,
    identity::survivors,
    source::Source,
    store::Store,
    write::{Output, Sorter, share},
};

/// For each of the `parts`, how many rows a compaction of it alone would drop.
pub(crate) fn reclaimable(store: &Store, table: &TableDef, tablet: &Tablet, parts: &Merge) -> Result<Vec<u32>> {
    let dropped = |&part: &usize| {
        let alone = Merge { segments: vec![part], keep: Keep::All, ..parts.clone() };
        let kept = survivors(store, table, tablet, &alone, part)?.rows;
        Ok((kept.len() - kept.count_set_bits()) as u32)
    };
    parts.segments.iter().map(dropped).collect()
}

pub(crate) struct Input {
    pub source: Source,
    kept: BooleanBuffer,
    /// It is one run.
    pub is_sorted: bool,
}

impl Input {
    pub fn kept_in(&self, page: usize) -> BooleanBuffer {
        let rows = self.source.rows_of(page);
        self.kept.slice(rows.start, rows.len())
    }

    /// Those with a row to keep.
    pub fn pages(&self) -> Vec<usize> {
        (0..self.source.page_count()).filter(|&page| self.kept_in(page).has_true()).collect()
    }
}

/// The next row of one input.
struct Cursor<'a> {
    input: &'a Input,
    pages: Vec<usize>,
    pages_read: usize,
    fetched: Fetched,
    /// Of the rows that are kept from the page in hand.
    keys: Keys,
    row: usize,
    /// Where those rows are among the batches that the output still refers to.
    slot: usize,
}

impl Sorter<'_> {
    pub(crate) fn merge(&self, tablet: &Tablet, merge: &Merge) -> Result<Option<SegmentMeta>> {
        let (mut rows, mut bytes, mut tombstones, mut supersedes, mut inputs) = (0, 0, 0, false, Vec::new());
        let metas = || merge.segments.iter().map(|&part| &tablet.segments[part]);
        for (&part, meta) in merge.segments.iter().zip(metas()) {
            let kept = survivors(self.store, self.table, tablet, merge, part)?;
            let count = kept.rows.count_set_bits() as u64;
            (rows, bytes) = (rows + count, bytes + share(meta.decoded_bytes, count, meta.rows.into()));
            (tombstones, supersedes) = (tombstones + kept.tombstones, supersedes || kept.supersedes);
            let (source, is_sorted) =
                (Source::segment(self.store, tablet.id, meta)?, self.store.segment(meta)?.run_count() == 1);
            inputs.push(Input { source, kept: kept.rows, is_sorted });
        }
        if rows == 0 {
            return Ok(None);
        }
        let mut output = self.output(rows, bytes, true, tombstones > 0)?;
        let (clustering, pages) = (merge.clustering.as_ref(), (rows as usize).div_ceil(output.writer.page_rows()));
        let is_history = matches!(merge.keep, Keep::Dropped | Keep::Everything);
        match run_count(clustering, &inputs, pages, bytes).filter(|_| !is_history) {
            Some(runs) => {
                let fields = clustering.iter().flat_map(|clustering| &clustering.fields);
                let columns: Vec<_> = fields.map(|&field| self.table.position(field)).collect();
                self.cluster(&inputs, &columns, runs, &mut output)?
            }
            None => self.interleave(&inputs, &mut output)?,
        }
        let version = metas().map(|input| input.version).max().unwrap_or_default();
        let written = metas().map(|input| input.written).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        let (written, supersedes) = (written.unwrap_or_default(), supersedes && !is_history);
        Ok(Some(SegmentMeta { version, tombstones, supersedes, written, ..output.finish()? }))
    }

    /// Holds about one page of each input.
    fn interleave(&self, inputs: &[Input], output: &mut Output) -> Result<()> {
        let (mut pages, mut picks, mut cursors) = (Vec::new(), Vec::new(), Vec::new());
        for input in inputs {
            let (pages_read, fetched, keys, row, slot) = Default::default();
            let mut cursor = Cursor { input, pages: input.pages(), pages_read, fetched, keys, row, slot };
            cursors.extend(self.seek(&mut cursor, &mut pages)?.then_some(cursor));
        }
        while let Some(least) = (0..cursors.len()).min_by_key(|&at| cursors[at].keys.get(cursors[at].row)) {
            let cursor = &mut cursors[least];
            picks.push((cursor.slot, cursor.row));
            cursor.row += 1;
            if !self.seek(cursor, &mut pages)? {
                cursors.remove(least);
            }
            if picks.len() == output.writer.page_rows() || cursors.is_empty() {
                output.write(&pages, &picks)?;
                picks.clear();
                pages = cursors.iter().map(|cursor| pages[cursor.slot].clone()).collect();
                cursors.iter_mut().enumerate().for_each(|(slot, cursor)| cursor.slot = slot);
            }
        }
        Ok(())
    }

    /// Reads on, if the cursor has run out of rows. False if there are no more.
    fn seek(&self, cursor: &mut Cursor, pages: &mut Vec<RecordBatch>) -> Result<bool> {
        while cursor.row == cursor.keys.len()
            && let rest @ &[page, ..] = &cursor.pages[cursor.pages_read..]
        {
            let source = &cursor.input.source;
            if source.is_cooled() && cursor.pages_read.is_multiple_of(source.window()) {
                let stored: Vec<_> = (0..self.schema.fields().len()).collect();
                let window = &rest[..rest.len().min(source.window())];
                cursor.fetched = Ahead::uncached(self.store, self.table, &stored).pages(source, window)?;
            }
            cursor.pages_read += 1;
            if let Some((batch, keys)) = self.read_kept(source, page, cursor.input.kept_in(page))? {
                (cursor.keys, cursor.row, cursor.slot) = (keys, 0, pages.len());
                pages.push(batch);
            }
        }
        Ok(cursor.row < cursor.keys.len())
    }

    /// Some rows of a page, with their identities.
    pub(crate) fn read_kept(
        &self,
        source: &Source,
        page: usize,
        kept: BooleanBuffer,
    ) -> Result<Option<(RecordBatch, Keys)>> {
        if !kept.has_true() {
            return Ok(None);
        }
        let columns = (0..self.schema.fields().len()).map(|column| source.read_page(self.table, column, page));
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?;
        let batch = filter_record_batch(&batch, &kept.into())?;
        let keys = Keys::encode(batch.project(&self.table.identity())?.columns())?;
        Ok(Some((batch, keys)))
    }
}
