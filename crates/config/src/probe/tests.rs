use std::net::TcpListener;

use rutter_core::Protocol;
use rutter_testkit::{Reply, ScriptedModel};

use super::*;
use crate::{Config, Draft, Key, KeySource};

fn provider(name: &str, protocol: Protocol, base_url: &str) -> Provider {
    Provider::new(name.parse().unwrap(), protocol, base_url.parse().unwrap())
}

#[tokio::test]
async fn a_silent_or_wrong_server_hides_no_other() {
    let (server, silent) = (ScriptedModel::start(None).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let candidates = [
        provider("silent", Protocol::OpenAiChat, &format!("http://{}/v1", silent.local_addr().unwrap())),
        provider("wrong", Protocol::OpenAiChat, &format!("http://{}/shop", server.address())),
        provider("right", Protocol::OpenAiChat, &server.base_url()),
    ];
    let found = discover(&Http::default(), &candidates, &Env::default()).await;
    let found: Vec<_> = found.iter().map(|(provider, models)| (&*provider.name, &*models[0].id)).collect();
    assert_eq!(found, [("right", "scripted")]);
}

#[tokio::test]
async fn the_test_passes_with_the_right_key_only() {
    let root = tempfile::tempdir().unwrap();
    let config = Config::load(root.path()).unwrap();
    for &protocol in Protocol::ALL {
        let server = ScriptedModel::start(Some("right-key")).unwrap();
        server.otherwise(Reply::text("OK"));
        for (key, passes) in [("wrong-key", false), ("right-key", true)] {
            let key = Key::new(key, KeySource::Entered).ok();
            let draft = Draft::new(provider("p", protocol, &server.base_url()), key, "m".into(), &[]);
            let outcome = test(&Http::default(), &config.trial(&draft), &Env::default()).await;
            assert_eq!(outcome.is_ok(), passes, "{protocol}: {outcome:?}");
        }
        assert_eq!(server.requests().len(), 1);
    }
}
