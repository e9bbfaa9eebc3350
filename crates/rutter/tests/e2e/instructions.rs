//! Instructions, skills, WebFetch and History, as the model meets them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rutter_testkit::{Call, steps};
use serde_json::json;

use crate::world::{World, assert_holds};

fn search(query: &str) -> Call {
    Call::new("tool_search", json!({"query": query}))
}

#[test]
fn a_skill_costs_one_line_until_it_is_called() {
    let world = World::new();
    world.write("agents.md", "\u{feff}Indent with tabs.\r\n");
    world.write(".agents/skills/ship/SKILL.md", "---\ndescription: Cut a release\n---\nTag $ARGUMENTS.\n");
    world.turn(&[], steps!["Hello."]);
    let system = &world.last_request().system;
    assert_holds(system, &["Indent with tabs.", "- ship: Cut a release (.agents/skills/ship/SKILL.md)"]);
    assert!(!system.contains("Tag $"));

    world.model.script(steps!["Shipped."]);
    world.rutter(&["run", "/ship v2"]).exits(0);
    assert_holds(&world.last_request().user_texts().concat(), &["/ship v2", "Tag v2."]);
}

#[test]
fn a_page_is_fetched_only_where_the_policy_allows_and_history_finds_it_again() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream
            .write_all("HTTP/1.1 200 OK\r\ncontent-type: text/html\r\n\r\n<h1>Tides 潮汐</h1>".as_bytes())
            .unwrap();
    });
    let world = World::new();
    let fetch = || Call::new("WebFetch", json!({"url": format!("http://{host}/")}));
    world.turn(&[], steps![search("fetch a web page"), fetch(), "Refused."]);
    assert_holds(world.last_request().results().last().unwrap(), &["Error", &host.to_string()]);

    let config = std::fs::read_to_string(world.config_path()).unwrap();
    std::fs::write(world.config_path(), format!("{config}[sandbox]\nallow_hosts = [\"{host}\"]\n")).unwrap();
    let look_back = Call::new("History", json!({"query": "TIDES 潮汐"}));
    world.turn(&[], steps![search("WebFetch"), fetch(), search("History"), look_back, "Read."]);
    assert_holds(world.last_request().results().last().unwrap(), &["result of c2", "# Tides 潮汐"]);
}
