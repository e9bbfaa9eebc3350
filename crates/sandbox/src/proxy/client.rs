//! For the requests that the Host itself makes on a session's behalf.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::{Certificate, Client, Proxy, Url, redirect};
use rustls_native_certs::load_certs_from_paths;
use rutter_core::Env;

use super::{CONNECT_TIME, Route};

impl Route {
    /// A client for one request, which can take only this route and follows no redirect.
    pub async fn client(self, url: &Url, env: Arc<Env>) -> Result<Client, Box<dyn Error + Send + Sync>> {
        let url = url.clone();
        // Loading certificates reads files.
        tokio::task::spawn_blocking(move || client(&url, self, &env)).await?
    }
}

fn client(url: &Url, route: Route, env: &Env) -> Result<Client, Box<dyn Error + Send + Sync>> {
    // This fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = Client::builder()
        .user_agent(concat!("rutter/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIME)
        .no_proxy();
    let builder = match route {
        Route::Direct(addresses) => builder.resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses),
        Route::Upstream(upstream) if upstream.uri().scheme_str() == Some("http") => {
            let proxy = Proxy::all(upstream.uri().to_string())?;
            builder.proxy(upstream.basic_auth().cloned().into_iter().fold(proxy, Proxy::custom_http_auth))
        }
        Route::Upstream(_) => return Err("the user's own proxy must be an http:// one".into()),
    };
    let is_encrypted = url.scheme() == "https";
    Ok(if is_encrypted { builder.tls_certs_merge(own_roots(env)) } else { builder.tls_certs_only([]) }
        .build()?)
}

/// The certificates that the user trusts besides the system's.
fn own_roots(env: &Env) -> Vec<Certificate> {
    let folders: Vec<PathBuf> = env.get("SSL_CERT_DIR").into_iter().flat_map(std::env::split_paths).collect();
    let in_folders = folders.iter().flat_map(|folder| load_certs_from_paths(None, Some(folder)).certs);
    let in_file = load_certs_from_paths(env.get("SSL_CERT_FILE").map(Path::new), None).certs;
    let usable =
        in_folders.chain(in_file).filter(|der| rustls::RootCertStore::empty().add(der.clone()).is_ok());
    usable.filter_map(|der| Certificate::from_der(&der).ok()).collect()
}
