//! `sslmode` and the options around it: whether to encrypt, how far to trust the server, and what
//! to show it.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use rustls_platform_verifier::BuilderVerifierExt;
use stipule_engine::store::StoreError;
use tokio_postgres::config::SslMode;

use super::certificates::{Authorities, Verifier};
use super::options::Options;
use crate::postgres::fault::Fault;

/// The value of `sslmode`.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

/// Who must have signed the server's certificate.
enum Trust {
    /// Any certificate will do.
    Anybody,
    /// The system's authorities sign for anybody who has a domain, so the host's name is always
    /// checked too.
    System,
    /// The authorities are in this file.
    File(PathBuf),
}

/// The files with which the client proves who it is.
struct Identity {
    certificate: PathBuf,
    key: PathBuf,
}

/// All settings for encryption.
pub(super) struct Tls {
    mode: Mode,
    trust: Trust,
    identity: Option<Identity>,
    versions: Vec<&'static SupportedProtocolVersion>,
    /// Whether the host's name is sent in the handshake (SNI).
    sends_name: bool,
}

impl Tls {
    /// Reads the settings. `is_local` says whether all servers are on this machine.
    pub(super) fn read(options: &Options, is_local: bool) -> Result<Self, String> {
        let mode = match options.choice("sslmode", &MODES)? {
            Some(mode) => mode,
            // libpq would settle for `prefer`, which anybody on the network can turn into no
            // encryption at all.
            None if !is_local || options.get("sslrootcert").is_some() => Mode::VerifyFull,
            None if options.get("requiressl") == Some("1") => Mode::Require,
            None => Mode::Allow,
        };

        let trust = match options.file("sslrootcert", ".postgresql/root.crt") {
            _ if mode == Mode::Disable => Trust::Anybody,
            Some(file) if file == Path::new("system") => Trust::System,
            Some(file) => Trust::File(file),
            None if matches!(mode, Mode::VerifyCa | Mode::VerifyFull) => Trust::System,
            None => Trust::Anybody,
        };

        let has_revocations = options.file("sslcrl", ".postgresql/root.crl").is_some()
            || options.get("sslcrldir").is_some();
        if has_revocations && !matches!(trust, Trust::Anybody) {
            let message = "stipule cannot check the revocation lists of `sslcrl`, `sslcrldir` \
                or `~/.postgresql/root.crl`";
            return Err(message.to_owned());
        }

        Ok(Self {
            mode,
            trust,
            identity: identity(options)?,
            versions: versions(options)?,
            sends_name: options.get("sslsni") != Some("0"),
        })
    }

    /// Returns the ways to connect, in the order in which they are tried.
    pub(super) fn attempts(&self) -> &'static [SslMode] {
        match self.mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Prefer],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        }
    }

    /// Returns the settings for rustls. The files are read for each connection, so that
    /// certificates can be renewed under a running process.
    pub(super) fn client_config(&self) -> Result<ClientConfig, Fault> {
        self.build().map_err(|error| {
            let message = format!("the certificates for PostgreSQL cannot be used: {error}");
            Fault::Store(StoreError::Unavailable(message))
        })
    }

    fn build(&self) -> Result<ClientConfig, Box<dyn Error>> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(&self.versions)?;

        let verifier = match &self.trust {
            Trust::System => None,
            Trust::Anybody => Some(Verifier {
                algorithms,
                authorities: None,
                checks_name: false,
            }),
            Trust::File(file) => Some(Verifier {
                algorithms,
                authorities: Some(Authorities::new(read_certificates(file)?)),
                checks_name: self.mode == Mode::VerifyFull,
            }),
        };
        let builder = match verifier {
            Some(verifier) => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier)),
            None => builder.with_platform_verifier()?,
        };

        let mut config = match &self.identity {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(identity.load(&provider)?))
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }
}

impl Identity {
    fn load(&self, provider: &CryptoProvider) -> Result<SingleCertAndKey, String> {
        let file = self.key.display();
        let bytes = std::fs::read(&self.key).map_err(|error| format!("`{file}`: {error}"))?;
        if String::from_utf8_lossy(&bytes).contains("ENCRYPTED") {
            return Err(format!(
                "`{file}` is encrypted, and `sslpassword` is not supported; \
                 decrypt it with `openssl pkey`"
            ));
        }

        // Like libpq, this takes a key in PEM or in DER.
        let key = PrivateKeyDer::from_pem_slice(&bytes).or_else(|_| PrivateKeyDer::try_from(bytes));
        let key = key.map_err(|_| format!("`{file}` contains no private key"))?;
        let key = provider
            .key_provider
            .load_private_key(key)
            .map_err(|error| format!("`{file}`: {error}"))?;

        // The usual constructor parses the certificate, and refuses one of version 1.
        Ok(CertifiedKey::new(read_certificates(&self.certificate)?, key).into())
    }
}

fn identity(options: &Options) -> Result<Option<Identity>, String> {
    match options.get("sslcertmode") {
        None | Some("allow") => {}
        Some("disable") => return Ok(None),
        Some(_) => {
            let message =
                "its `sslcertmode` must be `allow` or `disable`; stipule cannot check `require`";
            return Err(message.to_owned());
        }
    }

    // As with libpq, a certificate that does not exist is not sent, and the server decides whether
    // it needs one.
    let certificate = match options.file("sslcert", ".postgresql/postgresql.crt") {
        Some(file) if file.exists() => file,
        _ => return Ok(None),
    };
    let key = options
        .file("sslkey", ".postgresql/postgresql.key")
        .unwrap_or_else(|| certificate.clone());
    Ok(Some(Identity { certificate, key }))
}

/// Returns the versions of TLS that the options allow, newest first.
fn versions(options: &Options) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let lowest = options
        .choice("ssl_min_protocol_version", &minors)?
        .unwrap_or(2);
    let highest = options
        .choice("ssl_max_protocol_version", &minors)?
        .unwrap_or(3);

    let mut versions = Vec::new();
    for (minor, version) in [(3, &TLS13), (2, &TLS12)] {
        if (lowest..=highest).contains(&minor) {
            versions.push(version);
        }
    }
    if versions.is_empty() {
        return Err("its `ssl_max_protocol_version` allows neither TLS 1.2 nor TLS 1.3".to_owned());
    }
    Ok(versions)
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    match certificates {
        Ok(certificates) if certificates.is_empty() => Err(format!(
            "`{}` contains no certificate in PEM format",
            file.display()
        )),
        Ok(certificates) => Ok(certificates),
        Err(error) => Err(format!("`{}`: {error}", file.display())),
    }
}
