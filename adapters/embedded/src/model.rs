//! Loads a model, and generates an answer with it token by token.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use llguidance::toktrie::TokenId;
use llguidance::{Matcher, ParserFactory};
use stipule_engine::FailureKind;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Tokens};

use crate::chat::{ChatTokenizer, Prompt};
use crate::llama::{Llama, LlamaConfig, Sequence};
use crate::sampling::{Sampling, sample};
use crate::{Fallible, grammar};

const DEFAULT_MAX_TOKENS: u32 = 1024;
/// The activations of this many tokens stay in the CPU's cache. A turn can be cancelled only
/// between two batches.
const BATCH_TOKENS: usize = 64;
const MAX_CACHED_PREFIXES: usize = 4;
/// No token is longer, so a longer text is rejected without being tokenized.
const MAX_TOKEN_BYTES: usize = 128;

/// A model with everything that it needs to take a turn.
pub(crate) struct Model {
    llama: Llama,
    chat: ChatTokenizer,
    parser_factory: ParserFactory,
    /// The latest prompt prefixes with their KV caches, newest first. A skill's instructions and
    /// examples are the same in each call, and so go through the model once.
    prefix_cache: VecDeque<Sequence>,
}

impl Model {
    pub(crate) fn load(folder: &Path) -> Fallible<Self> {
        let config = LlamaConfig::read(folder)?;
        let vocab_size = config.vocab_size;
        let eos_tokens = config.eos_tokens();

        let (tokenizer, llama) = rayon::join(
            || load_tokenizer(folder, vocab_size, &eos_tokens),
            || Llama::load(folder, config),
        );
        let (chat, parser_factory) = tokenizer?;

        Ok(Self {
            llama: llama?,
            chat,
            parser_factory,
            prefix_cache: VecDeque::new(),
        })
    }

    /// Takes a turn, and streams its text to the request's deltas. It gives up soon after
    /// `cancelled` is set.
    pub(crate) fn complete(
        &mut self,
        request: &Request,
        sampling: Sampling,
        cancelled: &AtomicBool,
    ) -> Result<Reply, GatewayError> {
        let prompt = self.tokenize(request)?;

        // On one of the pool's own threads, handing work to the others takes no system call.
        let reply = rayon::scope(|_| self.generate(&prompt, request, sampling, cancelled));
        reply.map_err(|error| GatewayError::mistaken(error.to_string()))
    }

    fn context_length(&self) -> usize {
        self.llama.config.max_position_embeddings
    }

    /// Returns the prompt, if it leaves room for an answer.
    fn tokenize(&self, request: &Request) -> Result<Prompt, GatewayError> {
        let message_bytes: usize = request
            .messages
            .iter()
            .map(|message| message.content.len())
            .sum();
        if request.system.len() + message_bytes > self.context_length() * MAX_TOKEN_BYTES {
            return Err(self.prompt_too_long());
        }

        let prompt = self
            .chat
            .prompt(request)
            .map_err(|error| GatewayError::mistaken(error.to_string()))?;
        if prompt.tokens.len() >= self.context_length() {
            return Err(self.prompt_too_long());
        }
        Ok(prompt)
    }

    fn prompt_too_long(&self) -> GatewayError {
        let message = format!(
            "the prompt is longer than the {} tokens that the embedded model can read",
            self.context_length()
        );
        GatewayError::mistaken(message).with_kind(FailureKind::Limit)
    }

    fn generate(
        &mut self,
        prompt: &Prompt,
        request: &Request,
        sampling: Sampling,
        cancelled: &AtomicBool,
    ) -> Fallible<Reply> {
        let prompt_length = prompt.tokens.len();
        if prompt_length == 0 {
            return Err("its chat template produced an empty prompt".into());
        }
        let max_tokens = sampling.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS) as usize;
        let max_tokens = max_tokens.min(self.context_length() - prompt_length);

        let prefix = &prompt.tokens[..prompt.prefix_length];
        let mut sequence = self.longest_cached_prefix(prefix);
        let cached_tokens = sequence.tokens.len();
        if cached_tokens < prefix.len() {
            self.evaluate(&mut sequence, prefix, cancelled)?;
            self.cache_prefix(&sequence);
        }

        let vocabulary = self.chat.tokenizer.tok_trie();
        let mut matcher = grammar::matcher(&self.parser_factory, request.schema.as_ref());
        let mut tokens = prompt.tokens.clone();
        let mut streamed_up_to = prompt_length;

        let finish = loop {
            // Tokens that the schema forces, such as a key's name, need no sampling, and are
            // evaluated in one batch.
            tokens.extend(matcher.consume_ff_tokens());
            if let Some(error) = matcher.get_error() {
                return Err(error.lines().next().unwrap_or_default().into());
            }
            if matcher.is_stopped() {
                break Finish::Complete;
            }
            if tokens.len() - prompt_length >= max_tokens {
                break Finish::CutOff;
            }

            self.evaluate(&mut sequence, &tokens, cancelled)?;
            let token = self.next_token(&sequence, &mut matcher, sampling)?;
            if vocabulary.eos_tokens().contains(&token) {
                break Finish::Complete;
            }
            matcher.consume_token(token)?;
            tokens.push(token);

            // A character may take several tokens, and is streamed once it is whole.
            let new_bytes = vocabulary.decode(&tokens[streamed_up_to..]);
            if let Ok(text) = str::from_utf8(&new_bytes) {
                request.context.deltas.send(text);
                streamed_up_to = tokens.len();
            }
        };

        let generated = &tokens[prompt_length..];
        let usage = Tokens {
            input: prompt_length as u64,
            output: generated.len() as u64,
            cache_read: cached_tokens as u64,
            ..Tokens::default()
        };
        Ok(Reply {
            text: vocabulary.decode_str(generated),
            finish,
            tokens: Some(usage),
            ..Reply::default()
        })
    }

    /// Samples one of the tokens that the grammar allows next.
    fn next_token(
        &self,
        sequence: &Sequence,
        matcher: &mut Matcher,
        sampling: Sampling,
    ) -> Fallible<TokenId> {
        let mut logits = self.llama.logits(sequence);

        let allowed = matcher.compute_mask_or_eos()?;
        allowed.iter_unset_entries(|token| {
            if let Some(logit) = logits.get_mut(token) {
                *logit = f32::NEG_INFINITY;
            }
        });

        let token = sample(logits, sampling.temperature).ok_or("it has no tokens")?;
        Ok(token)
    }

    /// Returns a copy of the longest cached sequence that `tokens` starts with, or an empty one.
    fn longest_cached_prefix(&self, tokens: &[TokenId]) -> Sequence {
        let longest = self
            .prefix_cache
            .iter()
            .filter(|cached| tokens.starts_with(&cached.tokens))
            .max_by_key(|cached| cached.tokens.len());
        longest.cloned().unwrap_or_default()
    }

    fn cache_prefix(&mut self, sequence: &Sequence) {
        self.prefix_cache.truncate(MAX_CACHED_PREFIXES - 1);
        self.prefix_cache.push_front(sequence.clone());
    }

    /// Runs the forward pass on those of `tokens` that `sequence` does not have yet.
    fn evaluate(
        &self,
        sequence: &mut Sequence,
        tokens: &[TokenId],
        cancelled: &AtomicBool,
    ) -> Fallible<()> {
        let new_tokens = &tokens[sequence.tokens.len()..];
        for batch in new_tokens.chunks(BATCH_TOKENS) {
            if cancelled.load(Ordering::Relaxed) {
                return Err("the request was cancelled".into());
            }
            self.llama.forward(sequence, batch)?;
        }
        Ok(())
    }
}

/// Loads the tokenizer, and prepares grammars for its vocabulary.
fn load_tokenizer(
    folder: &Path,
    vocab_size: usize,
    eos_tokens: &[TokenId],
) -> Fallible<(ChatTokenizer, ParserFactory)> {
    let chat = ChatTokenizer::load(folder, vocab_size, eos_tokens)?;
    let mut parser_factory = ParserFactory::new_simple(&chat.tokenizer)?;
    parser_factory.quiet();
    Ok((chat, parser_factory))
}
