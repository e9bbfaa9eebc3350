//! Tools that a client offers, with a client that speaks raw frames.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use rutter_core::SessionId;
use rutter_protocol::{Binary, Code, StateRoot};
use rutter_testkit::{Call, Image, Step, steps};
use serde_json::{Value, json};

use crate::world::{KEY, KEY_VARIABLE, PATIENCE, Running, World, assert_holds, batch, parse, until};

struct Device {
    socket: BufReader<UnixStream>,
    session: String,
}

impl Device {
    fn connect(world: &World, session: &str) -> Self {
        let root = StateRoot::locate(&[("RUTTER_HOME", world.root.to_str().unwrap())].into_iter().collect());
        world.sessions();
        let socket = UnixStream::connect(root.unwrap().socket().unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket: BufReader::new(socket), session: session.into() }
    }

    /// It offers the tool to a session that has had one turn.
    fn offering(world: &World, tool: Value) -> Self {
        let mut device = Self::connect(world, &world.turn(&[], steps!["Hello."]));
        assert_eq!(device.offer(json!([tool])), None);
        device
    }

    /// The method is also the request's id.
    fn send(&mut self, method: &str, params: Value) {
        let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        writeln!(self.socket.get_mut(), "{request}").unwrap();
    }

    fn next(&mut self, key: &str, method: &str) -> Value {
        let mut frames = (&mut self.socket).lines().map(|line| parse(&line.unwrap()));
        frames.find(|frame| frame[key] == method).unwrap()
    }

    fn notice(&mut self, method: &str) -> Value {
        self.next("method", method)["params"].take()
    }

    /// Returns why it was refused.
    fn offer(&mut self, tools: Value) -> Option<String> {
        self.send("capability/offer", json!({"session": self.session, "tools": tools}));
        self.next("id", "capability/offer")["error"]["message"].as_str().map(str::to_owned)
    }

    fn answer(&mut self, call: &Value, text: &str) {
        self.send("capability/result", json!({"ticket": call["ticket"], "text": text}));
    }

    /// Starts a turn that finds the tool, takes the steps, and ends.
    fn turn(&self, world: &World, flags: &[&str], calls: impl IntoIterator<Item = Step>) -> Running {
        let steps = steps![search()].into_iter().chain(calls).chain(steps!["Done."]);
        world.begin(&[&["--session", &self.session], flags].concat(), steps).0
    }
}

fn tool(changes: Value) -> Value {
    let parameters =
        json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
    let mut tool = json!({
        "name": "beep", "description": "Beeps.", "parameters": parameters,
        "needs_approval": false, "timeout_ms": 600_000,
    });
    tool.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    tool
}

fn search() -> Call {
    Call::new("tool_search", json!({"query": "client__beep"}))
}

fn beep(text: impl Into<Value>) -> Call {
    Call::new("client__beep", json!({"text": text.into()}))
}

/// How many calls have a T1, besides the search.
fn dispatched(world: &World, session: &str) -> usize {
    world.events(session, "tool_dispatch").len() - 1
}

fn await_question(world: &World, session: &str) {
    until("the question", || !world.events(session, "run_interrupted").is_empty());
}

#[test]
fn a_valid_call_reaches_the_client_after_its_t1_and_may_bring_back_a_picture() {
    let world = World::new();
    let mut device = Device::offering(&world, tool(json!({})));
    let run = device.turn(&world, &[], steps![batch([beep(7), beep("one"), beep("two")])]);
    let call = device.notice("capability/call");
    assert_eq!((&call["name"], &call["arguments"]), (&json!("beep"), &json!({"text": "one"})));
    assert_eq!(
        (call["session"].as_str().unwrap(), dispatched(&world, &device.session)),
        (&*device.session, 1)
    );

    let mut stranger = Device::connect(&world, &device.session);
    stranger.answer(&call, "not mine");
    stranger.next("id", "capability/result");
    let images = [Binary(Image::png(3, 2).unwrap()), Binary(b"no picture".into())];
    device.send("capability/result", json!({"ticket": call["ticket"], "text": "beeped", "images": images}));
    let call = device.notice("capability/call");
    device.send("capability/result", json!({"ticket": call["ticket"], "text": "muted", "failed": true}));
    run.wait().exits(0);

    let request = world.last_request();
    assert_holds(request.results()[1], &["Error: invalid arguments", "/text"]);
    assert_holds(request.results()[2], &["beeped", "an image is not shown"]);
    assert_eq!(request.results()[3], "Error: muted");
    assert_eq!(request.images().iter().map(|image| image.width).collect::<Vec<_>>(), [3]);
}

#[test]
fn only_the_named_session_has_the_tools_and_it_need_not_exist_yet() {
    let world = World::new();
    let mut device = Device::connect(&world, SessionId::opened_by(&"first".parse().unwrap()).as_str());
    assert_eq!(device.offer(json!([tool(json!({}))])), None);
    world.turn(&[], steps![search(), "Done."]);
    assert!(!world.last_request().system.contains("the user's computer"));
    assert!(!world.last_request().results()[0].contains("client__beep"));

    world.model.script(steps!["Done."]);
    let caller = json!({"directory": world.workspace, "env": {KEY_VARIABLE: KEY}});
    device.send("message/submit", json!({"id": "first", "message": {"text": "go"}, "caller": caller}));
    world.await_requests(3);
    assert_holds(&world.last_request().system, &["the user's computer: client__beep"]);
}

#[test]
fn a_client_that_vanishes_leaves_its_call_unknown_and_the_next_undispatched() {
    let world = World::new();
    let mut device = Device::offering(&world, tool(json!({})));
    let run = device.turn(&world, &[], steps![batch([beep("sent"), beep("in line")]), beep("later")]);
    device.notice("capability/call");
    let session = device.session.clone();
    drop(device);
    run.wait().exits(0);
    let request = world.last_request();
    assert!(request.results()[1].starts_with("Error: outcome unknown"), "{:?}", request.results());
    assert_holds(request.results()[2], &["Error: not run", "has gone"]);
    assert_holds(request.results()[3], &["Error: ", "no longer there"]);
    assert_eq!(dispatched(&world, &session), 1);
}

#[test]
fn an_offer_changes_within_a_turn() {
    let world = World::new();
    let mut device = Device::offering(&world, tool(json!({})));
    let find = Call::new("tool_search", json!({"query": "client__click"}));
    let click = Call::new("client__click", json!({"text": "here"}));
    let run = device.turn(&world, &[], steps![batch([beep("one"), beep("two")]), find, click]);
    let call = device.notice("capability/call");
    assert_eq!(device.offer(json!([tool(json!({"name": "click"}))])), None);
    device.answer(&call, "beeped");
    let call = device.notice("capability/call");
    device.answer(&call, call["name"].as_str().unwrap());
    run.wait().exits(0);
    let request = world.last_request();
    assert_eq!((request.results()[1], request.results()[4]), ("beeped", "click"));
    assert_holds(request.results()[2], &["Error: not run", "no longer offers"]);
}

#[test]
fn a_result_overtakes_the_clients_own_request_to_cancel() {
    let world = World::new();
    let mut device = Device::offering(&world, tool(json!({})));
    let _run = device.turn(&world, &[], steps![beep("long")]);
    let call = device.notice("capability/call");
    // This is answered only once the call has settled.
    device.send("turn/cancel", json!({"session": device.session, "id": "stop"}));
    assert_eq!(device.notice("capability/cancel")["ticket"], call["ticket"]);
    device.answer(&call, "beeped half-way");
    assert!(device.next("id", "turn/cancel").get("error").is_none());
    let results = world.events(&device.session, "function_response");
    assert_holds(&results[1].to_string(), &["beeped half-way"]);
}

#[test]
fn a_client_that_never_answers_is_told_to_stop() {
    let world = World::new();
    let mut device = Device::offering(&world, tool(json!({"timeout_ms": 1})));
    let run = device.turn(&world, &[], steps![beep("unheard")]);
    let call = device.notice("capability/call");
    assert_eq!(device.notice("capability/cancel")["ticket"], call["ticket"]);
    run.wait().exits(0);
    assert_holds(world.last_request().results()[1], &["Error: outcome unknown", "did not answer in 1 ms"]);
}

#[test]
fn a_person_sees_the_arguments_first_and_may_allow_the_tool_for_good() {
    let world = World::new();
    let mut device = Device::offering(&world, tool(json!({"needs_approval": true})));
    let session = device.session.clone();
    let run = device.turn(&world, &["--ask"], steps![beep("loudly")]);
    await_question(&world, &session);
    assert_holds(&world.rutter(&["pending", &session]).exits(0).stdout, &["client__beep", "loudly"]);
    assert_eq!(dispatched(&world, &session), 0);
    world.rutter(&["approve", &session, "--for", "always"]).exits(0);
    let call = device.notice("capability/call");
    device.answer(&call, "beeped");
    run.wait().exits(0);
    assert_holds(&std::fs::read_to_string(world.config_path()).unwrap(), &["allow_tools", "client__beep"]);
    world.turn(&[], steps!["The config still loads."]);
}

#[test]
fn with_nobody_to_ask_a_tool_that_needs_approval_is_denied() {
    let world = World::new();
    let device = Device::offering(&world, tool(json!({"needs_approval": true})));
    device.turn(&world, &[], steps![beep("loudly")]).wait().exits(0);
    assert_holds(world.last_request().results()[1], &["Error: denied", "allow_tools"]);
    assert_eq!(dispatched(&world, &device.session), 0);
}

#[test]
fn a_faulty_offer_is_refused_with_its_reason() {
    let world = World::new();
    let mut device = Device::connect(&world, "any");
    let schema = |property| json!({"parameters": {"type": "object", "properties": {"a": property}}});
    let faults = [
        (json!({"name": "two words"}), "a name has"),
        (json!({"description": "long".repeat(2000)}), "a description has"),
        (json!({"timeout_ms": 0}), "timeout_ms"),
        (json!({"parameters": {"anyOf": []}}), "of type object"),
        (schema(json!({"$ref": "#/properties/a"})), "write references out"),
        (schema(json!({"type": "colour"})), "is invalid"),
        (schema(json!({"description": "long".repeat(3000)})), "is over"),
    ];
    for (fault, reason) in faults {
        assert_holds(&device.offer(json!([tool(fault)])).unwrap(), &[reason]);
    }
    assert_holds(&device.offer(vec![tool(json!({})); 2].into()).unwrap(), &["twice"]);
    assert_holds(&device.offer(vec![tool(json!({})); 33].into()).unwrap(), &["32 tools"]);
}

#[test]
fn a_restricted_connection_cannot_make_local_requests() {
    let world = World::new();
    let mut device = Device::connect(&world, "any");
    for method in ["client/restrict", "gui/serve", "host/stop", "client/hello"] {
        device.send(method, json!({}));
    }
    for method in ["gui/serve", "host/stop"] {
        assert_eq!(device.next("id", method)["error"]["code"], json!(Code::FORBIDDEN));
    }
    assert_eq!(device.next("id", "client/hello")["result"]["access"], "control");
}
