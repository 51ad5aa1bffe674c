//! Gets a successful response to one request, through new tokens, waits and redirects.

use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Request, Response, StatusCode};
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_support::http;

use super::{challenge, redirect};
use crate::auth::Auth;
use crate::environment::BindingEnvironment;
use crate::options::CallOptions;
use crate::quote::quote_after_colon;
use crate::transport::{ClientPool, read_error_text};
use crate::wait_budget::{WaitBudget, describe_skipped_wait};

const MAX_REDIRECTS: usize = 5;

/// Sends the requests of one call.
pub(super) struct Sender<'a> {
    pub auth: Option<&'a Auth>,
    pub options: &'a CallOptions,
    pub environment: &'a BindingEnvironment,
    pub clients: &'a ClientPool,
    pub budget: WaitBudget,
}

impl Sender<'_> {
    /// Returns a response with a 2xx status, whose body has not been read. Only a read follows
    /// redirects.
    pub(super) async fn send(&mut self, mut request: Request) -> Result<Response, CallError> {
        let mut auth = self.auth;

        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_with_retries(&request, auth).await?;
            let status = response.status();
            if status.is_success() {
                self.budget.reset_wait_count();
                return Ok(response);
            }
            if self.options.contract.writes() || !redirect::is_redirect(&response) {
                return Err(self.explain_failure(response, auth).await);
            }

            let origin = request.url().origin();
            request = redirect::follow(request, &response, self.environment.redactor()).map_err(
                |cause| NotApplied(format!("the server answered {status}, but {cause}")),
            )?;

            // Credentials stay behind for good, or the other host could aim them at any address of
            // the first.
            if request.url().origin() != origin {
                auth = None;
            }
        }

        let message = format!("the server redirected it more than {MAX_REDIRECTS} times");
        Err(NotApplied(message))
    }

    /// Sends a request, and sends it again after a 401 or a `Retry-After` if that is safe.
    async fn send_with_retries(
        &mut self,
        request: &Request,
        auth: Option<&Auth>,
    ) -> Result<Response, CallError> {
        let mut has_renewed_token = false;
        loop {
            let credential = match auth {
                Some(auth) => Some(auth.header(self.environment, &mut self.budget).await?),
                None => None,
            };
            let response = self.send_once(request, credential.clone()).await?;
            let status = response.status();

            if status == StatusCode::UNAUTHORIZED
                && !has_renewed_token
                && let Some(auth) = auth
                && let Some(credential) = &credential
                && auth.invalidate(credential, self.environment)
            {
                has_renewed_token = true;
                continue;
            }

            let is_harmless = self.options.harmless.covers(status);
            let delay = http::retry_after(response.headers());
            let should_resend = self
                .options
                .wait_to_resend(status, is_harmless, delay, &mut self.budget)
                .await;
            if !should_resend {
                return Ok(response);
            }
        }
    }

    async fn send_once(
        &self,
        request: &Request,
        credential: Option<HeaderValue>,
    ) -> Result<Response, CallError> {
        let Some(mut request) = request.try_clone() else {
            return Err(NotApplied("its request cannot be copied".to_owned()));
        };
        if let Some(credential) = credential {
            request.headers_mut().insert(AUTHORIZATION, credential);
        }

        let client = self.clients.get(request.url()).await?;
        http::execute(&client, request)
            .await
            .map_err(transport_error)
    }

    async fn explain_failure(&self, response: Response, auth: Option<&Auth>) -> CallError {
        let status = response.status();
        let is_harmless = self.options.harmless.covers(status);

        let advice = if let Some(auth) = auth
            && status == StatusCode::UNAUTHORIZED
        {
            format!("; {}", auth.advice())
        } else if is_harmless || !self.options.contract.writes() {
            self.why_not_resent(&response)
        } else {
            String::new()
        };

        let redactor = self.environment.redactor();
        let reason = challenge::reason(response.headers()).unwrap_or_default();
        let mut detail = quote_after_colon(&read_error_text(response).await, redactor);
        if !detail.contains(&reason) {
            detail.insert_str(0, &quote_after_colon(&reason, redactor));
        }

        let message = format!("the server answered {status}{detail}{advice}");
        if is_harmless {
            NotApplied(message)
        } else {
            Unknown(message)
        }
    }

    /// Returns the end of the message for a failure that would have been safe to send again.
    fn why_not_resent(&self, response: &Response) -> String {
        if response.status().is_redirection() {
            return String::new();
        }

        let delay = http::retry_after(response.headers());
        if delay.is_some_and(|delay| delay < self.budget.time_left()) {
            let reason =
                "; the server still asks to wait, and the call has used all of its retries";
            return reason.to_owned();
        }
        describe_skipped_wait(delay)
    }
}

fn transport_error(error: reqwest::Error) -> CallError {
    let may_have_been_sent = http::may_have_been_sent(&error);
    let cause = http::describe_error(error);
    if may_have_been_sent {
        Unknown(format!("the connection was lost: {cause}"))
    } else {
        NotApplied(format!("the server cannot be reached: {cause}"))
    }
}
