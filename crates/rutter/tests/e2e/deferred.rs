//! Tools that the model is shown only once it has found them.

use rutter_testkit::{Call, Protocol, Reply, Request, Step, steps};
use serde_json::json;

use crate::world::{World, assert_holds, batch, model_on};

fn history() -> Call {
    Call::new("History", json!({"query": "go"}))
}

/// Searches by the name that the request gives the tool, and makes the `further` calls in the same step.
fn search(query: &'static str, further: Vec<Call>) -> Step {
    Step::computed(move |request| {
        let tool = request.tools.iter().find(|tool| tool.name.ends_with("tool_search")).unwrap();
        batch([Call::new(&tool.name, json!({"query": query, "limit": 1}))].into_iter().chain(further.clone()))
    })
}

fn shows(request: &Request, name: &str) -> bool {
    request.visible_tools().iter().any(|tool| tool.name == name)
}

#[test]
fn a_found_tool_is_callable_from_the_next_step_to_the_end_of_the_turn() {
    for protocol in Protocol::ALL {
        let world = World::speaking(protocol);
        let finds = [search("History", vec![history()]), search("fetch a web page", Vec::new())];
        let session = world.turn(&[], finds.into_iter().chain(steps![history(), "Done."]));
        world.turn(&["--session", &session], steps![history(), "Done."]);

        let requests = world.model.requests();
        assert_holds(&requests[0].system, &["History", "WebFetch"]);
        let shown = |name| requests.iter().map(|request| u8::from(shows(request, name))).collect::<Vec<_>>();
        assert_eq!(shown("History"), [0, 1, 1, 1, 0, 0], "{protocol:?}");
        assert_eq!(shown("WebFetch"), [0, 0, 1, 1, 0, 0], "{protocol:?}");
        assert!(requests[2].tools.starts_with(&requests[1].tools) && requests[4].extends(&requests[0]));
        let refused: Vec<_> =
            requests[5].results().iter().map(|text| text.contains("not callable")).collect();
        assert_eq!(refused, [false, true, false, false, true], "{protocol:?}");
        assert_eq!(world.rutter(&["request", &session, "3"]).exits(0).stdout.as_bytes(), requests[2].body);
    }
}

#[test]
fn a_session_that_has_found_tools_moves_through_every_provider() {
    let world = World::new();
    let session = world.turn(&[], steps!["Hello."]);
    for protocol in Protocol::ALL {
        let flags = ["--session", &session, "--model", &model_on(protocol)];
        world.turn(&flags, [search("History", Vec::new())].into_iter().chain(steps![history(), "Done."]));
    }
    let last = world.last_request();
    assert_eq!(
        last.calls().iter().map(|call| call.name.as_str()).collect::<Vec<_>>(),
        ["tool_search", "History"].repeat(4)
    );
}

#[test]
fn reasoning_that_is_bound_to_the_old_tools_is_given_up_where_tools_cannot_be_loaded() {
    let world = World::speaking(Protocol::Anthropic);
    let search =
        Reply::default().reasoning("hmm").call(Call::new("tool_search", json!({"query": "History"})));
    world.turn(&[], steps![search, "Done."]);
    assert!(shows(&world.last_request(), "History"));
    assert_holds(&world.model.take_rejections().concat(), &["prefix has changed"]);
}
