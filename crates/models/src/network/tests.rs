use super::*;
use crate::listener::{Listener, answer};

fn network(url: &str, variables: &[(&str, &str)]) -> Result<Network, Fault> {
    Network::to(&url.parse().unwrap(), &variables.iter().copied().collect())
}

#[test]
fn the_scheme_chooses_the_proxy_and_loopback_has_none() {
    let variables = [("https_proxy", "secure:1"), ("HTTP_PROXY", ""), ("ALL_PROXY", "socks5h://any:2")];
    let proxy = |url| network(url, &variables).unwrap().proxy.map(String::from);
    assert_eq!(proxy("https://model.invalid").unwrap(), "http://secure:1/");
    assert_eq!(proxy("http://model.invalid").unwrap(), "socks5h://any:2");
    for url in
        ["http://LOCALHOST:1", "https://a.localhost", "http://127.9.9.9", "http://[::1]", "http://0.0.0.0"]
    {
        assert_eq!(proxy(url), None, "{url}");
    }
}

#[tokio::test]
async fn a_proxy_carries_all_that_no_proxy_does_not_name() {
    let answers = [answer("200 OK", "")];
    let (proxy, server) = (Listener::answering(&answers).await, Listener::answering(&answers).await);
    let (url, through) = ("http://model.invalid/v1", format!("http://me:pw@{}", proxy.address));
    for exempt in ["other.invalid", "a.invalid, .model.invalid", "*"] {
        let network = network(url, &[("http_proxy", &through), ("NO_PROXY", exempt)]).unwrap();
        let client = network.builder().unwrap().resolve("model.invalid", server.address).build().unwrap();
        client.get(url).send().await.unwrap();
    }
    assert_eq!((proxy.heads().len(), server.heads().len()), (1, 2));
    let head = proxy.heads().concat();
    assert!(head.starts_with("GET http://model.invalid/v1 ") && head.contains("Basic bWU6cHc="), "{head}");
}

#[test]
fn a_bad_proxy_is_named_but_not_shown() {
    let fault = network("https://model.invalid", &[("HTTPS_PROXY", "ftp://me:hunter2@a")]).err().unwrap();
    assert!(fault.cause.contains("HTTPS_PROXY") && !fault.cause.contains("hunter2"));
}

#[test]
fn certificates_are_read_only_where_something_is_encrypted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let empty = ("SSL_CERT_FILE", file.path().to_str().unwrap());
    let advice = |url, proxy| {
        network(url, &[empty, ("HTTP_PROXY", proxy)]).unwrap().client().err().map(|fault| fault.advice)
    };
    assert_eq!(advice("http://model.invalid", ""), None);
    assert_eq!(advice("https://model.invalid", ""), Some("Correct or unset SSL_CERT_FILE."));
    assert_eq!(
        advice("http://model.invalid", "https://proxy.invalid"),
        Some("Correct or unset SSL_CERT_FILE.")
    );
}
