//! Verifying a server's certificate by libpq's rules.
//!
//! rustls follows the rules of the web, which refuse what PostgreSQL's manual tells people to make:
//! a certificate that is its own authority, one of version 1, and one whose only name is its Common
//! Name.

use std::net::IpAddr;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SignatureVerificationAlgorithm, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::{Certificate, Version};

/// The largest number of authorities that may stand between a server and its root.
const MAX_CHAIN_LENGTH: u8 = 6;

/// Decides whether to trust a server.
#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) algorithms: WebPkiSupportedAlgorithms,
    /// Without them, any certificate will do, and the connection is only encrypted.
    pub(super) authorities: Option<Authorities>,
    /// Whether the certificate must name the host.
    pub(super) checks_name: bool,
}

/// The certificates in `sslrootcert`.
#[derive(Debug)]
pub(super) struct Authorities {
    certificates: Vec<Certificate>,
    store: RootCertStore,
}

impl Authorities {
    pub(super) fn new(encoded: Vec<CertificateDer<'static>>) -> Self {
        let certificates = encoded.iter().filter_map(|der| parse(der).ok()).collect();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(encoded);
        Self {
            certificates,
            store,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        encoded: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(authorities) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        let certificate = parse(encoded)?;
        let others = intermediates
            .iter()
            .map(parse)
            .collect::<Result<Vec<_>, _>>()?;

        if authorities.certificates.contains(&certificate) {
            check_server(&certificate, now)?;
        } else if is_version_1(&certificate) || is_authority(&certificate) {
            check_server(&certificate, now)?;
            self.check_plain_chain(&certificate, &others, &authorities.certificates, now)?;
        } else {
            let parsed = ParsedCertificate::try_from(encoded)?;
            let roots = &authorities.store;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }

        if self.checks_name {
            // Name constraints have been applied to the alternative names only, each by its own
            // kind.
            let is_constrained = others.iter().any(has_name_constraints)
                || authorities.certificates.iter().any(has_name_constraints);
            if is_constrained {
                verify_server_name(&ParsedCertificate::try_from(encoded)?, host)?;
            } else {
                check_name(&certificate, &host.to_str())?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(certificate)?;
        for (scheme, algorithms) in self.algorithms.mapping {
            if *scheme != signed.scheme {
                continue;
            }
            for &algorithm in *algorithms {
                if has_signed(&certificate, algorithm, message, signed.signature()) {
                    return Ok(HandshakeSignatureValid::assertion());
                }
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.tbs_certificate.subject_public_key_info;
        let key = key.to_der().map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Follows the signatures from a certificate that rustls will not read up to a root. An
    /// authority with a restriction that is not checked here is passed over, so this accepts
    /// nothing that OpenSSL would refuse for it.
    fn check_plain_chain(
        &self,
        server: &Certificate,
        intermediates: &[Certificate],
        roots: &[Certificate],
        now: UnixTime,
    ) -> Result<(), Error> {
        let mut subject = server;
        for depth in 0..=MAX_CHAIN_LENGTH {
            let is_issuer = |issuer: &Certificate| {
                may_issue(issuer, depth, now) && self.has_issued(issuer, subject)
            };

            // A root of version 1 has no way to say that it is an authority.
            let is_root = |root: &Certificate| is_authority(root) || is_version_1(root);
            if roots.iter().any(|root| is_root(root) && is_issuer(root)) {
                return Ok(());
            }

            let next = intermediates
                .iter()
                .find(|other| is_authority(other) && is_issuer(other));
            let Some(issuer) = next else { break };
            subject = issuer;
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    fn has_issued(&self, issuer: &Certificate, subject: &Certificate) -> bool {
        if issuer.tbs_certificate.subject != subject.tbs_certificate.issuer {
            return false;
        }
        let Ok(message) = subject.tbs_certificate.to_der() else {
            return false;
        };
        self.algorithms.all.iter().any(|algorithm| {
            is_algorithm(&subject.signature_algorithm, &algorithm.signature_alg_id())
                && has_signed(issuer, *algorithm, &message, subject.signature.raw_bytes())
        })
    }
}

fn parse(encoded: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(encoded).map_err(|_| CertificateError::BadEncoding.into())
}

fn has_signed(
    signer: &Certificate,
    algorithm: &dyn SignatureVerificationAlgorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = &signer.tbs_certificate.subject_public_key_info;
    is_algorithm(&key.algorithm, &algorithm.public_key_alg_id())
        && algorithm
            .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
            .is_ok()
}

fn is_algorithm(identifier: &AlgorithmIdentifierOwned, expected: &[u8]) -> bool {
    let mut encoded = Vec::new();
    identifier.encode_value(&mut encoded).is_ok() && encoded == expected
}

/// Checks a certificate by itself: its dates, its purpose and its critical extensions.
fn check_server(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let validity = &certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }

    match certificate.tbs_certificate.get::<ExtendedKeyUsage>() {
        Ok(None) => {}
        Ok(Some((_, purposes))) if purposes.0.contains(&ID_KP_SERVER_AUTH) => {}
        _ => return Err(CertificateError::InvalidPurpose.into()),
    }

    let understood = [
        BasicConstraints::OID,
        ExtendedKeyUsage::OID,
        KeyUsage::OID,
        NameConstraints::OID,
        SubjectAltName::OID,
    ];
    for extension in extensions(certificate) {
        if extension.critical && !understood.contains(&extension.extn_id) {
            return Err(CertificateError::UnhandledCriticalExtension.into());
        }
    }
    Ok(())
}

/// Returns whether an authority may sign at a place in the chain.
/// `depth` is the number of authorities between this one and the server.
fn may_issue(issuer: &Certificate, depth: u8, now: UnixTime) -> bool {
    let signs_certificates = match issuer.tbs_certificate.get::<KeyUsage>() {
        Ok(usage) => usage.is_none_or(|(_, usage)| usage.key_cert_sign()),
        Err(_) => false,
    };
    let max_depth =
        basic_constraints(issuer).and_then(|constraints| constraints.path_len_constraint);

    signs_certificates
        && max_depth.is_none_or(|max_depth| depth <= max_depth)
        && !has_name_constraints(issuer)
        && check_server(issuer, now).is_ok()
}

fn extensions(certificate: &Certificate) -> &[Extension] {
    certificate
        .tbs_certificate
        .extensions
        .as_deref()
        .unwrap_or_default()
}

fn basic_constraints(certificate: &Certificate) -> Option<BasicConstraints> {
    let (_, constraints) = certificate.tbs_certificate.get().ok()??;
    Some(constraints)
}

fn is_version_1(certificate: &Certificate) -> bool {
    certificate.tbs_certificate.version == Version::V1
}

fn is_authority(certificate: &Certificate) -> bool {
    basic_constraints(certificate).is_some_and(|constraints| constraints.ca)
}

fn has_name_constraints(certificate: &Certificate) -> bool {
    extensions(certificate)
        .iter()
        .any(|extension| extension.extn_id == NameConstraints::OID)
}

fn check_name(certificate: &Certificate, host: &str) -> Result<(), Error> {
    if !names_host(certificate, host) {
        let message = format!("the certificate is not valid for name \"{host}\"");
        return Err(Error::General(message));
    }
    Ok(())
}

/// The Common Name counts only if the certificate has no alternative name of the host's kind.
fn names_host(certificate: &Certificate, host: &str) -> bool {
    let ip = match host.parse() {
        Ok(IpAddr::V4(ip)) => Some(ip.octets().to_vec()),
        Ok(IpAddr::V6(ip)) => Some(ip.octets().to_vec()),
        Err(_) => None,
    };
    let alternatives = match certificate.tbs_certificate.get::<SubjectAltName>() {
        Ok(Some((_, names))) => names.0,
        Ok(None) => Vec::new(),
        Err(_) => return false,
    };

    let mut has_own_kind = false;
    for name in &alternatives {
        match name {
            GeneralName::DnsName(name) if matches_host(name.as_str(), host) => return true,
            GeneralName::IpAddress(address) if ip.as_deref() == Some(address.as_bytes()) => {
                return true;
            }
            GeneralName::DnsName(_) => has_own_kind |= ip.is_none(),
            GeneralName::IpAddress(_) => has_own_kind |= ip.is_some(),
            _ => {}
        }
    }
    !has_own_kind && common_name(certificate).is_some_and(|name| matches_host(name, host))
}

fn common_name(certificate: &Certificate) -> Option<&str> {
    let subject = &certificate.tbs_certificate.subject;
    let mut attributes = subject.0.iter().flat_map(|part| part.0.iter());
    let name = attributes.find(|attribute| attribute.oid == COMMON_NAME)?;
    str::from_utf8(name.value.value()).ok()
}

/// A leading `*` stands for exactly one label.
fn matches_host(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, host_domain))) => {
            !domain.is_empty() && domain.eq_ignore_ascii_case(host_domain)
        }
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label() {
        assert!(matches_host("*.example.com", "DB.Example.com"));
        for host in [
            "example.com",
            "a.db.example.com",
            "db.example.com.other",
            "localhost",
        ] {
            assert!(!matches_host("*.example.com", host), "{host}");
        }
    }
}
