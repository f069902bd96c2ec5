//! The inner loops, chosen for the CPU at run time. Every kernel gives the same bits.
//!
//! Integer products are written once per instruction set. Floating-point loops are written once, in sixteen
//! lanes, and [`per_cpu`] compiles them for each.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
pub(crate) mod float;
#[cfg(target_arch = "aarch64")]
mod neon;
mod plain;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};

/// Rows in a block, and the number that every padded dimension is a multiple of.
pub(crate) const LANES: usize = 16;
/// Centroids come in whole tiles of this many blocks.
pub(crate) const TILE_BLOCKS: usize = 4;
/// Queries that share one pass over the centroids, or over a list.
pub(crate) const TILE_QUERIES: usize = 4;

/// A cache line: one word for each row of a block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [u32; LANES]);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Plain,
}

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Kernel(Isa);

/// The kernel in use: `avx512-vnni`, `avx2`, `neon` or `plain`. The environment variable `HEARTH_KERNEL` may name a
/// slower one that the CPU also has; any other value is ignored.
pub fn kernel_name() -> &'static str {
    Kernel::best().name()
}

macro_rules! dispatch {
    ($kernel:expr, $function:ident $arguments:tt) => {
        match $kernel.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a `Kernel` names only an instruction set that was detected.
            Isa::Avx512 => unsafe { avx512::$function $arguments },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Isa::Avx2 => unsafe { avx2::$function $arguments },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            Isa::Neon => unsafe { neon::$function $arguments },
            Isa::Plain => plain::$function $arguments,
        }
    };
}

impl Kernel {
    pub const PLAIN: Kernel = Kernel(Isa::Plain);

    /// Fastest first.
    pub fn available() -> Vec<Kernel> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            avx512::detected().then_some(Kernel(Isa::Avx512)),
            #[cfg(target_arch = "x86_64")]
            avx2::detected().then_some(Kernel(Isa::Avx2)),
            #[cfg(target_arch = "aarch64")]
            std::arch::is_aarch64_feature_detected!("neon").then_some(Kernel(Isa::Neon)),
            Some(Kernel::PLAIN),
        ];
        detected.into_iter().flatten().collect()
    }

    pub fn best() -> Kernel {
        static BEST: LazyLock<Kernel> = LazyLock::new(|| {
            let (available, wanted) = (Kernel::available(), std::env::var("HEARTH_KERNEL").unwrap_or_default());
            *available.iter().find(|kernel| kernel.name() == wanted).unwrap_or(&available[0])
        });
        *BEST
    }

    /// # Safety
    /// The CPU must have `isa` wherever the result is used.
    pub const unsafe fn assume(isa: Isa) -> Kernel {
        Kernel(isa)
    }

    pub fn isa(self) -> Isa {
        self.0
    }

    fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => "avx512-vnni",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => "neon",
            Isa::Plain => "plain",
        }
    }

    /// The product of `query` with each of sixteen rows of 2-bit codes. There is a line per 16 dimensions. In a row's
    /// word, bits `2p..2p + 2` of byte `b` are dimension `4p + b` of the sixteen.
    ///
    /// A line of `ahead` is fetched with each. Asked for all at once, they would stall the arithmetic.
    #[inline(always)]
    pub fn coarse_dots(self, codes: &[Line], query: &[i8], ahead: &[Line]) -> [i32; LANES] {
        assert!(codes.len() * LANES == query.len() && codes.len() == ahead.len());
        dispatch!(self, coarse_dots(codes, query.as_chunks().0, ahead))
    }

    /// [`Kernel::coarse_dots`] for several queries, which share the unpacking. `queries` has each one's bytes for a line.
    #[inline(always)]
    pub fn shared_coarse_dots(
        self,
        codes: &[Line],
        queries: &[[[i8; LANES]; TILE_QUERIES]],
    ) -> [[i32; LANES]; TILE_QUERIES] {
        assert_eq!(codes.len(), queries.len());
        dispatch!(self, shared_coarse_dots(codes, queries))
    }

    /// A bit for each lane that is at most `limit`.
    #[inline(always)]
    pub fn at_most(self, values: &[f32; LANES], limit: f32) -> u16 {
        dispatch!(self, at_most(values, limit))
    }

    /// A bit for each row whose bit is set in `mask`. Rows beyond the mask have none.
    #[inline(always)]
    pub fn masked(self, rows: &[u32; LANES], mask: &[u64]) -> u16 {
        dispatch!(self, masked(rows, bytemuck::cast_slice(mask)))
    }

    /// The product of `query` with one row of 4-bit codes: the low nibbles are the first half of the dimensions.
    #[inline(always)]
    pub fn fine_dot(self, codes: &[u8], query: &[i8]) -> i32 {
        assert!(query.len() == 2 * codes.len() && query.len().is_multiple_of(LANES));
        let (low, high) = query.split_at(codes.len());
        dispatch!(self, fine_dot(codes, low, high))
    }

    /// The product of each of `Q` queries with each centroid, query by query. For every four dimensions, `queries` has
    /// four bytes of each query, and a tile has a line of each of its blocks. A centroid's bytes are at most 127, so
    /// that AVX2's sums of two products cannot saturate.
    pub fn centroid_dots<const Q: usize>(self, tiles: &[Line], queries: &[[[i8; 4]; Q]], dots: &mut [[i32; LANES]]) {
        assert!(
            tiles.len().is_multiple_of(queries.len() * TILE_BLOCKS) && dots.len() * queries.len() == Q * tiles.len()
        );
        dispatch!(self, centroid_dots(tiles, queries, dots))
    }
}

/// Defines functions that are compiled once per instruction set and take a [`Kernel`] as an extra first argument.
/// What they call must be `#[inline(always)]` to benefit. Inside, the kernel is the constant `KERNEL`.
macro_rules! per_cpu {
    (@with $isa:ident $body:block) => {{
        #[allow(dead_code)]
        // SAFETY: the enclosing function is called only for a `Kernel` with this instruction set.
        const KERNEL: $crate::kernel::Kernel = unsafe { $crate::kernel::Kernel::assume($crate::kernel::Isa::$isa) };
        $body
    }};
    ($(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block
    )+) => {$(
        $(#[$attribute])*
        #[inline]
        $visibility fn $name(kernel: $crate::kernel::Kernel, $($argument: $type),*) $(-> $result)? {
            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,bmi1,bmi2,popcnt")]
            fn avx512($($argument: $type),*) $(-> $result)? {
                $crate::kernel::per_cpu!(@with Avx512 $body)
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn avx2($($argument: $type),*) $(-> $result)? {
                $crate::kernel::per_cpu!(@with Avx2 $body)
            }

            #[cfg(target_arch = "aarch64")]
            #[target_feature(enable = "neon")]
            fn neon($($argument: $type),*) $(-> $result)? {
                $crate::kernel::per_cpu!(@with Neon $body)
            }

            #[inline(never)]
            fn plain($($argument: $type),*) $(-> $result)? {
                $crate::kernel::per_cpu!(@with Plain $body)
            }

            match kernel.isa() {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: a `Kernel` names only an instruction set that was detected.
                $crate::kernel::Isa::Avx512 => unsafe { avx512($($argument),*) },
                #[cfg(target_arch = "x86_64")]
                // SAFETY: as above.
                $crate::kernel::Isa::Avx2 => unsafe { avx2($($argument),*) },
                #[cfg(target_arch = "aarch64")]
                // SAFETY: as above.
                $crate::kernel::Isa::Neon => unsafe { neon($($argument),*) },
                $crate::kernel::Isa::Plain => plain($($argument),*),
            }
        }
    )+};
}
pub(crate) use per_cpu;
