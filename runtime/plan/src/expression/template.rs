//! A skill's `prompt`, which is a Jinja template whose expressions are ours.

use minijinja::machinery::{self, Token, ast};
use minijinja::syntax::SyntaxConfig;
use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic, Excerpt};

use super::lower::Lowering;
use super::tree::Statement;
use super::{EvalError, Scope, limits, render, syntax};

/// A parsed template.
#[derive(Clone, Debug)]
pub struct Template {
    pub(super) source: Excerpt,
    pub(super) body: Vec<Statement>,
}

impl Template {
    /// Parses a template, or returns its first mistake.
    pub fn parse(source: Excerpt) -> Read<Self> {
        limits::check_template(&source)?;

        let lowering = Lowering::new(&source, 0);
        let parsed = parse_whole(&source.text).map_err(|error| Diagnostic {
            help: hint(&source.text, &error),
            ..lowering.syntax_error(&error, 0..0)
        })?;
        if !source.span.source().is_stored() {
            refuse_dollar(&source)?;
        }

        let body = lowering.statements(&[parsed])?;
        Ok(Self { source, body })
    }

    /// Returns its text, without white space at either end.
    pub fn render(&self, scope: &dyn Scope) -> Result<String, EvalError> {
        let text = render::render(&self.body, &self.source.text, scope)?;
        Ok(text.trim().to_owned())
    }
}

fn parse_whole(text: &str) -> Result<ast::Stmt<'_>, minijinja::Error> {
    syntax::check_template(text)?;
    machinery::parse(text, "prompt", SyntaxConfig::default())
}

/// Refuses a workflow's `${{ … }}`, which here would write a dollar sign before the value.
fn refuse_dollar(source: &Excerpt) -> Read<()> {
    let mut tokens = syntax::template_tokens(&source.text).map_while(Result::ok);
    let opening = tokens.find(|(token, span)| {
        let before = || &source.text[..span.start_offset as usize];
        matches!(token, Token::VariableStart) && before().ends_with('$')
    });
    let Some((_, opening)) = opening else {
        return Ok(());
    };

    let closing = match tokens.find(|(token, _)| matches!(token, Token::VariableEnd)) {
        Some((_, span)) => span,
        None => opening,
    };
    let start = opening.start_offset as usize;
    let end = closing.end_offset as usize;
    let tag = &source.text[start..end];

    let message = format!("in a template, `${tag}` writes a dollar sign before the value");
    let help = format!(
        "for the value alone, write `{tag}`; for an amount in dollars, write `{{{{ '$' }}}}{tag}`"
    );
    let span = source.locate(start - "$".len()..end);
    Err(Diagnostic::error(Code::InvalidExpression, message, &span).help(help))
}

/// Returns advice on the tag in which a template is malformed. The prose around that tag says
/// nothing of habits.
fn hint(text: &str, error: &minijinja::Error) -> Option<String> {
    let (before, after) = text.split_at_checked(error.range()?.start)?;
    let opening = before.rfind("{{").max(before.rfind("{%"))?;
    let closings = ["}}", "%}"].into_iter().filter_map(|mark| after.find(mark));
    let closing = before.len() + closings.min()?;

    syntax::hint(text.get(opening + "{{".len()..closing)?)
}
