//! Every kernel that this CPU has is compared with plain Rust, on random input and on the input nearest to overflow.

use bytemuck::cast_slice;
use rand::prelude::*;

use super::*;
use crate::code::{encode, record_words};

const WIDTHS: [usize; 9] = [16, 32, 48, 80, 128, 144, 384, 1008, 16_384];

/// Codes and a query: random, then the largest of each sign.
fn inputs(lines: usize, width: usize, code_mask: u32) -> [(Vec<Line>, Vec<i8>); 3] {
    let mut rng = StdRng::seed_from_u64(width as u64);
    let codes = (0..lines).map(|_| Line(rng.random::<[u32; LANES]>().map(|word| word & code_mask))).collect();
    let query = (0..width).map(|_| rng.random_range(-127..=127)).collect();
    let extreme = |weight| (vec![Line([code_mask; LANES]); lines], vec![weight; width]);
    [(codes, query), extreme(127), extreme(-127)]
}

fn assert_agree<T: PartialEq>(width: usize, run: impl Fn(Kernel) -> T) {
    let expected = run(Kernel::PLAIN);
    for kernel in Kernel::available() {
        assert!(run(kernel) == expected, "{} differs at width {width}", kernel.name());
    }
}

#[test]
fn coarse_products_agree() {
    for width in WIDTHS {
        for (codes, query) in inputs(width / LANES, width, u32::MAX) {
            assert_agree(width, |kernel| kernel.coarse_dots(&codes, &query, &codes));
            let queries = [1, -1, 2, 5].map(|divisor| query.iter().map(|weight| weight / divisor).collect::<Vec<_>>());
            let lines = (0..width / LANES).map(|line| queries.each_ref().map(|query| query.as_chunks().0[line]));
            let (lines, alone) =
                (Vec::from_iter(lines), queries.each_ref().map(|it| Kernel::PLAIN.coarse_dots(&codes, it, &codes)));
            assert!(Kernel::available().iter().all(|kernel| kernel.shared_coarse_dots(&codes, &lines) == alone));
        }
    }
}

#[test]
fn comparisons_and_mask_tests_agree() {
    let mut rng = StdRng::seed_from_u64(1);
    for words in 0..200 {
        let values = [(); LANES].map(|()| *[f32::NAN, f32::INFINITY, -1.0, 0.0, 1.0, 2.0].choose(&mut rng).unwrap());
        assert_agree(LANES, |kernel| kernel.at_most(&values, 1.0));
        let mask: Vec<u64> = (0..words).map(|_| rng.random()).collect();
        let mut rows = [(); LANES].map(|()| rng.random_range(0..64 * (words + 2)));
        rows[words as usize % LANES] = u32::MAX;
        assert_agree(LANES, |kernel| kernel.masked(&rows, &mask));
    }
}

#[test]
fn fine_products_agree() {
    for width in WIDTHS {
        for (codes, query) in inputs(width / LANES, width, u32::MAX) {
            assert_agree(width, |kernel| kernel.fine_dot(&cast_slice(&codes)[1..][..width / 2], &query));
        }
    }
}

#[test]
fn centroid_products_agree() {
    const BLOCKS: usize = 2 * TILE_BLOCKS;
    for width in WIDTHS {
        for (blocks, query) in inputs(BLOCKS * width / 4, TILE_QUERIES * width, 0x7f7f_7f7f) {
            let queries = query.as_chunks::<4>().0.as_chunks::<TILE_QUERIES>().0;
            let second: Vec<_> = queries.iter().map(|queries| [queries[1]]).collect();
            assert_agree(width, |kernel| {
                let (mut tiled, mut single) = ([[1; LANES]; TILE_QUERIES * BLOCKS], [[1; LANES]; BLOCKS]);
                kernel.centroid_dots(&blocks, queries, &mut tiled);
                kernel.centroid_dots(&blocks, &second, &mut single);
                assert_eq!(single, tiled[BLOCKS..2 * BLOCKS]);
                tiled
            });
        }
    }
}

#[test]
fn float_loops_agree() {
    let mut rng = StdRng::seed_from_u64(1);
    for width in WIDTHS {
        let [a, b] = [(); 2].map(|()| (0..width).map(|_| rng.random_range(-1.0..1.0)).collect::<Vec<f32>>());
        assert_agree(width, |kernel| {
            let (mut bytes, mut record) = (vec![0; width], vec![0; record_words(width)]);
            let quantized = float::quantize(kernel, &a, &b, 127.0, &mut bytes);
            encode(kernel, &mut a.clone(), &b, &mut vec![0; width], &mut record);
            (float::dot(kernel, &a, &b), float::squared_distance(kernel, &a, &b), quantized, bytes, record)
        });
    }
}
