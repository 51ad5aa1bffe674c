//! Makes one attempt at sending a notice, by Standard Webhooks or to Slack.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde_json::{Value, json};
use stipule_support::http::{self, LazyClient};
use url::Url;

use crate::delivery::digest_id;
use crate::key::Key;

const MAX_CONCURRENT_REQUESTS: u32 = 16;

/// What a notice says, in the forms that programs and people read.
pub struct Message {
    /// The id by which a receiver knows a retry. It has no dot in it.
    pub id: String,
    /// The body of a webhook.
    pub body: Value,
    /// A sentence for a chat, in plain text.
    pub text: String,
    /// The page that the sentence is about.
    pub link: String,
}

/// An address that takes notices. It has no `Debug`, since its URL may be a secret.
pub struct Endpoint {
    url: Url,
    format: Format,
    client: LazyClient,
}

enum Format {
    StandardWebhooks { keys: Vec<Key> },
    Slack,
}

/// Why an attempt has failed. The messages hold neither the URL nor the answer's body.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The receiver wants no more notices.
    #[error("the receiver answered 410 Gone")]
    Gone,
    /// The receiver is overloaded, and wants fewer requests.
    #[error("the receiver answered {status}")]
    Overloaded {
        /// The status of its answer.
        status: StatusCode,
        /// How long it has asked to be left alone.
        retry_after: Option<Duration>,
    },
    /// Following a redirect would send the notice to a place that nobody has configured.
    #[error("the receiver answered {0}, and redirects are not followed")]
    Redirected(StatusCode),
    /// The receiver has answered with any other status than 2xx.
    #[error("the receiver answered {0}")]
    Rejected(StatusCode),
    /// The receiver has not answered in time.
    #[error("the receiver did not answer within {:?}", Endpoint::TIMEOUT)]
    TimedOut,
    /// The request could not be sent, or the connection broke.
    #[error("the receiver cannot be reached: {0}")]
    Unreachable(String),
}

impl Endpoint {
    /// How long an attempt may take.
    pub const TIMEOUT: Duration = Duration::from_secs(15);

    /// Makes an endpoint that follows Standard Webhooks, and signs with each of `keys`.
    pub fn webhook(url: Url, keys: Vec<Key>) -> Self {
        Self::new(url, Format::StandardWebhooks { keys })
    }

    /// Makes an endpoint for one of Slack's incoming webhooks.
    pub fn slack(url: Url) -> Self {
        Self::new(url, Format::Slack)
    }

    fn new(url: Url, format: Format) -> Self {
        Self {
            url,
            format,
            client: LazyClient::default(),
        }
    }

    /// Returns how many messages may be sent at once. People read a chat in order.
    pub fn max_concurrency(&self) -> u32 {
        match self.format {
            Format::StandardWebhooks { .. } => MAX_CONCURRENT_REQUESTS,
            Format::Slack => 1,
        }
    }

    /// Returns a text that identifies the URL, and does not reveal it.
    pub fn url_digest(&self) -> String {
        digest_id(self.url.as_str(), b"")
    }

    /// Sends a message once. Only an answer of 2xx is a success.
    pub async fn send(&self, message: &Message) -> Result<(), SendError> {
        let client = self
            .client
            .get(&self.url, |builder| builder.timeout(Self::TIMEOUT))
            .await
            .map_err(SendError::Unreachable)?;

        match http::send(self.request(client, message)).await {
            Ok(response) => check_status(&response),
            Err(error) if error.is_timeout() && !error.is_connect() => Err(SendError::TimedOut),
            Err(error) => Err(SendError::Unreachable(http::describe_error(error))),
        }
    }

    fn request(&self, client: &Client, message: &Message) -> RequestBuilder {
        let request = client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json");
        let Format::StandardWebhooks { keys } = &self.format else {
            return request.body(slack_body(message).to_string());
        };

        // Each attempt is signed with its own time, or a late retry would be refused as a replay.
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let time = now.unwrap_or_default().as_secs();
        let prefix = format!("{}.{time}.", message.id);
        let body = message.body.to_string();

        let mut signatures = Vec::new();
        for key in keys {
            let signature = key.sign(&prefix, body.as_bytes());
            signatures.push(format!("v1,{}", STANDARD.encode(signature)));
        }
        request
            .header("webhook-id", &message.id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", signatures.join(" "))
            .body(body)
    }
}

fn check_status(response: &Response) -> Result<(), SendError> {
    let status = response.status();
    match status.as_u16() {
        200..=299 => Ok(()),
        300..=399 => Err(SendError::Redirected(status)),
        410 => Err(SendError::Gone),
        429 | 502..=504 => Err(SendError::Overloaded {
            status,
            retry_after: http::retry_after(response.headers()),
        }),
        _ => Err(SendError::Rejected(status)),
    }
}

fn slack_body(message: &Message) -> Value {
    let text = escape_for_slack(&message.text);
    let link = escape_for_slack(&message.link).replace('|', "%7C");
    json!({"text": format!("{text} <{link}|Open>"), "unfurl_links": false})
}

/// Without this, a name such as `<!channel>` would be a mention or a link.
fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
