use rutter_core::Env;
use rutter_protocol::{Address, StateRoot};
use rutter_testkit::{Reply, ScriptedModel};

use super::*;

#[tokio::test]
async fn flags_set_up_a_new_server_with_its_only_model() {
    let server = ScriptedModel::start(Some("right-key")).unwrap();
    server.otherwise(Reply::text("OK"));
    let home = tempfile::tempdir().unwrap();
    let env = Env::from_iter([("HOME", home.path().to_str().unwrap())]);
    let root = StateRoot::locate(&env).unwrap();
    let here = Surroundings { address: Address::Local(root.clone()), root, env, rutter: "rutter".into() };
    let config = Config::load(here.root.path()).unwrap();

    let mut args = Args { provider: "box".parse().ok(), ..Args::default() };
    assert!(args.given(&config).unwrap_err().message.contains("--base-url"));
    args.base_url = Some(server.base_url());
    let provider = args.given(&config).unwrap().0.unwrap();
    let attempt =
        |key| unattended(&config, &here, provider.clone(), Key::new(key, KeySource::Entered).ok(), None);
    assert!(attempt("wrong-key").await.unwrap_err().message.contains("401"));
    save(&config, &here, &attempt("right-key").await.unwrap(), Vault::File).unwrap();

    let choice = Config::load(here.root.path()).unwrap().choose(None, None, &here.env).unwrap();
    assert_eq!(choice.name, "box/scripted");
    assert_eq!(choice.endpoint.api_key.unwrap().0, "right-key");
}
