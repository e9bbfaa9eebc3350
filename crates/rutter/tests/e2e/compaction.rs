//! What the model is shown shrinks; the log does not.

use std::sync::atomic::{AtomicUsize, Ordering};

use rutter_testkit::{Failure, Protocol, Reply, Step, steps};

use crate::world::{World, assert_holds, bash, read};

const WINDOW: usize = 8192;
const STEPS: usize = 14;

fn overflow() -> Step {
    Failure::new(400, "prompt is too long").code("context_length_exceeded").into()
}

/// A model with a small window, whose own words fill it too.
fn long_task(world: &World, summary: &'static str) {
    let made = AtomicUsize::new(0);
    world.model.otherwise(Step::computed(move |request| {
        let tokens = request.body.len() / 4;
        if tokens > WINDOW {
            return overflow();
        }
        let reply = match made.fetch_add(usize::from(!request.tools.is_empty()), Ordering::SeqCst) {
            _ if request.tools.is_empty() => Reply::text(summary),
            STEPS.. => Reply::text("Finished."),
            n => Reply::text("thinking aloud ".repeat(100))
                .reasoning("hmm")
                .call(bash(&format!("echo step-{n}; seq 400"))),
        };
        reply.usage(tokens as u64, 0, 10).into()
    }));
}

#[test]
fn a_long_turn_fits_a_small_window_on_every_protocol_whether_it_is_stated_or_not() {
    let stated = format!("models.scripted.context_window = {WINDOW}");
    for (protocol, window) in Protocol::ALL.into_iter().zip([&*stated, "", &stated, ""]) {
        let world = World::speaking(protocol);
        world.configure(protocol, &world.model.base_url(), window);
        world.write("AGENTS.md", "Indent with tabs.\n");
        long_task(&world, "Numbers were printed.");
        let result = world.rutter(&["run", "--json", "Migrate the billing module"]).exits(0).result();
        let (session, requests) = (result["session"].as_str().unwrap(), world.model.requests());
        let last = String::from_utf8_lossy(&requests.last().unwrap().body).into_owned();
        assert_holds(
            &last,
            &["Migrate the billing module", "Indent with tabs.", "Numbers were printed.", "step-13"],
        );
        assert_eq!(world.events(session, "function_response").len(), STEPS);
        assert_eq!(
            requests.iter().any(|request| request.body.len() / 4 > WINDOW),
            window.is_empty(),
            "{protocol:?}"
        );

        let summary = requests.iter().position(|request| request.tools.is_empty()).unwrap();
        for n in [summary, summary + 1] {
            let rebuilt = world.rutter(&["request", session, &(n + 1).to_string()]).exits(0).stdout;
            assert_eq!(rebuilt.as_bytes(), requests[n].body);
        }
    }
}

#[test]
fn useless_summaries_are_tried_three_times_and_the_turn_still_ends() {
    let world = World::new();
    long_task(&world, "");
    assert_holds(&world.rutter(&["run", "go"]).exits(0).stderr, &["no usable summary"]);
    assert_eq!(world.model.requests().iter().filter(|request| request.tools.is_empty()).count(), 3);
}

#[test]
fn a_result_that_overflows_by_itself_is_shortened() {
    let world = World::new();
    world.write("big.txt", "enormous\n".repeat(1999));
    world.model.otherwise(Step::computed(|request| {
        if request.body.len() > 20_000 { overflow() } else { "It fits.".into() }
    }));
    world.model.script(steps![read("big.txt")]);
    assert_eq!(world.rutter(&["run", "go"]).exits(0).stdout, "It fits.\n");
}

#[test]
fn compact_makes_one_request_and_is_never_sent_itself() {
    let world = World::new();
    let session = world.turn(&[], steps![bash("echo early-$((6*7)); seq 900"), "first answer"]);
    world.model.script(steps!["A short summary."]);
    world.rutter(&["run", "--session", &session, "/compact the numbers"]).exits(0);
    assert_holds(
        &String::from_utf8_lossy(&world.last_request().body),
        &["early-42", "dwell on: the numbers"],
    );
    world.turn(&["--session", &session], steps!["ok"]);
    let sent = String::from_utf8_lossy(&world.last_request().body).into_owned();
    assert_holds(&sent, &["A short summary.", "first answer"]);
    assert!(!sent.contains("early-42") && !sent.contains("/compact") && world.model.requests().len() == 4);
}
