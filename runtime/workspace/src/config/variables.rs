//! Resolves the `vars` of `stipule.yaml`, and finds the `vars` and `secrets` that a value reads.

use indexmap::IndexMap;
use serde_json::{Value, json};
use stipule_plan::expression::{Expression, Formula};
use stipule_source::yaml::{Entry, Kind, Node, Read};
use stipule_source::{Code, Diagnostic, Report, json};

/// Reads an environment variable. The value is trimmed, since a pasted key often ends in a
/// newline, and an empty value counts as unset.
pub(crate) fn from_environment(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    let value = value.trim();
    if value.is_empty() {
        return None;
    }
    Some(value.to_owned())
}

/// Returns the well-formed expressions in a node's strings. Malformed ones are reported where the
/// node is read.
pub(super) fn expressions(node: &Node) -> Vec<Expression> {
    let formula = Formula::read(node, &Report::default());
    formula.expressions().into_iter().cloned().collect()
}

/// Returns the name of each `ROOT.NAME` that a node reads, and whether it is required. It is
/// required unless it has a `default`.
pub(crate) fn members(node: &Node, root: &str) -> Vec<(String, bool)> {
    expressions(node)
        .iter()
        .flat_map(|expression| expression.members(root).unwrap_or_default())
        .collect()
}

/// The values of the `vars` that a file reads, as the scope `{"vars": {…}}`.
///
/// Each value comes from the environment, or else from the file's own `vars`.
pub(super) struct Variables(pub Value);

impl Variables {
    /// Resolves every variable that `document` reads. One that has no value is null.
    pub(super) fn resolve(document: &Node, report: &Report) -> Self {
        let defaults = report.keep(read_defaults(document)).unwrap_or_default();

        let mut all_expressions = expressions(document);
        all_expressions.extend(conditions(document));

        let mut values = json!({});
        for expression in all_expressions {
            // This reports a use of `secrets` that does not name one secret.
            report.keep(expression.members("secrets"));

            for (name, _) in report.keep(expression.members("vars")).unwrap_or_default() {
                values[&name] = resolve(&name, &defaults[&name]);
            }
        }
        Self(json!({"vars": values}))
    }

    /// Returns the node with its expressions replaced by their values. This is for the settings
    /// that are fixed before a run.
    pub(super) fn fill(&self, node: &Node) -> Read<Node> {
        let kind = match &node.kind {
            Kind::Text(text) if text.contains("${{") => return self.evaluate(node),
            Kind::List(items) => {
                let filled = items.iter().map(|item| self.fill(item));
                Kind::List(filled.collect::<Read<_>>()?)
            }
            Kind::Map(map) => {
                let mut filled = IndexMap::with_capacity(map.len());
                for (name, entry) in map.iter() {
                    let key = entry.key.clone();
                    let value = self.fill(&entry.value)?;
                    filled.insert(name.clone(), Entry { key, value });
                }
                Kind::Map(Box::new(filled))
            }
            other => other.clone(),
        };

        Ok(Node {
            kind,
            span: node.span.clone(),
        })
    }

    /// Fills in a map as [`Self::fill`] does, except for keys that are evaluated later.
    pub(super) fn fill_except(&self, node: &Node, deferred_keys: &[&str]) -> Read<Node> {
        let mut node = node.clone();
        if let Kind::Map(map) = &mut node.kind {
            for (key, entry) in map.iter_mut() {
                if !deferred_keys.contains(&key.as_str()) {
                    entry.value = self.fill(&entry.value)?;
                }
            }
        }
        Ok(node)
    }

    /// Rejects an expression that reads a variable without a value. In a `deny` rule, null would
    /// forbid nothing.
    pub(super) fn require(&self, expression: &Expression) -> Read<()> {
        for (name, is_required) in expression.members("vars").unwrap_or_default() {
            if is_required && self.0["vars"][&name].is_null() {
                let message = format!("the variable `{name}` is not set");
                let error = Diagnostic::error(Code::UnknownName, message, expression.span());
                let help = "set it in the environment, or give it a value under `vars`";
                return Err(error.help(help));
            }
        }
        Ok(())
    }

    /// Evaluates a text that has expressions in it.
    fn evaluate(&self, node: &Node) -> Read<Node> {
        let expression = Expression::embedded(node.excerpt()?)?;
        if let Some(error) = expression.unknown_names(&["vars"]).into_iter().next() {
            return Err(error);
        }
        self.require(&expression)?;

        match expression.evaluate(&self.0) {
            Ok(value) => Ok(Node::from_json(&value, &node.span)),
            Err(error) => Err(node.invalid(error.to_string())),
        }
    }
}

/// Reads the file's own `vars`. Returns null if it has none.
fn read_defaults(document: &Node) -> Read<Value> {
    match document.get("vars") {
        Some(vars) if !vars.is_null() => {
            vars.map()?;
            vars.to_lossless_json()
        }
        _ => Ok(Value::Null),
    }
}

/// Returns the well-formed `when` of each policy rule and each trigger. These need no `${{ }}`, so
/// [`expressions`] does not find them.
fn conditions(document: &Node) -> Vec<Expression> {
    let mut owners: Vec<&Node> = Vec::new();
    if let Some(Ok(rules)) = document.get("policy").map(Node::list) {
        owners.extend(rules);
    }
    if let Some(Ok(triggers)) = document.get("triggers").map(Node::map) {
        owners.extend(triggers.values().map(|entry| &entry.value));
    }

    let mut conditions = Vec::new();
    for owner in owners {
        if let Some(when) = owner.get("when")
            && let Ok(condition) = when.excerpt().and_then(Expression::bare)
        {
            conditions.push(condition);
        }
    }
    conditions
}

/// Returns the value of one variable: from the environment, or else its default.
fn resolve(name: &str, default: &Value) -> Value {
    match from_environment(name) {
        None => default.clone(),
        // Text stays text, or a `deny` that compares it with an id of digits would stop matching.
        Some(text) if default.is_string() => Value::String(text),
        Some(text) => parse_scalar(text),
    }
}

/// Reads `500` as a number and `true` as a boolean. `007` and `1.10` would not be written back the
/// same, so they stay text.
fn parse_scalar(text: String) -> Value {
    if let Ok(value) = json::parse(&text)
        && (value.is_number() || value.is_boolean())
        && json::to_text(&value) == text
    {
        return value;
    }
    Value::String(text)
}
