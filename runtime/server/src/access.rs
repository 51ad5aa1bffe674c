//! Who gets in: a known host, our own origin, and a token.
//!
//! There is no cookie, since a browser would send it to every other port of the same host.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use serde::Serialize;
use stipule_project::contracts::{Digest, suggest};
use stipule_project::{Error, Result, Right, TokenConfig, current_user};

use crate::refusal::Refusal;
use crate::service::Service;

const SHORTEST_ON_A_NETWORK: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exposure {
    Loopback,
    Network,
}

#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub(crate) struct Caller {
    pub principal: String,
    pub may: Vec<Right>,
}

impl Caller {
    /// Any one of `rights` will do.
    pub(crate) fn needs(&self, rights: &[Right]) -> Result<(), Refusal> {
        if rights.is_empty() || rights.iter().any(|right| self.may.contains(right)) {
            return Ok(());
        }
        let wanted =
            suggest::listed(rights.iter().map(|right| right.name())).replace(" and ", " or ");
        Err(Refusal::new(
            StatusCode::FORBIDDEN,
            format!("the token of `{}` lacks the right {wanted}", self.principal),
        ))
    }
}

/// They are looked up by digest, so the time that it takes says nothing of them.
#[derive(Default)]
pub(crate) struct Tokens(HashMap<Digest, Arc<Caller>>);

impl Tokens {
    /// Those that can be used, and what is wrong with the others.
    pub(crate) fn read(
        configured: &[TokenConfig],
        made: Option<&str>,
        exposure: Option<Exposure>,
    ) -> (Self, Vec<Error>) {
        let (mut tokens, mut faults, operator) = (
            Self::default(),
            Vec::new(),
            TokenConfig::of_operator(current_user()),
        );
        let is_given_away = configured
            .iter()
            .any(|token| token.variable == operator.variable);
        let own = made
            .map(str::to_owned)
            .or_else(|| operator.secret())
            .filter(|_| !is_given_away);
        let own = own.map(|secret| (&operator, Some(secret)));
        let all = configured
            .iter()
            .map(|token| (token, token.secret()))
            .chain(own)
            .filter(|_| exposure.is_some());
        for (
            TokenConfig {
                principal,
                variable,
                may,
            },
            secret,
        ) in all
        {
            let why = match secret.map(|secret| (secret.len(), Digest::of(&secret.into()))) {
                None => "is not set".to_owned(),
                Some((..SHORTEST_ON_A_NETWORK, _)) if exposure == Some(Exposure::Network) => {
                    format!(
                        "has fewer than {SHORTEST_ON_A_NETWORK} characters, which is too few off loopback"
                    )
                }
                Some((_, digest)) => match tokens.0.get(&digest) {
                    Some(other) => format!("is also the token of `{}`", other.principal),
                    None => {
                        tokens.0.insert(
                            digest,
                            Arc::new(Caller {
                                principal: principal.clone(),
                                may: may.clone(),
                            }),
                        );
                        continue;
                    }
                },
            };
            let fault = Error::usage(format!(
                "the token of `{principal}`, in `{variable}`, {why}"
            ));
            faults.push(fault.help(format!("export {variable}=$(openssl rand -hex 24)")));
        }
        (tokens, faults)
    }

    pub(crate) fn caller(&self, token: &str) -> Option<Arc<Caller>> {
        self.0.get(&Digest::of(&token.into())).cloned()
    }

    pub(crate) fn bearer(&self, headers: &HeaderMap) -> Option<Arc<Caller>> {
        let (scheme, token) = headers
            .get(header::AUTHORIZATION)?
            .to_str()
            .ok()?
            .split_once(' ')?;
        self.caller(token.trim())
            .filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    }
}

/// A deployment that has tokens of its own gets no almighty one in its log.
pub(crate) fn make_token(
    configured: &[TokenConfig],
    exposure: Option<Exposure>,
) -> Result<Option<String>> {
    let is_wanted =
        exposure.is_some_and(|exposure| exposure == Exposure::Loopback || configured.is_empty());
    (is_wanted && TokenConfig::of_operator(String::new()).secret().is_none())
        .then(unguessable)
        .transpose()
}

pub(crate) fn unguessable() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Failed(format!("the system has no randomness: {error}")))?;
    Ok(hex::encode(bytes))
}

impl Service {
    /// Another site can point a name of its own at this address, but it cannot be served from a
    /// bare address of ours.
    pub(crate) fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name| {
            headers
                .get(name)
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        let name_of = |authority: &str| {
            authority
                .parse::<Authority>()
                .ok()
                .map(|it| it.host().to_owned())
                .unwrap_or_default()
        };
        let is_allowed = |name: &str| {
            self.options
                .allowed_hosts
                .iter()
                .any(|it| name_of(it).eq_ignore_ascii_case(name))
        };
        let is_ours = |name: &str| match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || self.exposure == Some(Exposure::Network),
            Err(_) => ["localhost", &self.options.host]
                .iter()
                .any(|ours| ours.eq_ignore_ascii_case(name)),
        };
        let host = text(header::HOST);
        if let Some(host) = host
            .as_deref()
            .filter(|host| !is_ours(&name_of(host)) && !is_allowed(&name_of(host)))
        {
            let refusal = Refusal::new(
                StatusCode::FORBIDDEN,
                format!("this server does not answer for the host `{host}`"),
            );
            return Err(
                refusal.help("start it with `--allow-host NAME` if that is one of its names")
            );
        }
        let is_own = |origin: &str| {
            origin
                .split_once("://")
                .is_some_and(|(_, it)| Some(it) == host.as_deref() || is_allowed(&name_of(it)))
        };
        match text(header::ORIGIN).filter(|origin| !is_own(origin)) {
            Some(origin) => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                format!("pages from `{origin}` may not call this server"),
            )),
            None => Ok(()),
        }
    }
}
