//! From a conversation to tokens, through the model's own chat template.

use std::fs;
use std::path::Path;

use llguidance::toktrie::{TokEnv, TokenId};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};
use stipule_engine::gateway::{Request, Role};
use toktrie_hf_tokenizers::ByteTokenizer;

use crate::Fallible;

/// Stands on both sides of a message's number, in place of its text.
const MARK: char = '\u{f8ff}';

pub(crate) struct Chat {
    pub tokenizer: TokEnv,
    template: Environment<'static>,
    /// Tokens that only the template may write, longest first.
    special: Vec<(String, TokenId)>,
}

pub(crate) struct Prompt {
    pub tokens: Vec<TokenId>,
    /// How many of them come before the last message, and so are likely to come again.
    pub shared: usize,
}

impl Chat {
    pub(crate) fn load(folder: &Path, vocabulary: usize, end_tokens: &[TokenId]) -> Fallible<Self> {
        let settings: Value = crate::read_json(folder, "tokenizer_config.json")?;
        let mut tokenizer = ByteTokenizer::from_file(folder.join("tokenizer.json"))?;
        let added = tokenizer
            .hf_tokenizer
            .get_added_tokens_decoder()
            .into_iter();
        let mut special: Vec<_> = added
            .filter(|(_, token)| token.special)
            .map(|(id, token)| (token.content, id))
            .collect();
        special.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        // A message that spells `<|im_end|>` must not end its turn.
        tokenizer.hf_tokenizer.set_encode_special_tokens(true);
        if !end_tokens.is_empty()
            && end_tokens
                .iter()
                .all(|&token| token < tokenizer.tokrx_info().vocab_size)
        {
            tokenizer.set_eos_tokens(end_tokens);
        }
        Ok(Self {
            tokenizer: tokenizer.into_tok_env(Some(vocabulary))?,
            template: template(folder, &settings)?,
            special,
        })
    }

    /// The template sees a mark for each message. The text goes in only after special tokens have
    /// been found.
    pub(crate) fn prompt(&self, request: &Request) -> Fallible<Prompt> {
        let turns = request
            .messages
            .iter()
            .map(|message| (message.role, message.content.as_str()));
        let turns: Vec<_> = [(Role::System, request.system.as_str())]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .chain(turns)
            .collect();
        let marked = turns.iter().enumerate().map(
            |(index, (role, _))| json!({"role": role, "content": format!("{MARK}{index}{MARK}")}),
        );
        let context = json!({"messages": marked.collect::<Value>(), "add_generation_prompt": true});
        let rendered = self
            .template
            .get_template("chat")?
            .render(Serde(&context))?;
        let (mut prompt, mut rest) = (
            Prompt {
                tokens: Vec::new(),
                shared: 0,
            },
            rendered.as_str(),
        );
        while !rest.is_empty() {
            let next = self
                .special
                .iter()
                .filter_map(|(text, id)| Some((rest.find(text.as_str())?, text.len(), *id)))
                .min_by_key(|(at, ..)| *at);
            let (at, length) = next.map_or((rest.len(), 0), |(at, length, _)| (at, length));
            let message = |number: &str| {
                number
                    .parse()
                    .ok()
                    .and_then(|index: usize| turns.get(index))
                    .map_or("", |(_, text)| *text)
            };
            let pieces = rest[..at].split(MARK).enumerate();
            let text: String = pieces
                .map(|(position, piece)| {
                    if position % 2 == 0 {
                        piece
                    } else {
                        message(piece)
                    }
                })
                .collect();
            if rest[..at].contains(MARK) {
                prompt.shared = prompt.tokens.len();
            }
            prompt.tokens.extend(
                self.tokenizer
                    .tokenize(&text)
                    .into_iter()
                    .chain(next.map(|(.., id)| id)),
            );
            rest = &rest[at + length..];
        }
        Ok(prompt)
    }
}

fn template(folder: &Path, settings: &Value) -> Fallible<Environment<'static>> {
    let source = fs::read_to_string(folder.join("chat_template.jinja"))
        .ok()
        .or_else(|| settings["chat_template"].as_str().map(str::to_owned));
    let mut template = Environment::new();
    template.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .build()?,
    );
    template.set_fuel(Some(10_000_000));
    template.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    template.add_function("raise_exception", |message: String| {
        Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    for name in ["bos_token", "eos_token"] {
        template.add_global(
            name,
            settings[name]
                .as_str()
                .or(settings[name]["content"].as_str())
                .unwrap_or_default()
                .to_owned(),
        );
    }
    template.add_template_owned(
        "chat",
        source.ok_or("it has no chat template; choose an instruction-tuned model")?,
    )?;
    Ok(template)
}
