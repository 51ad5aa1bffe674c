//! Turns a conversation into tokens, through the model's own chat template.
//!
//! No message may spell a special token, such as the one that ends a turn. So the template is given
//! a placeholder for each message, and the text goes in only after the special tokens have been
//! found in the template's output.

use std::cmp::Reverse;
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
use crate::files::{CHAT_TEMPLATE, TOKENIZER, TOKENIZER_CONFIG, read_json};

/// A placeholder is a message's index with this private-use character on both sides.
const MARK: char = '\u{f8ff}';
const TEMPLATE_NAME: &str = "chat";
/// This ends a template that would loop for ever.
const TEMPLATE_FUEL: u64 = 10_000_000;

/// A model's tokenizer, with its chat template.
pub(crate) struct ChatTokenizer {
    pub tokenizer: TokEnv,
    templates: Environment<'static>,
    /// The tokens that only the template may write, longest first.
    special_tokens: Vec<SpecialToken>,
}

struct SpecialToken {
    text: String,
    id: TokenId,
}

/// A conversation as the model reads it.
#[derive(Default)]
pub(crate) struct Prompt {
    pub tokens: Vec<TokenId>,
    /// How many of the tokens come before the last message, and so are likely to come again.
    pub prefix_length: usize,
}

struct ChatMessage<'a> {
    role: Role,
    text: &'a str,
}

impl ChatTokenizer {
    pub(crate) fn load(folder: &Path, vocab_size: usize, eos_tokens: &[TokenId]) -> Fallible<Self> {
        let config: Value = read_json(folder, TOKENIZER_CONFIG)?;
        let mut tokenizer = ByteTokenizer::from_file(folder.join(TOKENIZER))?;
        let special_tokens = special_tokens(&tokenizer);

        // This makes the tokenizer treat `<|im_end|>` in a message as ordinary text.
        tokenizer.hf_tokenizer.set_encode_special_tokens(true);

        let known_tokens = tokenizer.tokrx_info().vocab_size;
        if !eos_tokens.is_empty() && eos_tokens.iter().all(|&token| token < known_tokens) {
            tokenizer.set_eos_tokens(eos_tokens);
        }

        Ok(Self {
            tokenizer: tokenizer.into_tok_env(Some(vocab_size))?,
            templates: load_template(folder, &config)?,
            special_tokens,
        })
    }

    pub(crate) fn prompt(&self, request: &Request) -> Fallible<Prompt> {
        let messages = chat_messages(request);
        let rendered = self.render_with_placeholders(&messages)?;

        let mut prompt = Prompt::default();
        let mut rest = rendered.as_str();
        while let Some((offset, special)) = self.find_special_token(rest) {
            self.push_text(&mut prompt, &rest[..offset], &messages);
            prompt.tokens.push(special.id);
            rest = &rest[offset + special.text.len()..];
        }
        if !rest.is_empty() {
            self.push_text(&mut prompt, rest, &messages);
        }
        Ok(prompt)
    }

    fn render_with_placeholders(&self, messages: &[ChatMessage<'_>]) -> Fallible<String> {
        let mut placeholders = Vec::new();
        for (index, message) in messages.iter().enumerate() {
            let placeholder = format!("{MARK}{index}{MARK}");
            placeholders.push(json!({"role": message.role, "content": placeholder}));
        }

        let context = json!({"messages": placeholders, "add_generation_prompt": true});
        let template = self.templates.get_template(TEMPLATE_NAME)?;
        Ok(template.render(Serde(&context))?)
    }

    /// Returns the first special token in a text, with its offset. Of two that start at the same
    /// offset, the longer counts.
    fn find_special_token(&self, text: &str) -> Option<(usize, &SpecialToken)> {
        self.special_tokens
            .iter()
            .filter_map(|token| Some((text.find(&token.text)?, token)))
            .min_by_key(|(offset, _)| *offset)
    }

    /// Appends a part of the template's output that lies between special tokens.
    fn push_text(&self, prompt: &mut Prompt, text: &str, messages: &[ChatMessage<'_>]) {
        if text.contains(MARK) {
            prompt.prefix_length = prompt.tokens.len();
        }
        let text = fill_placeholders(text, messages);
        prompt.tokens.extend(self.tokenizer.tokenize(&text));
    }
}

fn special_tokens(tokenizer: &ByteTokenizer) -> Vec<SpecialToken> {
    let mut tokens = Vec::new();
    for (id, token) in tokenizer.hf_tokenizer.get_added_tokens_decoder() {
        if token.special {
            tokens.push(SpecialToken {
                text: token.content,
                id,
            });
        }
    }
    tokens.sort_by_key(|token| Reverse(token.text.len()));
    tokens
}

fn chat_messages(request: &Request) -> Vec<ChatMessage<'_>> {
    let mut messages = Vec::new();
    if !request.system.is_empty() {
        messages.push(ChatMessage {
            role: Role::System,
            text: &request.system,
        });
    }
    for message in &request.messages {
        messages.push(ChatMessage {
            role: message.role,
            text: &message.content,
        });
    }
    messages
}

fn fill_placeholders(text: &str, messages: &[ChatMessage<'_>]) -> String {
    let mut filled = String::new();

    // The pieces alternate between the template's own text and a message's index.
    for (position, piece) in text.split(MARK).enumerate() {
        if position.is_multiple_of(2) {
            filled.push_str(piece);
        } else if let Ok(index) = piece.parse::<usize>()
            && let Some(message) = messages.get(index)
        {
            filled.push_str(message.text);
        }
    }
    filled
}

/// Compiles the chat template, with the settings and functions that Hugging Face gives templates.
fn load_template(folder: &Path, tokenizer_config: &Value) -> Fallible<Environment<'static>> {
    let source = match fs::read_to_string(folder.join(CHAT_TEMPLATE)) {
        Ok(source) => source,
        Err(_) => tokenizer_config["chat_template"]
            .as_str()
            .ok_or("it has no chat template; choose an instruction-tuned model")?
            .to_owned(),
    };

    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build()?;
    let mut templates = Environment::new();
    templates.set_syntax(syntax);
    templates.set_fuel(Some(TEMPLATE_FUEL));
    templates.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    templates.add_function("raise_exception", raise_exception);

    for name in ["bos_token", "eos_token"] {
        // A token is given as its text, or as an object that has the text.
        let token = &tokenizer_config[name];
        let text = token.as_str().or(token["content"].as_str());
        templates.add_global(name, text.unwrap_or_default().to_owned());
    }

    templates.add_template_owned(TEMPLATE_NAME, source)?;
    Ok(templates)
}

fn raise_exception(message: String) -> Result<(), minijinja::Error> {
    Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
}
