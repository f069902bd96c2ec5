//! Index files with some words replaced and their checksums made right again, so that the checks behind those are
//! reached. What is accepted must be safe to search.

#![no_main]

use std::{error::Error, ops::Range, sync::LazyLock};

use hearth_index::{Centroids, Directory, Lists, ListsBuilder, Metric, Part, Query, VectorSource, search};

const DIM: usize = 3;
const ROWS: u32 = 24;
const NLIST: u32 = 3;

static VECTORS: LazyLock<Vec<f32>> =
    LazyLock::new(|| (0..ROWS * DIM as u32).map(|n| (n / 3 * n % 11) as f32).collect());
static TRAINED: LazyLock<[(Centroids, Lists); 3]> = LazyLock::new(|| {
    [Metric::L2, Metric::Cosine, Metric::InnerProduct].map(|metric| {
        let centroids = Centroids::train(&VECTORS, DIM, NLIST as usize, metric, 1);
        let lists = build(&centroids);
        (centroids, lists)
    })
});

struct Stored;

impl VectorSource for Stored {
    fn read(&self, row: u32, out: &mut [f32]) -> Result<(), Box<dyn Error + Send + Sync>> {
        out.copy_from_slice(VECTORS.chunks(DIM).nth(row as usize).ok_or("no such row")?);
        Ok(())
    }
}

fn build(centroids: &Centroids) -> Lists {
    let mut builder = ListsBuilder::new(centroids);
    builder.add(&Vec::from_iter(0..ROWS), &VECTORS);
    builder.finish()
}

/// Each edit is a word's position in two bytes, and its new value.
fn edited(mut file: Vec<u8>, edits: &[u8], sections: impl IntoIterator<Item = Range<usize>>) -> Vec<u8> {
    for [low, high, word @ ..] in edits.as_chunks::<6>().0 {
        let at = usize::from(u16::from_le_bytes([*low, *high])) * 4 % file.len();
        file[at..at + 4].copy_from_slice(word);
    }
    for section in sections {
        if let Some((body, checksum)) = file[section].split_last_chunk_mut() {
            *checksum = crc32fast::hash(body).to_le_bytes();
        }
    }
    file
}

fn search_all(centroids: &Centroids, lists: &Lists) {
    for (mask, nprobe, radius) in [(None, 1, None), (Some(&[0x5555_5555][..]), 9, None), (None, 1, Some(5.0))] {
        let query = Query { radius, ..Query::top(&VECTORS[9..9 + DIM], 4, nprobe) };
        let _ = search(&[Part { centroids, lists, mask, vectors: &Stored }], &query);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, edits)) = bytes.split_first() else { return };
    let (centroids, lists) = &TRAINED[usize::from(choice % 3)];
    let _ = (Centroids::from_bytes(edits), Lists::from_bytes(edits, centroids));
    if choice & 0x80 == 0 {
        let file = centroids.to_bytes();
        let whole = Some(0..file.len());
        if let Ok(centroids) = Centroids::from_bytes(&edited(file, edits, whole))
            && centroids.dim() == DIM
        {
            search_all(&centroids, &build(&centroids));
        }
        return;
    }
    let (file, head) = (lists.to_bytes(), lists.directory_bytes());
    let range = |directory: &Directory, list| directory.range(list).start as usize..directory.range(list).end as usize;
    let sound = Directory::from_bytes(&file[..head], centroids).unwrap();
    let file = edited(file, edits, (0..NLIST).map(|list| range(&sound, list)).chain(Some(0..head)));
    if let Ok(lists) = Lists::from_bytes(&file, centroids) {
        search_all(centroids, &lists);
    }
    if let Ok(directory) = Directory::from_bytes(&file[..head], centroids) {
        let fetched = (1..NLIST).filter_map(|list| Some((list, file.get(range(&directory, list))?.to_vec())));
        if let Ok(lists) = directory.lists(centroids, &fetched.collect()) {
            search_all(centroids, &lists);
        }
    }
});
