//! Describes an `http` binding as the project writes it, with its expressions still to be
//! evaluated.

use std::collections::BTreeSet;

use stipule_plan::expression::{Expression, Form, Formula};

use super::body::BodyType;
use super::text_body;
use crate::auth::Auth;
use crate::text::Charset;

/// The settings of an `http` binding.
#[derive(Clone, Debug)]
pub struct HttpBinding {
    /// The method, in upper case.
    pub method: &'static str,
    /// The address. An argument may stand in its path or its query, but not before those.
    pub url: Expression,
    /// The map of parameters to add to the query.
    pub query: Option<Formula>,
    /// The map of headers.
    pub headers: Option<Formula>,
    /// The body. Without one, a POST, a PUT or a PATCH sends the call's arguments.
    pub body: Option<Formula>,
    /// How to authenticate, if `headers` does not.
    pub auth: Option<Auth>,
    /// How to follow a list over several pages.
    pub pagination: Option<Pagination>,
    /// The result, made from `response`. Without it, the result is the body.
    pub result: Option<Formula>,
    /// The charset of a response that names none.
    pub charset: Option<Charset>,
}

/// The settings in a binding's `paginate`.
#[derive(Clone, Debug)]
pub struct Pagination {
    /// The list on one page. Without it, the body is the list.
    pub items: Option<Expression>,
    /// The way to the next page: a cursor if there is a `param`, and otherwise an address. Without
    /// it, the `Link` header is followed.
    pub next: Option<Expression>,
    /// The name under which the cursor is sent.
    pub param: Option<String>,
    /// Where the cursor is sent.
    pub cursor_place: CursorPlace,
    /// A list with more pages than this fails the call.
    pub max_pages: u32,
}

/// The part of a request that carries the cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CursorPlace {
    /// The cursor is a parameter of the query.
    Query,
    /// The cursor is a field of the body.
    Body,
}

impl HttpBinding {
    /// Checks that a body which is written as text would arrive as it is meant under this
    /// `Content-Type`. The error says why it would not.
    pub fn check_text_body(&self, content_type: &str) -> Result<(), String> {
        if let Some(body) = &self.body
            && let Form::Expression(template) = &body.form
        {
            text_body::check(template, &BodyType::parse(content_type)?)?;
        }
        Ok(())
    }

    /// Returns whether a request has a body.
    pub fn has_body(&self) -> bool {
        self.body.is_some() || self.sends_arguments_as_body()
    }

    /// Returns whether the body is the call's arguments.
    pub fn sends_arguments_as_body(&self) -> bool {
        self.body.is_none() && matches!(self.method, "POST" | "PUT" | "PATCH")
    }

    /// Returns the expressions that make up the request.
    fn request_expressions(&self) -> Vec<&Expression> {
        let formulas = [&self.query, &self.headers, &self.body];

        let mut expressions = vec![&self.url];
        for formula in formulas.into_iter().flatten() {
            expressions.extend(formula.expressions());
        }
        expressions
    }

    /// Returns the expressions that read the response.
    pub fn response_expressions(&self) -> Vec<&Expression> {
        let mut expressions = Vec::new();
        if let Some(result) = &self.result {
            expressions.extend(result.expressions());
        }
        if let Some(pagination) = &self.pagination {
            if let Some(items) = &pagination.items {
                expressions.push(items);
            }
            if let Some(next) = &pagination.next {
                expressions.push(next);
            }
        }
        expressions
    }

    /// Returns the names of the arguments that the binding uses, or `None` if it uses them as a
    /// whole.
    pub fn used_arguments(&self, idempotency_key: Option<&Expression>) -> Option<BTreeSet<String>> {
        if self.sends_arguments_as_body() {
            return None;
        }

        let mut expressions = self.request_expressions();
        expressions.extend(self.response_expressions());
        if let Some(key) = idempotency_key {
            expressions.push(key);
        }

        let mut names = BTreeSet::new();
        for expression in expressions {
            for (name, _) in expression.members("args").ok()? {
                names.insert(name);
            }
        }
        Some(names)
    }
}
