//! The integer kernels for AVX2. `vpmaddubsw` gives 16-bit sums, which are widened before they can overflow.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_ref};

use super::{LANES, Line, TILE_BLOCKS, TILE_QUERIES};
use crate::memory::prefetch;

/// A line adds at most 4 * 12 * 127 to a 16-bit sum.
const LINES_PER_WIDENING: usize = 4;

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

#[inline]
#[target_feature(enable = "avx2")]
fn widen(sums: __m256i) -> __m256i {
    _mm256_madd_epi16(sums, _mm256_set1_epi16(1))
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn coarse_dots(codes: &[Line], query: &[[i8; LANES]], ahead: &[Line]) -> [i32; LANES] {
    let ((codes, codes_rest), (query, query_rest)) =
        (codes.as_chunks::<LINES_PER_WIDENING>(), query.as_chunks::<LINES_PER_WIDENING>());
    let mut sums = [_mm256_setzero_si256(); 2];
    let (ahead, ahead_rest) = ahead.as_chunks::<LINES_PER_WIDENING>();
    for ((codes, query), ahead) in codes.iter().zip(query).zip(ahead) {
        ahead.iter().for_each(prefetch);
        add_lines(codes, query, &mut sums);
    }
    if !codes_rest.is_empty() {
        ahead_rest.iter().for_each(prefetch);
        add_lines(codes_rest, query_rest, &mut sums);
    }
    cast(sums)
}

#[inline]
#[target_feature(enable = "avx2")]
fn add_lines(codes: &[Line], query: &[[i8; LANES]], sums: &mut [__m256i; 2]) {
    // Odd bit pairs are masked where they lie and summed apart, four times too large, to save shifts.
    let masks = [_mm256_set1_epi8(3), _mm256_set1_epi8(12)];
    let mut narrow = [[_mm256_setzero_si256(); 2]; 2];
    for (line, query) in codes.iter().zip(query) {
        let query = query.as_chunks::<4>().0;
        for (narrow, &low) in narrow.iter_mut().zip(cast_ref::<Line, [__m256i; 2]>(line)) {
            let nibbles = [low, _mm256_srli_epi16::<4>(low)];
            for pair in 0..4 {
                let levels = _mm256_and_si256(nibbles[pair / 2], masks[pair % 2]);
                let products = _mm256_maddubs_epi16(levels, _mm256_set1_epi32(cast(query[pair])));
                narrow[pair % 2] = _mm256_add_epi16(narrow[pair % 2], products);
            }
        }
    }
    for (sum, &[even, odd]) in sums.iter_mut().zip(&narrow) {
        *sum = _mm256_add_epi32(*sum, widen(_mm256_add_epi16(even, _mm256_srai_epi16::<2>(odd))));
    }
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn shared_coarse_dots(codes: &[Line], queries: &[[[i8; LANES]; TILE_QUERIES]]) -> [[i32; LANES]; TILE_QUERIES] {
    let mut sums = [[_mm256_setzero_si256(); 2]; TILE_QUERIES];
    // Here a line adds at most 8 * 3 * 127.
    for (codes, queries) in codes.chunks(2 * LINES_PER_WIDENING).zip(queries.chunks(2 * LINES_PER_WIDENING)) {
        let mut narrow = [[_mm256_setzero_si256(); 2]; TILE_QUERIES];
        for (line, queries) in codes.iter().zip(queries) {
            let mut halves = *cast_ref::<Line, [__m256i; 2]>(line);
            for pair in 0..4 {
                let levels = halves.map(|half| _mm256_and_si256(half, _mm256_set1_epi8(3)));
                halves = halves.map(|half| _mm256_srli_epi16::<2>(half));
                for (narrow, query) in narrow.iter_mut().zip(queries) {
                    let weights = _mm256_set1_epi32(cast(query.as_chunks::<4>().0[pair]));
                    for half in 0..2 {
                        narrow[half] = _mm256_add_epi16(narrow[half], _mm256_maddubs_epi16(levels[half], weights));
                    }
                }
            }
        }
        for (sum, &narrow) in sums.as_flattened_mut().iter_mut().zip(narrow.as_flattened()) {
            *sum = _mm256_add_epi32(*sum, widen(narrow));
        }
    }
    cast(sums)
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn at_most(values: &[f32; LANES], limit: f32) -> u16 {
    let ([low, high], limit) = (cast::<_, [__m256; 2]>(*values), _mm256_set1_ps(limit));
    let (low, high) = (_mm256_cmp_ps::<_CMP_LE_OQ>(low, limit), _mm256_cmp_ps::<_CMP_LE_OQ>(high, limit));
    (_mm256_movemask_ps(low) | _mm256_movemask_ps(high) << 8) as u16
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn masked(rows: &[u32; LANES], mask: &[u32]) -> u16 {
    let (length, mut bits) = (_mm256_set1_epi32(mask.len().try_into().unwrap_or(i32::MAX)), 0);
    for (half, &rows) in cast::<_, [__m256i; 2]>(*rows).iter().enumerate() {
        let indices = _mm256_srli_epi32::<5>(rows);
        let inside = _mm256_cmpgt_epi32(length, indices);
        // SAFETY: only the indices below the mask's length are read, and none is negative.
        let words =
            unsafe { _mm256_mask_i32gather_epi32::<4>(_mm256_setzero_si256(), mask.as_ptr().cast(), indices, inside) };
        let signs = _mm256_sllv_epi32(words, _mm256_andnot_si256(rows, _mm256_set1_epi32(31)));
        bits |= _mm256_movemask_ps(_mm256_castsi256_ps(signs)) << (8 * half);
    }
    bits as u16
}

#[inline]
#[target_feature(enable = "avx2")]
pub fn fine_dot(codes: &[u8], low: &[i8], high: &[i8]) -> i32 {
    let (codes, low, high) = (codes.as_chunks::<32>(), low.as_chunks::<32>(), high.as_chunks::<32>());
    let nibble = _mm256_set1_epi8(15);
    let mut sums = _mm256_setzero_si256();
    for ((&codes, &low), &high) in codes.0.iter().zip(low.0).zip(high.0) {
        let low = _mm256_maddubs_epi16(_mm256_and_si256(cast(codes), nibble), cast(low));
        let high = _mm256_maddubs_epi16(_mm256_and_si256(_mm256_srli_epi16::<4>(cast(codes)), nibble), cast(high));
        sums = _mm256_add_epi32(sums, widen(_mm256_add_epi16(low, high)));
    }
    cast::<_, [i32; 8]>(sums).iter().sum::<i32>() + super::plain::fine_dot(codes.1, low.1, high.1)
}

#[target_feature(enable = "avx2")]
pub fn centroid_dots<const Q: usize>(tiles: &[Line], queries: &[[[i8; 4]; Q]], dots: &mut [[i32; LANES]]) {
    let block_count = tiles.len() / queries.len();
    for (index, tile) in tiles.as_chunks::<TILE_BLOCKS>().0.chunks_exact(queries.len()).enumerate() {
        for block in 0..TILE_BLOCKS {
            let mut sums = [[_mm256_setzero_si256(); 2]; Q];
            for (lines, queries) in tile.iter().zip(queries) {
                for query in 0..Q {
                    let weights = _mm256_set1_epi32(cast(queries[query]));
                    for (sum, &half) in sums[query].iter_mut().zip(cast_ref::<Line, [__m256i; 2]>(&lines[block])) {
                        *sum = _mm256_add_epi32(*sum, widen(_mm256_maddubs_epi16(half, weights)));
                    }
                }
            }
            for query in 0..Q {
                dots[query * block_count + index * TILE_BLOCKS + block] = cast(sums[query]);
            }
        }
    }
}
