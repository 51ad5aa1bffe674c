//! Carries out a binding's `paginate`: it requests page after page, and joins their items.

use std::collections::HashSet;

use reqwest::{Request, Response, StatusCode, Url};
use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_plan::expression::{Expression, With};
use stipule_source::json;

use super::binding::{CursorPlace, Pagination};
use super::link::{MalformedLink, next_link};
use super::request::{Cursor, RequestTemplate};
use super::response::{Body, ResponseReader, head_of};
use super::sender::Sender;
use super::typos;
use crate::outcome::MAX_RESULT_BYTES;

/// Fetches the pages of one call.
pub(super) struct Paginator<'a> {
    pub pagination: &'a Pagination,
    pub template: RequestTemplate<'a>,
    pub sender: Sender<'a>,
    pub reader: ResponseReader<'a>,
}

struct Page {
    /// The status and the headers.
    head: Value,
    items: Vec<Value>,
    next: Option<NextPage>,
}

enum NextPage {
    Cursor(Value),
    Address(Url),
}

impl Paginator<'_> {
    /// Returns the call's result, which is made from the items of all pages.
    pub(super) async fn fetch_all(mut self) -> Result<Value, CallError> {
        let mut request = self.template.render(None).await?;
        let mut requested = HashSet::from([fingerprint(&request)]);
        let mut items = Vec::new();
        let mut total_bytes = 0;

        for number in 1..=self.pagination.max_pages {
            let on_page = |error| add_page_number(error, number);
            let response = self.sender.send(request).await.map_err(on_page)?;
            let page = self.read_page(response, number).await.map_err(on_page)?;

            total_bytes += json_size(&page.items);
            if total_bytes > MAX_RESULT_BYTES {
                return Err(Unknown(format!(
                    "the first {number} pages together are larger than {} MiB; request less data, \
                     or select less with `items`",
                    MAX_RESULT_BYTES >> 20
                )));
            }
            items.extend(page.items);

            let Some(next) = page.next else {
                return self.result(page.head, items);
            };
            request = self.next_request(next).await.map_err(on_page)?;
            if !requested.insert(fingerprint(&request)) {
                return Err(Unknown(format!(
                    "page {number} repeats an earlier cursor or link, so the pages would never \
                     end; check `next` and `param` in its `paginate`"
                )));
            }
        }

        Err(Unknown(format!(
            "there are still more pages after {}, the limit set by `max_pages`; request less \
             data, or raise `max_pages`",
            self.pagination.max_pages
        )))
    }

    /// Returns the items, or the binding's `result` for a response that has them as its body.
    fn result(&self, last_head: Value, items: Vec<Value>) -> Result<Value, CallError> {
        match &self.template.binding.result {
            Some(result) => self.reader.evaluate_result(result, last_head, items.into()),
            None => Ok(items.into()),
        }
    }

    async fn read_page(&self, response: Response, number: u32) -> Result<Page, CallError> {
        let url = response.url().clone();
        let status = response.status();
        let link = next_link(response.headers());
        let head = head_of(&response);

        let body = self.reader.read_body(response).await?;
        self.check_is_page(number, status, &body)?;

        let mut scope = json!({"response": head});
        scope["response"]["body"] = body.value;

        // The way to the next page may hold a secret, which it needs, so only the items are read
        // from a redacted response.
        let next = match &self.pagination.next {
            Some(expression) => self.evaluate_next(expression, &scope)?,
            None => link.map_err(malformed_link)?.into(),
        };
        let next = self.parse_next(next, &url)?;
        scope["response"] = self.reader.redactor.redact_value(scope["response"].take());

        // An expression that has led to a second page is spelled right.
        if number == 1
            && next.is_none()
            && let Some(expression) = &self.pagination.next
            && let Some(typo) = typos::find(expression.text(), &scope["response"])
        {
            return Err(Unknown(format!("`paginate.next` {typo}")));
        }

        let items = self.extract_items(scope)?;
        Ok(Page { head, items, next })
    }

    /// Rejects a successful response that would end the list early if it were taken for an empty
    /// page.
    fn check_is_page(&self, number: u32, status: StatusCode, body: &Body) -> Result<(), CallError> {
        if status == StatusCode::ACCEPTED {
            let message = format!("the server answered {status}, so the page is not ready");
            return Err(Unknown(message));
        }

        // Go writes an empty list as `null`, but an object around the list is never null.
        let is_missing = body.is_empty || (body.value.is_null() && self.pagination.items.is_some());
        if is_missing && number > 1 && status != StatusCode::NO_CONTENT {
            return Err(Unknown(format!(
                "the server answered {status} with no body, although the previous page pointed to \
                 this page"
            )));
        }
        Ok(())
    }

    fn evaluate_next(&self, next: &Expression, scope: &Value) -> Result<Value, CallError> {
        let args = self.template.args;
        if let Ok(value) = next.evaluate(&With(scope, "args", args)) {
            return Ok(value);
        }

        // An error quotes the start of a value, so it is made again from a response that has no
        // secrets.
        let redacted = self.reader.redactor.redact_value(scope.clone());
        match next.evaluate(&With(&redacted, "args", args)) {
            Err(error) => Err(Unknown(format!("`paginate.next` failed: {error}"))),
            Ok(_) => Err(Unknown("`paginate.next` failed".to_owned())),
        }
    }

    /// Reads the value of `next`, or the target of the `Link`. Returns `None` after the last page.
    fn parse_next(&self, next: Value, current: &Url) -> Result<Option<NextPage>, CallError> {
        if next.is_null() || next == false || next == "" {
            return Ok(None);
        }
        if self.pagination.param.is_none() {
            let url = self.parse_address(&next, current)?;
            return Ok(Some(NextPage::Address(url)));
        }

        let is_scalar = next.is_string() || next.is_number();
        if !is_scalar && self.pagination.cursor_place == CursorPlace::Query {
            let message = format!(
                "`paginate.next` returned {}, not a cursor",
                json::kind(&next)
            );
            return Err(Unknown(message));
        }
        Ok(Some(NextPage::Cursor(next)))
    }

    fn parse_address(&self, next: &Value, current: &Url) -> Result<Url, CallError> {
        let is_from_link = self.pagination.next.is_none();

        // Any word is a relative address, so a cursor would be taken for one.
        if let Some(text) = next.as_str()
            && (is_from_link || text.contains(['/', '?']))
            && let Ok(url) = current.join(text)
        {
            return Ok(url);
        }

        let message = if is_from_link {
            "the `Link` header for the next page is not a valid URL"
        } else {
            "`paginate.next` did not return a URL; if it returns a cursor, set `paginate.param`"
        };
        Err(Unknown(message.to_owned()))
    }

    fn extract_items(&self, mut scope: Value) -> Result<Vec<Value>, CallError> {
        if scope["response"]["body"].is_null() {
            return Ok(Vec::new());
        }
        let Some(expression) = &self.pagination.items else {
            return body_as_list(scope["response"]["body"].take());
        };

        let items = expression
            .evaluate(&With(&scope, "args", self.template.args))
            .map_err(|error| Unknown(format!("`paginate.items` failed: {error}")))?;
        match items {
            Value::Array(items) => Ok(items),
            // A misspelt name must not pass for an empty list.
            Value::Null => Err(Unknown(format!(
                "`paginate.items` found nothing in {}; if the service omits empty lists, add `| \
                 default([])`",
                json::brief(&scope["response"]["body"])
            ))),
            other => Err(Unknown(format!(
                "`paginate.items` returned {}, not a list",
                json::kind(&other)
            ))),
        }
    }

    async fn next_request(&self, next: NextPage) -> Result<Request, CallError> {
        let url = match next {
            NextPage::Address(url) => url,
            NextPage::Cursor(value) => {
                let cursor = Cursor {
                    name: self.pagination.param.as_deref().unwrap_or_default(),
                    place: self.pagination.cursor_place,
                    value,
                };
                return self.template.render(Some(&cursor)).await;
            }
        };

        let mut request = self.template.render(None).await?;
        if url.origin() != request.url().origin() {
            return Err(NotApplied(format!(
                "the link to the next page points to {}, which has another host, port or scheme \
                 than `url`; the link is not followed, because that would send the request's \
                 credentials there",
                url.origin().ascii_serialization()
            )));
        }
        *request.url_mut() = url;
        Ok(request)
    }
}

fn body_as_list(body: Value) -> Result<Vec<Value>, CallError> {
    match body {
        Value::Array(items) => Ok(items),
        other => Err(Unknown(format!(
            "the body is {}, not a list; say where the list is, as in `items: response.body.data`",
            json::kind(&other)
        ))),
    }
}

/// Returns how many bytes these items take in a JSON list, with their commas.
fn json_size(items: &[Value]) -> usize {
    items.iter().map(|item| item.to_string().len() + 1).sum()
}

fn malformed_link(_: MalformedLink) -> CallError {
    let message = "the `Link` header for the next page does not have the form `<address>; \
                   rel=next`; read the address from `response.headers.link` with `paginate.next`";
    Unknown(message.to_owned())
}

/// Identifies the page that a request asks for.
fn fingerprint(request: &Request) -> Digest {
    let body = request.body().and_then(reqwest::Body::as_bytes);
    let body = String::from_utf8_lossy(body.unwrap_or_default());
    Digest::of(&json!([request.url().as_str(), body]))
}

fn add_page_number(error: CallError, number: u32) -> CallError {
    match error {
        NotApplied(cause) => NotApplied(format!("on page {number}, {cause}")),
        Unknown(cause) => Unknown(format!("on page {number}, {cause}")),
        other => other,
    }
}
