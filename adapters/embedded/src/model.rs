//! Loading the weights, and writing an answer token by token.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::generation::LogitsProcessor;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig, LlamaEosToks};
use llguidance::ParserFactory;
use llguidance::toktrie::TokenId;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Tokens};

use crate::chat::{Chat, Prompt};
use crate::{Fallible, Sampling, grammar};

const DEFAULT_MAX_TOKENS: u32 = 1024;
/// Attention over a chunk takes memory, and a chunk cannot be abandoned half-way.
const TOKENS_IN_A_CHUNK: usize = 256;
const REMEMBERED_PREFIXES: usize = 4;
/// No token is longer, so a longer text is refused without being tokenized.
const MOST_BYTES_IN_A_TOKEN: usize = 128;

pub(crate) struct Model {
    llama: Llama,
    chat: Chat,
    grammars: ParserFactory,
    context: usize,
    blank: Reading,
    /// Instructions and examples are the same for each call of a skill, and are read once.
    prefixes: VecDeque<Reading>,
}

/// Tokens that the model has read, and its memory of them. Cloning one shares its tensors.
#[derive(Clone)]
struct Reading {
    tokens: Vec<TokenId>,
    cache: Cache,
}

pub(crate) fn is_weights(name: &str) -> bool {
    name.starts_with("model") && name.ends_with(".safetensors")
}

pub(crate) fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Fallible<T> {
    let read = || -> Fallible<T> { Ok(serde_json::from_slice(&fs::read(folder.join(name))?)?) };
    Ok(read().map_err(|error| format!("`{name}`: {error}"))?)
}

impl Model {
    pub(crate) fn load(folder: &Path) -> Fallible<Self> {
        let settings: Value = read_json(folder, "config.json")?;
        // A near relative would load without complaint, and then write nonsense.
        if settings["model_type"] != "llama" || settings["attention_bias"] == true || settings["mlp_bias"] == true {
            return Err(format!(
                "only the plain Llama architecture runs here, and this is {}; serve it with Ollama or llama.cpp",
                settings["model_type"]
            )
            .into());
        }
        let config = read_json::<LlamaConfig>(folder, "config.json")?.into_config(false);
        let end_tokens = match &config.eos_token_id {
            Some(LlamaEosToks::Single(token)) => vec![*token],
            Some(LlamaEosToks::Multiple(tokens)) => tokens.clone(),
            None => Vec::new(),
        };
        let chat = Chat::load(folder, config.vocab_size, &end_tokens)?;
        let mut grammars = ParserFactory::new_simple(&chat.tokenizer)?;
        grammars.quiet();
        let llama = Llama::load(VarBuilder::from_tensors(tensors(folder)?, DType::F32, &Device::Cpu), &config)?;
        let blank = Reading { tokens: Vec::new(), cache: Cache::new(true, DType::F32, &config, &Device::Cpu)? };
        Ok(Self { llama, chat, grammars, context: config.max_position_embeddings, blank, prefixes: VecDeque::new() })
    }

    pub(crate) fn answer(
        &mut self,
        request: &Request,
        sampling: Sampling,
        abandoned: &AtomicBool,
        say: &dyn Fn(&str),
    ) -> Result<Reply, GatewayError> {
        let failed = |why| GatewayError::mistaken(format!("{why}"));
        let bytes = request.system.len() + request.messages.iter().map(|message| message.content.len()).sum::<usize>();
        let prompt = (bytes <= self.context * MOST_BYTES_IN_A_TOKEN)
            .then(|| self.chat.prompt(request))
            .transpose()
            .map_err(failed)?;
        let Some(prompt) = prompt.filter(|prompt| prompt.tokens.len() < self.context) else {
            return Err(GatewayError::mistaken(format!(
                "the prompt is longer than the {} tokens that the embedded model can read",
                self.context
            ))
            .of_kind(stipule_engine::FailureKind::Limit));
        };
        self.write(&prompt, request, sampling, abandoned, say).map_err(failed)
    }

    fn write(
        &mut self,
        prompt: &Prompt,
        request: &Request,
        sampling: Sampling,
        abandoned: &AtomicBool,
        say: &dyn Fn(&str),
    ) -> Fallible<Reply> {
        let room = (sampling.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS) as usize).min(self.context - prompt.tokens.len());
        let (mut reading, cache_read) = self.recall(&prompt.tokens[..prompt.shared], abandoned)?;
        let mut matcher = grammar::matcher(&self.grammars, request.schema.as_ref());
        let mut sampler = LogitsProcessor::new(fastrand::u64(..), sampling.temperature, None);
        let (mut tokens, mut said) = (prompt.tokens.clone(), prompt.tokens.len());
        let finish = loop {
            // Tokens that the schema forces, such as a key's name, need no choice and are read in one go.
            tokens.extend(matcher.consume_ff_tokens());
            if let Some(error) = matcher.get_error() {
                return Err(error.lines().next().unwrap_or_default().into());
            } else if matcher.is_stopped() {
                break Finish::Complete;
            } else if tokens.len() - prompt.tokens.len() >= room {
                break Finish::CutOff;
            }
            let mut scores =
                self.read(&mut reading, &tokens, abandoned)?.ok_or("it has nothing to read")?.to_vec1::<f32>()?;
            matcher.compute_mask_or_eos()?.iter_unset_entries(|token| {
                scores.get_mut(token).into_iter().for_each(|score| *score = f32::NEG_INFINITY)
            });
            let token = sampler.sample(&Tensor::new(scores, &Device::Cpu)?)?;
            if self.chat.tokenizer.tok_trie().eos_tokens().contains(&token) {
                break Finish::Complete;
            }
            matcher.consume_token(token)?;
            tokens.push(token);
            // A character may take several tokens.
            if let Ok(text) = str::from_utf8(&self.chat.tokenizer.tok_trie().decode(&tokens[said..])) {
                say(text);
                said = tokens.len();
            }
        };
        let written = &tokens[prompt.tokens.len()..];
        let counts = Tokens {
            input: prompt.tokens.len() as u64,
            output: written.len() as u64,
            cache_read: cache_read as u64,
            ..Tokens::default()
        };
        Ok(Reply {
            text: self.chat.tokenizer.tok_trie().decode_str(written),
            finish,
            tokens: Some(counts),
            ..Reply::default()
        })
    }

    /// A reading of `prefix`, and how many of its tokens had been read before.
    fn recall(&mut self, prefix: &[TokenId], abandoned: &AtomicBool) -> Fallible<(Reading, usize)> {
        let known = self
            .prefixes
            .iter()
            .filter(|reading| prefix.starts_with(&reading.tokens))
            .max_by_key(|reading| reading.tokens.len());
        let mut reading = known.unwrap_or(&self.blank).clone();
        let recalled = reading.tokens.len();
        if self.read(&mut reading, prefix, abandoned)?.is_some() {
            self.prefixes.truncate(REMEMBERED_PREFIXES - 1);
            self.prefixes.push_front(reading.clone());
        }
        Ok((reading, recalled))
    }

    /// Reads those of `tokens` that are new, and gives the scores for the next one.
    fn read(&self, reading: &mut Reading, tokens: &[TokenId], abandoned: &AtomicBool) -> Fallible<Option<Tensor>> {
        let mut scores = None;
        for chunk in tokens[reading.tokens.len()..].chunks(TOKENS_IN_A_CHUNK) {
            if abandoned.load(Ordering::Relaxed) {
                return Err("it was abandoned".into());
            }
            let input = Tensor::new(chunk, &Device::Cpu)?.unsqueeze(0)?;
            scores = Some(self.llama.forward(&input, reading.tokens.len(), &mut reading.cache)?.squeeze(0)?);
            reading.tokens.extend(chunk);
        }
        Ok(scores)
    }
}

fn tensors(folder: &Path) -> Fallible<HashMap<String, Tensor>> {
    let mut tensors = HashMap::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.file_name().and_then(|name| name.to_str()).is_some_and(is_weights) {
            // Converted one by one, so that both precisions are never in memory whole.
            for (name, tensor) in candle_core::safetensors::load(&path, &Device::Cpu)? {
                tensors.insert(name, tensor.to_dtype(DType::F32)?);
            }
        }
    }
    if tensors.is_empty() { Err("it has no `model.safetensors`".into()) } else { Ok(tensors) }
}
