use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use rutter_core::{Effort, Env, Protocol};
use rutter_models::Secret;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::presets::PRESETS;
use crate::*;

const LOCAL: &str = r#"model = "local/org/qwen"  # my usual
effort = "low"

# The box under the desk.
[providers.local]
protocol = "openai-chat"
base_url = "http://127.0.0.1:9/v1/"
"#;

fn root(config: impl AsRef<[u8]>) -> TempDir {
    let root = TempDir::new().unwrap();
    fs::write(root.path().join("config.toml"), config).unwrap();
    root
}

fn load(root: &TempDir) -> Config {
    Config::load(root.path()).unwrap()
}

fn env(pairs: &[(&str, &str)]) -> Env {
    pairs.iter().copied().collect()
}

fn draft(config: &Config, provider: &str, key: Option<&str>) -> Draft {
    Draft {
        provider: config.provider(provider).unwrap().clone(),
        key: key.map(|key| Key::new(key, KeySource::Entered).unwrap()),
        model: "m-1.5".into(),
        context_window: None,
        make_default: true,
    }
}

#[test]
fn a_key_alone_selects_its_preset() {
    let config = load(&TempDir::new().unwrap());
    let keys = env(&[("ANTHROPIC_API_KEY", " "), ("GOOGLE_API_KEY", " k\r\n"), ("GROQ_API_KEY", "other")]);
    let choice = config.choose(None, None, &keys).unwrap();
    assert_eq!(choice.origin.protocol, Protocol::Gemini);
    assert_eq!(choice.endpoint.api_key, Some(Secret("k".into())));
    assert_eq!((choice.endpoint.idle_timeout, choice.max_requests), (Duration::from_secs(300), 512));
    assert_eq!(config.choose(Some("groq"), None, &keys).unwrap().name, "groq/openai/gpt-oss-120b");

    let refusal = |model, env: &Env| config.choose(model, None, env).unwrap_err().to_string();
    assert!(refusal(None, &env(&[("VLLM_API_KEY", "k")])).contains("rutter setup"));
    assert!(refusal(Some("openai/x"), &keys).contains("OPENAI_API_KEY"));
    assert!(refusal(Some("ollama"), &keys).contains("provider/model"));
    assert!(refusal(Some("nobody/x"), &keys).contains("no provider `nobody`"));
    assert!(refusal(None, &env(&[("XAI_API_KEY", "a\nb")])).contains("XAI_API_KEY is not a key"));
}

#[test]
fn presets_are_in_normal_form() {
    for preset in PRESETS {
        let url: BaseUrl = preset.base_url.parse().unwrap();
        assert_eq!((url.as_str(), url.is_loopback()), (preset.base_url, preset.default_model.is_none()));
    }
}

#[test]
fn every_key_reaches_the_choice() {
    let more = r#"headers = { X-Team = "blue" }
max_requests = 2
[providers.local.models."org/qwen"]
context_window = 32_768
max_output_tokens = 900
effort = "High"
extra_body = { top_p = 0.5, stop = ["a"], deep = { on = true } }
"#;
    let config = load(&root(format!("unattended_token_budget = 7\n{LOCAL}{more}")));
    let choose = |model, effort| config.choose(model, effort, &Env::default()).unwrap();
    let Choice { origin, endpoint, tuning, max_requests, .. } = choose(None, None);
    assert_eq!((origin.model.as_str(), max_requests, config.unattended_token_budget), ("org/qwen", 2, 7));
    assert_eq!((endpoint.base_url.as_str(), endpoint.api_key), ("http://127.0.0.1:9/v1", None));
    assert_eq!(endpoint.headers, [("X-Team".into(), Secret("blue".into()))]);
    assert_eq!(endpoint.idle_timeout, Duration::from_secs(1800));
    assert_eq!((tuning.context_window, tuning.max_output_tokens), (Some(32_768), Some(900)));
    assert_eq!(Value::from(tuning.extra_body), json!({"top_p": 0.5, "stop": ["a"], "deep": {"on": true}}));
    assert_eq!(tuning.effort, Some(Effort::High));
    assert_eq!(choose(None, Some(Effort::Max)).tuning.effort, Some(Effort::Max));
    assert_eq!(choose(Some("local/other"), None).tuning.effort, Some(Effort::Low));
}

#[test]
fn a_table_changes_only_what_it_gives_of_a_preset() {
    let config =
        load(&root("[providers.openai]\nidle_timeout_seconds = 5\n[providers.xai]\napi_key_env = ''"));
    let endpoint = config.choose(None, None, &env(&[("OPENAI_API_KEY", "k")])).unwrap().endpoint;
    assert_eq!((endpoint.protocol, endpoint.idle_timeout.as_secs()), (Protocol::OpenAiResponses, 5));
    assert_eq!(config.choose(Some("xai"), None, &Env::default()).unwrap().endpoint.api_key, None);
}

#[test]
fn an_error_names_the_key_and_line_but_no_secret() {
    let deep = format!("a = {}", "[".repeat(50_000));
    let cases = [
        ("\nmodle = 'hunter2'", 2, "`modle`: unknown key"),
        ("model = 'hunter2'", 1, "`model`: expected provider/model"),
        ("model = 'openai/'", 1, "`model`: expected provider/model"),
        ("model = 'nobody/m'", 1, "no provider `nobody`"),
        ("effort = 'hunter2'", 1, "`effort`: expected one of: off"),
        ("\n\neffort = hunter2", 3, "`effort`"),
        ("hunter2hunter2hunter2hunter2==", 1, ""),
        ("\n[sandboxes]", 2, "`sandboxes`"),
        ("\n[providers.mine]\nprotocol = 'gemini'", 2, "needs `base_url`"),
        ("[providers.mine]\nbaseurl = 'hunter2'", 2, "baseurl"),
        ("[providers.llama.cpp]", 1, "needs quotes"),
        ("[providers.'a/b']", 1, "a provider's name"),
        ("[providers.xai]\napi_key = 'hunter2'", 2, "`providers.xai.api_key`"),
        ("[providers.xai]\napi_key_env = 'sk-hunter2'", 2, "name of a variable"),
        ("[providers.xai]\napi_key_env = 'gsk_hunter2hunter2hunter2'", 2, "name of a variable"),
        ("[providers.xai]\nbase_url = 'localhost:80/hunter2'", 2, "base_url"),
        ("[providers.xai]\nbase_url = 'http://me:hunter2@h/v1'", 2, "password"),
        ("[providers.xai]\nbase_url = 'http://h/v1?key=hunter2'", 2, "base_url"),
        ("[providers.xai]\nbase_url = 'http://h/v1/chat/completions'", 2, "route"),
        ("[providers.xai]\nheaders = 'hunter2'", 2, "expected a table"),
        ("[providers.xai]\nheaders.A = \"hunter2\\nB: c\"", 2, "line break"),
        ("[providers.xai]\nmax_requests = 'hunter2'", 2, "whole number"),
        ("[providers.xai.models.m]\n\ncontext_window = 0", 3, "context_window"),
        ("[providers.xai.models.m]\ncontxt_window = 5", 2, "contxt_window"),
        ("[providers.xai.models.m]\nextra_body.a = nan", 2, "extra_body"),
        ("\"\\u001b[2J\" = 1", 1, "unknown key"),
        (&deep, 1, "`a`"),
    ];
    for (text, line, expected) in cases {
        let error = Config::load(root(text).path()).unwrap_err().to_string();
        assert!(
            error.contains(&format!("config.toml, line {line}: ")) && error.contains(expected),
            "{error}"
        );
        assert!(!error.contains("hunter2") && !error.contains(char::is_control), "{error}");
    }
    let huge = Config::load(root("#".repeat(2 << 20)).path()).unwrap_err();
    assert!(huge.to_string().contains("1 MiB"));
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let marked = format!("\u{feff}{}", LOCAL.replace('\n', "\r\n"));
    let files = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [b"# caf\xe9\n", LOCAL.as_bytes()].concat(),
        marked.into_bytes(),
    ];
    let clean = load(&root(LOCAL));
    for file in files {
        assert_eq!(Config { root: clean.root.clone(), ..load(&root(file)) }, clean);
    }
}

#[test]
fn saving_keeps_comments_line_ends_permissions_and_links() {
    let (root, dotfiles) = (TempDir::new().unwrap(), root(LOCAL.replace('\n', "\r\n")));
    let real = dotfiles.path().join("config.toml");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, root.path().join("config.toml")).unwrap();
    let config = load(&root);
    for window in [4096, 8192] {
        let draft = Draft { context_window: Some(window), ..draft(&config, "local", None) };
        assert_eq!(config.save(&draft, Vault::File).unwrap(), None);
    }
    let added = "\n[providers.local.models.\"m-1.5\"]\ncontext_window = 4096\n";
    let expected = (LOCAL.replace("org/qwen", "m-1.5") + added).replace('\n', "\r\n");
    assert_eq!(fs::read_to_string(&real).unwrap(), expected);
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_new_provider_is_saved_into_any_layout() {
    for text in ["", "# only a note", "providers = { xai = {} }", "providers.xai.max_requests = 1", LOCAL] {
        let root = root(text);
        let config = load(&root);
        let provider =
            Provider::new("a.b".parse().unwrap(), Protocol::Gemini, "http://h/v1".parse().unwrap());
        let draft = Draft { provider, context_window: Some(9), ..draft(&config, "xai", None) };
        config.save(&draft, Vault::File).unwrap();
        let choice = load(&root).choose(None, None, &Env::default()).unwrap();
        assert_eq!((choice.name.as_str(), choice.tuning.context_window), ("a.b/m-1.5", Some(9)), "{text}");
    }
}

#[test]
fn a_file_that_cannot_be_kept_whole_is_left_alone() {
    let root = root("");
    let config = load(&root);
    for text in [&b"# caf\xe9\n"[..], b"model = "] {
        fs::write(config.path(), text).unwrap();
        assert!(config.save(&draft(&config, "xai", Some("k")), Vault::File).is_err());
        assert_eq!(fs::read(config.path()).unwrap(), text);
        assert!(!config.keys_path().exists());
    }
}

#[test]
fn a_stored_key_is_private_and_goes_to_its_own_address_only() {
    let root = root("");
    let config = load(&root);
    assert_eq!(config.save(&draft(&config, "xai", Some(" k\n")), Vault::File).unwrap(), Some(Vault::File));
    assert_eq!(fs::read_to_string(config.path()).unwrap(), "model = \"xai/m-1.5\"\n");
    assert_eq!(fs::metadata(config.keys_path()).unwrap().permissions().mode() & 0o777, 0o600);

    let key = |env: &Env| config.choose(None, None, env).unwrap().endpoint.api_key.unwrap().0;
    assert_eq!(key(&Env::default()), "k");
    assert_eq!(key(&env(&[("XAI_API_KEY", "mine")])), "mine");

    fs::write(config.path(), "[providers.xai]\nbase_url = 'https://elsewhere.invalid/v1'").unwrap();
    let moved = load(&root).choose(Some("xai"), None, &Env::default());
    assert!(matches!(moved, Err(ConfigError::KeyForAnotherAddress { .. })));

    fs::write(config.keys_path(), "{").unwrap();
    assert!(matches!(config.choose(Some("xai"), None, &Env::default()), Err(ConfigError::DamagedKeys(_))));
}
