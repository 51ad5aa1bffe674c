//! Reading an `http` binding.

use stipule_capabilities::{Charset, CursorPlace, HttpRequest, Paging, check_map_body};
use stipule_contracts::yaml::{Entry, Fields, Kind, Node, Read};
use stipule_contracts::{Code, Diagnostic};
use stipule_plan::expression::{Expression, Form, Formula};
use stipule_plan::policy::Contract;

use super::{Binding, Bindings, auth, placeholders};
use crate::config::variables::expressions;

const DEFAULT_MAX_PAGES: u32 = 100;

impl Bindings<'_> {
    pub(super) fn http(&self, fields: &mut Fields<'_>, contract: &Contract) -> Option<Binding> {
        let written = fields.node();
        let methods =
            ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"].map(|method| (method, method));
        let usual_method = if contract.writes() { "POST" } else { "GET" };
        let method = fields
            .optional("method", |node| node.word("method", &methods))
            .unwrap_or(usual_method);

        let query = self.map(fields, "query");
        let headers = self.map(fields, "headers");
        let body = fields
            .get("body")
            .map(|node| Formula::read(node, self.report));
        let auth = auth::read(fields);
        let paging = fields
            .get("paginate")
            .and_then(|node| self.paging(node, contract));
        let result = fields.get("result").and_then(|node| self.result(node));
        let charset = fields.optional("charset", charset);
        let url = fields.required("url", |node| {
            placeholders::check(node, self.report);
            Expression::embedded(node.excerpt()?)
        });
        self.check_request_names(written, contract);

        let request = HttpRequest {
            method,
            url: url?,
            query,
            headers,
            body,
            auth,
            paging,
            result,
            charset,
        };
        for expression in request.response_expressions() {
            contract.check_response_names(expression, self.report);
            self.report.keep(check_header_case(expression));
        }
        self.report.keep(check_body(&request, written));
        Some(Binding::Http(Box::new(request)))
    }

    fn check_request_names(&self, written: &Node, contract: &Contract) {
        let parts = ["url", "query", "headers", "body"]
            .iter()
            .filter_map(|key| written.get(key));
        for expression in parts.flat_map(expressions) {
            contract.check_names(&expression, &["secrets", "vars"], self.report);
        }
        if let Some(node) = written.get("auth") {
            auth::check_names(node, self.report);
        }
    }

    /// Reads one expression, or a map or list with expressions in it.
    fn result(&self, node: &Node) -> Option<Formula> {
        if matches!(node.kind, Kind::Map(_) | Kind::List(_)) {
            self.check_result_entries(node);
            return Some(Formula::read(node, self.report));
        }
        self.report.keep(bare_expression(node)).map(formula_of)
    }

    /// A `result` that is one expression needs no `${{ }}`, so they are easily forgotten in a map
    /// or list.
    fn check_result_entries(&self, node: &Node) {
        match &node.kind {
            Kind::Map(entries) => {
                for entry in entries.values() {
                    self.check_result_entries(&entry.value);
                }
            }
            Kind::List(items) => {
                for item in items.iter() {
                    self.check_result_entries(item);
                }
            }
            _ => {
                if let Ok(text) = node.text()
                    && is_bare_expression(text)
                {
                    let error =
                        node.invalid("in a map or list, this is plain text and not an expression");
                    self.report
                        .add(error.help(format!("write `\"${{{{ {text} }}}}\"`")));
                }
            }
        }
    }

    fn paging(&self, node: &Node, contract: &Contract) -> Option<Paging> {
        if contract.writes() {
            let error =
                node.invalid("a write cannot have `paginate`, since each page would send it again");
            self.report
                .add(error.help(
                    "a search that is sent by POST has `risk: read_only` and `method: POST`",
                ));
        }

        Fields::read(node, "`paginate`", self.report, |fields| {
            let places = [("query", CursorPlace::Query), ("body", CursorPlace::Body)];
            let paging = Paging {
                items: fields.optional("items", bare_expression),
                next: fields.optional("next", bare_expression),
                param: fields.optional("param", Node::string),
                place: fields
                    .optional("in", |node| node.word("place", &places))
                    .unwrap_or(CursorPlace::Query),
                max_pages: fields
                    .optional("max_pages", |node| self.variables.fill(node)?.positive())
                    .unwrap_or(DEFAULT_MAX_PAGES),
            };

            for (key, needed) in [("param", "next"), ("in", "param")] {
                if let (Some(value), None) = (fields.get(key), fields.get(needed)) {
                    let error = Diagnostic::error(
                        Code::MissingKey,
                        format!("`{key}` needs `{needed}`"),
                        &value.span,
                    );
                    self.report.add(
                        error.help(
                            "a cursor is written `next: response.body.cursor, param: cursor`",
                        ),
                    );
                }
            }
            Some(paging)
        })
    }
}

pub(super) fn formula_of(expression: Expression) -> Formula {
    Formula {
        span: expression.span().clone(),
        form: Form::Expression(Box::new(expression)),
    }
}

/// Finds a header in the `headers` of a binding or server, in any letter case.
pub(super) fn header<'a>(owner: &'a Node, name: &str) -> Option<&'a Entry> {
    let headers = owner.get("headers")?.map().ok()?;
    headers
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, entry)| entry)
}

fn bare_expression(node: &Node) -> Read<Expression> {
    Expression::bare(node.excerpt()?)
}

fn charset(node: &Node) -> Read<Charset> {
    Charset::named(node.text()?)
        .ok_or_else(|| node.expected("a charset, such as `iso-8859-1` or `shift_jis`"))
}

/// Reports a body that no call could encode, or that is missing where a cursor is to go.
fn check_body(request: &HttpRequest, written: &Node) -> Read<()> {
    let has_body = request.body.is_some() || request.sends_arguments_as_body();
    if !has_body
        && request
            .paging
            .as_ref()
            .is_some_and(|paging| paging.place == CursorPlace::Body)
    {
        let error = written.nearest("/paginate/in").invalid(format!(
            "this {} has no body for the cursor",
            request.method
        ));
        return Err(error.help("add `method: POST`, or leave `in` out"));
    }

    let content_type = header(written, "content-type")
        .map(|entry| &entry.value)
        .filter(|node| !node.is_null());
    let media_type = match content_type.map(Node::text) {
        None => "application/json",
        Some(Ok(text)) if !text.contains("${{") => text,
        Some(_) => return Ok(()),
    };

    let is_map = request.sends_arguments_as_body()
        || written.get("body").is_some_and(|body| body.map().is_ok());
    if is_map {
        return check_map_body(media_type)
            .map_err(|cause| content_type.unwrap_or(written).invalid(cause));
    }
    request
        .check_text_body(media_type)
        .map_err(|cause| written.nearest("/body").invalid(cause))
}

/// Says whether a text without `${{ }}` was surely meant as an expression.
fn is_bare_expression(text: &str) -> bool {
    let reads_response = [
        "response.body",
        "response.headers",
        "response.status",
        "response[",
    ];
    if text.contains("${{") {
        return false;
    }
    text.starts_with("args.")
        || text.starts_with("args[")
        || reads_response.iter().any(|start| text.contains(start))
}

/// Headers are keyed in lower case, so any other spelling would give null without a word.
fn check_header_case(expression: &Expression) -> Read<()> {
    for rest in expression.text().split("response.headers").skip(1) {
        let name = rest.trim_start_matches(['.', '[', '\'', '"']);
        let name = name
            .split(|character: char| !character.is_alphanumeric() && character != '-')
            .next()
            .unwrap_or(name);

        if name.contains(char::is_uppercase) {
            let error = Diagnostic::error(
                Code::UnknownProperty,
                "the names of headers are in lower case",
                expression.span(),
            );
            return Err(error.help(format!(
                "write `response.headers['{}']`",
                name.to_lowercase()
            )));
        }
    }
    Ok(())
}
