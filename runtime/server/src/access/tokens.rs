//! The bearer tokens that the server accepts, and the rights that they give.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::{HeaderMap, header};
use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::Digest;
use stipule_service::{Caller, current_user};
use stipule_source::suggest;
use stipule_workspace::{Error, Result, Right, TokenConfig};

use super::Exposure;
use crate::error::ApiError;

const MIN_TOKEN_LENGTH_ON_NETWORK: usize = 16;

/// Who holds a token, and what they may do.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub(crate) struct Identity {
    /// The name under which the holder's actions are recorded.
    pub principal: String,
    /// The rights that the token gives.
    #[serde(rename = "may")]
    pub rights: Vec<Right>,
}

impl Identity {
    pub(crate) fn has(&self, right: Right) -> bool {
        self.rights.contains(&right)
    }

    /// Fails unless the token gives at least one of `rights`. If none is listed, any token will do.
    pub(crate) fn require_any(&self, rights: &[Right]) -> Result<(), ApiError> {
        if rights.is_empty() || rights.iter().any(|right| self.has(*right)) {
            return Ok(());
        }
        Err(ApiError::forbidden(format!(
            "the token of `{}` lacks the right {}",
            self.principal,
            list_alternatives(rights)
        )))
    }

    /// Returns the holder as the services know a caller.
    pub(crate) fn caller(&self) -> Caller {
        Caller::named(&self.principal)
    }
}

/// Lists rights with "or" before the last.
pub(crate) fn list_alternatives(rights: &[Right]) -> String {
    suggest::listed(rights.iter().map(|right| right.name())).replace(" and ", " or ")
}

/// The valid tokens. They are looked up by digest, so the time that takes says nothing about them.
#[derive(Default)]
pub(crate) struct Tokens(HashMap<Digest, Arc<Identity>>);

impl Tokens {
    /// Returns the tokens that can be used, and what is wrong with the others.
    pub(crate) fn read(
        configured: &[TokenConfig],
        generated: Option<&str>,
        exposure: Exposure,
    ) -> (Self, Vec<Error>) {
        let mut tokens = Self::default();
        let mut problems = Vec::new();
        if exposure == Exposure::Stdio {
            return (tokens, problems);
        }

        for config in configured {
            problems.extend(tokens.add(config, config.secret(), exposure).err());
        }

        // A project may give the operator's variable to a principal with fewer rights.
        let operator = TokenConfig::operator(current_user());
        let is_given_away = configured
            .iter()
            .any(|config| config.variable == operator.variable);
        let secret = generated.map(str::to_owned).or_else(|| operator.secret());
        if secret.is_some() && !is_given_away {
            problems.extend(tokens.add(&operator, secret, exposure).err());
        }
        (tokens, problems)
    }

    /// Returns who holds a token.
    pub(crate) fn identify(&self, token: &str) -> Option<Arc<Identity>> {
        self.0.get(&Digest::of(&token.into())).cloned()
    }

    /// Returns who holds the token in a request's `Authorization` header.
    pub(crate) fn identify_bearer(&self, headers: &HeaderMap) -> Option<Arc<Identity>> {
        let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
        let (scheme, token) = authorization.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        self.identify(token.trim())
    }

    fn add(
        &mut self,
        config: &TokenConfig,
        secret: Option<String>,
        exposure: Exposure,
    ) -> Result<()> {
        let Some(secret) = secret else {
            return Err(unusable(config, "is not set"));
        };
        if exposure == Exposure::Network && secret.len() < MIN_TOKEN_LENGTH_ON_NETWORK {
            let problem = format!(
                "has fewer than {MIN_TOKEN_LENGTH_ON_NETWORK} characters, the minimum when the \
                 server listens on a non-loopback address"
            );
            return Err(unusable(config, &problem));
        }
        if let Some(other) = self.identify(&secret) {
            return Err(unusable(
                config,
                &format!("is also the token of `{}`", other.principal),
            ));
        }

        let identity = Identity {
            principal: config.principal.clone(),
            rights: config.rights.clone(),
        };
        self.0
            .insert(Digest::of(&secret.into()), Arc::new(identity));
        Ok(())
    }
}

fn unusable(config: &TokenConfig, problem: &str) -> Error {
    let TokenConfig {
        principal,
        variable,
        ..
    } = config;
    Error::not_configured(format!(
        "the token of `{principal}`, in `{variable}`, {problem}"
    ))
    .with_help(format!("export {variable}=$(openssl rand -hex 24)"))
}

/// Makes a token with every right, unless the environment has one or none is wanted.
pub(crate) fn generate_operator_token(
    configured: &[TokenConfig],
    exposure: Exposure,
) -> Result<Option<String>> {
    let is_wanted = match exposure {
        Exposure::Stdio => false,
        Exposure::Loopback => true,
        // A deployment that has tokens of its own must not get an almighty one in its log.
        Exposure::Network => configured.is_empty(),
    };
    if !is_wanted || TokenConfig::operator(String::new()).secret().is_some() {
        return Ok(None);
    }
    Ok(Some(random_token()?))
}

/// Returns text that nobody can guess.
pub(crate) fn random_token() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::failed(format!(
            "cannot get random bytes from the operating system: {error}"
        ))
    })?;
    Ok(hex::encode(bytes))
}
