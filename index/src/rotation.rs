//! A fixed pseudo-random rotation: rounds of sign flips and Hadamard transforms. After it every dimension of a
//! vector looks like the same Gaussian, so one scale per row suits them all and coding errors are unrelated to the
//! query. It depends on the width alone and is part of the stored format.

use crate::kernel::float::{Lanes, lanes, lanes_mut};
use crate::kernel::{Kernel, LANES, per_cpu};

pub(crate) struct Rotation {
    /// The transform's size: the largest power of two within the width.
    size: usize,
    /// For each round, `size` random signs divided by the root of `size`.
    factors: Vec<f32>,
}

impl Rotation {
    pub fn new(width: usize) -> Rotation {
        let size = 1 << width.ilog2();
        // Other widths are covered by transforming their two ends in turn.
        let rounds = if size == width { 2 } else { 4 };
        let magnitude = (size as f64).sqrt().recip() as f32;
        let mut state = 1u64;
        let factor = |_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            if state >> 63 == 0 { magnitude } else { -magnitude }
        };
        Rotation { size, factors: (0..rounds * size).map(factor).collect() }
    }

    pub fn apply(&self, vector: &mut [f32]) {
        for (round, factors) in self.factors.chunks_exact(self.size).enumerate() {
            let start = if round % 2 == 0 { 0 } else { vector.len() - self.size };
            hadamard(Kernel::best(), lanes_mut(&mut vector[start..][..self.size]), lanes(factors));
        }
    }

    pub fn undo(&self, vector: &mut [f32]) {
        let ones = vec![1.0; self.size];
        for (round, factors) in self.factors.chunks_exact(self.size).enumerate().rev() {
            let start = if round % 2 == 0 { 0 } else { vector.len() - self.size };
            let values = &mut vector[start..][..self.size];
            hadamard(Kernel::best(), lanes_mut(values), lanes(&ones));
            values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
        }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.factors[..])
    }
}

per_cpu! {
    fn hadamard(vector: &mut [Lanes], factors: &[Lanes]) {
        for (values, factors) in vector.iter_mut().zip(factors) {
            // Without this barrier the compiler vectorises across iterations, with gathers.
            let values = std::hint::black_box(values);
            let flipped = std::array::from_fn(|lane| values[lane] * factors[lane]);
            *values = butterflies::<8>(butterflies::<4>(butterflies::<2>(butterflies::<1>(flipped))));
        }
        for stride in (0..vector.len().ilog2()).map(|level| 1 << level) {
            for low in (0..vector.len()).filter(|index| index & stride == 0) {
                let (a, b) = (vector[low], vector[low + stride]);
                vector[low] = std::array::from_fn(|lane| a[lane] + b[lane]);
                vector[low + stride] = std::array::from_fn(|lane| a[lane] - b[lane]);
            }
        }
    }
}

#[inline(always)]
fn butterflies<const STRIDE: usize>(values: Lanes) -> Lanes {
    let mut result = [0.0; LANES];
    for lane in 0..LANES {
        result[lane] = values[lane ^ STRIDE] + if lane & STRIDE == 0 { values[lane] } else { -values[lane] };
    }
    result
}
