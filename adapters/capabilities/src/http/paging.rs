//! A binding's `paginate`: asking for page after page, and joining their items.

use std::collections::HashSet;

use reqwest::{Request, StatusCode, Url};
use serde_json::{Value, json};
use stipule_contracts::{Digest, json};
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::Envelope;
use stipule_plan::expression::{Expression, With};

use super::answer::Body;
use super::link::{MalformedLink, next_link};
use super::{Http, misspelling};
use crate::MAX_RESULT_BYTES;
use crate::patience::Patience;

#[derive(Clone, Debug)]
pub struct Paging {
    /// Without it, the body is the list.
    pub items: Option<Expression>,
    /// It gives a cursor if there is a `param`, and otherwise an address. Without it, the `Link`
    /// header is followed.
    pub next: Option<Expression>,
    pub param: Option<String>,
    pub place: CursorPlace,
    pub max_pages: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CursorPlace {
    Query,
    Body,
}

pub(super) struct Cursor<'a> {
    pub name: &'a str,
    pub place: CursorPlace,
    pub value: Value,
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

impl Http {
    pub(super) async fn call_pages(
        &self,
        paging: &Paging,
        args: &Value,
        envelope: Envelope<'_>,
        patience: &mut Patience,
    ) -> Result<Value, CallError> {
        let mut request = self.build_request(args, envelope, None)?;
        let mut requested = HashSet::from([fingerprint(&request)]);
        let mut items = Vec::new();
        let mut size = 0;

        for number in 1..=paging.max_pages {
            let page = self
                .page(paging, number, request, args, patience)
                .await
                .map_err(|error| on_page(number, error))?;

            size += page
                .items
                .iter()
                .map(|item| item.to_string().len() + 1)
                .sum::<usize>();
            if size > MAX_RESULT_BYTES {
                return Err(Unknown(format!(
                    "its first {number} pages are together larger than {} MiB; ask for less, or keep less in `items`",
                    MAX_RESULT_BYTES >> 20
                )));
            }
            items.extend(page.items);

            let Some(next) = page.next else {
                return match &self.request.result {
                    Some(result) => self.shape(result, page.head, items.into(), args),
                    None => Ok(items.into()),
                };
            };
            request = self
                .next_request(paging, next, args, envelope)
                .map_err(|error| on_page(number, error))?;
            if !requested.insert(fingerprint(&request)) {
                return Err(Unknown(format!(
                    "page {number} repeats an earlier cursor or link, so the pages would never end; \
                     check `next` and `param` in its `paginate`"
                )));
            }
        }

        Err(Unknown(format!(
            "there are still more pages after {}, which is its `max_pages`; ask for less, or raise `max_pages`",
            paging.max_pages
        )))
    }

    async fn page(
        &self,
        paging: &Paging,
        number: u32,
        request: Request,
        args: &Value,
        patience: &mut Patience,
    ) -> Result<Page, CallError> {
        let answer = self.exchange(request, patience).await?;
        let address = answer.url().clone();
        let link = next_link(answer.headers());
        let head = answer.head();

        let status = answer.0.status();
        let body = self.read_answer(answer).await?;
        paging.check_is_page(number, status, &body)?;

        let mut names = json!({"response": head});
        names["response"]["body"] = body.value;

        // The way to the next page may hold a secret, which it needs, so only the items are read
        // from a redacted answer.
        let next = match &paging.next {
            Some(next) => next
                .evaluate(&With(&names, "args", args))
                .map_err(|_| self.next_failure(next, &names, args))?,
            None => link.map_err(malformed_link)?.into(),
        };
        names["response"] = self
            .environment
            .redactor()
            .redact_value(names["response"].take());

        let next = paging.next_page(next, &address)?;

        // An expression that has led to a second page is spelled right.
        if number == 1
            && next.is_none()
            && let Some(expression) = &paging.next
            && let Some(mistake) = misspelling::find(expression.text(), &names["response"])
        {
            return Err(Unknown(format!("`paginate.next` {mistake}")));
        }
        Ok(Page {
            head,
            items: paging.items_of(names, args)?,
            next,
        })
    }

    /// An error quotes the start of a value, so it is made again from an answer that has no
    /// secrets.
    fn next_failure(&self, next: &Expression, names: &Value, args: &Value) -> CallError {
        let redacted = self.environment.redactor().redact_value(names.clone());
        match next.evaluate(&With(&redacted, "args", args)) {
            Err(error) => Unknown(format!("`paginate.next` fails: {error}")),
            Ok(_) => Unknown("`paginate.next` fails".to_owned()),
        }
    }

    fn next_request(
        &self,
        paging: &Paging,
        next: NextPage,
        args: &Value,
        envelope: Envelope<'_>,
    ) -> Result<Request, CallError> {
        match next {
            NextPage::Cursor(value) => {
                let cursor = Cursor {
                    name: paging.param.as_deref().unwrap_or_default(),
                    place: paging.place,
                    value,
                };
                self.build_request(args, envelope, Some(&cursor))
            }
            NextPage::Address(address) => {
                let mut request = self.build_request(args, envelope, None)?;
                if address.origin() != request.url().origin() {
                    return Err(NotApplied(format!(
                        "its link to the next page leads to {}, which is another host, port or scheme than its `url` has; \
                         the link is not followed, since the request's credentials would go along",
                        address.origin().ascii_serialization()
                    )));
                }
                *request.url_mut() = address;
                Ok(request)
            }
        }
    }
}

impl Paging {
    /// Refuses a successful answer that would end the list early if it were taken for an empty
    /// page.
    fn check_is_page(&self, number: u32, status: StatusCode, body: &Body) -> Result<(), CallError> {
        if status == StatusCode::ACCEPTED {
            return Err(Unknown(format!(
                "the server answered {status}, so the page is not ready"
            )));
        }

        // Go writes an empty list as `null`, but an object around the list is never null.
        let is_missing = body.is_empty || (body.value.is_null() && self.items.is_some());
        if is_missing && number > 1 && status != StatusCode::NO_CONTENT {
            return Err(Unknown(format!(
                "the server answered {status} with no body, although the page before promised more"
            )));
        }
        Ok(())
    }

    fn items_of(&self, mut names: Value, args: &Value) -> Result<Vec<Value>, CallError> {
        if names["response"]["body"].is_null() {
            return Ok(Vec::new());
        }

        let items = match &self.items {
            Some(items) => items
                .evaluate(&With(&names, "args", args))
                .map_err(|error| Unknown(format!("`paginate.items` fails: {error}")))?,
            None => names["response"]["body"].take(),
        };
        match items {
            Value::Array(items) => Ok(items),
            other if self.items.is_none() => Err(Unknown(format!(
                "the body is {}, not a list; say where the list is, as in `items: response.body.data`",
                json::kind(&other)
            ))),
            // A misspelt name must not pass for an empty list.
            Value::Null => Err(Unknown(format!(
                "`paginate.items` finds nothing in {}; if the service leaves an empty list out, add `| default([])`",
                json::brief(&names["response"]["body"])
            ))),
            other => Err(Unknown(format!(
                "`paginate.items` gives {}, not a list",
                json::kind(&other)
            ))),
        }
    }

    fn next_page(&self, next: Value, current: &Url) -> Result<Option<NextPage>, CallError> {
        if next.is_null() || next == false || next == "" {
            return Ok(None);
        }

        if self.param.is_some() {
            let is_plain = next.is_string() || next.is_number();
            if !is_plain && self.place == CursorPlace::Query {
                return Err(Unknown(format!(
                    "`paginate.next` gives {}, not a cursor",
                    json::kind(&next)
                )));
            }
            return Ok(Some(NextPage::Cursor(next)));
        }

        // Any word is a relative address, so a cursor would be taken for one.
        let is_address = |text: &&str| self.next.is_none() || text.contains(['/', '?']);
        match next
            .as_str()
            .filter(is_address)
            .and_then(|text| current.join(text).ok())
        {
            Some(address) => Ok(Some(NextPage::Address(address))),
            None if self.next.is_none() => Err(Unknown(
                "its `Link` to the next page is not an address".to_owned(),
            )),
            None => Err(Unknown(
                "`paginate.next` gives no address; if it gives a cursor, name its `param`"
                    .to_owned(),
            )),
        }
    }
}

fn malformed_link(_: MalformedLink) -> CallError {
    Unknown(
        "its `Link` to the next page is not written as `<address>; rel=next`; \
         read the address from `response.headers.link` with `paginate.next`"
            .to_owned(),
    )
}

fn fingerprint(request: &Request) -> Digest {
    let body = request
        .body()
        .and_then(reqwest::Body::as_bytes)
        .unwrap_or_default();
    Digest::of(&json!([
        request.url().as_str(),
        String::from_utf8_lossy(body)
    ]))
}

fn on_page(number: u32, error: CallError) -> CallError {
    match error {
        NotApplied(cause) => NotApplied(format!("on page {number}, {cause}")),
        Unknown(cause) => Unknown(format!("on page {number}, {cause}")),
        other => other,
    }
}
