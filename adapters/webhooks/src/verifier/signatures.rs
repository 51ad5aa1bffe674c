//! Reads the signatures of each scheme from a request's headers.

use reqwest::header::HeaderMap;

use crate::headers::{optional, required};
use crate::key::decode_base64;
use crate::refusal::Refusal;
use crate::scheme::Scheme;

/// What a request's headers claim.
pub(super) struct Signed {
    /// The text that was signed in front of the body.
    pub prefix: String,
    /// When it was signed, in Unix seconds, if the scheme says.
    pub time: Option<u64>,
    /// A sender that is replacing its key signs with each of its keys.
    pub signatures: Vec<Vec<u8>>,
}

impl Signed {
    /// Reads the headers of a scheme. Returns nothing for the scheme that has no signatures.
    pub(super) fn read(scheme: Scheme, headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let signed = match scheme {
            Scheme::Standard => read_standard(headers)?,
            Scheme::GitHub => read_github(headers)?,
            Scheme::Stripe => read_stripe(headers)?,
            Scheme::Slack => read_slack(headers)?,
            Scheme::Token => return Ok(None),
        };
        Ok(Some(signed))
    }
}

fn read_standard(headers: &HeaderMap) -> Result<Signed, Refusal> {
    // Svix sends the same values under names of its own.
    let header = |name, svix_name| match optional(headers, name) {
        Some(value) => Ok(value),
        None => optional(headers, svix_name).ok_or_else(|| Refusal::MissingHeader(name.into())),
    };
    let list = header("webhook-signature", "svix-signature")?;
    let id = header("webhook-id", "svix-id")?;
    let time = header("webhook-timestamp", "svix-timestamp")?;

    let mut signatures = Vec::new();
    for entry in list.split(' ') {
        if let Some(encoded) = entry.strip_prefix("v1,") {
            signatures.push(decode_base64(encoded).unwrap_or_default());
        }
    }
    if signatures.is_empty() {
        return Err(malformed("webhook-signature", "v1,BASE64"));
    }

    Ok(Signed {
        prefix: format!("{id}.{time}."),
        time: Some(parse_time(time, "webhook-timestamp")?),
        signatures,
    })
}

fn read_github(headers: &HeaderMap) -> Result<Signed, Refusal> {
    let name = "x-hub-signature-256";
    let Some(encoded) = required(headers, name)?.strip_prefix("sha256=") else {
        return Err(malformed(name, "sha256=HEX"));
    };

    Ok(Signed {
        prefix: String::new(),
        time: None,
        signatures: vec![hex::decode(encoded).unwrap_or_default()],
    })
}

fn read_stripe(headers: &HeaderMap) -> Result<Signed, Refusal> {
    let name = "stripe-signature";
    let mut time = "";
    let mut signatures = Vec::new();
    for entry in required(headers, name)?.split(',') {
        match entry.trim().split_once('=') {
            Some(("t", value)) => time = value,
            Some(("v1", encoded)) => signatures.push(hex::decode(encoded).unwrap_or_default()),
            _ => {}
        }
    }

    let seconds = time.parse().ok();
    if seconds.is_none() || signatures.is_empty() {
        return Err(malformed(name, "t=UNIX_SECONDS,v1=HEX"));
    }
    Ok(Signed {
        prefix: format!("{time}."),
        time: seconds,
        signatures,
    })
}

fn read_slack(headers: &HeaderMap) -> Result<Signed, Refusal> {
    let name = "x-slack-signature";
    let Some(encoded) = required(headers, name)?.strip_prefix("v0=") else {
        return Err(malformed(name, "v0=HEX"));
    };
    let time_name = "x-slack-request-timestamp";
    let time = required(headers, time_name)?;

    Ok(Signed {
        prefix: format!("v0:{time}:"),
        time: Some(parse_time(time, time_name)?),
        signatures: vec![hex::decode(encoded).unwrap_or_default()],
    })
}

fn parse_time(text: &str, header: &'static str) -> Result<u64, Refusal> {
    text.parse().map_err(|_| malformed(header, "UNIX_SECONDS"))
}

fn malformed(header: &'static str, form: &'static str) -> Refusal {
    Refusal::MalformedHeader { header, form }
}
