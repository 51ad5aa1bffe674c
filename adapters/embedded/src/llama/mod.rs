//! Runs the forward pass of the Llama architecture on the CPU.
//!
//! Each token starts as its embedding, which is its hidden state. Every layer adds two things to
//! that state: the output of attention over the tokens so far, and then the output of an MLP. Both
//! read the state through RMSNorm. The last token's final state gives the logits of the next token.
//!
//! Activations are flat slices with one row for each token.

mod attention;
mod config;
mod kernel;
mod math;
mod matrix;
mod tensors;

use std::path::Path;

use rayon::prelude::*;

use self::attention::{HeadCache, Heads, Rotation, rope_rotations};
pub(crate) use self::config::LlamaConfig;
pub(crate) use self::math::unnormalized_softmax;
use self::math::{add, rms_norm, swiglu};
use self::matrix::Matrix;
use self::tensors::Tensors;
use crate::Fallible;

/// A model's weights. They never change, and all state is in a [`Sequence`].
pub(crate) struct Llama {
    pub config: LlamaConfig,
    heads: Heads,
    embeddings: Matrix,
    layers: Vec<Layer>,
    final_norm: Vec<f32>,
    /// The projection to logits. It is absent if the embeddings serve as that too.
    lm_head: Option<Matrix>,
    rope_frequencies: Vec<f32>,
}

/// The weights of one transformer block. Projections that have the same input are stacked into one
/// matrix.
struct Layer {
    attention_norm: Vec<f32>,
    qkv_projection: Matrix,
    output_projection: Matrix,
    mlp_norm: Vec<f32>,
    gate_up_projection: Matrix,
    down_projection: Matrix,
}

/// The tokens that have gone through the model, with what the next token needs of them.
#[derive(Clone, Default)]
pub(crate) struct Sequence {
    pub tokens: Vec<u32>,
    /// This has an entry for each key and value head of the first layer, then of the second, and so
    /// on.
    kv_cache: Vec<HeadCache>,
    /// The hidden state of the last token, after the last layer.
    last_hidden: Vec<f32>,
}

impl Llama {
    pub(crate) fn load(folder: &Path, config: LlamaConfig) -> Fallible<Self> {
        let tensors = Tensors::open(folder)?;
        let hidden_size = config.hidden_size;
        let load_vocabulary_matrix =
            |name| tensors.matrix(&[(name, config.vocab_size)], hidden_size);

        let (embeddings, layers) = rayon::join(
            || load_vocabulary_matrix("model.embed_tokens"),
            || load_layers(&tensors, &config),
        );
        let embeddings = embeddings?;
        let layers = layers?;
        let final_norm = tensors.vector("model.norm", hidden_size)?;
        let lm_head = if config.tie_word_embeddings {
            None
        } else {
            Some(load_vocabulary_matrix("lm_head")?)
        };

        Ok(Self {
            heads: Heads::new(&config),
            embeddings,
            layers,
            final_norm,
            lm_head,
            rope_frequencies: config.rope_frequencies()?,
            config,
        })
    }

    /// Runs new tokens through the model, and appends them to the sequence.
    ///
    /// A batch of several tokens costs little more than one token.
    pub(crate) fn forward(&self, sequence: &mut Sequence, tokens: &[u32]) -> Fallible<()> {
        let mut hidden = self.embed(tokens)?;

        let first_position = sequence.tokens.len();
        let positions = first_position..first_position + tokens.len();
        let rotations = rope_rotations(&self.rope_frequencies, positions);

        let kv_heads = self.heads.kv_heads;
        sequence
            .kv_cache
            .resize(self.layers.len() * kv_heads, HeadCache::new());

        for (layer, caches) in self
            .layers
            .iter()
            .zip(sequence.kv_cache.chunks_mut(kv_heads))
        {
            let attended = self.attention(layer, &hidden, &rotations, caches, first_position);
            add(&mut hidden, &attended);

            let transformed = self.mlp(layer, &hidden);
            add(&mut hidden, &transformed);
        }

        sequence.tokens.extend(tokens);
        sequence.last_hidden = hidden.split_off(hidden.len() - self.config.hidden_size);
        Ok(())
    }

    /// Returns a logit for each token of the vocabulary, which says how well it would come next.
    pub(crate) fn logits(&self, sequence: &Sequence) -> Vec<f32> {
        let normalized = rms_norm(
            &sequence.last_hidden,
            &self.final_norm,
            self.config.rms_norm_eps,
        );
        let lm_head = self.lm_head.as_ref().unwrap_or(&self.embeddings);
        lm_head.multiply(&normalized)
    }

    fn embed(&self, tokens: &[u32]) -> Fallible<Vec<f32>> {
        let mut hidden = Vec::with_capacity(tokens.len() * self.config.hidden_size);
        for &token in tokens {
            let Some(embedding) = self.embeddings.row(token as usize) else {
                return Err("its tokenizer has tokens that its weights do not have".into());
            };
            hidden.extend(embedding);
        }
        Ok(hidden)
    }

    /// Returns the output of a layer's attention, and adds the new tokens to the layer's KV cache.
    fn attention(
        &self,
        layer: &Layer,
        hidden: &[f32],
        rotations: &[Rotation],
        caches: &mut [HeadCache],
        first_position: usize,
    ) -> Vec<f32> {
        let normalized = rms_norm(hidden, &layer.attention_norm, self.config.rms_norm_eps);
        let mut qkv = layer.qkv_projection.multiply(&normalized);

        self.heads.apply_rope(&mut qkv, rotations);
        self.heads.extend_cache(caches, &qkv);
        let head_outputs = self.heads.attend(&qkv, caches, first_position);

        layer.output_projection.multiply(&head_outputs)
    }

    /// Returns the output of a layer's MLP.
    fn mlp(&self, layer: &Layer, hidden: &[f32]) -> Vec<f32> {
        let normalized = rms_norm(hidden, &layer.mlp_norm, self.config.rms_norm_eps);
        let gate_up = layer.gate_up_projection.multiply(&normalized);

        let width = self.config.intermediate_size;
        let mut activated = vec![0.0; gate_up.len() / 2];
        activated
            .par_chunks_mut(width)
            .zip(gate_up.par_chunks(2 * width))
            .for_each(|(output, gate_up)| {
                let (gate, up) = gate_up.split_at(width);
                swiglu(gate, up, output);
            });

        layer.down_projection.multiply(&activated)
    }
}

fn load_layers(tensors: &Tensors, config: &LlamaConfig) -> Fallible<Vec<Layer>> {
    (0..config.num_hidden_layers)
        .into_par_iter()
        .map(|index| Layer::load(tensors, config, index))
        .collect()
}

impl Layer {
    fn load(tensors: &Tensors, config: &LlamaConfig, index: usize) -> Fallible<Self> {
        let name = |part: &str| format!("model.layers.{index}.{part}");
        let heads = Heads::new(config);
        let hidden_size = config.hidden_size;
        let intermediate_size = config.intermediate_size;

        let qkv = [
            (name("self_attn.q_proj"), heads.query_width()),
            (name("self_attn.k_proj"), heads.kv_width()),
            (name("self_attn.v_proj"), heads.kv_width()),
        ];
        let output = [(name("self_attn.o_proj"), hidden_size)];
        let gate_up = [
            (name("mlp.gate_proj"), intermediate_size),
            (name("mlp.up_proj"), intermediate_size),
        ];
        let down = [(name("mlp.down_proj"), hidden_size)];

        Ok(Self {
            attention_norm: tensors.vector(&name("input_layernorm"), hidden_size)?,
            qkv_projection: tensors.matrix(&qkv, hidden_size)?,
            output_projection: tensors.matrix(&output, heads.query_width())?,
            mlp_norm: tensors.vector(&name("post_attention_layernorm"), hidden_size)?,
            gate_up_projection: tensors.matrix(&gate_up, hidden_size)?,
            down_projection: tensors.matrix(&down, intermediate_size)?,
        })
    }
}
