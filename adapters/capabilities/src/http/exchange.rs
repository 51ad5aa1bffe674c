//! Getting a successful answer to one request, through new tokens, waits and redirects.

use reqwest::header::AUTHORIZATION;
use reqwest::{Request, Response, StatusCode};
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_models::root_cause;

use super::answer::Answer;
use super::{Http, challenge, error_text, redirect};
use crate::Auth;
use crate::outcome::failure;
use crate::patience::{Patience, retry_after, unmet_wait};

const MOST_REDIRECTS: usize = 5;

impl Http {
    pub(super) async fn exchange(
        &self,
        mut request: Request,
        patience: &mut Patience,
    ) -> Result<Answer, CallError> {
        let mut auth = self.request.auth.as_ref();

        for _ in 0..=MOST_REDIRECTS {
            let response = self.send_patiently(&request, auth, patience).await?;
            if response.status().is_success() {
                patience.note_progress();
                return Ok(Answer(response));
            }
            if self.options.contract.writes() || !redirect::is_redirect(&response) {
                return Err(self.explain(response, auth, patience).await);
            }

            let origin = request.url().origin();
            request = redirect::follow(request, &response, self.environment.redactor()).map_err(
                |cause| {
                    NotApplied(format!(
                        "the server answered {}, but {cause}",
                        response.status()
                    ))
                },
            )?;

            // Credentials stay behind for good, or the other host could aim them at any address of
            // the first.
            if request.url().origin() != origin {
                auth = None;
            }
        }
        Err(NotApplied(format!(
            "the server redirected it more than {MOST_REDIRECTS} times"
        )))
    }

    /// Sends a request, and sends it again after a 401 or a `Retry-After` if that is safe.
    async fn send_patiently(
        &self,
        request: &Request,
        auth: Option<&Auth>,
        patience: &mut Patience,
    ) -> Result<Response, CallError> {
        let mut has_renewed = false;
        loop {
            let credential = match auth {
                Some(auth) => Some(auth.header(&self.environment, patience).await?),
                None => None,
            };
            let mut copy = request
                .try_clone()
                .ok_or_else(|| NotApplied("its request cannot be copied".to_owned()))?;
            if let Some(credential) = &credential {
                copy.headers_mut().insert(AUTHORIZATION, credential.clone());
            }

            let response = self.send(copy).await?;
            let status = response.status();

            if status == StatusCode::UNAUTHORIZED
                && !has_renewed
                && let (Some(auth), Some(credential)) = (auth, &credential)
                && auth.discard(credential, &self.environment)
            {
                has_renewed = true;
                continue;
            }

            let pause = retry_after(response.headers());
            if !self
                .options
                .wait_to_resend(
                    status,
                    self.options.harmless.covers(status),
                    pause,
                    patience,
                )
                .await
            {
                return Ok(response);
            }
        }
    }

    async fn send(&self, request: Request) -> Result<Response, CallError> {
        let client = self.clients.for_url(request.url())?;
        client.execute(request).await.map_err(|error| {
            let was_sent = !error.is_connect() && !error.is_builder();
            let cause = root_cause(&error.without_url());
            if was_sent {
                Unknown(format!("the connection was lost: {cause}"))
            } else {
                NotApplied(format!("the server cannot be reached: {cause}"))
            }
        })
    }

    async fn explain(
        &self,
        response: Response,
        auth: Option<&Auth>,
        patience: &Patience,
    ) -> CallError {
        let status = response.status();
        let is_harmless = self.options.harmless.covers(status);

        let advice = match auth {
            Some(auth) if status == StatusCode::UNAUTHORIZED => format!("; {}", auth.advice()),
            _ if is_harmless || !self.options.contract.writes() => {
                why_not_resent(&response, patience)
            }
            _ => String::new(),
        };
        let reason = challenge::reason(response.headers()).unwrap_or_default();
        let body = error_text(response).await;

        let mut words = self.environment.quote_after_colon(&body);
        if !words.contains(&reason) {
            words = self.environment.quote_after_colon(&reason) + &words;
        }
        failure(
            is_harmless,
            format!("the server answered {status}{words}{advice}"),
        )
    }
}

/// Returns the end of the message for a failure that would have been safe to send again.
fn why_not_resent(response: &Response, patience: &Patience) -> String {
    if response.status().is_redirection() {
        return String::new();
    }
    match retry_after(response.headers()) {
        Some(pause) if pause < patience.time_left() => {
            "; it still asks for a wait, and the request has been sent again as often as a call allows".to_owned()
        }
        pause => unmet_wait(pause),
    }
}
