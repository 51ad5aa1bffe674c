//! Chooses the few environment variables that a program inherits.

use tokio::process::Command;

use crate::Redactor;

/// Programs need these in order to start at all.
const BASICS: &[&str] = &[
    "PATH",
    "HOME",
    "LANG",
    "LC_ALL",
    "TZ",
    "TMPDIR",
    "SYSTEMROOT",
    "TEMP",
];
/// Programs differ in which case they read. A proxy's address may hold a password.
const PROXIES: &[&str] = &[
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
];
/// Programs also need these behind a company's proxy, which has a certificate authority of its own.
const NETWORK_SETTINGS: &[&str] = &[
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "AWS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_ENV_PROXY",
    "NODE_USE_SYSTEM_CA",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "UV_NATIVE_TLS",
];

/// Keeps every variable from a command, except for those that are listed above.
pub(super) fn restrict(command: &mut Command) {
    command.env_clear();
    for name in BASICS.iter().chain(PROXIES).chain(NETWORK_SETTINGS) {
        if let Some(value) = std::env::var_os(name) {
            command.env(name, value);
        }
    }
}

/// Hides the passwords in the proxies' addresses. Programs inherit those addresses, and print them
/// when they cannot connect.
pub fn hide_proxy_passwords(redactor: &Redactor) {
    for name in PROXIES {
        let Ok(mut address) = std::env::var(name) else {
            continue;
        };
        if !address.contains("://") {
            address.insert_str(0, "http://");
        }
        if let Ok(url) = address.parse() {
            redactor.add_credentials_of(&url);
        }
    }
}
