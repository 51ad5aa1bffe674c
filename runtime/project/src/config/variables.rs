//! `vars` and `secrets` in `stipule.yaml`.

use serde_json::{Value, json};
use stipule_contracts::yaml::{Entry, Kind, Node, Read};
use stipule_contracts::{Code, Diagnostic, Report, json};
use stipule_plan::expression::{Expression, Formula};

/// An empty variable is as good as none, and a pasted key often brings a newline along.
pub(crate) fn from_environment(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}

/// The well-formed expressions in a node's strings. Mistakes are reported where the node is read.
pub(super) fn expressions(node: &Node) -> Vec<Expression> {
    Formula::read(node, &Report::default())
        .expressions()
        .into_iter()
        .cloned()
        .collect()
}

/// Each `ROOT.NAME` in a node, and whether it has no `default`.
pub(crate) fn members(node: &Node, root: &str) -> Vec<(String, bool)> {
    expressions(node)
        .iter()
        .flat_map(|expression| expression.members(root).unwrap_or_default())
        .collect()
}

/// The values of the `vars` that a file mentions: from the environment, or else from the file's own
/// `vars`.
pub(super) struct Variables(pub Value);

impl Variables {
    pub(super) fn of(document: &Node, report: &Report) -> Self {
        let defaults = document
            .get("vars")
            .filter(|node| !node.is_null())
            .and_then(|node| report.keep(node.map().and_then(|_| node.to_faithful_json())));
        let conditions = document
            .get("policy")
            .and_then(|rules| rules.list().ok())
            .unwrap_or_default()
            .iter();
        let conditions =
            conditions.filter_map(|rule| Expression::bare(rule.get("when")?.excerpt().ok()?).ok());
        let mut values = json!({});
        for expression in expressions(document).into_iter().chain(conditions) {
            report.keep(expression.members("secrets"));
            for (name, _) in report.keep(expression.members("vars")).unwrap_or_default() {
                let default = defaults.as_ref().and_then(|defaults| defaults.get(&name));
                // Text stays text, or a `deny` that compares it with an id of digits would stop
                // matching.
                let read = |text: String| {
                    if default.is_some_and(Value::is_string) {
                        text.into()
                    } else {
                        typed(text)
                    }
                };
                values[&name] = from_environment(&name)
                    .map(read)
                    .or_else(|| default.cloned())
                    .unwrap_or_default();
            }
        }
        Self(json!({"vars": values}))
    }

    /// A node with its expressions replaced by their values, for the places that are fixed before a
    /// run.
    pub(super) fn fill(&self, node: &Node) -> Read<Node> {
        let kind = match &node.kind {
            Kind::Text(text) if text.contains("${{") => {
                let expression = Expression::embedded(node.excerpt()?)?;
                expression
                    .unknown_names(&["vars"])
                    .into_iter()
                    .next()
                    .map_or(Ok(()), Err)?;
                self.require(&expression)?;
                return Ok(Node::from_json(
                    &expression
                        .evaluate(&self.0)
                        .map_err(|error| node.invalid(error.to_string()))?,
                    &node.span,
                ));
            }
            Kind::List(items) => Kind::List(
                items
                    .iter()
                    .map(|item| self.fill(item))
                    .collect::<Read<_>>()?,
            ),
            Kind::Map(map) => {
                let entry = |(name, Entry { key, value }): (&String, &Entry)| {
                    Ok((
                        name.clone(),
                        Entry {
                            key: key.clone(),
                            value: self.fill(value)?,
                        },
                    ))
                };
                Kind::Map(Box::new(map.iter().map(entry).collect::<Read<_>>()?))
            }
            other => other.clone(),
        };
        Ok(Node {
            kind,
            span: node.span.clone(),
        })
    }

    /// The same for a map, less some keys whose expressions are evaluated later.
    pub(super) fn fill_except(&self, node: &Node, later: &[&str]) -> Read<Node> {
        let mut node = node.clone();
        if let Kind::Map(map) = &mut node.kind {
            for (_, entry) in map
                .iter_mut()
                .filter(|(key, _)| !later.contains(&key.as_str()))
            {
                entry.value = self.fill(&entry.value)?;
            }
        }
        Ok(node)
    }

    /// Refuses an expression that reads a variable without a value. In a `deny` rule, null would
    /// forbid nothing.
    pub(super) fn require(&self, expression: &Expression) -> Read<()> {
        let unset = expression
            .members("vars")
            .unwrap_or_default()
            .into_iter()
            .find(|(name, is_needed)| *is_needed && self.0["vars"][name].is_null());
        let Some((name, _)) = unset else {
            return Ok(());
        };
        Err(Diagnostic::error(
            Code::UnknownName,
            format!("the variable `{name}` is not set"),
            expression.span(),
        )
        .help("set it in the environment, or give it a value under `vars`"))
    }
}

/// `500` and `true` are a number and a boolean. `007` and `1.10` would not read back the same, and
/// stay text.
fn typed(text: String) -> Value {
    json::parse(&text)
        .ok()
        .filter(|value| (value.is_number() || value.is_boolean()) && json::to_text(value) == text)
        .unwrap_or(text.into())
}
