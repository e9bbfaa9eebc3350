//! A server that is reached over Streamable HTTP.

use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, NoProxy, Proxy, redirect};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig as Settings;
use rutter_config::Remote;
use rutter_core::Env;
use url::Url;

use crate::error::root_cause;

pub(crate) fn client(remote: &Remote, env: &Env) -> Result<(Client, Settings), String> {
    let url = Url::parse(&remote.url).map_err(|error| format!("its `url` is not valid: {error}"))?;
    let mut settings = Settings::with_uri(url.as_str());
    settings.max_concurrent_requests = 64;
    for (name, value) in &remote.headers.0 {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, mut value) =
            header.ok_or_else(|| format!("HTTP forbids a character of the header {name:?}"))?;
        value.set_sensitive(true);
        settings.custom_headers.insert(name, value);
    }

    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A redirect could carry the headers to another server.
    let mut builder = Client::builder().redirect(redirect::Policy::none()).no_proxy();
    builder = builder.connect_timeout(Duration::from_secs(10));
    let variable = |name: String| env.get(&name).or(env.get(&name.to_uppercase()));
    if let Some(proxy) = variable(format!("{}_proxy", url.scheme())).or(variable("all_proxy".into())) {
        let direct = format!("localhost,127.0.0.0/8,::1,{}", variable("no_proxy".into()).unwrap_or_default());
        let proxy = Proxy::all(proxy).map_err(|_| "the proxy variable is not a URL")?;
        builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&direct)));
    }
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    Ok((builder.build().map_err(|error| root_cause(&error))?, settings))
}
