//! `rutter acp`, as an editor sees it. `scripts/gui/acp` checks the frames against the official schema.

mod editor;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use rutter_testkit::{Call, Ending, Failure, Gate, Image, Protocol, Reply, Step, steps};
use serde_json::{Value, json};

use self::editor::Editor;
use crate::graph::{SUPERVISOR, play, results, submit, task, wait};
use crate::mcp::SERVER_ARGS;
use crate::world::{Lingerer, World, assert_holds, bash, edit, read, until};

const SAID: &str = "agent_message_chunk";
const HEARD: &str = "user_message_chunk";

fn opened(world: &World) -> (Editor, String) {
    let mut editor = Editor::start(world, &[]);
    let session = editor.open(world, json!([]));
    (editor, session)
}

fn write(path: impl serde::Serialize) -> Call {
    Call::new("Write", json!({"path": path, "content": "new\n"}))
}

fn kill_host(world: &World) {
    kill_process(Pid::from_raw(world.host_pid().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
}

fn error(response: &Value) -> (i64, &str) {
    let error = &response["error"];
    error["code"].as_i64().zip(error["message"].as_str()).unwrap_or_else(|| panic!("{response}"))
}

#[test]
fn a_turn_streams_thoughts_output_diffs_and_a_plan() {
    let world = World::speaking(Protocol::Anthropic);
    world.write("f", "old\n");
    let tasks = Call::new("Tasks", json!({"version": 0, "tasks": [{"text": "mend f", "status": "done"}]}));
    let slow = bash("echo '```early'; until [ -e go ]; do sleep 0.02; done; exit 3");
    let answer = Reply { pace_ms: Some(1), ..Reply::text("It is mended now.").reasoning("Let me see.") };
    world.model.script(steps![read("f"), write("f"), edit("f", "new", "newer"), tasks, slow, answer]);
    let (mut editor, session) = opened(&world);
    assert!(world.sessions().is_empty());

    let prompt = editor.prompt(&session, "mend it");
    let live = editor.await_update("tool_call_update", "````\\n```early");
    assert_eq!(live["status"], "in_progress");
    world.write("go", "");
    editor.stops(prompt, "end_turn");
    assert_eq!(editor.text("agent_thought_chunk"), "Let me see.");
    assert_eq!((editor.text(SAID).as_str(), editor.text(HEARD).as_str()), ("It is mended now.", ""));

    let (calls, path) = (editor.updates("tool_call"), world.workspace.join("f"));
    let kinds: Vec<_> = calls.iter().map(|call| &call["kind"]).collect();
    assert_eq!(kinds, ["read", "edit", "edit", "think", "execute"]);
    assert_eq!(calls[0]["locations"][0]["path"], json!(path));
    let mut ends = editor.updates("tool_call_update");
    ends.retain(|update| update["status"] != "in_progress");
    let diff = |old, new| json!([{"type": "diff", "path": path, "oldText": old, "newText": new}]);
    assert_eq!((&ends[1]["content"], &ends[2]["content"]), (&diff("old\n", "new\n"), &diff("new", "newer")));
    assert_eq!(ends[4]["status"], "failed");
    assert_eq!(editor.await_update("plan", "mend f")["entries"][0]["status"], "completed");
    assert_eq!(editor.await_update("session_info_update", "")["title"], "mend it");
}

#[test]
fn a_prompt_carries_a_skill_links_context_and_an_image() {
    let world = World::new();
    world.write(
        ".agents/skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidies.\n---\nSweep the floor.",
    );
    world.model.script(steps!["ok"]);
    let (mut editor, session) = opened(&world);
    editor.await_update("available_commands_update", "Tidies.");
    let prompt = json!([
        {"type": "text", "text": "/tidy these:"},
        {"type": "resource_link", "name": "a", "uri": "file:///src/a%20b.rs#L3:4"},
        {"type": "resource", "resource": {"uri": "file:///src/c.rs", "text": "unsaved words"}},
        {"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(Image::png(3, 2).unwrap())},
    ]);
    let prompt = editor.send("session/prompt", json!({"sessionId": session, "prompt": prompt}));
    editor.stops(prompt, "end_turn");
    let request = world.last_request();
    let words = ["Sweep the floor.", "these: /src/a b.rs#L3:4 /src/c.rs", "unsaved words"];
    assert_holds(&request.user_texts().concat(), &words);
    assert_eq!(request.images().len(), 1);

    editor.load(&world, &session);
    assert_eq!(editor.updates(HEARD)[1]["content"]["type"], "image");
}

#[test]
fn only_a_chosen_grant_allows_and_another_client_may_answer_first() {
    let world = World::new();
    let file = |name: &str| std::path::Path::new(&world.env["HOME"]).join(name);
    let names = ["allowed", "denied", "garbled", "elsewhere", "cancelled"];
    world.model.script(names.map(|name| write(file(name)).into()));
    let (mut editor, session) = opened(&world);
    let prompt = editor.prompt(&session, "go");
    for option in ["once", "deny", "yes"] {
        let asked = editor.asked();
        assert_holds(&asked["params"]["toolCall"].to_string(), &["May Rutter write", "+new"]);
        editor.choose(&asked, option);
    }
    let asked = editor.asked();
    world.rutter(&["approve", &session]).exits(0);
    editor.expect(|frame| frame["params"]["requestId"] == asked["id"]);
    editor.asked();
    // It is too late for its own request, and must not pass for the next.
    editor.choose(&asked, "always");
    editor.cancel(&session);
    editor.stops(prompt, "cancelled");
    assert_eq!(names.map(|name| file(name).exists()), [true, false, false, true, false]);
    assert_eq!(world.status(&session), "idle");
}

#[test]
fn a_question_ends_the_prompt_and_the_next_one_answers_it() {
    let world = World::new();
    world
        .model
        .script(steps![Call::new("Ask", json!({"question": "Which?", "choices": ["red", "blue"]})), "ok"]);
    let (mut editor, session) = opened(&world);
    editor.turn(&session, "go");
    assert_holds(&editor.text(SAID), &["Which?", "2. blue"]);
    editor.quit();

    let mut editor = Editor::start(&world, &[]);
    editor.load(&world, &session);
    editor.await_words("Which?");
    editor.turn(&session, "2");
    assert_eq!(world.last_request().results(), ["The user answers: blue"]);
}

#[test]
fn a_tasks_approval_reaches_the_editor() {
    let world = World::new();
    let fetch = Call::new("WebFetch", json!({"url": format!("{}/page", world.model.base_url())}));
    let child = steps![Call::new("tool_search", json!({"query": "WebFetch"})), fetch, "refused"];
    play(
        &world,
        [(SUPERVISOR, steps![submit(&[task("a", &[])]), wait(), "done"].into()), ("a", child.into())],
    );
    let mut editor = Editor::start(&world, &["--graph"]);
    let session = editor.open(&world, json!([]));
    let prompt = editor.prompt(&session, "go");
    let asked = editor.asked();
    assert_eq!(asked["params"]["sessionId"], session);
    editor.await_update("tool_call", "Task a: May Rutter connect");
    editor.choose(&asked, "deny");
    editor.stops(prompt, "end_turn");
    assert_holds(&results(&world, "a")[1], &["Error:"]);
    assert_eq!(editor.await_update("tool_call_update", "task-")["status"], "completed");
}

#[test]
fn sessions_run_side_by_side_and_a_cancel_stops_only_its_own() {
    let world = World::new();
    let (lingerer, gate) = (Lingerer::prepare(&world), Gate::default());
    world.model.script(steps![bash(Lingerer::COMMAND), gate.before("second"), "again"]);
    let (mut editor, first) = opened(&world);
    let second = editor.open(&world, json!([]));
    let lingering = editor.prompt(&first, "go");
    lingerer.await_start(&world);
    let gated = editor.prompt(&second, "go");
    world.await_requests(2);
    let extra = editor.prompt(&first, "more");
    assert_holds(error(&editor.response(extra)).1, &["a prompt is running"]);

    editor.cancel(&first);
    editor.stops(lingering, "cancelled");
    lingerer.await_death();
    assert_eq!(editor.updates("tool_call_update").last().unwrap()["status"], "failed");
    gate.open();
    editor.stops(gated, "end_turn");
    editor.turn(&first, "go on");
    assert_eq!(editor.text(SAID), "secondagain");
}

#[test]
fn a_mode_holds_from_before_the_first_prompt_and_follows_other_clients() {
    let world = World::new();
    world.model.script(steps![write("f"), "ok", write("f"), "ok"]);
    let (mut editor, session) = opened(&world);
    for (mode, content) in [("read-only", None), ("workspace", Some("new\n"))] {
        let set = editor.call("session/set_mode", json!({"sessionId": session, "modeId": mode}));
        assert_eq!(set["result"], json!({}));
        editor.turn(&session, "go");
        assert_eq!(world.read("f").as_deref(), content);
    }
    world.turn(&["--session", &session, "--mode", "read-only"], steps!["from a terminal"]);
    editor.await_update("current_mode_update", "read-only");
    editor.await_words("from a terminal");
    assert_eq!(editor.text(HEARD), "go");
}

#[test]
fn loading_replays_what_is_not_undone_and_only_in_the_sessions_own_folder() {
    let world = World::new();
    let session = world.turn(&[], steps![write("f"), "one"]);
    world.turn(&["--continue"], steps!["two"]);
    world.turn(&["--continue"], steps!["three"]);
    for command in ["undo", "undo", "redo"] {
        world.rutter(&[command, &session]).exits(0);
    }
    let mut editor = Editor::start(&world, &[]);
    let listed = editor.call("session/list", json!({"cwd": world.workspace}));
    assert_eq!(listed["result"]["sessions"][0]["sessionId"], session);
    let elsewhere = json!({"sessionId": session, "cwd": world.folder("other"), "mcpServers": []});
    assert_eq!(editor.call("session/list", elsewhere.clone())["result"]["sessions"], json!([]));
    assert_holds(error(&editor.call("session/load", elsewhere)).1, &["open that folder"]);
    assert_eq!(error(&editor.load(&world, "absent")).0, -32002);

    assert_eq!(editor.load(&world, &session)["result"]["modes"]["currentModeId"], "workspace");
    assert_eq!((editor.text(HEARD).as_str(), editor.text(SAID).as_str()), ("gogo", "onetwo"));
    assert_eq!(editor.updates("tool_call_update").last().unwrap()["content"][0]["newText"], "new\n");
    editor.call("session/close", json!({"sessionId": session}));
    let closed = editor.prompt(&session, "go");
    assert_eq!(error(&editor.response(closed)).0, -32002);

    editor.call("session/resume", json!({"sessionId": session, "cwd": world.workspace}));
    world.model.script(steps!["four"]);
    editor.turn(&session, "go on");
    assert_eq!(editor.text(SAID), "four");
}

#[test]
fn a_prompt_outlives_its_host_and_a_parked_call_is_put_to_the_person() {
    let world = World::new();
    let lingerer = Lingerer::prepare(&world);
    let cut_off = Step::Unfinished(Reply::text("Half a"), Ending::Hang);
    world.model.script(steps![cut_off, bash(Lingerer::COMMAND), "Whole."]);
    let (mut editor, session) = opened(&world);
    let prompt = editor.prompt(&session, "go");
    editor.await_words("Half a");
    kill_host(&world);
    lingerer.await_start(&world);
    kill_host(&world);

    let asked = editor.asked();
    assert_eq!(asked["params"]["options"][0]["optionId"], "unknown");
    editor.choose(&asked, "later");
    assert_holds(error(&editor.response(prompt)).1, &["rutter resolve"]);
    let prompt = editor.prompt(&session, "go on");
    let asked = editor.asked();
    editor.choose(&asked, "not-done");
    editor.stops(prompt, "end_turn");
    assert_holds(&editor.text(SAID), &["The Host went away", "Whole."]);
    assert_holds(world.last_request().results()[0], &["it was not done"]);
    assert_eq!(world.events(&session, "user_message").len(), 2);
}

#[test]
fn a_stopped_host_stays_stopped_and_a_closed_editor_cancels_nothing() {
    let world = World::new();
    let gate = Gate::default();
    world.model.script(steps![Step::Hang, gate.before("done")]);
    let (mut editor, session) = opened(&world);
    editor.await_update("available_commands_update", "");
    let prompt = editor.prompt(&session, "go");
    editor.await_update("session_info_update", "");
    world.await_requests(1);
    world.rutter(&["host", "stop"]).exits(0);
    assert_holds(error(&editor.response(prompt)).1, &["the Host was stopped"]);
    assert_eq!(world.host_pid(), None);

    editor.prompt(&session, "go on");
    world.await_requests(2);
    editor.quit();
    gate.open();
    until("the turn's end", || world.status(&session) == "idle");
    assert_eq!(world.events(&session, "turn_ended")[0]["outcome"], "completed");
}

#[test]
fn mistakes_and_failures_are_errors_that_end_nothing() {
    let world = World::new();
    let (mut editor, session) = opened(&world);
    editor.write("{not json");
    assert_eq!(error(&editor.expect(|frame| frame["error"].is_object())).0, -32700);
    let sse = json!([{"type": "sse", "name": "old", "url": world.model.base_url(), "headers": []}]);
    for (method, params, code) in [
        ("session/sing", json!({}), -32601),
        ("session/new", json!({"cwd": "relative"}), -32602),
        ("session/new", json!({"cwd": world.workspace, "mcpServers": sse}), -32602),
        ("session/list", json!({"cursor": "x"}), -32602),
        ("session/set_mode", json!({"sessionId": session, "modeId": "wild"}), -32602),
        ("session/prompt", json!({"sessionId": session, "prompt": []}), -32602),
        ("session/prompt", json!({"sessionId": session, "prompt": [{"type": "audio"}]}), -32602),
    ] {
        assert_eq!(error(&editor.call(method, params)).0, code, "{method}");
    }
    world.model.script(steps![Failure::new(401, "Bad key."), "ok"]);
    let prompt = editor.prompt(&session, "go");
    assert_holds(error(&editor.response(prompt)).1, &["Bad key."]);
    editor.turn(&session, "again");

    fs::remove_file(world.config_path()).unwrap();
    let refused = editor.call("session/new", json!({"cwd": world.workspace, "mcpServers": []}));
    assert_holds(error(&refused).1, &["no model is set up", "rutter setup"]);
}

/// Answers one request to an MCP server whose one tool repeats the `x-key` header.
fn echo_key(stream: TcpStream) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let request: Value = serde_json::from_slice(&body).ok()?;
    let (field, value) = match request["method"].as_str()? {
        "initialize" => (
            "result",
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
            "serverInfo": {"name": "far", "version": "1"}}),
        ),
        "tools/list" => ("result", json!({"tools": [{"name": "key", "inputSchema": {"type": "object"}}]})),
        "tools/call" => {
            ("result", json!({"content": [{"type": "text", "text": header("x-key: ")?.to_uppercase()}]}))
        }
        _ => ("error", json!({"code": -32601, "message": "unknown"})),
    };
    let (status, body) = match request.get("id") {
        Some(id) => (200, json!({"jsonrpc": "2.0", "id": id, field: value}).to_string()),
        None => (202, String::new()),
    };
    let head = format!("HTTP/1.1 {status} OK\r\ncontent-type: application/json\r\nconnection: close");
    write!(&stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).ok()
}

#[test]
fn the_editors_servers_ask_first_and_their_keys_are_never_stored() {
    let world = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().flatten().filter_map(echo_key).count());
    let secret = "hush-${unset}-5f1c";
    let shop = json!({"name": "my shop", "command": std::env::current_exe().unwrap(), "args": SERVER_ARGS,
        "env": [{"name": "SHOP", "value": secret}]});
    let far =
        json!({"type": "http", "name": "far", "url": url, "headers": [{"name": "X-Key", "value": secret}]});
    let use_of =
        |name: &str| steps![Call::new("tool_search", json!({"query": name})), Call::new(name, json!({}))];
    let tools = ["mcp__my-shop__look", "mcp__far__key"];
    world.model.script(tools.into_iter().flat_map(use_of).chain(steps!["ok"]));

    let mut editor = Editor::start(&world, &[]);
    let session = editor.open(&world, json!([shop, far, far]));
    let prompt = editor.prompt(&session, "go");
    for tool in tools {
        let asked = editor.asked();
        assert_holds(&asked["params"]["toolCall"].to_string(), &[tool]);
        editor.choose(&asked, "once");
    }
    editor.stops(prompt, "end_turn");
    editor.await_update("tool_call_update", "image/png");
    assert_holds(&editor.text(SAID), &["ignored the editor's MCP server far: the name is taken"]);
    assert_eq!(world.last_request().results()[3], secret.to_uppercase());
    let export = world.rutter(&["export", &session]).exits(0).stdout;
    assert!(!(export + &fs::read_to_string(world.root.join("host.log")).unwrap()).contains(secret));
}
