//! A binding's `auth`: what goes into the `Authorization` header.

mod oauth;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::HeaderValue;
use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_plan::expression::Formula;

use self::oauth::ClientCredentials;
pub(crate) use self::oauth::TokenSources;
use crate::Environment;
use crate::http::web_address;
use crate::patience::Patience;

#[derive(Clone, Debug)]
pub enum Auth {
    Basic {
        user: Formula,
        password: Option<Formula>,
    },
    OAuth(OAuthClient),
}

/// A client that gets its tokens by OAuth 2.0's client credentials grant.
#[derive(Clone, Debug)]
pub struct OAuthClient {
    pub token_url: Formula,
    pub client_id: Formula,
    pub client_secret: Formula,
    /// Further fields of the token request, such as `scope`.
    pub parameters: Vec<(&'static str, Formula)>,
}

impl Auth {
    /// Returns the value of the `Authorization` header. If this fails, the call has not been sent.
    pub(crate) async fn header(
        &self,
        environment: &Environment,
        patience: &mut Patience,
    ) -> Result<HeaderValue, CallError> {
        match self {
            Self::Basic { user, password } => {
                let user = text(user, environment)?;
                if user.contains(':') {
                    return Err(NotApplied(
                        "the `user` of Basic authentication cannot hold a colon".to_owned(),
                    ));
                }
                let password = password
                    .as_ref()
                    .map(|password| text(password, environment))
                    .transpose()?;
                basic_header(&user, &password.unwrap_or_default(), environment).map_err(NotApplied)
            }
            Self::OAuth(client) => {
                let source = environment
                    .token_sources()
                    .of(client.credentials(environment)?);
                source
                    .header(environment, patience)
                    .await
                    .map_err(NotApplied)
            }
        }
    }

    /// Notes that a server has answered 401 to this header. Says whether the next header can be
    /// another.
    pub(crate) fn discard(&self, refused: &HeaderValue, environment: &Environment) -> bool {
        let Self::OAuth(client) = self else {
            return false;
        };
        let Ok(credentials) = client.credentials(environment) else {
            return false;
        };
        environment.token_sources().of(credentials).discard(refused);
        true
    }

    /// Says what to do about a 401 that stays.
    pub(crate) fn advice(&self) -> &'static str {
        match self {
            Self::Basic { .. } => "check the `user` and `password` in its `auth`",
            Self::OAuth(_) => {
                "it refused a new token too, so check that `token_url`, `scope` and `audience` in its `auth` are this service's"
            }
        }
    }
}

impl OAuthClient {
    fn credentials(&self, environment: &Environment) -> Result<ClientCredentials, CallError> {
        let mut parameters = Vec::new();
        for (name, formula) in &self.parameters {
            let value = text(formula, environment)?;
            if !value.is_empty() {
                parameters.push((*name, value));
            }
        }

        Ok(ClientCredentials {
            token_url: web_address("token_url", &text(&self.token_url, environment)?)?,
            id: text(&self.client_id, environment)?,
            secret: text(&self.client_secret, environment)?,
            parameters,
        })
    }
}

/// Evaluates a setting. A list is joined with spaces, as OAuth writes several scopes.
fn text(formula: &Formula, environment: &Environment) -> Result<String, CallError> {
    Ok(match environment.evaluate(formula, &Value::Null)? {
        Value::Null => String::new(),
        Value::Array(items) => items
            .iter()
            .map(json::to_text)
            .collect::<Vec<_>>()
            .join(" "),
        value => json::to_text(&value).into_owned(),
    })
}

fn basic_header(
    user: &str,
    password: &str,
    environment: &Environment,
) -> Result<HeaderValue, String> {
    let header = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
    environment.redactor().add(&header);
    sensitive_header(&header)
}

fn sensitive_header(text: &str) -> Result<HeaderValue, String> {
    let Ok(mut header) = HeaderValue::from_str(text) else {
        return Err("the credential has characters that no header may hold".to_owned());
    };
    header.set_sensitive(true);
    Ok(header)
}
