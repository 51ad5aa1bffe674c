//! Capabilities as contracts, and the rules that grant them.

use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::{Fields, Node, Read};
use stipule_contracts::{Report, Risk, Schema, Span};

use crate::expression::Expression;

/// Whether `name` matches a pattern in which `*` stands for any run of characters.
pub fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.all(|part| rest.split_once(part).map(|(_, after)| rest = after).is_some()) && rest.ends_with(last)
}

/// A name in which `*` stands for any run of characters.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    pub span: Span,
}

impl Pattern {
    pub fn read(node: &Node) -> Read<Self> {
        Ok(Self { text: node.string()?, span: node.span.clone() })
    }

    pub fn matches(&self, name: &str) -> bool {
        matches(&self.text, name)
    }

    /// Of two patterns that match a name, the greater says more about it.
    pub fn precision(&self) -> (bool, usize) {
        (!self.text.contains('*'), self.text.len())
    }
}

/// What a capability promises, apart from how it is reached.
#[derive(Debug)]
pub struct Contract {
    pub description: Option<String>,
    pub risk: Risk,
    pub input_schema: Option<Schema>,
    pub output_schema: Option<Schema>,
    pub labels: Vec<Label>,
    pub idempotent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Untrusted,
    Private,
    Outbound,
}

impl Contract {
    pub fn read(fields: &mut Fields<'_>, schemas: Schemas<'_>) -> Self {
        let labels = [("untrusted", Label::Untrusted), ("private", Label::Private), ("outbound", Label::Outbound)];
        Self {
            description: fields.optional("description", Node::string),
            risk: fields.required("risk", Risk::read).unwrap_or_default(),
            input_schema: fields.optional("input_schema", |node| schemas.read(node)),
            output_schema: fields.optional("output_schema", |node| schemas.read(node)),
            labels: fields.optional("labels", |list| list.each(|node| node.word("label", &labels))).unwrap_or_default(),
            idempotent: fields.optional("idempotent", Node::boolean).unwrap_or(false),
        }
    }
}

#[derive(Debug)]
pub struct Rule {
    pub allows: bool,
    pub capabilities: Vec<Pattern>,
    /// For each of these three, absent means any and empty means none.
    pub skills: Option<Vec<Pattern>>,
    pub workflows: Option<Vec<Pattern>>,
    pub principals: Option<Vec<Pattern>>,
    pub when: Option<Expression>,
    pub max_calls: Option<u32>,
    pub approval: bool,
    pub approvers: Option<Vec<String>>,
}

impl Rule {
    pub fn read(node: &Node, report: &Report) -> Option<Self> {
        Fields::read(node, "a policy rule", report, |fields| {
            // A key left without a value could mean any or none, so it is refused.
            let mut patterns = |key| report.keep(fields.entry(key)?.value.each(Pattern::read));
            let (skills, workflows, principals) = (patterns("skills"), patterns("workflows"), patterns("principals"));
            let when =
                fields.entry("when").and_then(|entry| report.keep(entry.value.excerpt().and_then(Expression::bare)));
            when.iter()
                .flat_map(|when| when.unknown_names(&["args", "input", "principal", "vars"]))
                .for_each(|unknown| report.add(unknown));
            let max_calls = fields.optional("max_calls", Node::count);
            let approvers = fields.optional("approvers", |list| list.each(Node::string));
            let approval = fields.optional("approval", Node::boolean).unwrap_or(approvers.is_some());
            let (effect, names) = fields.one_of(&["allow", "deny"])?;
            let capabilities = report.keep(names.each(Pattern::read))?;
            Some(Self {
                allows: effect == "allow",
                capabilities,
                skills,
                workflows,
                principals,
                when,
                max_calls,
                approval,
                approvers,
            })
        })
    }
}
