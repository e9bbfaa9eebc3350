//! The four protocols, and a session that moves between them.

use rutter_testkit::{Call, Image, Protocol, Reply, steps};
use serde_json::json;

use crate::world::{World, assert_holds, bash, model_on, read};

/// A module with one test for each protocol.
macro_rules! on_every_protocol {
    ($($check:ident),* $(,)?) => {$(
        mod $check {
            use rutter_testkit::Protocol;

            #[test]
            fn chat() {
                super::$check(Protocol::Chat);
            }

            #[test]
            fn responses() {
                super::$check(Protocol::Responses);
            }

            #[test]
            fn anthropic() {
                super::$check(Protocol::Anthropic);
            }

            #[test]
            fn gemini() {
                super::$check(Protocol::Gemini);
            }
        }
    )*};
}
pub(crate) use on_every_protocol;

on_every_protocol!(
    each_request_of_a_task_extends_the_last,
    usage_is_added_up,
    an_image_is_shrunk_and_shown,
    blank_replies_and_bad_calls_leave_a_sendable_history,
);

fn each_request_of_a_task_extends_the_last(protocol: Protocol) {
    let world = World::speaking(protocol);
    world.write("greet.sh", "echo helo\n");
    let edit = Call::new("Edit", json!({"path": "greet.sh", "old_string": "helo", "new_string": "你好"}));
    let session = world.turn(
        &[],
        steps![
            Reply::text("I will look.")
                .reasoning("a typo?")
                .call(read("greet.sh"))
                .call(bash("bash greet.sh")),
            Reply::default().reasoning("fix it").call(edit),
            bash("bash greet.sh"),
            Reply::text("Fixed.").reasoning("it works"),
        ],
    );
    // The next request is built from the log alone.
    world.rutter(&["host", "stop"]).exits(0);
    world.turn(&["--session", &session], steps!["You are welcome."]);

    assert_eq!(world.read("greet.sh").unwrap(), "echo 你好\n");
    let requests = world.model.requests();
    assert_eq!(requests.len(), 5);
    assert!(requests[0].body.len() < 12_000);
    for pair in requests.windows(2) {
        assert!(pair[1].extends(&pair[0]), "{:#?}\nwas followed by {:#?}", pair[0].parts, pair[1].parts);
    }
    let last = &requests[4];
    assert_eq!((last.protocol, last.model.as_str()), (protocol, "scripted"));
    assert_eq!(last.assistant_texts(), ["I will look.", "Fixed."]);
    assert_holds(last.results()[0], &["echo helo"]);
    assert_holds(last.results()[3], &["你好"]);
    if protocol == Protocol::Gemini {
        assert!(last.reasoning().len() >= 4, "a signature was lost: {:#?}", last.parts);
    } else {
        assert_eq!(last.reasoning(), ["a typo?", "fix it", "it works"]);
    }
}

fn usage_is_added_up(protocol: Protocol) {
    let world = World::speaking(protocol);
    let script =
        steps![Reply::default().call(bash("true")).usage(300, 0, 20), Reply::text("ok").usage(400, 256, 5)];
    let usage = &world.begin(&[], script).0.wait().exits(0).result()["usage"];
    let counts = ["input_tokens", "cached_tokens", "output_tokens"].map(|name| usage[name].as_u64());
    assert_eq!(counts, [700, 256, 25].map(Some));
}

fn an_image_is_shrunk_and_shown(protocol: Protocol) {
    let world = World::speaking(protocol);
    world.write("wide.png", Image::png(3000, 30).unwrap());
    world.turn(&[], steps![Reply::default().call(read("wide.png")).call(bash("echo after")), "It is black."]);
    let request = world.last_request();
    let [image] = request.images()[..] else { panic!("{:#?}", request.parts) };
    assert!(image.width >= 1000 && (image.width / 100).abs_diff(image.height) <= 1, "{image:?}");
}

fn blank_replies_and_bad_calls_leave_a_sendable_history(protocol: Protocol) {
    let world = World::speaking(protocol);
    let calls = vec![
        Call::new("no such.tool", json!({})),
        Call::new("Write", json!(r#"{"path": "half", "content": "hal"#)),
        Call::new("Read", json!({"path": ["a"]})),
        bash("true"),
    ];
    world.model.otherwise(Reply::default().reasoning("nothing to say"));
    let (client, session) = world.begin(&[], steps![Reply { calls, ..Reply::text("\n") }]);
    client.wait();
    world.turn(&["--session", &session], steps!["Here I am."]);

    let request = world.last_request();
    let refused: Vec<bool> = request.results().iter().map(|text| text.starts_with("Error:")).collect();
    assert_eq!(refused, [true, true, true, false]);
    assert_eq!((world.events(&session, "tool_dispatch").len(), world.read("half")), (1, None));
}

#[test]
fn prompt_caching_is_switched_on() {
    let world = World::speaking(Protocol::Anthropic);
    world.turn(&[], steps!["ok"]);
    assert_holds(&world.last_request().json.to_string(), &["cache_control"]);
}

#[test]
fn a_session_changes_provider_between_turns() {
    use Protocol::{Anthropic, Chat, Gemini, Responses};
    let world = World::new();
    world.write("dot.png", Image::png(8, 8).unwrap());
    let odd = |call: Call| call.id("tools.call:1");
    let session = world.turn(&[], steps![odd(read("dot.png")), odd(bash("echo first")), "ok"]);
    assert!(world.last_request().calls().iter().all(|call| call.id == "tools.call:1"));

    for (turn, protocol) in
        [Anthropic, Responses, Gemini, Anthropic, Chat, Gemini, Responses].into_iter().enumerate()
    {
        let step =
            Reply::default().reasoning(format!("thought on {}", protocol.name())).call(bash("echo more"));
        world.turn(&["--session", &session, "--model", &model_on(protocol)], steps![step, "ok"]);
        let request = world.last_request();
        assert_eq!(
            (request.protocol, request.results().len(), request.images().len()),
            (protocol, turn + 3, 1)
        );
        assert!(request.reasoning().iter().all(|text| text.is_empty() || text.ends_with(protocol.name())));
    }
    world.turn(&["--session", &session], steps!["ok"]);
    assert_eq!(world.last_request().protocol, Responses, "a session keeps its model");
}

#[test]
fn an_attached_picture_reaches_the_model() {
    let world = World::new();
    world.write("shot.png", Image::png(40, 30).unwrap());
    world.write("notes.png", "only text");
    world.rutter(&["run", "go", "--image", "notes.png"]).fails(2, &["notes.png"]);
    world.turn(&["--image", "shot.png"], steps!["ok"]);
    assert_eq!(
        world.last_request().images(),
        [&Image { media_type: "image/png".into(), width: 40, height: 30 }]
    );
}
