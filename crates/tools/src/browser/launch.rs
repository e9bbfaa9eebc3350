//! Chromium's command line, and the network that its pages get.

use reqwest::Url;
use rutter_sandbox::Command;
use serde_json::{Value, json};

use super::error::BrowserError;
use crate::Context;

const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-first-run",
    "--mute-audio",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-breakpad",
    "--disable-extensions",
    "--password-store=basic",
    "--use-mock-keychain",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    // No list of flags stops all of Chromium's own requests. So its proxy leads nowhere, and only the
    // context that holds our pages gets a real one.
    "--proxy-server=nowhere.invalid",
    "--host-resolver-rules=MAP nowhere.invalid ~NOTFOUND",
    // The first six would ask for hosts on a page's behalf. Without the rest, a tab holds one page, whose
    // frames share its process and so its DevTools session.
    "--disable-features=AutofillServerCommunication,OptimizationHints,Translate,HttpsUpgrades,\
     HttpsFirstBalancedModeAutoEnable,HttpsFirstModeIncognito,\
     BackForwardCache,Prerender2,IsolateOrigins,IsolateSandboxedIframes,site-per-process",
    "--disable-site-isolation-trials",
];

pub fn command(program: Option<&str>, context: &Context) -> Command {
    let start = ["-c", include_str!("start.sh"), "browser", program.unwrap_or_default()];
    // Chromium's sandbox cannot start inside ours.
    let nested = context.policy.is_confined().then_some("--no-sandbox");
    Command {
        program: "sh".into(),
        arguments: start.into_iter().chain(FLAGS.iter().copied()).chain(nested).map(Into::into).collect(),
        directory: context.workspace.as_os_str().into(),
        env: context.policy.environment(&context.env),
        terminal: false,
    }
}

/// The options of the pages' context, from what `start.sh` says first.
pub fn context_options(greeting: &str) -> Result<Value, BrowserError> {
    let ["proxies", http, https, exempt] = greeting.split('\n').collect::<Vec<_>>()[..] else {
        return Err(BrowserError::Missing);
    };
    let rule = |(scheme, proxy)| Some(format!("{scheme}={}", address(proxy)?));
    let rules: Vec<_> = [("http", http), ("https", https)].into_iter().filter_map(rule).collect();
    let server = if rules.is_empty() { "direct://".into() } else { rules.join(";") };
    Ok(json!({"proxyServer": server, "proxyBypassList": exempt}))
}

/// Chromium takes neither a password nor a path.
fn address(proxy: &str) -> Option<String> {
    let url =
        Url::parse(&if proxy.contains("://") { proxy.into() } else { format!("http://{proxy}") }).ok()?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    Some(format!("{}://{}{port}", url.scheme(), url.host_str()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_follow_the_proxy_variables() {
        let server = |greeting| context_options(greeting).unwrap()["proxyServer"].clone();
        assert_eq!(server("proxies\n\n\n"), "direct://");
        assert_eq!(
            server("proxies\nproxy.example:3128\nhttp://me:secret@proxy.example/\nlocalhost"),
            "http=http://proxy.example:3128;https=http://proxy.example"
        );
    }
}
