//! Turns a binding's `auth` into the `Authorization` header.

mod header;
pub(crate) mod oauth;

use reqwest::header::HeaderValue;
use serde_json::Value;
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_plan::expression::Formula;
use stipule_source::json;

use self::header::basic_header;
use self::oauth::ClientCredentials;
use crate::environment::BindingEnvironment;
use crate::transport::parse_http_url;
use crate::wait_budget::WaitBudget;

/// How a binding authenticates to its server.
#[derive(Clone, Debug)]
pub enum Auth {
    /// Each request has a user and a password.
    Basic {
        /// The user's name, which may not have a colon.
        user: Formula,
        /// The password. Without one, it is empty.
        password: Option<Formula>,
    },
    /// Each request has a bearer token, which is fetched and renewed as needed.
    OAuth(OAuthClient),
}

/// A client that gets its tokens by OAuth 2.0's client credentials grant.
#[derive(Clone, Debug)]
pub struct OAuthClient {
    /// The address at which tokens are requested.
    pub token_url: Formula,
    /// The client's id.
    pub client_id: Formula,
    /// The client's secret.
    pub client_secret: Formula,
    /// The further fields of a token request, such as `scope`.
    pub parameters: Vec<(&'static str, Formula)>,
}

impl Auth {
    /// Returns the value of the `Authorization` header. If this fails, the call has not been sent.
    pub(crate) async fn header(
        &self,
        environment: &BindingEnvironment,
        budget: &mut WaitBudget,
    ) -> Result<HeaderValue, CallError> {
        let header = match self {
            Self::Basic { user, password } => {
                let user = evaluate_text(user, environment)?;
                if user.contains(':') {
                    let message = "the `user` of Basic authentication cannot contain a colon";
                    return Err(NotApplied(message.to_owned()));
                }
                let password = match password {
                    Some(password) => evaluate_text(password, environment)?,
                    None => String::new(),
                };
                basic_header(&user, &password, environment.redactor())
            }
            Self::OAuth(client) => {
                let credentials = client.credentials(environment)?;
                let source = environment.token_sources().get(credentials);
                source.header(environment.redactor(), budget).await
            }
        };
        header.map_err(NotApplied)
    }

    /// Forgets the token in a header to which a server has answered 401. Returns whether the next
    /// header can be a different one.
    pub(crate) fn invalidate(
        &self,
        rejected: &HeaderValue,
        environment: &BindingEnvironment,
    ) -> bool {
        let Self::OAuth(client) = self else {
            return false;
        };
        let Ok(credentials) = client.credentials(environment) else {
            return false;
        };

        let source = environment.token_sources().get(credentials);
        source.invalidate(rejected);
        true
    }

    /// Returns advice for a 401 that a new token has not cured.
    pub(crate) fn advice(&self) -> &'static str {
        match self {
            Self::Basic { .. } => "check the `user` and `password` in its `auth`",
            Self::OAuth(_) => {
                "the server also refused a new token, so check that `token_url`, `scope` and \
                 `audience` in `auth` are right for this service"
            }
        }
    }
}

impl OAuthClient {
    fn credentials(
        &self,
        environment: &BindingEnvironment,
    ) -> Result<ClientCredentials, CallError> {
        let mut parameters = Vec::new();
        for (name, formula) in &self.parameters {
            let value = evaluate_text(formula, environment)?;
            if !value.is_empty() {
                parameters.push((*name, value));
            }
        }

        let token_url = evaluate_text(&self.token_url, environment)?;
        Ok(ClientCredentials {
            token_url: parse_http_url("token_url", &token_url)?,
            id: evaluate_text(&self.client_id, environment)?,
            secret: evaluate_text(&self.client_secret, environment)?,
            parameters,
        })
    }
}

/// Evaluates a setting. A list is joined with spaces, as OAuth writes several scopes.
fn evaluate_text(formula: &Formula, environment: &BindingEnvironment) -> Result<String, CallError> {
    match environment.evaluate(formula, &Value::Null)? {
        Value::Null => Ok(String::new()),
        Value::Array(items) => {
            let texts: Vec<_> = items.iter().map(json::to_text).collect();
            Ok(texts.join(" "))
        }
        value => Ok(json::to_text(&value).into_owned()),
    }
}
