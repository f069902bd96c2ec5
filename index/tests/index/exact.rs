//! A full probe, a range search and a search of picked rows equal brute force, whatever the data.

use hearth_index::*;
use rand::prelude::*;

use crate::data::*;

/// Picks the rows that qualify, NULL ones too, and one past the last.
fn run_picked(segments: &[Segment], query: &Query) -> Found {
    let rows = |segment: &Segment| -> Vec<u32> {
        let end = segment.rows[segment.rows.len() - 1] + 1;
        let qualifies = |row: u32| segment.mask.as_ref().is_none_or(|it| it[row as usize / 64] >> (row % 64) & 1 == 1);
        (0..end).filter(|&row| qualifies(row)).chain([end]).collect()
    };
    let owned: Vec<_> = segments.iter().map(|segment| (rows(segment), segment.lists.positions())).collect();
    let picked: Vec<_> = owned.iter().map(|(rows, positions)| Picked { rows, positions }).collect();
    let parts: Vec<_> = segments.iter().map(|segment| Part { mask: None, ..segment.part() }).collect();
    search_picked(&parts, &picked, query).unwrap()
}

/// Random segments, masks and queries over `rows` vectors of one shape.
fn check(shape: Shape, metric: Metric, rows: usize, dim: usize, seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let vectors = generate(shape, rows + 8, dim, rng);
    let (queries, vectors) = vectors.split_at(8 * dim);
    // The second centroids may have been trained on something else entirely.
    let other = generate(*[shape, *SHAPES.choose(rng).unwrap()].choose(rng).unwrap(), 40, dim, rng);
    let centroids =
        [vectors, &other].map(|sample| Centroids::train(sample, dim, rng.random_range(1..40), metric, seed));
    let mut segments = Vec::new();
    for (number, vectors) in vectors.chunks(rng.random_range(rows / 4..=rows) * dim).enumerate() {
        let (present, share) = (*[1.0, 0.7].choose(rng).unwrap(), *[1.0, 1.0, 0.5, 0.1, 0.01].choose(rng).unwrap());
        let rows = (0..).filter(|_| rng.random_bool(present)).take(vectors.len() / dim).collect();
        let mut segment = Segment::with_rows(&centroids[number % 2], rows, vectors);
        if share < 1.0 {
            segment.filter(|_| rng.random_bool(share));
        }
        segments.push(segment);
    }

    let foreign = generate(*SHAPES.choose(rng).unwrap(), 2, dim, rng);
    for vector in [queries, &vectors[..3 * dim], &foreign, &vec![0.0; dim]].concat().chunks(dim) {
        let context = format!("{shape:?} {metric:?} dim {dim} seed {seed}");
        let k = *[1, 3, 10, 100, usize::MAX].choose(rng).unwrap();
        let full = Query { keep_ties: rng.random(), ..top(vector, k, 40) };
        let expected = brute_force(&segments, &full);
        assert_eq!(run(&segments, &full).hits, expected, "{context}");
        assert_eq!(run_picked(&segments, &Query { nprobe: 1, ..full }).hits, expected, "{context}");

        let edge = expected.choose(rng).map_or(1.0, |hit| hit.distance);
        for radius in [edge, edge.next_down(), 0.0] {
            let range = Query { radius: Some(radius), k: *[k, usize::MAX].choose(rng).unwrap(), nprobe: 1, ..full };
            let expected = brute_force(&segments, &range);
            assert_eq!(run(&segments, &range).hits, expected, "{context} radius {radius}");
            assert_eq!(run_picked(&segments, &range).hits, expected, "{context} radius {radius}");
        }

        let (narrow, all) =
            (run(&segments, &top(vector, k, 1)).hits, brute_force(&segments, &top(vector, usize::MAX, 1)));
        assert_eq!(narrow.len(), all.len().min(k), "{context}");
        let mut all = all.iter();
        assert!(narrow.iter().all(|hit| all.any(|known| known == hit)), "{context}");
    }
}

#[test]
fn most_picked_rows_are_never_read() {
    let vectors = generate(Shape::Embedded, 8001, 64, &mut StdRng::seed_from_u64(1));
    let (query, vectors) = vectors.split_at(64);
    for metric in METRICS {
        let centroids = Centroids::train(vectors, 64, 50, metric, 1);
        let mut segments = [Segment::new(&centroids, vectors)];
        segments[0].filter(|row| row % 20 == 0);
        let found = run_picked(&segments, &top(query, 10, 1));
        assert_eq!(found.hits, brute_force(&segments, &top(query, 10, 1)));
        assert!(found.rows_scanned <= 400 && found.rows_rescored <= 30, "{metric:?}: {}", found.rows_rescored);
    }
}

#[test]
fn every_shape_and_metric_equals_brute_force() {
    let mut seeds = 0..;
    for shape in SHAPES {
        for metric in METRICS {
            for dim in [1, 2, 3, 7, 16, 17, 48, 100] {
                check(shape, metric, 500, dim, seeds.next().unwrap());
            }
        }
    }
}

#[test]
fn wide_vectors_equal_brute_force() {
    for (seed, metric) in (0..).zip(METRICS) {
        check(Shape::Embedded, metric, 60, 16_384, seed);
        check(Shape::Outliers, metric, 100, 1_537, seed);
    }
}

#[test]
fn searches_that_use_many_threads_equal_brute_force() {
    const DIM: usize = 512;
    let vectors = generate(Shape::Embedded, 9_000, DIM, &mut StdRng::seed_from_u64(1));
    let centroids = Centroids::train(&vectors[..2_000 * DIM], DIM, 64, Metric::L2, 1);
    let segments: Vec<Segment> = (0..12).map(|skip| Segment::new(&centroids, &vectors[skip * 100 * DIM..])).collect();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for k in [10, 5_000, usize::MAX] {
        let query = top(&vectors[..DIM], k, 64);
        assert!(pool.install(|| run(&segments, &query)).hits == brute_force(&segments, &query), "k = {k}");
    }
}

#[test]
fn bounds_spare_most_rows() {
    let vectors = generate(Shape::Clumped, 6_000, 32, &mut StdRng::seed_from_u64(1));
    let centroids = Centroids::train(&vectors, 32, 100, Metric::L2, 1);
    let found = run(&[Segment::new(&centroids, &vectors)], &top(&vectors[..32], 1, 100));
    assert_eq!((found.hits[0].row, found.lists_probed), (0, 100));
    assert!(found.rows_scanned < 1_000 && found.rows_rescored < 1_000, "{found:?}");
}

#[test]
fn nothing_to_find_is_not_an_error() {
    let centroids = Centroids::train(&[1.0, 2.0], 1, 2, Metric::L2, 1);
    let (empty, full) = ([Segment::new(&centroids, &[])], [Segment::new(&centroids, &[1.0; 100])]);
    let query = top(&[1.0], 5, 1);
    assert_eq!(run(&[], &query).hits, []);
    assert_eq!(run(&empty, &query).hits, []);
    assert_eq!(run(&full, &Query { k: 0, ..query }).hits, []);
    assert_eq!(run(&full, &Query { radius: Some(-1.0), ..query }).hits, []);
    assert_eq!(run(&full, &Query { radius: Some(f64::NAN), ..query }).hits, []);
    assert_eq!(search(&[Part { mask: Some(&[]), ..full[0].part() }], &query).unwrap().hits, []);
}

#[test]
fn mismatches_and_failed_reads_are_errors() {
    let [centroids, other] = [[1.0, 2.0], [3.0, 9.0]].map(|sample| Centroids::train(&sample, 1, 2, Metric::L2, 1));
    let cosine = Centroids::train(&[1.0], 1, 1, Metric::Cosine, 1);
    let (segment, empty) = (Segment::new(&centroids, &[1.0, 2.0]), Segment::new(&cosine, &[]));
    let error = |parts: &[Part], vector: &[f32]| search(parts, &top(vector, 1, 1)).unwrap_err().to_string();
    assert!(error(&[segment.part()], &[1.0, 2.0]).contains("2 dimensions"));
    assert!(error(&[segment.part()], &[f32::NAN]).contains("NaN"));
    assert!(error(&[segment.part(), empty.part()], &[1.0]).contains("different metrics"));
    assert!(error(&[Part { centroids: &other, ..segment.part() }], &[1.0]).contains("other centroids"));
    assert!(error(&[Part { vectors: &empty, ..segment.part() }], &[1.0]).contains("has no vector"));
}
