//! Configuration and keys.

use std::fs;
use std::path::{Path, PathBuf};

use rutter_testkit::{Protocol, steps};

use crate::world::{KEY, KEY_VARIABLE, World, bash};

#[test]
fn a_mistake_is_named_with_its_line_and_a_fix_needs_no_restart() {
    let world = World::new();
    let session = world.turn(&[], steps!["ok"]);
    let host = world.host_pid();
    for (mistake, word) in
        [("colour = 1", "colour"), ("max_requests = \"lots\"", "max_requests"), ("= =", "config.toml")]
    {
        world.configure(Protocol::Chat, &world.model.base_url(), mistake);
        world.rutter(&["run", "--json", "--session", &session, "go"]).fails(2, &[word, "line 6"]);
    }
    assert_eq!(world.events(&session, "user_message").len(), 1);
    world.configure(Protocol::Chat, &world.model.base_url(), "headers = { x-team = \"blue\" }");
    world.turn(&["--session", &session], steps!["ok"]);
    assert_eq!((world.last_request().headers["x-team"].as_str(), world.host_pid()), ("blue", host));
}

#[test]
fn a_file_saved_on_windows_works() {
    let world = World::new();
    let config = fs::read_to_string(world.config_path()).unwrap();
    fs::write(world.config_path(), format!("\u{feff}{}", config.replace('\n', "\r\n"))).unwrap();
    world.model.script(steps!["ok"]);
    assert_eq!(world.rutter(&["run", "go"]).exits(0).stdout, "ok\n");
}

#[test]
fn no_model_or_an_unknown_provider_says_what_to_do() {
    let world = World::new();
    world.rutter(&["run", "go", "--model", "nobody/big"]).fails(2, &["nobody", "rutter setup"]);
    fs::remove_file(world.config_path()).unwrap();
    world.rutter(&["run", "go"]).fails(2, &["rutter setup"]);
    assert!(world.sessions().is_empty());
}

#[test]
fn a_missing_key_is_not_borrowed_from_the_client_that_started_the_host() {
    let mut world = World::new();
    let session = world.turn(&[], steps!["ok"]);
    world.env.remove(KEY_VARIABLE);
    world.rutter(&["run", "go"]).fails(2, &[KEY_VARIABLE]);
    world.rutter(&["run", "go", "--session", &session]).fails(2, &[KEY_VARIABLE]);
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .filter(|path| path.is_file())
        .collect()
}

#[test]
fn neither_the_key_nor_the_environment_is_stored() {
    let mut world = World::new();
    let private = "a-value-that-no-command-prints";
    world.env.insert("PRIVATE", private.into());
    let session = world.turn(&[], steps![bash("true"), "ok"]);
    let log = format!("{:?}", world.log(&session));
    world.rutter(&["host", "stop"]).exits(0);

    let files = [files_under(&world.root), files_under(Path::new(&world.env["HOME"]))].concat();
    assert!(files.len() > 1, "{files:?}");
    let stored = files.iter().map(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned());
    for (index, content) in stored.chain([log]).enumerate() {
        assert!(!content.contains(KEY) && !content.contains(private), "{:?}", files.get(index));
    }
}
