//! Weights in a byte each. Writing a token reads all of them once, so their size is its time.

use rayon::prelude::*;

use super::kernel::{self, BLOCK, ROWS, Values, Weights};

const ROWS_IN_A_TASK: usize = 8 * ROWS;

pub(super) struct Matrix {
    columns: usize,
    /// Padded with zeros to whole blocks and tiles.
    weights: Vec<Weights>,
    /// For each row.
    scales: Vec<f32>,
}

impl Matrix {
    pub(super) fn zeros(rows: usize, columns: usize) -> Self {
        let weights = vec![[0; BLOCK]; rows.next_multiple_of(ROWS) * columns.div_ceil(BLOCK)];
        Self {
            columns,
            weights,
            scales: vec![0.0; rows],
        }
    }

    pub(super) fn set_row(&mut self, row: usize, numbers: &[f32]) {
        let blocks = self.blocks();
        let weights = self.weights[row * blocks..][..blocks].as_flattened_mut();
        self.scales[row] = widely(|| {
            let scale = largest(numbers) / 127.0;
            weights
                .iter_mut()
                .zip(numbers)
                .for_each(|(weight, number)| *weight = rounded(number * scale.recip()) as i8);
            scale
        });
    }

    pub(super) fn row(&self, row: usize) -> Option<impl Iterator<Item = f32>> {
        let (scale, weights) = (
            self.scales.get(row)?,
            self.weights.get(row * self.blocks()..)?,
        );
        Some(
            weights.as_flattened()[..self.columns]
                .iter()
                .map(move |&weight| f32::from(weight) * scale),
        )
    }

    /// `inputs` has a row for each token, and so has the result.
    pub(super) fn apply(&self, inputs: &[f32]) -> Vec<f32> {
        let (tokens, rows, blocks) = (
            inputs.len() / self.columns,
            self.scales.len(),
            self.blocks(),
        );
        let mut values = vec![Values::default(); tokens * blocks];
        let scales: Vec<_> = values
            .par_chunks_mut(blocks)
            .zip(inputs.par_chunks(self.columns))
            .map(narrow)
            .collect();
        let mut sums = vec![0.0; rows.next_multiple_of(ROWS) * tokens];
        let tasks = sums
            .par_chunks_mut(ROWS_IN_A_TASK * tokens)
            .zip(self.weights.par_chunks(ROWS_IN_A_TASK * blocks));
        tasks.for_each(|(sums, weights)| kernel::multiply(weights, &values, blocks, sums));
        let mut outputs = vec![0.0; tokens * rows];
        outputs
            .par_chunks_mut(rows)
            .enumerate()
            .for_each(|(token, outputs)| {
                for ((output, sum), scale) in outputs
                    .iter_mut()
                    .zip(sums[token..].iter().step_by(tokens))
                    .zip(&self.scales)
                {
                    *output = sum * scale * scales[token];
                }
            });
        outputs
    }

    fn blocks(&self) -> usize {
        self.columns.div_ceil(BLOCK)
    }
}

/// Gives the scale. Activations get 16 bits, since a few of them are hundreds of times the rest.
/// They are scaled so that no sum of products with weights can leave 32 bits.
fn narrow((values, numbers): (&mut [Values], &[f32])) -> f32 {
    widely(|| {
        let (most, room) = (
            largest(numbers),
            (i32::MAX / 128) as f32 - numbers.len() as f32,
        );
        let scale = (most / 32_000.0).max(numbers.iter().map(|it| it.abs()).sum::<f32>() / room);
        for (block, numbers) in values.iter_mut().zip(numbers.chunks(BLOCK)) {
            block
                .0
                .iter_mut()
                .zip(numbers)
                .for_each(|(value, number)| *value = rounded(number * scale.recip()) as i16);
        }
        scale
    })
}

/// Lets the compiler use the CPU's widest instructions.
#[inline(always)]
pub(super) fn widely<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// Without their signs, floats are ordered as their bits are, and those can be compared many at a
/// time.
#[inline(always)]
fn largest(numbers: &[f32]) -> f32 {
    f32::from_bits(
        numbers
            .iter()
            .fold(0, |most, number| most.max(number.abs().to_bits())),
    )
    .max(1e-30)
}

/// Adding 1.5 × 2²³ leaves the nearest whole number in the low bits. `as` would check its range,
/// one at a time.
#[inline(always)]
fn rounded(number: f32) -> u32 {
    (number + 12_582_912.0).to_bits()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_close_to_the_exact_one_even_at_the_extremes() {
        let (random, rows, columns) = (&mut fastrand::Rng::with_seed(2), 37, 2570);
        let mut weights: Vec<_> = (0..rows * columns).map(|_| random.f32() - 0.5).collect();
        let mut inputs: Vec<_> = (0..4 * columns).map(|_| random.f32() - 0.5).collect();
        weights[..columns].fill(-3.0);
        inputs[..columns].fill(1e4);
        inputs[columns..2 * columns].fill(0.0);
        inputs[2 * columns] = 500.0;
        let mut matrix = Matrix::zeros(rows, columns);
        weights
            .chunks(columns)
            .enumerate()
            .for_each(|(row, numbers)| matrix.set_row(row, numbers));
        let pairs = inputs
            .chunks(columns)
            .flat_map(|input| weights.chunks(columns).map(move |row| (input, row)));
        for ((input, row), got) in pairs.zip(matrix.apply(&inputs)) {
            let exact: f32 = input.iter().zip(row).map(|(a, b)| a * b).sum();
            let size = input.iter().map(|it| it * it).sum::<f32>().sqrt();
            assert!(
                (got - exact).abs() <= 0.005 * size + 1e-3 * exact.abs(),
                "{got} for {exact}"
            );
        }
    }
}
