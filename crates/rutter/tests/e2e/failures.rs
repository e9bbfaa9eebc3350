//! A provider that fails: what is retried, what is repaired, and what ends the turn.

use std::net::TcpListener;

use rutter_testkit::{Ending, Failure, Image, Protocol, Reply, Step, steps};

use crate::providers::on_every_protocol;
use crate::world::{KEY, World, assert_holds, bash, read, until};

on_every_protocol!(a_broken_reply_is_retried_and_never_acted_on, a_refused_image_is_swapped_for_a_note);

fn a_broken_reply_is_retried_and_never_acted_on(protocol: Protocol) {
    let world = World::speaking(protocol);
    let broken = |ending| Step::Unfinished(Reply::text("Half a").call(bash("touch acted")), ending);
    world.model.script(steps![broken(Ending::Cut), broken(Ending::Clean), "Whole."]);
    assert_eq!(world.rutter(&["run", "go"]).exits(0).stdout, "Whole.\n");
    let requests = world.model.requests();
    assert!(requests.len() == 3 && requests[2].body == requests[0].body);
    assert_eq!(world.read("acted"), None);
}

#[test]
fn retries_are_shown_with_their_cause() {
    let world = World::new();
    world.model.script(steps![
        Failure::new(429, "Too many tokens a minute"),
        Failure::new(503, "Warming up"),
        "Done."
    ]);
    let run = world.rutter(&["run", "go"]).exits(0);
    assert_eq!(run.stdout, "Done.\n");
    assert_holds(&run.stderr.to_lowercase(), &["too many tokens a minute", "warming up", "retry"]);
}

#[test]
fn a_silent_stream_times_out_and_is_retried() {
    let world = World::new();
    world.configure(Protocol::Chat, &world.model.base_url(), "idle_timeout_seconds = 1");
    world.model.otherwise("Awake.");
    world.model.script([Step::Unfinished(Reply::text("Let me th"), Ending::Hang)]);
    assert_eq!(world.rutter(&["run", "go"]).exits(0).stdout, "Awake.\n");
}

#[test]
fn an_order_to_wait_for_hours_ends_the_turn() {
    let world = World::new();
    world.model.script(steps![Failure::new(429, "Come back tomorrow").header("retry-after", "86400")]);
    world.rutter(&["run", "go"]).fails(1, &["Come back tomorrow"]);
}

#[test]
fn a_long_wait_for_a_retry_can_be_cancelled() {
    let world = World::new();
    let (client, session) = world.begin(&[], steps![Failure::new(429, "Later").header("retry-after", "55")]);
    until("the retry's event", || !world.events(&session, "model_retry").is_empty());
    assert!(world.events(&session, "model_retry")[0]["wait_ms"].as_u64().unwrap() >= 55_000);
    world.rutter(&["cancel", &session]).exits(0);
    client.wait().exits(130);
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn hopeless_errors_end_the_turn_at_once() {
    let world = World::new();
    let hopeless = [
        Failure::new(401, "That key was revoked"),
        Failure::new(404, "No model of that name"),
        Failure::new(400, "Unknown parameter: flavour"),
        Failure::new(429, "Your balance is spent").code("insufficient_quota"),
    ];
    for (index, failure) in hopeless.into_iter().enumerate() {
        world.model.script(steps![failure.clone()]);
        world.rutter(&["run", "go"]).fails(1, &[&failure.message]);
        assert_eq!(world.model.requests().len(), index + 1);
    }
    world.turn(&["--continue"], steps!["Back again."]);
}

#[test]
fn an_error_that_quotes_the_key_does_not_spread_it() {
    let world = World::new();
    let (client, session) = world.begin(&[], steps![Failure::new(401, format!("Incorrect key: {KEY}"))]);
    let run = client.wait().exits(1);
    assert!(!format!("{run:?}{:?}", world.log(&session)).contains(KEY), "{run:#?}");
}

#[test]
fn an_unreachable_server_is_named() {
    let world = World::new();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    world.configure(Protocol::Chat, &format!("http://{address}/v1"), "");
    world.rutter(&["run", "first try"]).fails(1, &[&address]);

    world.configure(Protocol::Chat, &world.model.base_url(), "");
    world.turn(&["--continue"], steps!["Reached."]);
    assert_holds(&world.last_request().user_texts().concat(), &["first try"]);
}

fn bad_signature() -> Failure {
    Failure::new(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
}

#[test]
fn refused_reasoning_is_dropped_for_good_and_new_reasoning_is_kept() {
    let world = World::speaking(Protocol::Anthropic);
    let thinks = |thought| Reply::default().reasoning(thought).call(bash("true"));
    let session = world.turn(&[], steps![thinks("old"), bad_signature(), thinks("new"), "ok"]);
    world.turn(&["--session", &session], steps!["ok"]);
    let sent: Vec<String> =
        world.model.requests().iter().map(|request| request.reasoning().concat()).collect();
    assert_eq!(sent, ["", "old", "", "new", "new"]);
    assert_eq!(world.events(&session, "context_repaired").len(), 1);
}

#[test]
fn a_call_whose_signature_gemini_refuses_is_sent_again_in_a_form_that_it_takes() {
    let world = World::speaking(Protocol::Gemini);
    world.turn(&[], steps![bash("true"), Failure::new(400, "Corrupted thought signature."), "ok"]);
    let request = world.last_request();
    assert_eq!((request.reasoning().len(), request.results().len()), (0, 1));
}

#[test]
fn a_repair_that_does_not_help_is_not_repeated() {
    let world = World::speaking(Protocol::Anthropic);
    world.model.script(steps![Reply::default().reasoning("hm").call(bash("true"))]);
    world.model.otherwise(bad_signature());
    world.rutter(&["run", "go"]).fails(1, &["signature"]);
    assert_eq!(world.model.requests().len(), 3);
}

fn a_refused_image_is_swapped_for_a_note(protocol: Protocol) {
    let world = World::speaking(protocol);
    world.write("dot.png", Image::png(8, 8).unwrap());
    let refusal = Failure::new(400, "This model does not support image input");
    let session = world.turn(&[], steps![read("dot.png"), refusal, "I cannot see it."]);
    world.turn(&["--session", &session], steps!["ok"]);
    let sent: Vec<usize> = world.model.requests().iter().map(|request| request.images().len()).collect();
    assert_eq!(sent, [0, 1, 0, 0]);
}

/// A model whose window is too small for anything that holds `bulk`.
fn overflows_on(bulk: &'static str) -> Step {
    Step::computed(move |request| match request.json.to_string().contains(bulk) {
        true => Failure::new(400, "prompt is too long: 250000 tokens > 200000 maximum").into(),
        false => Step::from("It fits."),
    })
}

#[test]
fn a_message_that_overflows_leaves_the_session_usable() {
    let world = World::speaking(Protocol::Anthropic);
    world.model.otherwise(overflows_on("enormous"));
    let session = world.turn(&[], steps!["Remember plums."]);
    world.rutter(&["run", "--session", &session, "an enormous paste"]).fails(1, &["too long"]);
    assert_eq!(world.rutter(&["run", "--session", &session, "less"]).exits(0).stdout, "It fits.\n");
    assert_eq!(world.last_request().assistant_texts(), ["Remember plums."]);
}
