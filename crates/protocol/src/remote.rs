//! A Host that is reached over WebSocket.

use std::fmt;
use std::io;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tokio_tungstenite::client_async_with_config;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder};
use url::Url;

use crate::{AddressError, AnyFrames, ClientError, MAX_FRAME_BYTES, tune, web_frames, web_limit};

const MAX_TOKEN_BYTES: usize = 256;

/// `wss://NAME:PORT`, or `ws://` on loopback. `https` and `http` stand for the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostUrl(#[serde(serialize_with = "as_text")] Url);

fn as_text<S: serde::Serializer>(url: &Url, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(url)
}

impl FromStr for HostUrl {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let mut url = Url::parse(text).map_err(|_| AddressError::Url)?;
        let scheme = match url.scheme() {
            "wss" | "https" => "wss",
            "ws" | "http" if url.host_str().is_some_and(is_loopback) => "ws",
            "ws" | "http" => return Err(AddressError::Plain),
            _ => return Err(AddressError::Url),
        };
        let has_more = !url.username().is_empty() || url.password().is_some() || url.query().is_some();
        if has_more || !matches!(url.path(), "/" | "/ws") || url.set_scheme(scheme).is_err() {
            return Err(AddressError::Url);
        }
        Ok(Self(url))
    }
}

impl TryFrom<String> for HostUrl {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse()
    }
}

impl fmt::Display for HostUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

/// Whether the host part of a URL means this machine.
pub fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost") || bare(name).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub fn ciphers() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn bare(name: &str) -> &str {
    name.trim_matches(['[', ']'])
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Remote {
    url: HostUrl,
    token: String,
    /// In PEM. With it, no other authority is trusted.
    ca: Option<String>,
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Remote({})", self.url)
    }
}

impl Remote {
    pub fn new(url: HostUrl, token: &str, ca: Option<String>) -> Result<Self, AddressError> {
        let token = token.trim().to_owned();
        if !(1..=MAX_TOKEN_BYTES).contains(&token.len()) || !token.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(AddressError::Token);
        }
        let remote = Self { url, token, ca };
        if remote.ca.is_some() && remote.authorities().is_empty() {
            return Err(AddressError::Ca);
        }
        Ok(remote)
    }

    pub fn url(&self) -> &HostUrl {
        &self.url
    }

    pub(crate) async fn open(&self) -> Result<AnyFrames, ClientError> {
        let url = &self.url.0;
        let (name, port) = (bare(url.host_str().unwrap_or_default()), url.port_or_known_default());
        let stream = TcpStream::connect((name, port.unwrap_or_default())).await;
        let stream = stream.map_err(|error| self.unreachable(error))?;
        tune(&stream).ok();
        if url.scheme() == "ws" {
            // A resolver may send even `localhost` elsewhere.
            if !stream.peer_addr().map_err(|error| self.unreachable(error))?.ip().is_loopback() {
                return Err(self.rejected(AddressError::Plain));
            }
            return self.sign_in(stream).await;
        }
        let config = ClientConfig::builder_with_provider(ciphers())
            .with_safe_default_protocol_versions()
            .map_err(|error| self.rejected(error))?
            .with_root_certificates(self.authorities())
            .with_no_client_auth();
        let name = ServerName::try_from(name.to_owned()).map_err(|error| self.rejected(error))?;
        match TlsConnector::from(Arc::new(config)).connect(name, stream).await {
            Ok(stream) => self.sign_in(stream).await,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(self.rejected(format!(
                "{error}. Check that it serves TLS under this name; `rutter host add --ca FILE` trusts a private CA"
            ))),
            Err(error) => Err(self.unreachable(error)),
        }
    }

    async fn sign_in<S>(&self, stream: S) -> Result<AnyFrames, ClientError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static,
    {
        let uri = format!("{}/ws", self.url).parse().map_err(|error| self.rejected(error))?;
        let request =
            ClientRequestBuilder::new(uri).with_header("Authorization", format!("Bearer {}", self.token));
        match client_async_with_config(request, stream, Some(web_limit(MAX_FRAME_BYTES))).await {
            Ok((socket, _)) => Ok(Box::new(web_frames(socket))),
            Err(tungstenite::Error::Http(response)) => Err(match response.status().as_u16() {
                401 | 429 => {
                    self.rejected("its token is wrong or revoked; issue one there with `rutter token issue`, or on a fleet `rutter fleet token issue`")
                }
                421 => self.rejected("it does not answer to this name; give the name to `host serve --name`"),
                503 => self.unreachable("it has too many connections"),
                500.. => self.unreachable(response.status()),
                _ => self.rejected(format!("it answered {}; check the URL", response.status())),
            }),
            Err(error) => Err(self.unreachable(error)),
        }
    }

    fn authorities(&self) -> RootCertStore {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(match &self.ca {
            Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        store
    }

    pub(crate) fn unreachable(&self, cause: impl fmt::Display) -> ClientError {
        ClientError::Unreachable { url: self.url.to_string(), cause: cause.to_string() }
    }

    pub(crate) fn rejected(&self, cause: impl fmt::Display) -> ClientError {
        ClientError::Rejected { url: self.url.to_string(), cause: cause.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_plain_only_on_loopback_and_holds_no_secret() {
        for (given, meant) in [
            ("https://Box.example/", "wss://box.example"),
            ("wss://box.example:7777/ws", "wss://box.example:7777"),
            ("http://localhost:1", "ws://localhost:1"),
            ("ws://[::1]:1", "ws://[::1]:1"),
        ] {
            assert_eq!(given.parse::<HostUrl>().unwrap().to_string(), meant);
        }
        for plain in ["ws://box.example", "http://192.0.2.1:1", "ws://localhost.example", "ws://0.0.0.0:1"] {
            assert!(matches!(plain.parse::<HostUrl>(), Err(AddressError::Plain)), "{plain}");
        }
        for odd in ["box.example:1", "wss://a:b@box.example", "wss://box.example/?token=x", "wss://a/b", ""] {
            assert!(matches!(odd.parse::<HostUrl>(), Err(AddressError::Url)), "{odd}");
        }
    }
}
