//! The Host as an interactive client meets it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use rutter_core::{Delta, Env, Event, Fact, Message, Seq, SessionId};
use rutter_protocol::{
    Caller, CancelTurn, Client, ClientError, Code, Delivery, MAX_FRAME_BYTES, Notification, StateRoot,
    Submit, Submitted, Subscribe,
};
use rutter_testkit::{Ending, Gate, Part, Reply, Step, steps};
use serde_json::{Value, json};

use crate::world::{PATIENCE, World, bash, parse};

fn env(world: &World) -> Env {
    world.env.iter().map(|(name, value)| (*name, value.to_str().unwrap())).collect()
}

/// The binary starts the Host, since the client library would start this test's own executable.
fn served_root(world: &World) -> StateRoot {
    world.sessions();
    StateRoot::locate(&env(world)).unwrap()
}

async fn connect(world: &World) -> Client {
    Client::existing(&served_root(world)).await.unwrap().unwrap()
}

/// The message's text is also its id.
fn message(world: &World, session: Option<&SessionId>, text: &str) -> Submit {
    Submit {
        session: session.cloned(),
        id: text.parse().unwrap(),
        message: Message { text: text.into(), ..Message::default() },
        caller: Caller { directory: world.workspace.clone(), env: env(world), mcp: Vec::new() },
    }
}

async fn subscriber(world: &World, session: &SessionId, after: Seq) -> Client {
    let mut client = connect(world).await;
    client.call(&Subscribe { session: session.clone(), after }).await.unwrap();
    client
}

async fn next(client: &mut Client) -> Notification {
    tokio::time::timeout(PATIENCE, client.notification()).await.unwrap().unwrap()
}

async fn rest_of_turn(client: &mut Client) -> Vec<Event> {
    let mut events: Vec<Event> = Vec::new();
    while !events.last().is_some_and(|event| matches!(event.fact, Fact::TurnEnded { .. })) {
        if let Notification::Event { event, .. } = next(client).await {
            events.push(Event::clone(&event));
        }
    }
    events
}

#[tokio::test]
async fn a_message_starts_steers_or_waits() {
    let (world, gate) = (World::new(), Gate::default());
    world.model.script(steps![gate.before(bash("true")), "First done.", "Second done."]);
    let mut client = connect(&world).await;
    let Submitted { session, delivery } = client.call(&message(&world, None, "begin")).await.unwrap();
    assert_eq!(delivery, Delivery::Started);
    world.await_requests(1);

    let mut later = message(&world, Some(&session), "afterwards");
    later.message.queued = true;
    assert_eq!(client.call(&later).await.unwrap().delivery, Delivery::Queued);
    let steer = message(&world, Some(&session), "meanwhile");
    assert_eq!(client.call(&steer).await.unwrap().delivery, Delivery::Steered);
    assert_eq!(world.events(session.as_str(), "user_message").len(), 3, "they are logged at once");

    let mut watcher = subscriber(&world, &session, 0).await;
    gate.open();
    rest_of_turn(&mut watcher).await;
    rest_of_turn(&mut watcher).await;
    let requests = world.model.requests();
    assert!(
        matches!(&requests[1].parts[..], [.., Part::Result { .. }, Part::User(text)] if text == "meanwhile")
    );
    assert!(!requests[1].user_texts().contains(&"afterwards"));
    assert!(
        requests[2]
            .parts
            .ends_with(&[Part::Assistant("First done.".into()), Part::User("afterwards".into())])
    );
}

#[tokio::test]
async fn a_message_sent_during_the_last_reply_is_answered() {
    let (world, gate) = (World::new(), Gate::default());
    world.model.script(steps![gate.before("Done."), "That too."]);
    let mut client = connect(&world).await;
    let session = client.call(&message(&world, None, "begin")).await.unwrap().session;
    world.await_requests(1);
    client.call(&message(&world, Some(&session), "one-more")).await.unwrap();
    gate.open();
    rest_of_turn(&mut subscriber(&world, &session, 0).await).await;
    assert_eq!(world.last_request().user_texts().last(), Some(&"one-more"));
}

#[tokio::test]
async fn a_repeated_message_is_harmless_even_to_another_host() {
    let world = World::new();
    world.model.script(steps!["ok"]);
    let once = message(&world, None, "once");
    let (mut one, mut other) = (connect(&world).await, connect(&world).await);
    let (first, second) = tokio::join!(one.call(&once), other.call(&once));
    let [first, second] = [first.unwrap(), second.unwrap()];
    let deliveries = [first.delivery, second.delivery];
    assert!(
        deliveries.contains(&Delivery::Started) && deliveries.contains(&Delivery::Duplicate),
        "{deliveries:?}"
    );
    assert_eq!(first.session, second.session);
    rest_of_turn(&mut subscriber(&world, &first.session, 0).await).await;

    world.rutter(&["host", "stop"]).exits(0);
    let again = connect(&world).await.call(&once).await.unwrap();
    assert_eq!(again, Submitted { session: first.session, delivery: Delivery::Duplicate });
    assert_eq!((world.sessions().len(), world.events(again.session.as_str(), "user_message").len()), (1, 1));
}

#[tokio::test]
async fn a_subscriber_gets_each_event_after_its_number_once_and_in_order() {
    let (world, gate) = (World::new(), Gate::default());
    let calls = (0..20).map(|n| bash(&format!("echo {n}")).into());
    world
        .model
        .script(steps![bash("true"), gate.before(bash("true"))].into_iter().chain(calls).chain(steps!["ok"]));
    let session = connect(&world).await.call(&message(&world, None, "begin")).await.unwrap().session;
    world.await_requests(2);

    let mut early = subscriber(&world, &session, 3).await;
    gate.open();
    let mut racing = subscriber(&world, &session, 3).await;
    let seen = json!(rest_of_turn(&mut early).await);
    assert_eq!(seen, json!(world.log(session.as_str())[3..]));
    assert_eq!(seen, json!(rest_of_turn(&mut racing).await));
    assert_eq!(seen, json!(rest_of_turn(&mut subscriber(&world, &session, 3).await).await));
}

#[tokio::test]
async fn text_is_streamed_before_its_reply_ends() {
    let (world, gate) = (World::new(), Gate::default());
    world.model.script([gate.before(Step::Unfinished(Reply::text("So far"), Ending::Hang))]);
    let session = connect(&world).await.call(&message(&world, None, "begin")).await.unwrap().session;
    let mut watcher = subscriber(&world, &session, 0).await;
    gate.open();
    let mut streamed = String::new();
    while streamed != "So far" {
        if let Notification::Delta { delta: Delta::Text { text }, .. } = next(&mut watcher).await {
            streamed += &text;
        }
    }
    watcher
        .call(&CancelTurn { session: session.clone(), id: "stop".parse().unwrap(), seen: None })
        .await
        .unwrap();
    assert_eq!(world.events(session.as_str(), "turn_ended")[0]["outcome"], "cancelled");
}

#[tokio::test]
async fn a_subscriber_that_does_not_read_stalls_no_turn() {
    let world = World::new();
    let session = world.turn(&[], steps!["ok"]);
    let mut stalled = subscriber(&world, &session.parse().unwrap(), 0).await;
    let floods = (0..40).map(|n| bash(&format!("seq {n} 9000")).into());
    world.turn(&["--session", &session], floods.chain(steps!["ok"]));
    let events = [rest_of_turn(&mut stalled).await, rest_of_turn(&mut stalled).await].concat();
    assert!(json!(events) == json!(world.log(&session)));
}

#[tokio::test]
async fn a_message_that_cannot_be_taken_is_refused_with_a_code() {
    let world = World::new();
    let with_text = |text: String| Submit {
        message: Message { text, ..Message::default() },
        ..message(&world, None, "id")
    };
    let cases = [
        (message(&world, Some(&"unheard-of".parse().unwrap()), "hello"), Code::NOT_FOUND),
        (with_text(" ".into()), Code::INVALID_PARAMS),
        (with_text("x".repeat(rutter_core::MAX_MESSAGE_BYTES + 1)), Code::INVALID_PARAMS),
    ];
    let mut client = connect(&world).await;
    for (submit, code) in cases {
        let outcome = client.call(&submit).await;
        assert!(matches!(&outcome, Err(ClientError::Refused(error)) if error.code == code), "{outcome:?}");
    }
    assert!(world.sessions().is_empty());
}

fn socket(world: &World) -> BufReader<UnixStream> {
    let stream = UnixStream::connect(served_root(world).socket().unwrap()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    BufReader::new(stream)
}

fn answer(socket: &mut BufReader<UnixStream>) -> Value {
    parse(&socket.lines().next().unwrap().unwrap())
}

#[test]
fn a_malformed_frame_is_answered_and_the_connection_goes_on() {
    let world = World::new();
    let mut socket = socket(&world);
    let mut ask = |frame: &str| {
        writeln!(socket.get_mut(), "{frame}").unwrap();
        answer(&mut socket)
    };
    let request =
        |method, params| json!({"jsonrpc": "2.0", "id": "x", "method": method, "params": params}).to_string();
    let cases = [
        ("{\"jsonrpc\": ".to_owned(), Code::PARSE, Value::Null),
        ("[".repeat(100_000), Code::PARSE, Value::Null),
        (json!({"jsonrpc": "2.0", "id": 7}).to_string(), Code::INVALID_REQUEST, json!(7)),
        (request("host/dance", json!({})), Code::NO_METHOD, json!("x")),
        (request("session/import", json!({"session": "empty", "records": []})), Code::DAMAGED, json!("x")),
        (
            request("session/subscribe", json!({"session": "not an id", "after": 0})),
            Code::INVALID_PARAMS,
            json!("x"),
        ),
    ];
    for (frame, code, id) in cases {
        let response = ask(&frame);
        assert_eq!((&response["error"]["code"], &response["id"]), (&json!(code), &id), "{response}");
    }
    assert_eq!(ask(&request("host/status", json!({})))["result"]["pid"].as_u64(), world.host_pid());
}

#[test]
fn an_oversized_frame_is_refused_and_the_host_goes_on() {
    let world = World::new();
    let mut socket = socket(&world);
    let host = world.host_pid();
    // The Host may hang up before it has read everything.
    socket.get_mut().write_all(&vec![b'x'; MAX_FRAME_BYTES + 1]).ok();
    assert!(answer(&mut socket)["error"]["message"].is_string());
    world.turn(&[], steps!["ok"]);
    assert_eq!(world.host_pid(), host);
}

#[tokio::test]
async fn a_person_watches_a_terminal_and_types_into_it() {
    use rutter_protocol::{ReadJob, TypeIntoJob};
    use rutter_testkit::Call;

    let world = World::new();
    let echo = r#"while read -r line; do echo "got-$line"; done"#;
    let terminal = Call::new("Bash", json!({"command": echo, "tty": true}));
    let plain = Call::new("Bash", json!({"command": "sleep 600", "background": true}));
    let name = world.turn(&["--keep-jobs", "--mode", "full"], steps![terminal, plain, "Started."]);
    let (session, mut client): (SessionId, _) = (name.parse().unwrap(), connect(&world).await);
    let keys = |id: &str, job: &str, text: &str| TypeIntoJob {
        session: session.clone(),
        id: id.parse().unwrap(),
        job: job.parse().unwrap(),
        text: text.into(),
    };
    let after = |from| ReadJob { session: session.clone(), job: "c1".parse().unwrap(), from };

    for refused in [keys("a", "c2", "x"), keys("b", "c9", "x"), keys("c", "c1", &"x".repeat(5000))] {
        client.call(&refused).await.unwrap_err();
    }
    for typed in [keys("d", "c1", "one\n"), keys("d", "c1", "one\n"), keys("e", "c1", "二\n")] {
        client.call(&typed).await.unwrap();
    }
    assert_eq!(world.events(&name, "notice").len(), 2, "what is refused or repeated is not logged");
    let (mut shown, mut from) = (String::new(), 0);
    let watch = async {
        while !shown.contains("got-二") {
            let output = client.call(&after(from)).await.unwrap();
            shown += &output.text;
            from = output.next;
        }
    };
    tokio::time::timeout(PATIENCE, watch).await.unwrap();
    assert_eq!(shown.matches("got-one").count(), 1, "{shown}");
    for odd in (0..from).chain([u64::MAX]) {
        assert!(client.call(&after(odd)).await.unwrap().next >= from);
    }

    let read = Call::new("Job", json!({"action": "read", "id": "c1"}));
    world.turn(&["--session", &name], steps![read, "Read."]);
    let request = world.last_request();
    assert!(request.results()[2].contains("got-one"), "watching leaves it unread for the model");
    assert!(request.user_texts().concat().contains(r#"The user types into job c1: "one\n""#));
}
