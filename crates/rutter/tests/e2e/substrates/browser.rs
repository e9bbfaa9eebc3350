//! The browser tools on real Chromium. `RUTTER_TEST_BROWSER` names the program.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::{env, fs, thread};

use rutter_testkit::{Call, Request, Step};
use serde_json::{Value, json};

use super::Bench;
use crate::world::{World, assert_holds, bash, batch, until};

fn program() -> String {
    env::var("RUTTER_TEST_BROWSER").unwrap()
}

fn use_program(world: &World, program: &str) {
    let config = fs::read_to_string(world.config_path()).unwrap();
    fs::write(world.config_path(), format!("{config}\n[browser]\nprogram = '{program}'\n")).unwrap();
}

fn search() -> Call {
    Call::new("tool_search", json!({"query": "browser"}))
}

/// Finds the tools and starts the dev server, which takes three calls.
fn set_sail(world: &World) -> Step {
    world.write("dev_server.py", include_str!("dev_server.py"));
    let serve = Call::new("Bash", json!({"command": "python3 dev_server.py", "background": true}));
    batch([search(), serve, bash("until [ -e listening ]; do sleep 0.05; done")]).into()
}

fn open(url: &str) -> Call {
    Call::new("BrowserNavigate", json!({"url": url}))
}

fn visit(path: &str) -> Call {
    open(&format!("http://localhost:8000{path}"))
}

/// A call on the element whose line holds `line`, in the latest outline that has one.
fn on(request: &Request, tool: &str, line: &str, mut arguments: Value) -> Call {
    let results = request.results();
    let found = results.iter().rev().flat_map(|result| result.lines()).find(|it| it.contains(line));
    arguments["ref"] = found.and_then(|it| it.split(['[', ']']).nth(1)).unwrap_or("none").into();
    Call::new(tool, arguments)
}

fn click_with(line: &'static str, arguments: Value) -> Step {
    Step::computed(move |request| on(request, "BrowserClick", line, arguments.clone()))
}

fn click(line: &'static str) -> Step {
    click_with(line, json!({}))
}

/// The last results must hold these words, one list for each.
#[track_caller]
fn assert_results(world: &World, expected: &[&[&str]]) {
    let request = world.last_request();
    let results = request.results();
    // A failing test shows them all.
    results.iter().for_each(|result| println!("{result:.1500}\n"));
    for (result, words) in results[results.len() - expected.len()..].iter().zip(expected) {
        assert_holds(result, words);
    }
}

#[test]
#[ignore = "needs Chromium; run by scripts/substrates/browser"]
fn a_form_on_the_sessions_own_server_is_filled_in_order_and_sent() {
    // The check also runs this one in a container, which its settings ask for.
    let world = Bench::new("process", &env::var("RUTTER_TEST_SANDBOX").unwrap_or_default()).world;
    use_program(&world, &program());
    let fill = Step::computed(|request| {
        batch([
            on(request, "BrowserType", "textbox \"Name\"", json!({"text": "Elcano ñ"})),
            Call::new("BrowserKey", json!({"key": "x"})),
            on(request, "BrowserType", "textbox \"Rank\"", json!({"text": ""})),
            on(request, "BrowserType", "combobox \"Ship\"", json!({"text": "Victoria"})),
            on(request, "BrowserType", "Date \"Day\"", json!({"text": "1522-09-06"})),
            on(request, "BrowserClick", "checkbox \"Swims\"", json!({})),
            Call::new("BrowserScreenshot", json!({})),
            on(request, "BrowserClick", "button \"Sign\"", json!({})),
            on(request, "BrowserClick", "button \"Sign\"", json!({})),
        ])
    });
    let session = world.turn(&["--ask"], [set_sail(&world), visit("/").into(), fill, "ok".into()]);
    let looks = ["BrowserSnapshot", "BrowserConsole"].map(|tool| Call::new(tool, json!({})));
    world.turn(&["--session", &session], [search().into(), batch(looks).into(), "ok".into()]);

    let welcome: &[_] = &["heading \"Welcome aboard\""];
    let console: &[_] = &["log: \"ready {knots: 7}", "missing is not defined"];
    assert_results(&world, &[&["1280x800"], welcome, &["Error: ", "stale"], &[], welcome, console]);
    assert_eq!(world.read("signed").unwrap(), "name=Elcano+%C3%B1x&rank=&ship=v&day=1522-09-06&swims=on");
    assert_eq!(world.last_request().images()[0].width, 1280);
    assert_eq!(world.events(&session, "approval_requested"), [] as [Value; 0]);
}

#[test]
#[ignore = "needs Chromium; run by scripts/substrates/browser"]
fn a_new_host_asks_once_and_nothing_else_leaves() {
    let mut world = World::new();
    use_program(&world, &program());
    // It stands in for the user's own proxy, so the address below is never contacted.
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    world.env.insert("all_proxy", format!("http://{}", upstream.local_addr().unwrap()).into());
    world.env.insert("no_proxy", "127.0.0.1".into());
    let (asked, requests) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in upstream.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            asked.send(lines.take_while(|line| !line.is_empty()).collect::<String>()).unwrap();
            write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<h1>Abroad</h1>").unwrap();
        }
    });
    let pages = batch([open("http://192.0.2.1/"), open("http://192.0.2.1/next")]);
    let (client, session) = world.begin(&["--ask"], [search().into(), pages.into(), "ok".into()]);
    until("the question", || !world.events(&session, "approval_requested").is_empty());
    world.rutter(&["approve", &session]).exits(0);
    client.wait().exits(0);

    assert_results(&world, &[&["Abroad"], &["/next", "Abroad"]]);
    assert_eq!(world.events(&session, "approval_requested").len(), 1);
    assert!(requests.try_iter().all(|request| request.starts_with("GET http://192.0.2.1/")));
}

#[test]
#[ignore = "needs Chromium; run by scripts/substrates/browser"]
fn hosts_and_hidden_files_are_refused() {
    let world = World::new();
    use_program(&world, &program());
    let key = world.folder("home/.ssh").join("key.txt");
    fs::write(&key, "secret").unwrap();
    world.write("notes.txt", "plain");
    let [hidden, plain] =
        [key, world.workspace.join("notes.txt")].map(|it| format!("file://{}", it.display()));
    let pages = [open("https://refused.invalid/"), visit("/tracked"), open(&hidden), open(&plain)];
    world.turn(&[], [set_sail(&world), batch(pages).into(), "ok".into()]);
    assert_results(
        &world,
        &[
            &["Error: The sandbox denied", "refused.invalid", "allow_hosts"],
            &["[The sandbox denied", "tracker.invalid"],
            &["Error: cannot open"],
            &["\"plain\""],
        ],
    );
}

#[test]
#[ignore = "needs Chromium; run by scripts/substrates/browser"]
fn unruly_pages_are_handled_and_the_model_is_told() {
    let world = World::new();
    use_program(&world, &program());
    let briefly = |path, ms| {
        Call::new("BrowserNavigate", json!({"url": format!("http://localhost:8000{path}"), "timeout_ms": ms}))
    };
    let script: [(Step, &[&str]); 12] = [
        (visit("/unruly").into(), &["Tab 1", "\"Unruly\""]),
        (click("button \"Ask\""), &["Answer: false", "confirm dialog \"Sure?\" was dismissed"]),
        (click_with("button \"Ask\"", json!({"accept_dialog": true})), &["Answer: true"]),
        (click("button \"Inner\""), &["Pressed inside"]),
        (click("button \"Under\""), &["Error: nothing was done", "covered by a <b>"]),
        (click("link \"Chart\""), &["download", "refused"]),
        (click("link \"Popup\""), &["Tab 2", "Also open: tab 1", "\"Ahoy\" was accepted"]),
        (click("button \"Leave\""), &["\"Unruly\"", "Tab 2 has closed"]),
        (briefly("/endless", 5000).into(), &["heading \"Begun\"", "loading was stopped"]),
        (briefly("/silent", 500).into(), &["Error: cannot open", "no answer"]),
        (visit("/long").into(), &["\"Line 0\"", "more lines: BrowserSnapshot with offset"]),
        (Call::new("BrowserSnapshot", json!({"offset": 2990})).into(), &["Line 2999"]),
    ];
    let (steps, expected): (Vec<_>, Vec<_>) = script.into_iter().unzip();
    world.turn(&[], [set_sail(&world)].into_iter().chain(steps).chain(["ok".into()]));
    assert_results(&world, &expected);
}

#[test]
#[ignore = "needs Chromium; run by scripts/substrates/browser"]
fn a_browser_that_dies_in_a_click_leaves_an_unknown_outcome_and_is_replaced() {
    let world = World::new();
    let watch = "until rm die 2>/dev/null; do sleep 0.1; done; kill -KILL 0";
    world.write("mortal", format!("#!/bin/sh\n{} \"$@\" &\n{watch}\n", program()));
    let mortal = world.workspace.join("mortal");
    fs::set_permissions(&mortal, PermissionsExt::from_mode(0o755)).unwrap();
    use_program(&world, mortal.to_str().unwrap());
    let doomed = || Step::from(visit("/doomed"));
    world.turn(&[], [set_sail(&world), doomed(), click("button \"Sink\""), doomed(), "ok".into()]);
    assert_results(&world, &[&["Error: outcome unknown"], &["button \"Sink\"", "This is a new browser"]]);
}

#[test]
fn a_missing_chromium_says_what_to_install() {
    let world = World::new();
    use_program(&world, "/nowhere/chromium");
    let calls = batch([open("about:blank"), open("javascript:alert(1)")]);
    world.turn(&["--mode", "full"], [search().into(), calls.into(), "ok".into()]);
    assert_results(&world, &[&["Error: Chromium was not found", "apt install"], &["Error: the url must"]]);
}

#[test]
#[ignore = "needs Chromium; run by scripts/substrates/browser"]
fn a_script_in_a_read_only_session_reads_a_page_but_no_hidden_file() {
    let world = Bench::new("process", "hide = ['private.txt']").world;
    use_program(&world, &program());
    world.write("page.html", "<h1>Landfall</h1>");
    world.write("private.txt", "classified");
    let exec = |name: &str| {
        let url = format!("file://{}/{name}", world.workspace.display());
        Call::new("exec", json!({"code": format!("return tools.BrowserNavigate({})", json!({"url": url}))}))
    };
    let steps = [search().into(), exec("private.txt").into(), exec("page.html").into(), "ok".into()];
    world.turn(&["--mode", "read-only"], steps);
    assert_results(&world, &[&["heading \"Landfall\""]]);
    assert!(!world.last_request().results().concat().contains("classified"));
}
