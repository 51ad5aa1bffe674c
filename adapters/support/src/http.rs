//! Builds HTTP clients, sends requests with them, and describes their failures.

use std::error::Error;
use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, Request, RequestBuilder, Response, Url, redirect};
use tokio::sync::OnceCell;
use tracing::Level;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const USER_AGENT: &str = concat!("stipule/", env!("CARGO_PKG_VERSION"));

/// A client for one origin, which is built on first use.
#[derive(Default)]
pub struct LazyClient(OnceCell<Client>);

impl LazyClient {
    /// Returns the client. The first call builds it with [`client_for`].
    pub async fn get(
        &self,
        url: &Url,
        configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Result<&Client, String> {
        // The box keeps the builder out of the future of every later request.
        self.0
            .get_or_try_init(|| Box::pin(client_for(url, configure)))
            .await
    }
}

/// Builds a client for the origin of `url`, with whatever settings `configure` adds.
///
/// The client follows no redirect, since that would send data to a place that nobody configured. It
/// reaches this machine without a proxy.
pub async fn client_for(
    url: &Url,
    configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<Client, String> {
    let mut builder = Client::builder()
        .redirect(redirect::Policy::none())
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT);
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    let builder = configure(builder);

    // Loading the system's certificates takes longer than a whole run of a fast local model.
    if url.scheme() == "http" {
        let without_certificates = builder.tls_certs_only([]);
        return without_certificates
            .build()
            .map_err(|error| root_cause(&error));
    }
    build_with_certificates(builder).await
}

/// Builds a client on a blocking thread, since doing so reads the system's certificates from disk.
pub async fn build_with_certificates(builder: ClientBuilder) -> Result<Client, String> {
    match tokio::task::spawn_blocking(|| builder.build()).await {
        Ok(built) => built.map_err(|error| root_cause(&error)),
        Err(error) => Err(error.to_string()),
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    match host.parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host == "localhost",
    }
}

/// Builds a request, and sends it with [`execute`].
pub async fn send(builder: RequestBuilder) -> reqwest::Result<Response> {
    let (client, request) = builder.build_split();
    execute(&client, request?).await
}

/// Sends a request. Logs its method, its host, the status, and the time until the headers arrived.
pub async fn execute(client: &Client, request: Request) -> reqwest::Result<Response> {
    if !tracing::enabled!(Level::DEBUG) {
        return client.execute(request).await;
    }

    let method = request.method().clone();
    let host = request.url().host_str().unwrap_or_default().to_owned();
    let started = Instant::now();

    let result = client.execute(request).await;

    let elapsed = started.elapsed();
    match &result {
        Ok(response) => {
            let status = response.status().as_u16();
            tracing::debug!(%method, %host, status, ?elapsed, "HTTP request answered");
        }
        Err(error) => tracing::debug!(
            %method,
            %host,
            may_have_been_sent = may_have_been_sent(error),
            timed_out = error.is_timeout(),
            ?elapsed,
            "HTTP request failed"
        ),
    }
    result
}

/// Returns whether the server may have received the request that failed with `error`.
pub fn may_have_been_sent(error: &reqwest::Error) -> bool {
    !error.is_connect() && !error.is_builder()
}

/// Describes a transport error. The text leaves out the URL, which may hold a secret.
pub fn describe_error(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

/// Returns the message of the last error in a chain of sources.
pub fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Parses `Retry-After`, which is a number of seconds or a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse::<f64>() {
        return Duration::try_from_secs_f64(seconds).ok();
    }

    // The date is on the server's clock, which may differ from ours.
    let until = httpdate::parse_http_date(text).ok()?;
    let now = server_time(headers).unwrap_or_else(SystemTime::now);
    Some(until.duration_since(now).unwrap_or_default())
}

fn server_time(headers: &HeaderMap) -> Option<SystemTime> {
    let date = headers.get(DATE)?.to_str().ok()?;
    httpdate::parse_http_date(date).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_servers_clock() {
        for (text, seconds) in [
            ("120", Some(120)),
            ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
            ("Sunday, 06-Nov-94 08:50:07 GMT", Some(30)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            ("-1", None),
            ("1e400", None),
            ("soon", None),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap());
            headers.insert(RETRY_AFTER, text.parse().unwrap());

            let delay = retry_after(&headers);

            assert_eq!(delay, seconds.map(Duration::from_secs), "{text}");
        }
    }
}
