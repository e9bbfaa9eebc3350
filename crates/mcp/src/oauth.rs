//! Logging in to a remote server, and keeping its tokens.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession,
    CredentialRefreshGuard, CredentialStore, OAuthClientConfig, StoredCredentials,
};
use rutter_config::{Remote, Transport};
use rutter_core::Env;
use rutter_core::text::one_line;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use url::Url;

use crate::server::save;
use crate::{McpError, Server};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REQUEST_BYTES: u64 = 64 << 10;

fn failed(cause: impl ToString) -> McpError {
    McpError::Auth(one_line(&cause.to_string(), 600))
}

#[derive(Serialize, Deserialize)]
struct Saved {
    credentials: StoredCredentials,
    refresh: Refresh,
}

/// What else a refresh needs. The endpoints are kept, as a server may name them only when it refuses a request.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Refresh {
    endpoints: AuthorizationMetadata,
    client_secret: Option<String>,
}

/// A login belongs to an address, so no other server of the same name can get it.
#[derive(Clone)]
struct Store {
    path: PathBuf,
    refresh: Refresh,
}

impl Store {
    fn of(folder: &Path, remote: &Remote) -> Self {
        Self {
            path: folder.join(format!("{}.login", blake3::hash(remote.url.as_bytes()))),
            refresh: Refresh::default(),
        }
    }

    /// A damaged file is no login, and the next one replaces it.
    fn read(&self) -> Option<Saved> {
        serde_json::from_slice(&fs::read(&self.path).ok()?).ok()
    }

    fn remove(&self) -> io::Result<()> {
        fs::remove_file(&self.path)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    fn unwritable(&self, cause: impl std::fmt::Display) -> AuthError {
        AuthError::InternalError(format!("cannot write {}: {cause}", self.path.display()))
    }
}

#[async_trait]
impl CredentialStore for Store {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read().map(|saved| saved.credentials))
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let saved = Saved { credentials, refresh: self.refresh.clone() };
        save(&self.path, &saved).map_err(|error| self.unwritable(error))
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.remove().map_err(|error| self.unwritable(error))
    }

    /// A refresh token may be good for one use, and the Host is not the only process that holds it.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let path = self.path.with_extension("lock");
        let lock =
            tokio::task::spawn_blocking(|| File::create(path).and_then(|file| file.lock().map(|()| file)));
        let file = lock.await.map_err(io::Error::other).flatten().map_err(|error| self.unwritable(error))?;
        Ok(Some(CredentialRefreshGuard::new(file)))
    }
}

pub(crate) fn login_age(folder: &Path, remote: &Remote) -> Option<Duration> {
    Store::of(folder, remote).path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

pub fn log_out(state_root: &Path, remote: &Remote) -> io::Result<()> {
    Store::of(&state_root.join("mcp"), remote).remove()
}

/// What adds the token to each request and refreshes it, if there has been a login.
pub(crate) async fn logged_in(
    folder: &Path,
    remote: &Remote,
) -> Result<Option<AuthorizationManager>, McpError> {
    let store = Store::of(folder, remote);
    let has_own = remote.headers.0.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
    let Some(Saved { credentials, refresh }) = store.read().filter(|_| !has_own) else {
        return Ok(None);
    };
    let mut manager = AuthorizationManager::new(&remote.url).await.map_err(failed)?;
    manager.set_metadata(refresh.endpoints.clone());
    manager.set_credential_store(Store { refresh: refresh.clone(), ..store });
    if !manager.initialize_from_store().await.map_err(failed)? {
        return Ok(None);
    }
    if let Some(secret) = refresh.client_secret {
        let client = OAuthClientConfig::new(credentials.client_id, &remote.url).with_client_secret(secret);
        manager.configure_client(client).map_err(failed)?;
    }
    Ok(Some(manager))
}

/// A login that waits for the person's browser.
pub struct Login {
    pub url: Url,
    session: AuthorizationSession,
    listener: TcpListener,
}

impl Login {
    /// `scopes` add to those of an earlier login. With `port` 0, any free port takes the redirect.
    pub async fn begin(
        server: &Arc<Server>,
        mut scopes: Vec<String>,
        port: u16,
        env: &Env,
    ) -> Result<Self, McpError> {
        let Transport::Http(remote) = &server.config.transport else {
            return Err(failed("only a server with a `url` has a login; give this one its key in `env`"));
        };
        let challenge = match server.link().await {
            Err(McpError::Login { challenge, .. }) => challenge,
            Err(error @ McpError::Unavailable { .. }) => return Err(error),
            _ => None,
        };
        let mut manager = AuthorizationManager::new(&remote.url).await.map_err(failed)?;
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await.map_err(failed)?;
        manager.set_metadata(found.metadata.clone());
        let store = Store::of(&server.folder, remote);
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
        }
        scopes.extend(store.read().into_iter().flat_map(|saved| saved.credentials.granted_scopes));
        scopes.sort();
        scopes.dedup();

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(failed)?;
        let redirect = format!("http://{}/callback", listener.local_addr().map_err(failed)?);
        let (client_id, client_secret) = if let Some(id) = &remote.client_id {
            let secret = |name| env.get(name).map(str::to_owned).ok_or_else(|| failed(format!("set {name}")));
            (id.clone(), remote.client_secret_env.as_deref().map(secret).transpose()?)
        } else {
            let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
            let client = manager.register_client("Rutter", &redirect, &scopes).await;
            let client =
                client.map_err(|error| failed(format!("{error}; register a client and set `client_id`")))?;
            (client.client_id, client.client_secret)
        };
        let refresh = Refresh { endpoints: found.metadata, client_secret: client_secret.clone() };
        manager.set_credential_store(Store { refresh, ..store });
        let mut request =
            AuthorizationRequest::new(redirect).with_initial_scope_selection().with_scopes(scopes);
        (request.client_id, request.client_secret) = (Some(client_id), client_secret);
        let session =
            AuthorizationSession::new(manager, request).await.map_err(|(_, error)| failed(error))?;
        let url = Url::parse(session.get_authorization_url())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { url: url.ok_or_else(|| failed("the login page is not a web address"))?, session, listener })
    }

    pub async fn finish(self) -> Result<(), McpError> {
        let (mut browser, callback) = timeout(LOGIN_TIMEOUT, self.redirected())
            .await
            .map_err(|_| failed("no browser came back in 10 minutes"))??;
        let result = match parameter(&callback, "error") {
            Some(error) => Err(failed(format!("the server said {error}"))),
            None => self.session.handle_callback_url(callback.as_str()).await.map(drop).map_err(failed),
        };
        let page =
            if result.is_ok() { "Rutter is logged in." } else { "The login failed. See the terminal." };
        let head = format!("HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: {}", page.len());
        let _ = browser.write_all(format!("{head}\r\nconnection: close\r\n\r\n{page}").as_bytes()).await;
        result
    }

    /// Browsers open connections that they never use, and ask for icons.
    async fn redirected(&self) -> Result<(TcpStream, Url), McpError> {
        let is_ours = |url: &Url| parameter(url, "state") == parameter(&self.url, "state");
        let mut visitors = FuturesUnordered::new();
        loop {
            tokio::select! {
                visitor = self.listener.accept() => visitors.push(requested(visitor.map_err(failed)?.0)),
                Some(request) = visitors.next() => match request {
                    Some((browser, url)) if is_ours(&url) => return Ok((browser, url)),
                    _ => {}
                },
            }
        }
    }
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
}

async fn requested(mut stream: TcpStream) -> Option<(TcpStream, Url)> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let first = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    Some((stream, Url::parse(&format!("http://127.0.0.1{}", first.split(' ').nth(1)?)).ok()?))
}
