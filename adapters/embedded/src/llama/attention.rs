//! Computes causal grouped-query attention, with rotary position embeddings (RoPE) and a KV cache.
//!
//! The functions here take `qkv`, which has a row for each new token. A row has the token's query
//! heads, then its key heads, and then its value heads.

use std::ops::Range;

use rayon::prelude::*;

use super::config::LlamaConfig;
use super::math::{add_scaled, dot, unnormalized_softmax, vectorized};

/// The KV cache of one key and value head in one layer. It has each token's key, followed by that
/// token's value.
pub(super) type HeadCache = Vec<f32>;

/// The angle by which RoPE rotates one pair of numbers at one position.
pub(super) struct Rotation {
    sin: f32,
    cos: f32,
}

/// Returns a rotation for each frequency at each position, ordered by position.
pub(super) fn rope_rotations(frequencies: &[f32], positions: Range<usize>) -> Vec<Rotation> {
    let mut rotations = Vec::with_capacity(positions.len() * frequencies.len());
    for position in positions {
        for frequency in frequencies {
            let (sin, cos) = (position as f32 * frequency).sin_cos();
            rotations.push(Rotation { sin, cos });
        }
    }
    rotations
}

/// The number and the size of a layer's attention heads.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    query_heads: usize,
    pub kv_heads: usize,
    size: usize,
}

impl Heads {
    pub(super) fn new(config: &LlamaConfig) -> Self {
        Self {
            query_heads: config.num_attention_heads,
            kv_heads: config.kv_heads(),
            size: config.head_size(),
        }
    }

    /// Returns the width of all of a token's queries.
    pub(super) fn query_width(self) -> usize {
        self.query_heads * self.size
    }

    /// Returns the width of all of a token's keys, which is also that of its values.
    pub(super) fn kv_width(self) -> usize {
        self.kv_heads * self.size
    }

    fn qkv_width(self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }

    /// Rotates each query and key by its token's position.
    pub(super) fn apply_rope(self, qkv: &mut [f32], rotations: &[Rotation]) {
        let pairs = self.size / 2;
        let tokens = qkv.chunks_mut(self.qkv_width());

        for (token, rotations) in tokens.zip(rotations.chunks(pairs)) {
            let queries_and_keys = &mut token[..self.query_width() + self.kv_width()];
            for head in queries_and_keys.chunks_mut(self.size) {
                // A pair is a number in the first half of a head, and its like in the second half.
                let (xs, ys) = head.split_at_mut(pairs);
                for ((x, y), Rotation { sin, cos }) in xs.iter_mut().zip(ys).zip(rotations) {
                    let rotated_x = *x * cos - *y * sin;
                    let rotated_y = *y * cos + *x * sin;
                    *x = rotated_x;
                    *y = rotated_y;
                }
            }
        }
    }

    /// Appends each token's keys and values to a layer's KV cache.
    pub(super) fn extend_cache(self, caches: &mut [HeadCache], qkv: &[f32]) {
        for token in qkv.chunks(self.qkv_width()) {
            let (keys, values) = token[self.query_width()..].split_at(self.kv_width());
            for (head, cache) in caches.iter_mut().enumerate() {
                cache.extend(&keys[head * self.size..][..self.size]);
                cache.extend(&values[head * self.size..][..self.size]);
            }
        }
    }

    /// Returns the output of each query head for each new token.
    ///
    /// The new tokens must be in the cache already, and the first of them is at `first_position`.
    pub(super) fn attend(
        self,
        qkv: &[f32],
        caches: &[HeadCache],
        first_position: usize,
    ) -> Vec<f32> {
        let tokens = qkv.len() / self.qkv_width();
        let mut outputs = vec![0.0; tokens * self.query_width()];

        outputs
            .par_chunks_mut(self.size)
            .enumerate()
            .for_each(|(index, output)| {
                let token = index / self.query_heads;
                let head = index % self.query_heads;
                let query = &qkv[token * self.qkv_width() + head * self.size..][..self.size];

                // Neighboring query heads share one key and value head.
                let cache = &caches[head * self.kv_heads / self.query_heads];
                // The causal mask lets a token see itself and the tokens before it.
                let visible_tokens = first_position + token + 1;
                attend_one_head(query, cache, visible_tokens, output);
            });
        outputs
    }
}

/// Adds the cached values to `output`, each weighted by how well its key matches the query.
#[inline(always)]
fn attend_one_head(query: &[f32], cache: &[f32], visible_tokens: usize, output: &mut [f32]) {
    let size = query.len();
    let scale = (size as f32).sqrt().recip();
    let entries = cache.chunks_exact(2 * size).take(visible_tokens);
    let mut scores = vec![0.0; visible_tokens];

    vectorized(
        #[inline(always)]
        || {
            for (score, entry) in scores.iter_mut().zip(entries.clone()) {
                let key = &entry[..size];
                *score = dot(query, key) * scale;
            }

            let total = unnormalized_softmax(&mut scores);
            for (weight, entry) in scores.iter().zip(entries) {
                let value = &entry[size..];
                add_scaled(output, weight / total, value);
            }
        },
    );
}
