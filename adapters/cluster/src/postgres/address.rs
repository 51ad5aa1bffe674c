//! Reading a connection string, and with it how far the server is trusted.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;
use stipule_redaction::Redactor;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this, a server that has gone without a word is given up.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

pub(super) struct Address {
    pub config: Config,
    pub tls: ClientConfig,
    /// For messages. It has no password.
    pub place: String,
}

impl Address {
    /// An error repeats no credential.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let redactor = Redactor::default();
        redactor.add(text);
        Self::read(text).map_err(|why| redactor.redact(&why))
    }

    /// `sslmode` means what it does to libpq. Without one, any server but a local one must prove its name.
    fn read(text: &str) -> Result<Self, String> {
        let (rest, [mode, root]) = take_options(text, ["sslmode", "sslrootcert"]);
        if text.contains("://") && text.split('?').next().unwrap_or(text).matches('@').count() > 1 {
            return Err("an `@` in its user or password is written `%40`".to_owned());
        }
        let mut config: Config = rest.parse().map_err(|error: tokio_postgres::Error| {
            let why = std::error::Error::source(&error).map(ToString::to_string);
            // Its other words could quote a part of the password.
            let option = why.filter(|why| {
                ["unknown option `ssl", "unknown option `gss", "invalid value"].iter().any(|it| why.starts_with(it))
            });
            option.unwrap_or_else(|| "it is not of the form `postgres://USER:PASSWORD@HOST:5432/DATABASE`".to_owned())
        })?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            config.host("localhost");
        }
        let hosts: Vec<_> = config.get_hosts().iter().map(name).collect();
        let is_loopback = |address: &std::net::IpAddr| address.is_loopback();
        let is_local = config.get_hostaddrs().iter().all(is_loopback)
            && hosts.iter().all(|host| {
                host.starts_with('/') || host == "localhost" || host.parse().as_ref().is_ok_and(is_loopback)
            });
        let (mode, is_verified) = match mode.as_deref() {
            None if is_local && root.is_none() => (SslMode::Disable, false),
            Some("disable") => (SslMode::Disable, false),
            Some("allow" | "prefer") => (SslMode::Prefer, root.is_some()),
            Some("require") => (SslMode::Require, root.is_some()),
            None | Some("verify-ca" | "verify-full") => (SslMode::Require, true),
            Some(_) => {
                return Err("its `sslmode` is none of `disable`, `prefer`, `require` and `verify-full`".to_owned());
            }
        };
        let timeout = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        config
            .ssl_mode(mode)
            .connect_timeout(timeout)
            .tcp_user_timeout(LONGEST_SILENCE)
            .keepalives_idle(LONGEST_SILENCE / 3);
        if config.get_application_name().is_none() {
            config.application_name("stipule");
        }
        let (port, database) = (config.get_ports().first().unwrap_or(&5432), config.get_dbname().unwrap_or_default());
        let place = format!("{}:{port}/{database}", hosts.join(","));
        let tls = tls(is_verified, root.as_deref().filter(|root| *root != "system"));
        Ok(Self { tls: tls.map_err(|error| format!("its certificates cannot be used: {error}"))?, config, place })
    }
}

fn name(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(folder) => folder.display().to_string(),
    }
}

/// Takes out the options that `tokio_postgres` does not know, from a URL or from `key=value` pairs.
fn take_options<const N: usize>(text: &str, names: [&str; N]) -> (String, [Option<String>; N]) {
    let (start, options, separator) = match text.rsplit_once('?') {
        _ if !text.contains("://") => (String::new(), text, " "),
        Some((start, query)) if !query.contains('@') => (format!("{start}?"), query, "&"),
        _ => (text.to_owned(), "", "&"),
    };
    let (mut taken, mut kept) = ([const { None }; N], Vec::new());
    for option in options.split(separator) {
        match option.split_once('=').and_then(|(name, value)| Some((names.iter().position(|it| *it == name)?, value))) {
            Some((index, value)) => {
                taken[index] = Some(
                    percent_encoding::percent_decode_str(value.trim_matches('\'')).decode_utf8_lossy().into_owned(),
                )
            }
            None => kept.push(option),
        }
    }
    (start + &kept.join(separator), taken)
}

fn tls(is_verified: bool, root: Option<&str>) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(Arc::clone(&provider)).with_safe_default_protocol_versions()?;
    let builder = match root {
        _ if !is_verified => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(provider))),
        None => builder.with_platform_verifier()?,
        Some(file) => {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_file_iter(file).map_err(|error| format!("`{file}`: {error}"))? {
                roots.add(certificate?)?;
            }
            builder.with_root_certificates(roots)
        }
    };
    Ok(builder.with_no_client_auth())
}

/// What `prefer` and `require` ask for: encryption, with whoever answers.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_server_is_spoken_to_in_the_clear_by_default() {
        for (text, mode) in [
            ("postgres://me:a%3Fb@localhost/db", SslMode::Disable),
            ("postgres://me:a?b@127.0.0.1/db", SslMode::Disable),
            ("postgresql:///db?host=/run/postgresql", SslMode::Disable),
            ("postgres://db.example/db", SslMode::Require),
            ("host=localhost hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://db.example/db?sslmode=disable&connect_timeout=3", SslMode::Disable),
            ("host=localhost sslmode=verify-full user=me", SslMode::Require),
        ] {
            assert_eq!(Address::parse(text).unwrap().config.get_ssl_mode(), mode, "{text}");
        }
        assert!(!Address::parse("me:hunter2@db.example").err().unwrap().contains("hunter2"));
    }
}
