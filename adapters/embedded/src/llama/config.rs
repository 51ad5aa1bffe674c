//! A model's `config.json`.

use std::f32::consts::TAU;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::{Fallible, read_json};

#[derive(Deserialize)]
pub(crate) struct Config {
    pub vocab_size: usize,
    pub max_position_embeddings: usize,
    pub(super) hidden_size: usize,
    pub(super) intermediate_size: usize,
    pub(super) num_hidden_layers: usize,
    pub(super) num_attention_heads: usize,
    pub(super) rms_norm_eps: f32,
    #[serde(default)]
    pub(super) tie_word_embeddings: bool,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    rope_theta: Option<f32>,
    #[serde(default, alias = "rope_parameters")]
    rope_scaling: Value,
    #[serde(default)]
    eos_token_id: Value,
}

impl Config {
    pub(crate) fn read(folder: &Path) -> Fallible<Self> {
        let settings: Value = read_json(folder, "config.json")?;
        // A near relative would load without complaint, and then write nonsense.
        if settings["model_type"] != "llama"
            || settings["attention_bias"] == true
            || settings["mlp_bias"] == true
        {
            let kind = &settings["model_type"];
            let advice = "serve it with Ollama or llama.cpp";
            return Err(format!(
                "only the plain Llama architecture runs here, and this is {kind}; {advice}"
            )
            .into());
        }
        let config: Self = read_json(folder, "config.json")?;
        let sizes = [
            config.vocab_size,
            config.max_position_embeddings,
            config.hidden_size,
            config.intermediate_size,
        ];
        let sizes = sizes.into_iter().chain([
            config.num_hidden_layers,
            config.num_attention_heads,
            config.groups(),
        ]);
        let is_sound = sizes
            .chain(config.head_dim)
            .all(|size| (1..1 << 24).contains(&size))
            && config.num_attention_heads.is_multiple_of(config.groups())
            && config.head_size() > 0
            && config.head_size().is_multiple_of(2);
        if !is_sound {
            return Err("the sizes in `config.json` do not fit together".into());
        }

        // This refuses a kind of rope scaling that is not supported.
        config.frequencies()?;
        Ok(config)
    }

    pub(crate) fn end_tokens(&self) -> Vec<u32> {
        let listed = self
            .eos_token_id
            .as_array()
            .map_or(std::slice::from_ref(&self.eos_token_id), Vec::as_slice);
        listed
            .iter()
            .filter_map(|token| token.as_u64()?.try_into().ok())
            .collect()
    }

    pub(super) fn head_size(&self) -> usize {
        self.head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// The heads of a group share their keys and values.
    pub(super) fn groups(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    /// By how much each pair of a head's numbers turns from one position to the next.
    pub(super) fn frequencies(&self) -> Fallible<Vec<f32>> {
        let given = |key| self.rope_scaling[key].as_f64().map(|number| number as f32);
        let (base, pairs) = (
            self.rope_theta.or(given("rope_theta")).unwrap_or(10_000.0),
            self.head_size() / 2,
        );
        let plain = (0..pairs).map(|pair| base.powf(-(pair as f32) / pairs as f32));
        let kind = self.rope_scaling["rope_type"]
            .as_str()
            .or(self.rope_scaling["type"].as_str());
        match (
            kind,
            [
                "factor",
                "low_freq_factor",
                "high_freq_factor",
                "original_max_position_embeddings",
            ]
            .map(given),
        ) {
            (None | Some("default"), _) => Ok(plain.collect()),
            // Llama 3 slows the pairs that turn only a few times over its original context.
            (Some("llama3"), [Some(factor), Some(low), Some(high), Some(context)]) => {
                let kept = |frequency: f32| {
                    ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0)
                };
                Ok(plain
                    .map(|it| it * (kept(it) + (1.0 - kept(it)) / factor))
                    .collect())
            }
            (Some(other), _) => {
                Err(format!("its `rope_scaling` is `{other}`, which is not supported").into())
            }
        }
    }
}
