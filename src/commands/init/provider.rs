//! The model providers that `stipule init` can set a project up for.

use std::path::Path;

use super::template::Template;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Provider {
    Embedded,
    Openai,
    Anthropic,
    Gemini,
    Ollama,
    Openrouter,
}

const OLLAMA_MODEL: &str = "llama3.2";
const OLLAMA_VISION_MODEL: &str = "gemma3";

impl Provider {
    /// Returns a template's `stipule.yaml`, with this provider's model in place of its own.
    ///
    /// The templates have a blank line between their top-level keys, and the variables that choose
    /// their model start with `MODEL`.
    pub(super) fn replace_model(self, template: Template) -> String {
        let settings = template.files().settings;
        let mut sections = Vec::new();
        for section in settings.trim_end().split("\n\n") {
            if section.starts_with("models:") {
                sections.push(self.models_section(template));
            } else if section.starts_with("vars:") {
                let mut lines: Vec<_> = section.lines().collect();
                lines.retain(|line| !line.starts_with("  MODEL"));
                if lines.len() > 1 {
                    sections.push(lines.join("\n"));
                }
            } else {
                sections.push(section.to_owned());
            }
        }
        sections.join("\n\n") + "\n"
    }

    fn models_section(self, template: Template) -> String {
        let mut model = match self {
            Self::Embedded => vec![("provider", "embedded")],
            Self::Openai => vec![("provider", "openai"), ("model", "gpt-6.1-sol")],
            Self::Anthropic => vec![("provider", "anthropic"), ("model", "claude-sonnet-5-5")],
            Self::Gemini => vec![("provider", "gemini"), ("model", "gemini-3.8-flash")],
            Self::Ollama => vec![
                ("provider", "openai_compatible"),
                ("base_url", "http://localhost:11434/v1"),
                ("model", OLLAMA_MODEL),
            ],
            Self::Openrouter => vec![
                ("provider", "openai_compatible"),
                ("base_url", "https://openrouter.ai/api/v1"),
                ("model", "anthropic/claude-sonnet-5.5"),
            ],
        };

        // The makers' own providers have these features by default.
        if self == Self::Openrouter && template.has_images() {
            model.push(("features", "[structured_output, tools, vision, pdf]"));
        }

        let mut text = "models:\n  default:".to_owned();
        for (key, value) in model {
            text += &format!("\n    {key}: {value}");
        }
        if let Some(variable) = self.key_variable() {
            text += &format!("\n    api_key_env: {variable}");
        }
        text
    }

    fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::Embedded | Self::Ollama => None,
            Self::Openai => Some("OPENAI_API_KEY"),
            Self::Anthropic => Some("ANTHROPIC_API_KEY"),
            Self::Gemini => Some("GEMINI_API_KEY"),
            Self::Openrouter => Some("OPENROUTER_API_KEY"),
        }
    }

    /// Says what has to happen before the first run. `stipule` is how to call the command.
    pub(super) fn preparation(self, template: Template, root: &Path, stipule: &str) -> String {
        let check = format!("Then test the model with `{stipule} doctor --live`.");
        if let Some(variable) = self.key_variable() {
            return format!(
                "First set {variable}, or write `{variable}=…` into `{}`, which git ignores.\n\
                 {check}",
                root.join(".env").display()
            );
        }

        match self {
            Self::Ollama if template.has_images() => {
                format!("First start Ollama and run `ollama pull {OLLAMA_VISION_MODEL}`.\n{check}")
            }
            Self::Ollama => {
                format!("First start Ollama and run `ollama pull {OLLAMA_MODEL}`.\n{check}")
            }
            _ => "The first run downloads a small model (726 MB).".to_owned(),
        }
    }
}
