//! The integer kernels for AVX-512 VNNI. `vpdpbusd` adds four products to each of a block's sixteen rows.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{LANES, Line, TILE_BLOCKS, TILE_QUERIES};
use crate::memory::prefetch;

pub fn detected() -> bool {
    super::avx2::detected()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512vnni")
}

#[inline]
#[target_feature(enable = "avx512f")]
fn load(line: &Line) -> __m512i {
    // SAFETY: a line is 64 bytes, aligned to 64.
    unsafe { _mm512_load_si512(line.0.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn store(sums: __m512i, dots: &mut [i32; LANES]) {
    // SAFETY: `dots` is 64 bytes.
    unsafe { _mm512_storeu_si512(dots.as_mut_ptr().cast(), sums) }
}

#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub fn coarse_dots(codes: &[Line], query: &[[i8; LANES]], ahead: &[Line]) -> [i32; LANES] {
    // Each bit pair is masked where it lies and summed apart, so the shifts happen only at the end.
    let mut sums = [_mm512_setzero_si512(); 4];
    for ((line, query), ahead) in codes.iter().zip(query).zip(ahead) {
        prefetch(ahead);
        let (codes, query) = (load(line), query.as_chunks::<4>().0);
        for (pair, sum) in sums.iter_mut().enumerate() {
            let levels = _mm512_and_si512(codes, _mm512_set1_epi8(3 << (2 * pair)));
            *sum = _mm512_dpbusd_epi32(*sum, levels, _mm512_set1_epi32(cast(query[pair])));
        }
    }
    let mut dots = [0; LANES];
    store(add_pairs(sums), &mut dots);
    dots
}

#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub fn shared_coarse_dots(codes: &[Line], queries: &[[[i8; LANES]; TILE_QUERIES]]) -> [[i32; LANES]; TILE_QUERIES] {
    let mut sums = [[_mm512_setzero_si512(); 4]; TILE_QUERIES];
    for (line, queries) in codes.iter().zip(queries) {
        for pair in 0..4 {
            let levels = _mm512_and_si512(load(line), _mm512_set1_epi8(3 << (2 * pair)));
            for (sums, query) in sums.iter_mut().zip(queries) {
                let weights = _mm512_set1_epi32(cast(query.as_chunks::<4>().0[pair]));
                sums[pair] = _mm512_dpbusd_epi32(sums[pair], levels, weights);
            }
        }
    }
    let mut dots = [[0; LANES]; TILE_QUERIES];
    sums.into_iter().zip(&mut dots).for_each(|(sums, dots)| store(add_pairs(sums), dots));
    dots
}

#[inline]
#[target_feature(enable = "avx512f")]
fn add_pairs(sums: [__m512i; 4]) -> __m512i {
    let low = _mm512_add_epi32(sums[0], _mm512_srai_epi32::<2>(sums[1]));
    let high = _mm512_add_epi32(_mm512_srai_epi32::<4>(sums[2]), _mm512_srai_epi32::<6>(sums[3]));
    _mm512_add_epi32(low, high)
}

#[inline]
#[target_feature(enable = "avx512f")]
pub fn at_most(values: &[f32; LANES], limit: f32) -> u16 {
    // SAFETY: `values` is 64 bytes.
    _mm512_cmp_ps_mask::<_CMP_LE_OQ>(unsafe { _mm512_loadu_ps(values.as_ptr()) }, _mm512_set1_ps(limit))
}

#[inline]
#[target_feature(enable = "avx512f")]
pub fn masked(rows: &[u32; LANES], mask: &[u32]) -> u16 {
    let rows = load(&Line(*rows));
    let indices = _mm512_srli_epi32::<5>(rows);
    let inside = _mm512_cmplt_epi32_mask(indices, _mm512_set1_epi32(mask.len().try_into().unwrap_or(i32::MAX)));
    // SAFETY: only the indices below the mask's length are read, and none is negative.
    let words =
        unsafe { _mm512_mask_i32gather_epi32::<4>(_mm512_setzero_si512(), inside, indices, mask.as_ptr().cast()) };
    _mm512_test_epi32_mask(_mm512_rorv_epi32(words, rows), _mm512_set1_epi32(1))
}

#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub fn fine_dot(codes: &[u8], low: &[i8], high: &[i8]) -> i32 {
    let nibble = _mm512_set1_epi8(15);
    let (mut low_sum, mut high_sum) = (_mm512_setzero_si512(), _mm512_setzero_si512());
    for ((codes, low), high) in codes.chunks(64).zip(low.chunks(64)).zip(high.chunks(64)) {
        let mask = u64::MAX >> (64 - codes.len().min(low.len()).min(high.len()));
        // SAFETY: the mask limits the loads to the shortest of the three slices.
        let (codes, low, high) = unsafe {
            let codes = _mm512_maskz_loadu_epi8(mask, codes.as_ptr().cast());
            (codes, _mm512_maskz_loadu_epi8(mask, low.as_ptr()), _mm512_maskz_loadu_epi8(mask, high.as_ptr()))
        };
        low_sum = _mm512_dpbusd_epi32(low_sum, _mm512_and_si512(codes, nibble), low);
        high_sum = _mm512_dpbusd_epi32(high_sum, _mm512_andnot_si512(nibble, codes), high);
    }
    _mm512_reduce_add_epi32(_mm512_add_epi32(low_sum, _mm512_srai_epi32::<4>(high_sum)))
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub fn centroid_dots<const Q: usize>(tiles: &[Line], queries: &[[[i8; 4]; Q]], dots: &mut [[i32; LANES]]) {
    let lines = queries.len();
    let block_count = tiles.len() / lines;
    for (index, tile) in tiles.as_chunks::<TILE_BLOCKS>().0.chunks_exact(lines).enumerate() {
        let mut sums = [[_mm512_setzero_si512(); TILE_BLOCKS]; Q];
        for (lines, queries) in tile.iter().zip(queries) {
            for query in 0..Q {
                let weights = _mm512_set1_epi32(cast(queries[query]));
                for block in 0..TILE_BLOCKS {
                    sums[query][block] = _mm512_dpbusd_epi32(sums[query][block], load(&lines[block]), weights);
                }
            }
        }
        for query in 0..Q {
            let dots = &mut dots[query * block_count + index * TILE_BLOCKS..][..TILE_BLOCKS];
            for block in 0..TILE_BLOCKS {
                store(sums[query][block], &mut dots[block]);
            }
        }
    }
}
