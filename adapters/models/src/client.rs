//! HTTP clients, as every adapter wants them.

use std::error::Error;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Url, redirect};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client for one address. It follows no redirect, which would send data to a place that nobody
/// configured.
pub fn client_for(url: &Url) -> ClientBuilder {
    let mut builder = Client::builder()
        .redirect(redirect::Policy::none())
        .user_agent(concat!("stipule/", env!("CARGO_PKG_VERSION")));
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    {
        builder = builder.no_proxy();
    }
    // Loading the system's certificates takes longer than a whole run of a fast local model.
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    builder.connect_timeout(CONNECT_TIMEOUT)
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}
