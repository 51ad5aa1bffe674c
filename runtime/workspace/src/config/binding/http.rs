//! Reads an `http` binding.

use stipule_capabilities::{Charset, CursorPlace, HttpBinding, Pagination, check_map_body};
use stipule_plan::expression::{Expression, Formula};
use stipule_plan::policy::Contract;
use stipule_source::yaml::{Fields, Kind, Node, Read};
use stipule_source::{Code, Diagnostic};

use super::headers::find_header;
use super::{Binding, BindingReader, auth, placeholders};

const DEFAULT_MAX_PAGES: u32 = 100;
const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"];
const CURSOR_PLACES: &[(&str, CursorPlace)] =
    &[("query", CursorPlace::Query), ("body", CursorPlace::Body)];
/// A text with one of these in it reads the response.
const RESPONSE_PATHS: [&str; 4] = [
    "response.body",
    "response.headers",
    "response.status",
    "response[",
];

impl BindingReader<'_> {
    /// Reads the value of a capability's `http` key.
    pub(super) fn read_http(
        &self,
        fields: &mut Fields<'_>,
        contract: &Contract,
    ) -> Option<Binding> {
        let binding = fields.node();

        let default_method = if contract.writes() { "POST" } else { "GET" };
        let method = fields
            .optional("method", read_method)
            .unwrap_or(default_method);
        let query = self.read_text_map(fields, "query", placeholders::check_field);
        let headers = self.read_text_map(fields, "headers", placeholders::check_field);
        let body = fields
            .get("body")
            .map(|node| Formula::read(node, self.report));
        let auth = auth::read(fields);
        let pagination = fields
            .get("paginate")
            .and_then(|node| self.read_paging(node, contract));
        let result = fields.optional("result", |node| self.read_result(node));
        let charset = fields.optional("charset", read_charset);
        let url = fields.required("url", |node| {
            placeholders::check_field(node, self.report);
            Expression::embedded(node.excerpt()?)
        });

        self.check_names_under(binding, &["url", "query", "headers", "body"], contract);
        if let Some(auth) = binding.get("auth") {
            // One token serves many calls, so it must not depend on an argument.
            self.check_secret_names(auth);
        }

        let request = HttpBinding {
            method,
            url: url?,
            query,
            headers,
            body,
            auth,
            pagination,
            result,
            charset,
        };
        for expression in request.response_expressions() {
            contract.check_response_names(expression, self.report);
            self.report.keep(check_header_case(expression));
        }
        self.report.keep(check_body(&request, binding));
        Some(Binding::Http(Box::new(request)))
    }

    /// Reads one expression, or a map or list with expressions in it.
    fn read_result(&self, node: &Node) -> Read<Formula> {
        if matches!(node.kind, Kind::Map(_) | Kind::List(_)) {
            self.check_result_entries(node);
            return Ok(Formula::read(node, self.report));
        }
        read_bare_expression(node).map(Formula::from)
    }

    /// Reports the entries that lack their `${{ }}`. A `result` that is one expression needs
    /// none, so they are easily forgotten in a map or list.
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

    fn read_paging(&self, node: &Node, contract: &Contract) -> Option<Pagination> {
        if contract.writes() {
            let error = node.invalid(
                "a write cannot have `paginate`, because each page would repeat the write",
            );
            let help = "for a search that uses POST, write `risk: read_only` and `method: POST`";
            self.report.add(error.help(help));
        }

        Fields::read(node, "`paginate`", self.report, |fields| {
            Some(self.read_paging_fields(fields))
        })
    }

    fn read_paging_fields(&self, fields: &mut Fields<'_>) -> Pagination {
        let items = fields.optional("items", read_bare_expression);
        let next = fields.optional("next", read_bare_expression);
        let param = fields.optional("param", Node::string);
        let place = fields.optional("in", |node| node.word("place", CURSOR_PLACES));
        let max_pages = fields.optional("max_pages", |node| self.variables.fill(node)?.positive());

        check_cursor_key(fields, "param", "next");
        check_cursor_key(fields, "in", "param");

        Pagination {
            items,
            next,
            param,
            cursor_place: place.unwrap_or(CursorPlace::Query),
            max_pages: max_pages.unwrap_or(DEFAULT_MAX_PAGES),
        }
    }
}

/// Reports a `key` of `paginate` that is given without the key that it depends on.
fn check_cursor_key(fields: &mut Fields<'_>, key: &'static str, dependency: &'static str) {
    let value = fields.get(key);
    let has_dependency = fields.get(dependency).is_some();

    if let Some(value) = value
        && !has_dependency
    {
        let message = format!("`{key}` needs `{dependency}`");
        let error = Diagnostic::error(Code::MissingKey, message, &value.span);
        let help = "for a cursor, write `next: response.body.cursor, param: cursor`";
        fields.report().add(error.help(help));
    }
}

fn read_method(node: &Node) -> Read<&'static str> {
    let choices = METHODS.map(|method| (method, method));
    node.word("method", &choices)
}

fn read_bare_expression(node: &Node) -> Read<Expression> {
    Expression::bare(node.excerpt()?)
}

fn read_charset(node: &Node) -> Read<Charset> {
    Charset::named(node.text()?)
        .ok_or_else(|| node.expected("a charset, such as `iso-8859-1` or `shift_jis`"))
}

/// Rejects a body that no call could encode, or that is missing where a cursor is to go.
fn check_body(request: &HttpBinding, binding: &Node) -> Read<()> {
    if let Some(pagination) = &request.pagination
        && pagination.cursor_place == CursorPlace::Body
        && !request.has_body()
    {
        let message = format!("this {} has no body to send the cursor in", request.method);
        let error = binding.nearest("/paginate/in").invalid(message);
        return Err(error.help("add `method: POST`, or remove `in`"));
    }

    let content_type = find_header(binding, "content-type")
        .map(|entry| &entry.value)
        .filter(|node| !node.is_null());
    let media_type = match content_type.map(Node::text) {
        None => "application/json",
        Some(Ok(text)) if !text.contains("${{") => text,
        // The media type is not known until the call.
        Some(_) => return Ok(()),
    };

    let has_map_body = binding.get("body").is_some_and(|body| body.map().is_ok());
    if has_map_body || request.sends_arguments_as_body() {
        let place = content_type.unwrap_or(binding);
        check_map_body(media_type).map_err(|cause| place.invalid(cause))
    } else {
        let place = binding.nearest("/body");
        request
            .check_text_body(media_type)
            .map_err(|cause| place.invalid(cause))
    }
}

/// Returns whether a text without `${{ }}` was surely meant as an expression.
fn is_bare_expression(text: &str) -> bool {
    if text.contains("${{") {
        return false;
    }
    let reads_arguments = text.starts_with("args.") || text.starts_with("args[");
    let reads_response = RESPONSE_PATHS.iter().any(|path| text.contains(path));
    reads_arguments || reads_response
}

/// Rejects a response header that is named with capitals. Headers are keyed in lower case, so any
/// other spelling would silently give null.
fn check_header_case(expression: &Expression) -> Read<()> {
    for rest in expression.text().split("response.headers").skip(1) {
        let rest = rest.trim_start_matches(['.', '[', '\'', '"']);
        let end = rest
            .find(|character: char| !character.is_alphanumeric() && character != '-')
            .unwrap_or(rest.len());
        let name = &rest[..end];

        if name.contains(char::is_uppercase) {
            let message = "response header names are lowercase";
            let error = Diagnostic::error(Code::UnknownProperty, message, expression.span());
            let help = format!("write `response.headers['{}']`", name.to_lowercase());
            return Err(error.help(help));
        }
    }
    Ok(())
}
