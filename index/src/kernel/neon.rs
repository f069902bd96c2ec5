//! The integer kernels for NEON, without the optional dot-product extension. Codes are at most 127, so they are
//! multiplied as signed bytes.

use std::arch::aarch64::*;

use bytemuck::{cast, cast_ref};

use super::{LANES, Line, TILE_BLOCKS};
use crate::memory::prefetch;

/// Four products for each of four rows, summed in pairs.
#[inline]
#[target_feature(enable = "neon")]
fn pair_sums(codes: uint8x16_t, weights: [i8; 4]) -> int16x8_t {
    let (codes, weights) = (vreinterpretq_s8_u8(codes), vreinterpretq_s8_s32(vdupq_n_s32(cast(weights))));
    vpaddq_s16(vmull_s8(vget_low_s8(codes), vget_low_s8(weights)), vmull_high_s8(codes, weights))
}

#[inline]
#[target_feature(enable = "neon")]
pub fn coarse_dots(codes: &[Line], query: &[[i8; LANES]], ahead: &[Line]) -> [i32; LANES] {
    let mut sums = [vdupq_n_s32(0); 4];
    for ((line, query), ahead) in codes.iter().zip(query).zip(ahead) {
        prefetch(ahead);
        for (sum, &codes) in sums.iter_mut().zip(cast_ref::<Line, [uint8x16_t; 4]>(line)) {
            let pairs = [codes, vshrq_n_u8::<2>(codes), vshrq_n_u8::<4>(codes), vshrq_n_u8::<6>(codes)];
            let mut narrow = vdupq_n_s16(0);
            for (&pair, &weights) in pairs.iter().zip(query.as_chunks::<4>().0) {
                narrow = vaddq_s16(narrow, pair_sums(vandq_u8(pair, vdupq_n_u8(3)), weights));
            }
            *sum = vpadalq_s16(*sum, narrow);
        }
    }
    cast(sums)
}

#[inline]
#[target_feature(enable = "neon")]
pub fn at_most(values: &[f32; LANES], limit: f32) -> u16 {
    let (mut weights, mut bits) = (cast([1u32, 2, 4, 8]), vdupq_n_u32(0));
    for &four in values.as_chunks::<4>().0 {
        bits = vorrq_u32(bits, vandq_u32(vcleq_f32(cast(four), vdupq_n_f32(limit)), weights));
        weights = vshlq_n_u32::<4>(weights);
    }
    vaddvq_u32(bits) as u16
}

/// NEON has no gather.
#[inline]
#[target_feature(enable = "neon")]
pub fn masked(rows: &[u32; LANES], mask: &[u32]) -> u16 {
    super::plain::masked(rows, mask)
}

#[inline]
#[target_feature(enable = "neon")]
pub fn fine_dot(codes: &[u8], low: &[i8], high: &[i8]) -> i32 {
    let (codes, low, high) = (codes.as_chunks::<8>().0, low.as_chunks::<8>().0, high.as_chunks::<8>().0);
    let mut sums = vdupq_n_s32(0);
    for ((&codes, &low), &high) in codes.iter().zip(low).zip(high) {
        let products = vmull_s8(vreinterpret_s8_u8(vand_u8(cast(codes), vdup_n_u8(15))), cast(low));
        sums = vpadalq_s16(sums, vmlal_s8(products, vreinterpret_s8_u8(vshr_n_u8::<4>(cast(codes))), cast(high)));
    }
    vaddvq_s32(sums)
}

#[target_feature(enable = "neon")]
pub fn centroid_dots<const Q: usize>(tiles: &[Line], queries: &[[[i8; 4]; Q]], dots: &mut [[i32; LANES]]) {
    let block_count = tiles.len() / queries.len();
    for block in 0..block_count {
        let tile = &tiles.as_chunks::<TILE_BLOCKS>().0[block / TILE_BLOCKS * queries.len()..];
        for query in 0..Q {
            let mut sums = [vdupq_n_s32(0); 4];
            for (lines, queries) in tile.iter().zip(queries) {
                let line = cast_ref::<Line, [uint8x16_t; 4]>(&lines[block % TILE_BLOCKS]);
                for (sum, &codes) in sums.iter_mut().zip(line) {
                    *sum = vpadalq_s16(*sum, pair_sums(codes, queries[query]));
                }
            }
            dots[query * block_count + block] = cast(sums);
        }
    }
}

#[inline]
#[target_feature(enable = "neon")]
pub fn shared_coarse_dots(
    codes: &[Line],
    queries: &[[[i8; LANES]; super::TILE_QUERIES]],
) -> [[i32; LANES]; super::TILE_QUERIES] {
    let mut dots = [[0; LANES]; super::TILE_QUERIES];
    for (line, queries) in codes.chunks(1).zip(queries) {
        for (dots, query) in dots.iter_mut().zip(queries.chunks(1)) {
            dots.iter_mut().zip(coarse_dots(line, query, line)).for_each(|(dot, part)| *dot += part);
        }
    }
    dots
}
