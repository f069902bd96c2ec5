//! The integer kernels in plain Rust: the definition that the others are tested against.

use super::{LANES, Line, TILE_BLOCKS, TILE_QUERIES};
use crate::memory::prefetch;

#[inline]
pub fn coarse_dots(codes: &[Line], query: &[[i8; LANES]], ahead: &[Line]) -> [i32; LANES] {
    let mut dots = [0; LANES];
    for ((line, query), ahead) in codes.iter().zip(query).zip(ahead) {
        prefetch(ahead);
        for (dimension, &weight) in query.iter().enumerate() {
            let shift = 8 * (dimension % 4) + 2 * (dimension / 4);
            for (dot, word) in dots.iter_mut().zip(line.0) {
                *dot += (word >> shift & 3) as i32 * i32::from(weight);
            }
        }
    }
    dots
}

#[inline]
pub fn shared_coarse_dots(codes: &[Line], queries: &[[[i8; LANES]; TILE_QUERIES]]) -> [[i32; LANES]; TILE_QUERIES] {
    let mut dots = [[0; LANES]; TILE_QUERIES];
    for (line, queries) in codes.chunks(1).zip(queries) {
        for (dots, query) in dots.iter_mut().zip(queries.chunks(1)) {
            dots.iter_mut().zip(coarse_dots(line, query, line)).for_each(|(dot, part)| *dot += part);
        }
    }
    dots
}

#[inline]
pub fn at_most(values: &[f32; LANES], limit: f32) -> u16 {
    values.iter().rev().fold(0, |bits, &value| bits << 1 | u16::from(value <= limit))
}

#[inline]
pub fn masked(rows: &[u32; LANES], mask: &[u32]) -> u16 {
    let bit = |row: u32| mask.get(row as usize / 32).map_or(0, |word| word >> (row % 32) & 1);
    rows.iter().rev().fold(0, |bits, &row| bits << 1 | bit(row) as u16)
}

#[inline]
pub fn fine_dot(codes: &[u8], low: &[i8], high: &[i8]) -> i32 {
    let term = |((&code, &low), &high): ((&u8, &i8), &i8)| {
        i32::from(code & 15) * i32::from(low) + i32::from(code >> 4) * i32::from(high)
    };
    codes.iter().zip(low).zip(high).map(term).sum()
}

pub fn centroid_dots<const Q: usize>(tiles: &[Line], queries: &[[[i8; 4]; Q]], dots: &mut [[i32; LANES]]) {
    for (query, dots) in dots.chunks_exact_mut(tiles.len() / queries.len()).enumerate() {
        for (block, dots) in dots.iter_mut().enumerate() {
            let tile = &tiles.as_chunks::<TILE_BLOCKS>().0[block / TILE_BLOCKS * queries.len()..];
            *dots = [0; LANES];
            for (lines, queries) in tile.iter().zip(queries) {
                for (byte, &weight) in queries[query].iter().enumerate() {
                    for (dot, word) in dots.iter_mut().zip(lines[block % TILE_BLOCKS].0) {
                        *dot += (word >> (8 * byte) & 255) as i32 * i32::from(weight);
                    }
                }
            }
        }
    }
}
