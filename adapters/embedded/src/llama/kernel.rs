//! The sums of products that nearly all of the time goes into, with the widest instructions that
//! the CPU has.

pub(super) const BLOCK: usize = 32;
/// Rows of weights are taken this many at a time, so that each value that is loaded is used as
/// often.
pub(super) const ROWS: usize = 4;

pub(super) type Weights = [i8; BLOCK];

/// A load that straddles two cache lines costs twice.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Values(pub [i16; BLOCK]);

/// Both `weights` and `values` are rows of `blocks`. `sums` gets a number for each pair, by row of
/// weights.
pub(super) fn multiply(weights: &[Weights], values: &[Values], blocks: usize, sums: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(cpu) = pulp::x86::V4::try_new() {
        return cpu.vectorize(
            #[inline(always)]
            || tiles::<_, 4>(cpu, weights, values, blocks, sums),
        );
    } else if let Some(cpu) = pulp::x86::V3::try_new() {
        return cpu.vectorize(
            #[inline(always)]
            || tiles::<_, 2>(cpu, weights, values, blocks, sums),
        );
    }
    tiles::<_, 2>(Portable, weights, values, blocks, sums);
}

trait Cpu: Copy {
    type Block: Copy;
    type Sums: Copy;

    fn zero(self) -> Self::Sums;
    fn widen(self, weights: &Weights) -> Self::Block;
    fn load(self, values: &Values) -> Self::Block;
    fn add_products(
        self,
        sums: Self::Sums,
        weights: Self::Block,
        values: Self::Block,
    ) -> Self::Sums;
    fn total(self, sums: Self::Sums) -> i32;
}

/// `TOKENS` is as many as the registers have room for.
#[inline(always)]
fn tiles<C: Cpu, const TOKENS: usize>(
    cpu: C,
    weights: &[Weights],
    values: &[Values],
    blocks: usize,
    sums: &mut [f32],
) {
    let tokens = values.len() / blocks;
    let in_tiles = tokens - tokens % TOKENS;
    for (weights, sums) in weights
        .chunks_exact(ROWS * blocks)
        .zip(sums.chunks_exact_mut(ROWS * tokens))
    {
        for first in (0..in_tiles).step_by(TOKENS) {
            tile::<C, TOKENS>(
                cpu,
                weights,
                &values[first * blocks..],
                &mut sums[first..],
                tokens,
            );
        }
        for last in in_tiles..tokens {
            tile::<C, 1>(
                cpu,
                weights,
                &values[last * blocks..],
                &mut sums[last..],
                tokens,
            );
        }
    }
}

#[inline(always)]
fn tile<C: Cpu, const TOKENS: usize>(
    cpu: C,
    weights: &[Weights],
    values: &[Values],
    out: &mut [f32],
    stride: usize,
) {
    let blocks = weights.len() / ROWS;
    let weights: [_; ROWS] = std::array::from_fn(|row| &weights[row * blocks..][..blocks]);
    let values: [_; TOKENS] = std::array::from_fn(|token| &values[token * blocks..][..blocks]);
    let mut sums = [[cpu.zero(); TOKENS]; ROWS];
    for block in 0..blocks {
        for (sums, weights) in sums.iter_mut().zip(weights) {
            let weights = cpu.widen(&weights[block]);
            for (sums, values) in sums.iter_mut().zip(values) {
                *sums = cpu.add_products(*sums, weights, cpu.load(&values[block]));
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        for (token, &sums) in sums.iter().enumerate() {
            out[row * stride + token] = cpu.total(sums) as f32;
        }
    }
}

/// The compiler turns this into NEON or SSE.
#[derive(Clone, Copy)]
struct Portable;

impl Cpu for Portable {
    type Block = [i16; BLOCK];
    type Sums = [i32; 4];

    #[inline(always)]
    fn zero(self) -> Self::Sums {
        [0; 4]
    }

    #[inline(always)]
    fn widen(self, weights: &Weights) -> Self::Block {
        weights.map(i16::from)
    }

    #[inline(always)]
    fn load(self, values: &Values) -> Self::Block {
        values.0
    }

    #[inline(always)]
    fn add_products(
        self,
        mut sums: Self::Sums,
        weights: Self::Block,
        values: Self::Block,
    ) -> Self::Sums {
        (0..BLOCK).for_each(|at| sums[at % 4] += i32::from(weights[at]) * i32::from(values[at]));
        sums
    }

    #[inline(always)]
    fn total(self, sums: Self::Sums) -> i32 {
        sums.iter().sum()
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m128i, __m256i, __m512i};

    use pulp::cast;
    use pulp::x86::{V3, V4};

    use super::{Cpu, Values, Weights};

    impl Cpu for V3 {
        type Block = [__m256i; 2];
        type Sums = __m256i;

        #[inline(always)]
        fn zero(self) -> Self::Sums {
            cast([0; 8])
        }

        #[inline(always)]
        fn widen(self, weights: &Weights) -> Self::Block {
            let [low, high]: [__m128i; 2] = cast(*weights);
            [
                self.avx2._mm256_cvtepi8_epi16(low),
                self.avx2._mm256_cvtepi8_epi16(high),
            ]
        }

        #[inline(always)]
        fn load(self, values: &Values) -> Self::Block {
            cast(values.0)
        }

        #[inline(always)]
        fn add_products(
            self,
            sums: Self::Sums,
            [a, b]: Self::Block,
            [x, y]: Self::Block,
        ) -> Self::Sums {
            let cpu = self.avx2;
            cpu._mm256_add_epi32(
                sums,
                cpu._mm256_add_epi32(cpu._mm256_madd_epi16(a, x), cpu._mm256_madd_epi16(b, y)),
            )
        }

        #[inline(always)]
        fn total(self, sums: Self::Sums) -> i32 {
            cast::<_, [i32; 8]>(sums).iter().sum()
        }
    }

    impl Cpu for V4 {
        type Block = __m512i;
        type Sums = __m512i;

        #[inline(always)]
        fn zero(self) -> Self::Sums {
            cast([0; 16])
        }

        #[inline(always)]
        fn widen(self, weights: &Weights) -> Self::Block {
            self.avx512bw._mm512_cvtepi8_epi16(cast(*weights))
        }

        #[inline(always)]
        fn load(self, values: &Values) -> Self::Block {
            cast(values.0)
        }

        #[inline(always)]
        fn add_products(
            self,
            sums: Self::Sums,
            weights: Self::Block,
            values: Self::Block,
        ) -> Self::Sums {
            self.avx512f
                ._mm512_add_epi32(sums, self.avx512bw._mm512_madd_epi16(weights, values))
        }

        #[inline(always)]
        fn total(self, sums: Self::Sums) -> i32 {
            self.avx512f._mm512_reduce_add_epi32(sums)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_cpu_gives_the_plain_sums() {
        let (random, blocks, rows) = (&mut fastrand::Rng::with_seed(1), 3, 2 * ROWS);
        for tokens in 1..=9 {
            let weights: Vec<Weights> = (0..rows * blocks)
                .map(|_| [(); BLOCK].map(|()| random.i8(..)))
                .collect();
            let values: Vec<_> = (0..tokens * blocks)
                .map(|_| Values([(); BLOCK].map(|()| random.i16(..))))
                .collect();
            let plain = |row: &[Weights], token: &[Values]| {
                let pairs = row
                    .as_flattened()
                    .iter()
                    .zip(token.iter().flat_map(|block| block.0));
                pairs
                    .map(|(&weight, value)| i32::from(weight) * i32::from(value))
                    .sum::<i32>() as f32
            };
            let wanted: Vec<_> = weights
                .chunks(blocks)
                .flat_map(|row| values.chunks(blocks).map(move |token| plain(row, token)))
                .collect();
            let check = |multiply: &dyn Fn(&mut [f32])| {
                let mut sums = vec![0.0; rows * tokens];
                multiply(&mut sums);
                assert_eq!(sums, wanted);
            };
            check(&|sums| multiply(&weights, &values, blocks, sums));
            check(&|sums| tiles::<_, 2>(Portable, &weights, &values, blocks, sums));
            #[cfg(target_arch = "x86_64")]
            if let Some(cpu) = pulp::x86::V3::try_new() {
                check(&|sums| tiles::<_, 2>(cpu, &weights, &values, blocks, sums));
            }
        }
    }
}
