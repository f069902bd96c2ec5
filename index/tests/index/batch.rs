//! Many searches at once give what each would alone.

use hearth_index::*;
use rand::prelude::*;

use crate::data::*;

const DIM: usize = 20;
const NLIST: usize = 30;

#[test]
fn an_exact_batch_matches_brute_force() {
    let mut rng = StdRng::seed_from_u64(1);
    for (shape, metric) in SHAPES.into_iter().flat_map(|shape| METRICS.map(|metric| (shape, metric))) {
        let vectors = generate(shape, 3_024, DIM, &mut rng);
        let (asked, base) = vectors.split_at(24 * DIM);
        let centroids = [1, 2].map(|seed| Centroids::train(base, DIM, NLIST, metric, seed));
        let pieces = [(0, 0..2_400), (0, 2_400..2_700), (1, 2_700..3_000)];
        let mut segments =
            pieces.map(|(of, rows)| Segment::new(&centroids[of], &base[rows.start * DIM..rows.end * DIM]));
        segments[1].filter(|row| row % 3 == 0);
        let query = |vector| Query { keep_ties: rng.random(), ..top(vector, rng.random_range(1..40), NLIST) };
        let queries: Vec<_> = asked.chunks(DIM).map(query).collect();
        let found = search_batch(&segments.each_ref().map(Segment::part), &queries).unwrap();
        assert_eq!(found.len(), queries.len());
        for (found, query) in found.iter().zip(&queries) {
            assert_eq!(found.hits, brute_force(&segments, query), "{shape:?} {metric:?}");
        }
    }
}

#[test]
fn an_approximate_batch_probes_the_same_lists() {
    let vectors = generate(Shape::Embedded, 10_200, DIM, &mut StdRng::seed_from_u64(2));
    let (asked, base) = vectors.split_at(200 * DIM);
    let centroids = Centroids::train(base, DIM, 100, Metric::L2, 1);
    let mut segments = [Segment::new(&centroids, base)];
    for (basis, threshold) in [(Basis::Stated, -99.0), (Basis::Stated, 1.0), (Basis::MeasuredForSubset(0.3), 1.0)] {
        segments[0].filter(|row| base[row * DIM] > threshold);
        let queries: Vec<_> = asked.chunks(DIM).map(|vector| Query { basis, ..top(vector, 10, 4) }).collect();
        let mut shared = 0;
        for (together, query) in search_batch(&[segments[0].part()], &queries).unwrap().iter().zip(&queries) {
            let alone = run(&segments, query);
            assert_eq!((together.lists_probed, together.hits.len()), (alone.lists_probed, 10));
            shared += together.hits.iter().filter(|hit| alone.hits.contains(hit)).count();
        }
        assert!(shared >= 1_990, "{basis:?}: {shared}");
    }
}
