//! Loading the weights, and writing an answer token by token.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use llguidance::ParserFactory;
use llguidance::toktrie::TokenId;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Tokens};

use crate::chat::{Chat, Prompt};
use crate::llama::{Config, Llama, Reading, exponentiate};
use crate::{Fallible, Sampling, grammar};

const DEFAULT_MAX_TOKENS: u32 = 1024;
/// A chunk's numbers stay in the CPU's cache. It cannot be abandoned half-way.
const TOKENS_IN_A_CHUNK: usize = 64;
const REMEMBERED_PREFIXES: usize = 4;
/// No token is longer, so a longer text is refused without being tokenized.
const MOST_BYTES_IN_A_TOKEN: usize = 128;

pub(crate) struct Model {
    llama: Llama,
    chat: Chat,
    grammars: ParserFactory,
    context: usize,
    /// Instructions and examples are the same for each call of a skill, and are read once.
    prefixes: VecDeque<Reading>,
}

impl Model {
    pub(crate) fn load(folder: &Path) -> Fallible<Self> {
        let config = Config::read(folder)?;
        let (context, vocabulary, end_tokens) = (
            config.max_position_embeddings,
            config.vocab_size,
            config.end_tokens(),
        );
        let words = || {
            let chat = Chat::load(folder, vocabulary, &end_tokens)?;
            Fallible::Ok((ParserFactory::new_simple(&chat.tokenizer)?, chat))
        };
        let (words, llama) = rayon::join(words, || Llama::load(folder, config));
        let (mut grammars, chat) = words?;
        grammars.quiet();
        Ok(Self {
            llama: llama?,
            chat,
            grammars,
            context,
            prefixes: VecDeque::new(),
        })
    }

    pub(crate) fn answer(
        &mut self,
        request: &Request,
        sampling: Sampling,
        abandoned: &AtomicBool,
        say: &(dyn Fn(&str) + Sync),
    ) -> Result<Reply, GatewayError> {
        let failed = |why| GatewayError::mistaken(format!("{why}"));
        let bytes = request.system.len()
            + request
                .messages
                .iter()
                .map(|message| message.content.len())
                .sum::<usize>();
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
        // On one of the pool's own threads, handing work to the others takes no system call.
        rayon::scope(|_| self.write(&prompt, request, sampling, abandoned, say)).map_err(failed)
    }

    fn write(
        &mut self,
        prompt: &Prompt,
        request: &Request,
        sampling: Sampling,
        abandoned: &AtomicBool,
        say: &(dyn Fn(&str) + Sync),
    ) -> Fallible<Reply> {
        if prompt.tokens.is_empty() {
            return Err("its chat template gives an empty prompt".into());
        }
        let room = (sampling.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS) as usize)
            .min(self.context - prompt.tokens.len());
        let (mut reading, cache_read) = self.recall(&prompt.tokens[..prompt.shared], abandoned)?;
        let mut matcher = grammar::matcher(&self.grammars, request.schema.as_ref());

        let (mut tokens, mut said) = (prompt.tokens.clone(), prompt.tokens.len());
        let finish = loop {
            // Tokens that the schema forces, such as a key's name, need no choice and are read in
            // one go.
            tokens.extend(matcher.consume_ff_tokens());
            if let Some(error) = matcher.get_error() {
                return Err(error.lines().next().unwrap_or_default().into());
            } else if matcher.is_stopped() {
                break Finish::Complete;
            } else if tokens.len() - prompt.tokens.len() >= room {
                break Finish::CutOff;
            }
            self.read(&mut reading, &tokens, abandoned)?;
            let mut scores = self.llama.scores(&reading);
            matcher.compute_mask_or_eos()?.iter_unset_entries(|token| {
                scores
                    .get_mut(token)
                    .into_iter()
                    .for_each(|score| *score = f32::NEG_INFINITY)
            });
            let token = choose(scores, sampling.temperature).ok_or("it has no tokens")?;
            if self.chat.tokenizer.tok_trie().eos_tokens().contains(&token) {
                break Finish::Complete;
            }
            matcher.consume_token(token)?;
            tokens.push(token);
            // A character may take several tokens.
            if let Ok(text) =
                str::from_utf8(&self.chat.tokenizer.tok_trie().decode(&tokens[said..]))
            {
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
        let mut reading = known.cloned().unwrap_or_default();
        let recalled = reading.tokens.len();
        self.read(&mut reading, prefix, abandoned)?;
        if recalled < prefix.len() {
            self.prefixes.truncate(REMEMBERED_PREFIXES - 1);
            self.prefixes.push_front(reading.clone());
        }
        Ok((reading, recalled))
    }

    /// Reads those of `tokens` that are new.
    fn read(
        &self,
        reading: &mut Reading,
        tokens: &[TokenId],
        abandoned: &AtomicBool,
    ) -> Fallible<()> {
        for chunk in tokens[reading.tokens.len()..].chunks(TOKENS_IN_A_CHUNK) {
            if abandoned.load(Ordering::Relaxed) {
                return Err("it was abandoned".into());
            }
            self.llama.read(reading, chunk)?;
        }
        Ok(())
    }
}

fn choose(mut scores: Vec<f32>, temperature: Option<f64>) -> Option<TokenId> {
    let best = (0..).zip(&scores).max_by(|a, b| a.1.total_cmp(b.1))?.0;
    let Some(temperature) = temperature.filter(|&temperature| temperature > 1e-7) else {
        return Some(best);
    };
    scores
        .iter_mut()
        .for_each(|score| *score /= temperature as f32);
    let mut left = exponentiate(&mut scores) * fastrand::f32();
    let drawn = scores.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    Some(drawn.map_or(best, |token| token as TokenId))
}
