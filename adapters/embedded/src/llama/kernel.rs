//! Multiplies quantized weights by quantized activations, with the widest instructions that the CPU
//! has. Nearly all of the model's time goes into this.
//!
//! The product is computed in multiply_tiles of a few rows by a few tokens, whose sums stay in
//! registers. Everything below [`multiply`] is inlined into it, so that it is compiled once for
//! each instruction set.

/// Each row is padded with zeros to whole blocks of this many numbers.
pub(super) const BLOCK_SIZE: usize = 32;
/// Rows of weights are taken this many at a time, so that each activation that is loaded is used as
/// often.
pub(super) const TILE_ROWS: usize = 4;

/// A block of 8-bit weights.
pub(super) type WeightBlock = [i8; BLOCK_SIZE];

/// A block of 16-bit activations. It is aligned, since a load that straddles two cache lines costs
/// twice.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct ActivationBlock(pub [i16; BLOCK_SIZE]);

/// Computes the dot product of each row of `weights` with each row of `activations`, which is one
/// token's.
///
/// Every row has `blocks` blocks. The result for a row and a token goes to `sums[row * tokens +
/// token]`.
pub(super) fn multiply(
    weights: &[WeightBlock],
    activations: &[ActivationBlock],
    blocks: usize,
    sums: &mut [f32],
) {
    #[cfg(target_arch = "x86_64")]
    if let Some(cpu) = pulp::x86::V4::try_new() {
        return cpu.vectorize(
            #[inline(always)]
            || multiply_tiles::<_, 4>(cpu, weights, activations, blocks, sums),
        );
    } else if let Some(cpu) = pulp::x86::V3::try_new() {
        return cpu.vectorize(
            #[inline(always)]
            || multiply_tiles::<_, 2>(cpu, weights, activations, blocks, sums),
        );
    }
    multiply_tiles::<_, 2>(Portable, weights, activations, blocks, sums);
}

/// The operations that a tile needs from an instruction set.
trait Simd: Copy {
    /// One block as 16-bit numbers in registers.
    type Block: Copy;
    /// The partial sums of one dot product, one in each lane.
    type Sums: Copy;

    fn zero(self) -> Self::Sums;
    /// Loads a block of weights, and extends each to 16 bits.
    fn widen(self, weights: &WeightBlock) -> Self::Block;
    fn load(self, activations: &ActivationBlock) -> Self::Block;
    /// Multiplies two blocks number by number, and adds the products to the partial sums.
    fn add_products(
        self,
        sums: Self::Sums,
        weights: Self::Block,
        activations: Self::Block,
    ) -> Self::Sums;
    /// Adds up the lanes.
    fn horizontal_sum(self, sums: Self::Sums) -> i32;
}

/// Covers the whole product with tiles. `TOKENS` is as many as the registers have room for.
#[inline(always)]
fn multiply_tiles<C: Simd, const TOKENS: usize>(
    cpu: C,
    weights: &[WeightBlock],
    activations: &[ActivationBlock],
    blocks: usize,
    sums: &mut [f32],
) {
    let tokens = activations.len() / blocks;
    let tiled_tokens = tokens - tokens % TOKENS;

    let weight_bands = weights.chunks_exact(TILE_ROWS * blocks);
    let sum_bands = sums.chunks_exact_mut(TILE_ROWS * tokens);
    for (weights, sums) in weight_bands.zip(sum_bands) {
        for token in (0..tiled_tokens).step_by(TOKENS) {
            let activations = &activations[token * blocks..];
            multiply_tile::<C, TOKENS>(cpu, weights, activations, &mut sums[token..], tokens);
        }

        // The tokens that are left over each get a narrow tile.
        for token in tiled_tokens..tokens {
            let activations = &activations[token * blocks..];
            multiply_tile::<C, 1>(cpu, weights, activations, &mut sums[token..], tokens);
        }
    }
}

/// Multiplies `TILE_ROWS` rows of weights by the first `TOKENS` rows of activations. The rows of
/// `output` are `stride` apart.
#[inline(always)]
fn multiply_tile<C: Simd, const TOKENS: usize>(
    cpu: C,
    weights: &[WeightBlock],
    activations: &[ActivationBlock],
    output: &mut [f32],
    stride: usize,
) {
    // With slices that are all `blocks` long, the loop below needs no bounds checks.
    let blocks = weights.len() / TILE_ROWS;
    let rows: [_; TILE_ROWS] = std::array::from_fn(|row| &weights[row * blocks..][..blocks]);
    let tokens: [_; TOKENS] = std::array::from_fn(|token| &activations[token * blocks..][..blocks]);

    let mut sums = [[cpu.zero(); TOKENS]; TILE_ROWS];
    for block in 0..blocks {
        for (row_sums, row) in sums.iter_mut().zip(rows) {
            let weights = cpu.widen(&row[block]);
            for (sum, token) in row_sums.iter_mut().zip(tokens) {
                *sum = cpu.add_products(*sum, weights, cpu.load(&token[block]));
            }
        }
    }

    for (row, row_sums) in sums.iter().enumerate() {
        for (token, &sum) in row_sums.iter().enumerate() {
            output[row * stride + token] = cpu.horizontal_sum(sum) as f32;
        }
    }
}

/// This is for any CPU. The compiler turns it into NEON or SSE.
#[derive(Clone, Copy)]
struct Portable;

impl Simd for Portable {
    type Block = [i16; BLOCK_SIZE];
    type Sums = [i32; 4];

    #[inline(always)]
    fn zero(self) -> Self::Sums {
        [0; 4]
    }

    #[inline(always)]
    fn widen(self, weights: &WeightBlock) -> Self::Block {
        weights.map(i16::from)
    }

    #[inline(always)]
    fn load(self, activations: &ActivationBlock) -> Self::Block {
        activations.0
    }

    #[inline(always)]
    fn add_products(
        self,
        mut sums: Self::Sums,
        weights: Self::Block,
        activations: Self::Block,
    ) -> Self::Sums {
        (0..BLOCK_SIZE).for_each(|index| {
            sums[index % 4] += i32::from(weights[index]) * i32::from(activations[index]);
        });
        sums
    }

    #[inline(always)]
    fn horizontal_sum(self, sums: Self::Sums) -> i32 {
        sums.iter().sum()
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__m128i, __m256i, __m512i};

    use pulp::cast;
    use pulp::x86::{V3, V4};

    use super::{ActivationBlock, Simd, WeightBlock};

    /// AVX2 holds a block in two registers.
    impl Simd for V3 {
        type Block = [__m256i; 2];
        type Sums = __m256i;

        #[inline(always)]
        fn zero(self) -> Self::Sums {
            cast([0; 8])
        }

        #[inline(always)]
        fn widen(self, weights: &WeightBlock) -> Self::Block {
            let [low, high]: [__m128i; 2] = cast(*weights);
            [
                self.avx2._mm256_cvtepi8_epi16(low),
                self.avx2._mm256_cvtepi8_epi16(high),
            ]
        }

        #[inline(always)]
        fn load(self, activations: &ActivationBlock) -> Self::Block {
            cast(activations.0)
        }

        #[inline(always)]
        fn add_products(
            self,
            sums: Self::Sums,
            [low_weights, high_weights]: Self::Block,
            [low_activations, high_activations]: Self::Block,
        ) -> Self::Sums {
            let avx2 = self.avx2;
            let low = avx2._mm256_madd_epi16(low_weights, low_activations);
            let high = avx2._mm256_madd_epi16(high_weights, high_activations);
            avx2._mm256_add_epi32(sums, avx2._mm256_add_epi32(low, high))
        }

        #[inline(always)]
        fn horizontal_sum(self, sums: Self::Sums) -> i32 {
            cast::<_, [i32; 8]>(sums).iter().sum()
        }
    }

    /// AVX-512 holds a block in one register.
    impl Simd for V4 {
        type Block = __m512i;
        type Sums = __m512i;

        #[inline(always)]
        fn zero(self) -> Self::Sums {
            cast([0; 16])
        }

        #[inline(always)]
        fn widen(self, weights: &WeightBlock) -> Self::Block {
            self.avx512bw._mm512_cvtepi8_epi16(cast(*weights))
        }

        #[inline(always)]
        fn load(self, activations: &ActivationBlock) -> Self::Block {
            cast(activations.0)
        }

        #[inline(always)]
        fn add_products(
            self,
            sums: Self::Sums,
            weights: Self::Block,
            activations: Self::Block,
        ) -> Self::Sums {
            let products = self.avx512bw._mm512_madd_epi16(weights, activations);
            self.avx512f._mm512_add_epi32(sums, products)
        }

        #[inline(always)]
        fn horizontal_sum(self, sums: Self::Sums) -> i32 {
            self.avx512f._mm512_reduce_add_epi32(sums)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKS: usize = 3;
    const ROWS: usize = 2 * TILE_ROWS;

    /// Computes the product one number at a time.
    fn reference_sums(weights: &[WeightBlock], activations: &[ActivationBlock]) -> Vec<f32> {
        let mut sums = Vec::new();
        for row in weights.chunks(BLOCKS) {
            for token in activations.chunks(BLOCKS) {
                let token = token.iter().flat_map(|block| block.0);
                let mut sum = 0;
                for (&weight, activation) in row.as_flattened().iter().zip(token) {
                    sum += i32::from(weight) * i32::from(activation);
                }
                sums.push(sum as f32);
            }
        }
        sums
    }

    #[test]
    fn every_instruction_set_gives_the_exact_sums() {
        let mut rng = fastrand::Rng::with_seed(1);
        for tokens in 1..=9 {
            let weights: Vec<WeightBlock> = (0..ROWS * BLOCKS)
                .map(|_| std::array::from_fn(|_| rng.i8(..)))
                .collect();
            let activations: Vec<_> = (0..tokens * BLOCKS)
                .map(|_| ActivationBlock(std::array::from_fn(|_| rng.i16(..))))
                .collect();
            let expected = reference_sums(&weights, &activations);

            let mut widest = vec![0.0; ROWS * tokens];
            multiply(&weights, &activations, BLOCKS, &mut widest);
            assert_eq!(widest, expected);

            let mut portable = vec![0.0; ROWS * tokens];
            multiply_tiles::<_, 2>(Portable, &weights, &activations, BLOCKS, &mut portable);
            assert_eq!(portable, expected);

            #[cfg(target_arch = "x86_64")]
            if let Some(cpu) = pulp::x86::V3::try_new() {
                let mut avx2 = vec![0.0; ROWS * tokens];
                multiply_tiles::<_, 2>(cpu, &weights, &activations, BLOCKS, &mut avx2);
                assert_eq!(avx2, expected);
            }
        }
    }
}
