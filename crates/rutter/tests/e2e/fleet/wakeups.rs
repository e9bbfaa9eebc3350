//! Schedules and webhooks on a fleet.

use rutter_testkit::Reply;

use super::rig::Rig;
use crate::wakeups::{Hook, await_events, schedule, schedules};
use crate::world::{assert_holds, batch, read};

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_schedule_wakes_its_session_with_its_files_on_another_worker() {
    let rig = Rig::new();
    rig.write("notes.txt", "high tide at six");
    rig.model.script([batch([read("notes.txt")]).into(), Reply::text("Done.").into()]);
    let mut first = rig.worker(&[]);
    let (_, session) = schedule(&rig, &["--in", "8s", "read the notes"]);
    first.signal(rustix::process::Signal::TERM);
    first.ended();

    let _others = [rig.worker(&[]), rig.worker(&[])];
    await_events(&rig, &session, "turn_ended", 1);
    assert_eq!(rig.events(&session, "turn_started").len(), 1);
    assert_holds(&rig.events(&session, "function_response")[0].to_string(), &["high tide"]);
    assert_eq!(schedules(&rig).len(), 0);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_webhook_is_kept_until_there_is_a_worker_and_starts_one_turn() {
    let mut rig = Rig::new();
    rig.model.otherwise(Reply::text("Done."));
    let mut first = rig.worker(&[]);
    let mut hook = Hook::add(&rig, &["triage"]);
    first.signal(rustix::process::Signal::TERM);
    first.ended();

    assert_eq!([hook.call("a", "one"), hook.call("a", "one")], [202; 2]);
    rig.restart_gateway();
    assert_eq!(hook.call("b", "two"), 202);
    let _second = rig.worker(&[]);
    await_events(&rig, &hook.session, "turn_ended", 2);
    assert_eq!(rig.events(&hook.session, "user_message").len(), 2);

    rig.tenant("other");
    hook.url = hook.url.replace("/acme/", "/other/");
    assert_eq!(hook.call("c", "three"), 404);
}
