//! Computes the small vector operations of the forward pass.

/// [`dot`] keeps this many separate sums, since the compiler may not reorder the terms of one.
const LANES: usize = 16;

/// Runs `work` with the CPU's widest instructions enabled, for the code that is inlined into it.
///
/// The innermost loops under this are written with `for_each`, which the compiler vectorizes.
#[inline(always)]
pub(super) fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// Turns scores into weights that are in proportion to their softmax, and returns the sum of those.
pub(crate) fn unnormalized_softmax(scores: &mut [f32]) -> f32 {
    // Subtracting the largest score keeps `exp` from overflowing.
    let max = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    for score in scores.iter_mut() {
        *score = (*score - max).exp();
    }
    scores.iter().sum()
}

/// Applies RMSNorm: divides each token's row by its root mean square, and multiplies it by `gains`.
pub(super) fn rms_norm(hidden: &[f32], gains: &[f32], epsilon: f32) -> Vec<f32> {
    let mut normalized = hidden.to_vec();
    for token in normalized.chunks_mut(gains.len()) {
        let mean_square = dot(token, token) / gains.len() as f32;
        let scale = (mean_square + epsilon).sqrt().recip();
        for (number, gain) in token.iter_mut().zip(gains) {
            *number *= scale * gain;
        }
    }
    normalized
}

/// Applies SwiGLU: multiplies each number of `up` by the SiLU of its `gate`.
pub(super) fn swiglu(gate: &[f32], up: &[f32], output: &mut [f32]) {
    for (output, (gate, up)) in output.iter_mut().zip(gate.iter().zip(up)) {
        *output = up * gate / (1.0 + (-gate).exp());
    }
}

#[inline(always)]
pub(super) fn dot(left: &[f32], right: &[f32]) -> f32 {
    let (left_chunks, left_rest) = left.as_chunks::<LANES>();
    let (right_chunks, right_rest) = right.as_chunks::<LANES>();

    let mut sums = [0.0; LANES];
    for (left, right) in left_chunks.iter().zip(right_chunks) {
        for lane in 0..LANES {
            sums[lane] += left[lane] * right[lane];
        }
    }

    // The upper half of the lanes is added to the lower, until the first lane has the total.
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            sums[lane] += sums[lane + half];
        }
    }

    let rest = left_rest.iter().zip(right_rest);
    rest.fold(sums[0], |sum, (left, right)| sum + left * right)
}

/// Adds `numbers` to `sums`.
pub(super) fn add(sums: &mut [f32], numbers: &[f32]) {
    for (sum, number) in sums.iter_mut().zip(numbers) {
        *sum += number;
    }
}

/// Adds `numbers`, each multiplied by `factor`, to `sums`.
#[inline(always)]
pub(super) fn add_scaled(sums: &mut [f32], factor: f32, numbers: &[f32]) {
    for (sum, number) in sums.iter_mut().zip(numbers) {
        *sum += factor * number;
    }
}
