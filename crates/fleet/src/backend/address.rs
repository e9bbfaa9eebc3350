//! `RUTTER_DATABASE_URL`: where the database is, and how far its certificate is checked.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rutter_core::Env;
use rutter_protocol::{ciphers, is_loopback};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{CONNECTING, Error, within};

const FORM: &str = "postgres://USER:PASSWORD@HOST:PORT/DATABASE";
/// So that a process that is paused, or cut off, holds no lock for long.
const LIMITS: &str = "-c statement_timeout=30s -c lock_timeout=10s -c idle_in_transaction_session_timeout=5s \
                      -c tcp_keepalives_idle=30 -c tcp_user_timeout=30s";
/// The driver knows none of these but `sslmode`, and only some of its values.
const TLS_OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub(super) struct Address {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

#[derive(Clone, Copy, PartialEq)]
enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

impl Address {
    pub(super) fn from_env(env: &Env) -> Result<Self, Error> {
        let url = env.get("RUTTER_DATABASE_URL").map(str::trim);
        let url = url.ok_or_else(|| Error::Setting(format!("set RUTTER_DATABASE_URL to {FORM}")))?;
        let (url, options) = take_tls_options(url);
        // The parser's own words may quote a part of the password.
        let mut config: Config =
            url.parse().ok().filter(|_| url.starts_with("postgres")).ok_or_else(|| {
                wrong(format!(
                    "write it as {FORM}, with special characters percent-encoded and only known options"
                ))
            })?;
        let root = options.get("sslrootcert").map(String::as_str);
        let (mode, check) = match options.get("sslmode").map(String::as_str) {
            None if root.is_none() && stays_on_this_machine(&config) => (SslMode::Prefer, Check::Nothing),
            None | Some("verify-full") => (SslMode::Require, Check::IssuerAndName),
            // Anyone can get a certificate from a public authority, so only the name tells.
            Some("require" | "verify-ca") if root == Some("system") => {
                (SslMode::Require, Check::IssuerAndName)
            }
            Some("require" | "verify-ca") if root.is_some() => (SslMode::Require, Check::Issuer),
            Some("verify-ca") => return Err(wrong("sslmode=verify-ca needs sslrootcert=FILE")),
            Some("require") => (SslMode::Require, Check::Nothing),
            Some("prefer" | "allow") => (SslMode::Prefer, Check::Nothing),
            Some("disable") => (SslMode::Disable, Check::Nothing),
            Some(_) => {
                return Err(wrong("sslmode is verify-full, verify-ca, require, prefer, allow or disable"));
            }
        };
        if let (None, Some(password)) = (config.get_password(), env.get("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("rutter");
        }
        let settings = format!("{LIMITS} {}", config.get_options().unwrap_or_default());
        config.ssl_mode(mode).options(settings).keepalives_idle(Duration::from_secs(30));
        Ok(Self { config, tls: MakeRustlsConnect::new(tls(check, &options)?) })
    }

    pub(super) async fn connect(&self) -> Result<Client, Error> {
        let (client, connection) = within(CONNECTING, self.config.connect(self.tls.clone())).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

fn wrong(problem: impl Display) -> Error {
    Error::Setting(format!("RUTTER_DATABASE_URL cannot be used: {problem}"))
}

fn take_tls_options(url: &str) -> (String, HashMap<String, String>) {
    let Some((start, query)) = url.rsplit_once('?') else { return (url.to_owned(), HashMap::new()) };
    let (ours, others): (Vec<_>, Vec<_>) = query
        .split('&')
        .partition(|pair| pair.split_once('=').is_some_and(|(name, _)| TLS_OPTIONS.contains(&name)));
    // To libpq a plus is a plus.
    let ours = ours.join("&").replace('+', "%2B");
    (
        format!("{start}?{}", others.join("&")),
        url::form_urlencoded::parse(ours.as_bytes()).into_owned().collect(),
    )
}

fn stays_on_this_machine(config: &Config) -> bool {
    config.get_hostaddrs().iter().all(|address| address.is_loopback())
        && config.get_hosts().iter().all(|host| match host {
            Host::Tcp(name) => is_loopback(name),
            Host::Unix(_) => true,
        })
}

fn tls(check: Check, options: &HashMap<String, String>) -> Result<ClientConfig, Error> {
    let mut roots = RootCertStore::empty();
    if check != Check::Nothing {
        roots.add_parsable_certificates(match options.get("sslrootcert").filter(|root| *root != "system") {
            Some(file) => certificates(file)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
    }
    let algorithms = ciphers().signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(ciphers())
        .with_safe_default_protocol_versions()
        .map_err(wrong)?;
    let builder = if check == Check::IssuerAndName {
        builder.with_root_certificates(roots)
    } else {
        let roots = (check == Check::Issuer).then_some(roots);
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms }))
    };
    match (options.get("sslcert"), options.get("sslkey")) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(chain), Some(file)) => {
            let key =
                PrivateKeyDer::from_pem_file(file).map_err(|error| wrong(format!("{file}: {error}")))?;
            builder.with_client_auth_cert(certificates(chain)?, key).map_err(wrong)
        }
        _ => Err(wrong("sslcert and sslkey go together")),
    }
}

fn certificates(file: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(wrong(format!("{file} holds no PEM certificate"))),
        read => read.map_err(|error| wrong(format!("{file}: {error}"))),
    }
}

/// The modes below `verify-full`. Without `roots` it takes any issuer too.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
