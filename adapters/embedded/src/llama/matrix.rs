//! Keeps weight matrices quantized to 8 bits. Generating a token reads every weight once, so their
//! size decides its time.

use rayon::prelude::*;

use super::kernel::{self, ActivationBlock, BLOCK_SIZE, TILE_ROWS, WeightBlock};
use super::math::vectorized;

const ROWS_PER_TASK: usize = 8 * TILE_ROWS;
/// The largest weight of each row is quantized to this.
const MAX_WEIGHT: f32 = 127.0;
/// The largest activation of each token is quantized to at most this.
const MAX_ACTIVATION: f32 = 32_000.0;

/// A linear layer's weights, with a row for each output and a column for each input.
pub(super) struct Matrix {
    columns: usize,
    /// The quantized rows, padded with zeros to whole blocks and tiles.
    weights: Vec<WeightBlock>,
    /// For each row, the factor that turns its quantized weights back into real ones.
    scales: Vec<f32>,
}

impl Matrix {
    pub(super) fn zeros(rows: usize, columns: usize) -> Self {
        let blocks = rows.next_multiple_of(TILE_ROWS) * columns.div_ceil(BLOCK_SIZE);
        Self {
            columns,
            weights: vec![[0; BLOCK_SIZE]; blocks],
            scales: vec![0.0; rows],
        }
    }

    /// Quantizes `numbers` into a row.
    pub(super) fn set_row(&mut self, row: usize, numbers: &[f32]) {
        let blocks = self.blocks_per_row();
        let weights = self.weights[row * blocks..][..blocks].as_flattened_mut();

        self.scales[row] = vectorized(|| {
            let scale = max_magnitude(numbers) / MAX_WEIGHT;
            let pairs = weights.iter_mut().zip(numbers);
            pairs.for_each(|(weight, number)| *weight = round(number * scale.recip()) as i8);
            scale
        });
    }

    /// Returns a row's real numbers, or `None` if there is no such row.
    pub(super) fn row(&self, row: usize) -> Option<impl Iterator<Item = f32>> {
        let scale = self.scales.get(row)?;
        let from_row = self.weights.get(row * self.blocks_per_row()..)?;
        let weights = &from_row.as_flattened()[..self.columns];
        Some(weights.iter().map(move |&weight| f32::from(weight) * scale))
    }

    /// Multiplies each token's inputs by the matrix. `inputs` has a row for each token, and so has
    /// the result.
    pub(super) fn multiply(&self, inputs: &[f32]) -> Vec<f32> {
        let tokens = inputs.len() / self.columns;
        let rows = self.scales.len();
        let blocks = self.blocks_per_row();

        let mut activations = vec![ActivationBlock::default(); tokens * blocks];
        let token_scales: Vec<_> = activations
            .par_chunks_mut(blocks)
            .zip(inputs.par_chunks(self.columns))
            .map(|(activations, inputs)| quantize_activations(activations, inputs))
            .collect();

        // Each task takes a band of rows, so that the threads read different weights.
        let mut sums = vec![0.0; rows.next_multiple_of(TILE_ROWS) * tokens];
        sums.par_chunks_mut(ROWS_PER_TASK * tokens)
            .zip(self.weights.par_chunks(ROWS_PER_TASK * blocks))
            .for_each(|(sums, weights)| kernel::multiply(weights, &activations, blocks, sums));

        // The sums are ordered by row. This orders them by token, and undoes both quantizations.
        let mut outputs = vec![0.0; tokens * rows];
        outputs
            .par_chunks_mut(rows)
            .enumerate()
            .for_each(|(token, outputs)| {
                let token_sums = sums[token..].iter().step_by(tokens);
                for ((output, sum), row_scale) in
                    outputs.iter_mut().zip(token_sums).zip(&self.scales)
                {
                    *output = sum * row_scale * token_scales[token];
                }
            });
        outputs
    }

    fn blocks_per_row(&self) -> usize {
        self.columns.div_ceil(BLOCK_SIZE)
    }
}

/// Quantizes one token's activations into `blocks`, and returns their scale.
///
/// Activations get 16 bits, since a few of them are hundreds of times the rest.
fn quantize_activations(blocks: &mut [ActivationBlock], numbers: &[f32]) -> f32 {
    vectorized(|| {
        let scale_for_largest = max_magnitude(numbers) / MAX_ACTIVATION;

        // No dot product with 8-bit weights may leave 32 bits, even if each number is rounded up.
        let max_total = (i32::MAX / 128) as f32 - numbers.len() as f32;
        let total: f32 = numbers.iter().map(|number| number.abs()).sum();
        let scale = scale_for_largest.max(total / max_total);

        for (block, numbers) in blocks.iter_mut().zip(numbers.chunks(BLOCK_SIZE)) {
            let pairs = block.0.iter_mut().zip(numbers);
            pairs.for_each(|(value, number)| *value = round(number * scale.recip()) as i16);
        }
        scale
    })
}

/// Returns the largest absolute value, but never zero, since it becomes a divisor.
///
/// Without their signs, floats are ordered as their bits are, and those can be compared many at a
/// time.
#[inline(always)]
fn max_magnitude(numbers: &[f32]) -> f32 {
    let max_bits = numbers
        .iter()
        .fold(0, |max, number| max.max(number.abs().to_bits()));
    f32::from_bits(max_bits).max(1e-30)
}

/// Returns bits whose lowest 16 are the nearest whole number.
///
/// Adding 1.5 × 2²³ leaves that number there. A cast with `as` would check its range, one number at
/// a time.
#[inline(always)]
fn round(number: f32) -> u32 {
    (number + 12_582_912.0).to_bits()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: usize = 37;
    const COLUMNS: usize = 2570;
    const TOKENS: usize = 4;

    #[test]
    fn a_product_is_close_to_the_exact_one_even_at_the_extremes() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut weights: Vec<_> = (0..ROWS * COLUMNS).map(|_| rng.f32() - 0.5).collect();
        let mut inputs: Vec<_> = (0..TOKENS * COLUMNS).map(|_| rng.f32() - 0.5).collect();
        // The first row and token have the largest possible sum. The second token is all zeros, and
        // the third has an outlier.
        weights[..COLUMNS].fill(-3.0);
        inputs[..COLUMNS].fill(1e4);
        inputs[COLUMNS..2 * COLUMNS].fill(0.0);
        inputs[2 * COLUMNS] = 500.0;

        let mut matrix = Matrix::zeros(ROWS, COLUMNS);
        for (row, numbers) in weights.chunks(COLUMNS).enumerate() {
            matrix.set_row(row, numbers);
        }

        let outputs = matrix.multiply(&inputs);

        for (input, outputs) in inputs.chunks(COLUMNS).zip(outputs.chunks(ROWS)) {
            let norm = exact_dot(input, input).sqrt();
            for (row, actual) in weights.chunks(COLUMNS).zip(outputs) {
                let exact = exact_dot(input, row);
                let tolerance = 0.005 * norm + 1e-3 * exact.abs();
                assert!((actual - exact).abs() <= tolerance, "{actual} for {exact}");
            }
        }
    }

    fn exact_dot(left: &[f32], right: &[f32]) -> f32 {
        left.iter()
            .zip(right)
            .map(|(left, right)| left * right)
            .sum()
    }
}
