//! The Llama architecture, on the CPU.

mod config;
mod kernel;
mod matrix;
mod tensors;

use std::path::Path;

use rayon::prelude::*;

pub(crate) use self::config::Config;
use self::matrix::{Matrix, widely};
use self::tensors::Tensors;
pub(crate) use self::tensors::is_weights;
use crate::Fallible;

pub(crate) struct Llama {
    pub config: Config,
    embeddings: Matrix,
    layers: Vec<Layer>,
    last_norm: Vec<f32>,
    /// Absent if the embeddings serve as this too.
    scoring: Option<Matrix>,
    frequencies: Vec<f32>,
}

struct Layer {
    attention_norm: Vec<f32>,
    query_key_value: Matrix,
    attention_out: Matrix,
    feed_norm: Vec<f32>,
    gate_up: Matrix,
    down: Matrix,
}

/// The tokens that have been read, and what each layer remembers of them.
#[derive(Clone, Default)]
pub(crate) struct Reading {
    pub tokens: Vec<u32>,
    /// For each layer and each group of heads: every token's key, and then its value.
    memories: Vec<Vec<f32>>,
    /// What the last layer has made of the last token.
    last: Vec<f32>,
}

impl Llama {
    pub(crate) fn load(folder: &Path, config: Config) -> Fallible<Self> {
        let (tensors, width) = (Tensors::find(folder)?, config.hidden_size);
        let [queries, keys] =
            [config.num_attention_heads, config.groups()].map(|heads| heads * config.head_size());
        let layer = |number| {
            let named = |part: &str| format!("model.layers.{number}.{part}");
            let matrix = |parts: &[(&str, usize)], columns| {
                tensors.matrix(
                    &parts
                        .iter()
                        .map(|&(part, rows)| (named(part), rows))
                        .collect::<Vec<_>>(),
                    columns,
                )
            };
            let (inner, attention) = (
                config.intermediate_size,
                ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            );
            Fallible::Ok(Layer {
                attention_norm: tensors.vector(&named("input_layernorm"), width)?,
                query_key_value: matrix(
                    &[
                        (attention[0], queries),
                        (attention[1], keys),
                        (attention[2], keys),
                    ],
                    width,
                )?,
                attention_out: matrix(&[("self_attn.o_proj", width)], queries)?,
                feed_norm: tensors.vector(&named("post_attention_layernorm"), width)?,
                gate_up: matrix(&[("mlp.gate_proj", inner), ("mlp.up_proj", inner)], width)?,
                down: matrix(&[("mlp.down_proj", width)], inner)?,
            })
        };
        let by_token = |name: &str| tensors.matrix(&[(name.to_owned(), config.vocab_size)], width);
        let layers = || {
            (0..config.num_hidden_layers)
                .into_par_iter()
                .map(layer)
                .collect::<Fallible<_>>()
        };
        let (embeddings, layers) = rayon::join(|| by_token("model.embed_tokens"), layers);
        Ok(Self {
            embeddings: embeddings?,
            layers: layers?,
            last_norm: tensors.vector("model.norm", width)?,
            scoring: (!config.tie_word_embeddings)
                .then(|| by_token("lm_head"))
                .transpose()?,
            frequencies: config.frequencies()?,
            config,
        })
    }

    /// Reading several tokens at once costs little more than reading one.
    pub(crate) fn read(&self, reading: &mut Reading, tokens: &[u32]) -> Fallible<()> {
        let (mut state, inner, groups) = (
            Vec::new(),
            self.config.intermediate_size,
            self.config.groups(),
        );
        for &token in tokens {
            state.extend(
                self.embeddings
                    .row(token as usize)
                    .ok_or("its tokenizer has tokens that its weights lack")?,
            );
        }
        let positions = reading.tokens.len()..reading.tokens.len() + tokens.len();
        let turns: Vec<_> = positions
            .flat_map(|at| {
                self.frequencies
                    .iter()
                    .map(move |it| (at as f32 * it).sin_cos())
            })
            .collect();
        reading
            .memories
            .resize(self.layers.len() * groups, Vec::new());
        for (layer, memories) in self.layers.iter().zip(reading.memories.chunks_mut(groups)) {
            let mut projected = layer
                .query_key_value
                .apply(&self.normed(&state, &layer.attention_norm));
            self.remember(&mut projected, &turns, memories);
            add(
                &mut state,
                1.0,
                &layer.attention_out.apply(&self.attend(
                    &projected,
                    memories,
                    reading.tokens.len(),
                )),
            );
            let both = layer.gate_up.apply(&self.normed(&state, &layer.feed_norm));
            let mut gated = vec![0.0; tokens.len() * inner];
            gated
                .par_chunks_mut(inner)
                .zip(both.par_chunks(2 * inner))
                .for_each(|(gated, both)| {
                    let pairs = both.iter().zip(&both[inner..]);
                    gated
                        .iter_mut()
                        .zip(pairs)
                        .for_each(|(it, (gate, up))| *it = up * gate / (1.0 + (-gate).exp()));
                });
            add(&mut state, 1.0, &layer.down.apply(&gated));
        }
        reading.tokens.extend(tokens);
        reading.last = state.split_off(state.len() - self.config.hidden_size);
        Ok(())
    }

    /// For each token, how well it would follow what has been read.
    pub(crate) fn scores(&self, reading: &Reading) -> Vec<f32> {
        self.scoring
            .as_ref()
            .unwrap_or(&self.embeddings)
            .apply(&self.normed(&reading.last, &self.last_norm))
    }

    fn normed(&self, state: &[f32], gains: &[f32]) -> Vec<f32> {
        let mut normed = state.to_vec();
        for token in normed.chunks_mut(gains.len()) {
            let scale = (dot(token, token) / gains.len() as f32 + self.config.rms_norm_eps)
                .sqrt()
                .recip();
            token
                .iter_mut()
                .zip(gains)
                .for_each(|(number, gain)| *number *= scale * gain);
        }
        normed
    }

    /// Turns each query and key by its position, and keeps the keys and values.
    fn remember(&self, projected: &mut [f32], turns: &[(f32, f32)], memories: &mut [Vec<f32>]) {
        let (size, heads, groups) = (
            self.config.head_size(),
            self.config.num_attention_heads,
            memories.len(),
        );
        for (token, turns) in projected
            .chunks_mut((heads + 2 * groups) * size)
            .zip(turns.chunks(size / 2))
        {
            for (firsts, seconds) in token
                .chunks_mut(size)
                .take(heads + groups)
                .map(|head| head.split_at_mut(size / 2))
            {
                for ((x, y), (sin, cos)) in firsts.iter_mut().zip(seconds).zip(turns) {
                    (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
                }
            }
            for (group, memory) in memories.iter_mut().enumerate() {
                [heads, heads + groups]
                    .iter()
                    .for_each(|first| memory.extend(&token[(first + group) * size..][..size]));
            }
        }
    }

    fn attend(&self, projected: &[f32], memories: &[Vec<f32>], read_before: usize) -> Vec<f32> {
        let (size, heads, groups) = (
            self.config.head_size(),
            self.config.num_attention_heads,
            memories.len(),
        );
        let (width, scale) = ((heads + 2 * groups) * size, (size as f32).sqrt().recip());
        let mut attended = vec![0.0; projected.len() / width * heads * size];
        attended
            .par_chunks_mut(size)
            .enumerate()
            .for_each(|(index, out)| {
                let (token, head) = (index / heads, index % heads);
                let query = &projected[token * width + head * size..][..size];
                let seen = memories[head * groups / heads]
                    .chunks_exact(2 * size)
                    .take(read_before + token + 1);
                let mut weights = vec![0.0; read_before + token + 1];
                widely(
                    #[inline(always)]
                    || {
                        for (weight, past) in weights.iter_mut().zip(seen.clone()) {
                            *weight = dot(query, &past[..size]) * scale;
                        }
                        let total = exponentiate(&mut weights);
                        for (weight, past) in weights.iter().zip(seen) {
                            add(out, weight / total, &past[size..]);
                        }
                    },
                );
            });
        attended
    }
}

/// Turns scores into weights, and gives their sum.
pub(crate) fn exponentiate(scores: &mut [f32]) -> f32 {
    let best = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    scores
        .iter_mut()
        .for_each(|score| *score = (*score - best).exp());
    scores.iter().sum()
}

/// In sixteen separate sums, since the compiler may not reorder one.
#[inline(always)]
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) =
        (a.as_chunks::<16>(), b.as_chunks::<16>(), [0.0; 16]);
    for (a, b) in a.iter().zip(b) {
        for lane in 0..16 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            sums[lane] += sums[lane + half];
        }
    }
    a_rest
        .iter()
        .zip(b_rest)
        .fold(sums[0], |sum, (a, b)| sum + a * b)
}

#[inline(always)]
fn add(sums: &mut [f32], factor: f32, numbers: &[f32]) {
    for (sum, number) in sums.iter_mut().zip(numbers) {
        *sum += factor * number;
    }
}
