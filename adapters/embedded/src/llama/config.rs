//! Reads and validates a model's `config.json`.

use std::f32::consts::TAU;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::Fallible;
use crate::files::{CONFIG, read_json};

const DEFAULT_ROPE_THETA: f32 = 10_000.0;
/// No real model has a size outside this range.
const VALID_SIZES: Range<usize> = 1..1 << 24;

/// A model's hyperparameters, under Hugging Face's names.
#[derive(Deserialize)]
pub(crate) struct LlamaConfig {
    pub vocab_size: usize,
    /// The context length, in tokens.
    pub max_position_embeddings: usize,
    /// The width of a token's hidden state.
    pub(super) hidden_size: usize,
    /// The width of the MLP's inner layer.
    pub(super) intermediate_size: usize,
    pub(super) num_hidden_layers: usize,
    /// The number of query heads.
    pub(super) num_attention_heads: usize,
    pub(super) rms_norm_eps: f32,
    /// Whether the embeddings also serve as the output projection.
    #[serde(default)]
    pub(super) tie_word_embeddings: bool,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rope_theta: Option<f32>,
    #[serde(default, alias = "rope_parameters")]
    rope_scaling: Value,
    /// One token, or a list of them.
    #[serde(default)]
    eos_token_id: Value,
}

/// Llama 3 extends its context by slowing the pairs that turn only a few times over the original
/// one.
struct Llama3Scaling {
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_context_length: f32,
}

impl LlamaConfig {
    /// Reads the configuration, and rejects that of a model which cannot run here.
    pub(crate) fn read(folder: &Path) -> Fallible<Self> {
        check_architecture(&read_json(folder, CONFIG)?)?;

        let config: Self = read_json(folder, CONFIG)?;
        if !config.has_valid_sizes() {
            return Err("the sizes in `config.json` are inconsistent".into());
        }

        // This rejects a kind of RoPE scaling that is not supported.
        config.rope_frequencies()?;
        Ok(config)
    }

    fn has_valid_sizes(&self) -> bool {
        let sizes = [
            self.vocab_size,
            self.max_position_embeddings,
            self.hidden_size,
            self.intermediate_size,
            self.num_hidden_layers,
            self.num_attention_heads,
            self.kv_heads(),
        ];
        sizes.iter().all(|size| VALID_SIZES.contains(size))
            && VALID_SIZES.contains(&self.head_size())
            && self.head_size().is_multiple_of(2)
            && self.num_attention_heads.is_multiple_of(self.kv_heads())
    }

    /// Returns the tokens with which the model ends its turn.
    pub(crate) fn eos_tokens(&self) -> Vec<u32> {
        let ids = match &self.eos_token_id {
            Value::Array(ids) => ids.as_slice(),
            single => std::slice::from_ref(single),
        };
        ids.iter()
            .filter_map(|id| id.as_u64()?.try_into().ok())
            .collect()
    }

    pub(super) fn head_size(&self) -> usize {
        self.head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// Returns the number of key and value heads. In grouped-query attention, several query heads
    /// share each of them.
    pub(super) fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    /// Returns the angle by which RoPE rotates each pair of a head's numbers, from one position to
    /// the next.
    pub(super) fn rope_frequencies(&self) -> Fallible<Vec<f32>> {
        let theta = self
            .rope_theta
            .or(self.rope_parameter("rope_theta"))
            .unwrap_or(DEFAULT_ROPE_THETA);
        let pairs = self.head_size() / 2;
        let unscaled = (0..pairs).map(|pair| theta.powf(-(pair as f32) / pairs as f32));

        let rope_type = self.rope_scaling["rope_type"]
            .as_str()
            .or(self.rope_scaling["type"].as_str())
            .unwrap_or("default");
        if rope_type == "default" {
            return Ok(unscaled.collect());
        }
        if rope_type == "llama3"
            && let Some(scaling) = self.llama3_scaling()
        {
            return Ok(unscaled.map(|frequency| scaling.apply(frequency)).collect());
        }
        Err(format!("its `rope_scaling` is `{rope_type}`, which is not supported").into())
    }

    fn llama3_scaling(&self) -> Option<Llama3Scaling> {
        Some(Llama3Scaling {
            factor: self.rope_parameter("factor")?,
            low_freq_factor: self.rope_parameter("low_freq_factor")?,
            high_freq_factor: self.rope_parameter("high_freq_factor")?,
            original_context_length: self.rope_parameter("original_max_position_embeddings")?,
        })
    }

    fn rope_parameter(&self, name: &str) -> Option<f32> {
        let number = self.rope_scaling[name].as_f64()?;
        Some(number as f32)
    }
}

impl Llama3Scaling {
    /// Leaves a high frequency as it is, divides a low one by `factor`, and blends those between.
    fn apply(&self, frequency: f32) -> f32 {
        let rotations = self.original_context_length * frequency / TAU;
        let band = self.high_freq_factor - self.low_freq_factor;
        let unscaled_share = ((rotations - self.low_freq_factor) / band).clamp(0.0, 1.0);
        frequency * (unscaled_share + (1.0 - unscaled_share) / self.factor)
    }
}

/// Rejects every architecture but Llama's. A near relative would load without an error, and then
/// write nonsense.
fn check_architecture(config: &Value) -> Fallible<()> {
    let model_type = &config["model_type"];
    let has_bias = config["attention_bias"] == true || config["mlp_bias"] == true;
    if model_type == "llama" && !has_bias {
        return Ok(());
    }

    let message = format!(
        "the embedded provider supports only the plain Llama architecture, and this model is \
         {model_type}; serve it with Ollama or llama.cpp"
    );
    Err(message.into())
}
