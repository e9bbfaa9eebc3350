//! Real Hosts, killed with SIGKILL, and what the next one makes of it.

use std::fs::{self, File};
use std::process::Command;
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use rutter_core::{Digest, Env, Message};
use rutter_protocol::{Caller, Client, StateRoot, Submit};
use rutter_testkit::{Failure, Gate, Image, Protocol, Reply, Request, Step, steps};

use crate::world::{Lingerer, Running, World, assert_holds, bash, batch, edit, model_on, read, until};

fn send(pid: u64, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

fn kill_host(world: &World) {
    send(world.host_pid().unwrap(), Signal::KILL);
}

/// The client goes first, or it would start another Host.
fn crash(world: &World, client: Running) {
    drop(client);
    kill_host(world);
}

/// Leaves a session that crashed while it waited for the reply after `steps`.
fn interrupted(world: &World, flags: &[&str], steps: impl IntoIterator<Item = Step>) -> String {
    let steps: Vec<Step> = steps.into_iter().chain([Step::Hang]).collect();
    let requests = world.model.requests().len() + steps.len();
    let (client, session) = world.begin(flags, steps);
    world.await_requests(requests);
    crash(world, client);
    session
}

#[track_caller]
fn resume_to_the_end(world: &World, session: &str, flags: &[&str]) {
    world.model.script(steps!["Finished."]);
    assert_eq!(world.rutter(&[&["resume", session], flags].concat()).exits(0).stdout, "Finished.\n");
    world.rutter(&["verify", session]).exits(0);
}

fn parked_calls(world: &World, session: &str) -> Vec<String> {
    world.events(session, "call_parked").iter().map(|event| event["call"].as_str().unwrap().into()).collect()
}

#[test]
fn a_resume_repeats_neither_finished_work_nor_the_prompt() {
    let world = World::new();
    let session = interrupted(&world, &[], steps![bash("echo once >> ledger; echo booked")]);
    let (cut_off, log) = (world.last_request(), world.log(&session));
    assert_eq!(world.status(&session), "interrupted");

    resume_to_the_end(&world, &session, &[]);
    let request = world.last_request();
    assert!(request.extends(&cut_off));
    assert_eq!(request.user_texts().iter().filter(|text| **text == "go").count(), 1);
    assert_eq!(world.read("ledger").unwrap(), "once\n");
    let resumed = &world.events(&session, "run_resumed")[0];
    assert_eq!(resumed["parent"], world.events(&session, "turn_started")[0]["seq"]);
    assert_eq!(resumed["from"]["seq"], log.len());
    world.rutter(&["resume", &session]).fails(1, &[&session]);
}

#[test]
fn commands_die_with_the_host_and_park_until_a_person_decides() {
    let world = World::new();
    let commands = Lingerer::prepare(&world);
    let command = |n| format!("echo {n} >> ledger; echo step-$((100 + {n})); {}", Lingerer::COMMAND);
    let (client, session) = world.begin(&[], steps![batch((0..3).map(|n| bash(&command(n))))]);
    commands.await_start(&world);
    until("their output to reach the disk", || {
        let files = fs::read_dir(world.root.join("sessions").join(&session)).unwrap().flatten();
        files.filter(|file| fs::read(file.path()).is_ok_and(|text| text.starts_with(b"step-"))).count() == 3
    });
    kill_host(&world);
    assert_eq!(client.wait().exits(3).result()["status"], "parked");
    commands.await_death();
    assert_eq!(world.status(&session), "parked");
    world.rutter(&["run", "--session", &session, "Never mind."]).fails(3, &["rutter resolve"]);

    let decisions = ["done", "not-done", "unknown"];
    for (n, (call, decision)) in parked_calls(&world, &session).iter().zip(decisions).enumerate() {
        let line = ["resolve", &session, call, "--as", decision];
        let shown = [command(n), format!("step-10{n}"), format!("rutter {}\n", line.join(" "))];
        world.rutter(&["resume", &session]).fails(3, &shown.each_ref().map(String::as_str));
        world.rutter(&line).exits(0);
        world.rutter(&line).fails(2, &[call]);
    }
    resume_to_the_end(&world, &session, &[]);
    let request = world.last_request();
    assert_holds(request.results()[0], &["it was done", "step-100"]);
    assert_holds(request.results()[1], &["it was not done", "step-101"]);
    assert_holds(request.results()[2], &["outcome unknown", "step-102"]);
    assert_eq!(world.read("ledger").unwrap().lines().count(), 3);
}

#[test]
fn nothing_runs_beside_a_command_that_outlived_both_host_and_guest() {
    let world = World::new();
    world.write("hold", "");
    let survivor = "(echo $PPID > guest; while [ -e hold ]; do sleep 0.05; done) & wait";
    let (client, session) = world.begin(&["--mode", "full"], steps![bash(survivor)]);
    until("the command's start", || world.read("guest").is_some_and(|pid| pid.ends_with('\n')));
    drop(client);
    // Either would clean up after the other, given the time.
    let host = world.host_pid().unwrap();
    send(host, Signal::STOP);
    send(world.read("guest").unwrap().trim().parse().unwrap(), Signal::KILL);
    send(host, Signal::KILL);

    world.rutter(&["resolve", &session, &parked_calls(&world, &session)[0], "--as", "unknown"]).exits(0);
    world.rutter(&["resume", &session]).fails(3, &["still running", "processes.lock"]);
    assert_eq!(world.status(&session), "parked");
    fs::remove_file(world.workspace.join("hold")).unwrap();
    resume_to_the_end(&world, &session, &[]);
}

#[test]
fn a_waiting_client_rides_out_three_deaths_and_no_more() {
    let world = World::new();
    let suffer = |deaths: usize| {
        let before = world.model.requests().len();
        let (client, session) = world.begin(&[], vec![Step::Hang; deaths]);
        world.model.script(steps!["Survived."]);
        for death in 1..=deaths {
            world.await_requests(before + death);
            kill_host(&world);
        }
        (client.wait(), session)
    };
    let (run, session) = suffer(3);
    let run = run.exits(0);
    assert_eq!(run.result()["text"], "Survived.");
    let shown: Vec<_> = run.lines().into_iter().filter(|line| line["seq"].is_u64()).collect();
    let logged = world.log(&session).into_iter().skip_while(|event| *event != shown[0]);
    assert_eq!(shown, logged.filter(|event| event["type"] != "prefix").collect::<Vec<_>>());

    let (run, session) = suffer(4);
    assert_holds(&run.exits(1).stderr, &["keeps dying", &format!("rutter resume {session}")]);
    assert_eq!(world.rutter(&["resume", &session]).exits(0).stdout, "Survived.\n");
}

#[test]
fn racing_resumes_start_one_run() {
    let (world, gate) = (World::new(), Gate::default());
    let session = interrupted(&world, &[], []);
    world.model.script([gate.before("Finished.")]);
    let racers: Vec<_> = (0..6).map(|_| world.spawn(&["resume", &session])).collect();
    until("five refusals", || {
        racers.iter().filter(|racer| racer.stderr().contains("is running a turn")).count() == 5
    });
    gate.open();
    let mut codes: Vec<_> = racers.into_iter().map(|racer| racer.wait().code.unwrap()).collect();
    codes.sort_unstable();
    assert_eq!(codes, [0, 1, 1, 1, 1, 1]);
    assert_eq!((world.events(&session, "run_resumed").len(), world.model.requests().len()), (1, 2));
}

#[test]
fn a_moved_or_replaced_workspace_parks_until_it_is_named() {
    let world = World::new();
    let (old, new) = (world.folder("old"), world.folder("elsewhere").join("new"));
    let session = interrupted(&world, &["-C", old.to_str().unwrap()], []);
    fs::rename(&old, &new).unwrap();
    world.rutter(&["resume", &session]).fails(3, &[old.to_str().unwrap(), "-C"]);
    fs::create_dir(&old).unwrap();
    world.rutter(&["resume", &session]).fails(3, &["another folder", "-C"]);
    assert_eq!(world.status(&session), "parked");

    world.model.script(steps![bash("touch here")]);
    resume_to_the_end(&world, &session, &["-C", new.to_str().unwrap()]);
    assert!(new.join("here").exists());
}

#[test]
fn a_resume_keeps_the_flags_of_its_turn() {
    let world = World::new();
    let model = model_on(Protocol::ALL.into_iter().find(|protocol| *protocol != Protocol::Chat).unwrap());
    let flags = ["--model", &model, "--effort", "high", "--mode", "read-only", "--max-steps", "3"];
    let session = interrupted(&world, &flags, []);
    let cut_off = world.last_request();
    world.model.otherwise(read("absent"));
    assert_holds(&world.rutter(&["resume", &session]).exits(1).stderr, &["3 steps"]);
    assert!(world.last_request().extends(&cut_off));
    let [started, resumed] =
        ["turn_started", "run_resumed"].map(|kind| world.events(&session, kind).remove(0));
    for setting in ["model", "effort", "mode", "max_steps", "workspace"] {
        assert!(!started[setting].is_null() && started[setting] == resumed[setting], "{started} {resumed}");
    }
}

#[tokio::test]
async fn steering_and_queued_messages_survive() {
    let world = World::new();
    let (run, session) = world.begin(&[], [Step::Hang]);
    world.await_requests(1);
    let env: Env = world.env.iter().map(|(name, value)| (*name, value.to_str().unwrap())).collect();
    let mut client = Client::existing(&StateRoot::locate(&env).unwrap()).await.unwrap().unwrap();
    for (text, queued) in [("afterwards", true), ("meanwhile", false)] {
        let submit = Submit {
            session: session.parse().ok(),
            id: text.parse().unwrap(),
            message: Message { text: text.into(), queued, ..Message::default() },
            caller: Caller { directory: world.workspace.clone(), env: env.clone(), mcp: Vec::new() },
        };
        client.call(&submit).await.unwrap();
    }
    crash(&world, run);

    world.model.script(steps!["First.", "Second."]);
    assert_eq!(world.rutter(&["resume", &session]).exits(0).stdout, "First.\n");
    world.await_requests(3);
    let requests = world.model.requests();
    assert!(requests[1].user_texts().ends_with(&["go", "meanwhile"]));
    assert!(requests[2].user_texts().ends_with(&["go", "meanwhile", "afterwards"]));
}

#[test]
fn host_stop_settles_a_running_command_so_that_no_person_is_needed() {
    let world = World::new();
    let command = Lingerer::prepare(&world);
    let (client, session) = world.begin(&[], steps![bash(&format!("echo so-far; {}", Lingerer::COMMAND))]);
    command.await_start(&world);
    assert_holds(&world.rutter(&["host", "stop"]).exits(0).stderr, &["running turns were interrupted"]);
    assert_holds(&client.wait().exits(1).stderr, &["stopped", &format!("rutter resume {session}")]);
    command.await_death();
    assert_eq!((world.host_pid(), world.status(&session)), (None, "interrupted".into()));
    resume_to_the_end(&world, &session, &[]);
    assert_holds(world.last_request().results()[0], &["Error:", "so-far"]);
}

#[test]
fn a_damaged_session_is_set_aside_and_stops_no_other() {
    let world = World::new();
    let damaged = interrupted(&world, &[], steps![Reply::text("pay 1000").call(read("bill"))]);
    let sound = interrupted(&world, &[], []);
    // A Host that stops in order leaves everything in the one file.
    world.sessions();
    world.rutter(&["host", "stop"]).exits(0);
    let path = world.root.join("rutter.db");
    let mut database = fs::read(&path).unwrap();
    for at in 0..database.len() {
        if database[at..].starts_with(b"pay 1000") {
            database[at + 4] = b'9';
        }
    }
    fs::write(path, database).unwrap();

    world.rutter(&["resume", &damaged]).fails(1, &["damaged", &format!("rutter log {damaged}")]);
    kill_host(&world);
    assert_holds(&world.rutter(&["sessions"]).exits(0).stdout, &[&format!("{damaged}  damaged")]);
    assert_holds(&world.rutter(&["log", &damaged]).stdout, &["pay 9000", "bill"]);
    world.rutter(&["export", &damaged]).fails(1, &["damaged"]);
    resume_to_the_end(&world, &sound, &[]);
    let verified = world.rutter(&["verify"]).exits(1);
    assert!(verified.stderr.contains(&damaged) && verified.stdout.contains(&sound), "{verified:?}");
}

#[test]
fn edits_land_exactly_once_wherever_the_host_is_killed() {
    let world = World::new();
    world.write("ledger", "END\n");
    // The model repeats an edit exactly when it hears that it failed. A repeat would show as a second line.
    let landed =
        |request: &Request| request.results().iter().filter(|text| !text.starts_with("Error:")).count();
    world.model.otherwise(Step::computed(move |request| {
        edit("ledger", "END", &format!("{}\nEND", landed(request)))
    }));
    let (mut client, session) = world.begin(&[], []);
    for seed in 0..30_u8 {
        until("the turn to go on", || {
            assert!(!client.stderr().contains("error:"), "{}", client.stderr());
            client.stdout().contains("model_response")
        });
        let host = world.host_pid().unwrap();
        drop(client);
        let micros = u64::from_str_radix(&format!("{:.3}", Digest::of(&[seed])), 16).unwrap();
        thread::sleep(Duration::from_micros(micros));
        send(host, Signal::KILL);
        client = world.spawn(&["resume", &session, "--json"]);
    }
    world.model.otherwise("Finished.");
    client.wait().exits(0);
    let lines: Vec<_> = (0..landed(&world.last_request())).map(|n| format!("{n}\n")).collect();
    assert_eq!(world.read("ledger").unwrap(), lines.concat() + "END\n");
    assert_eq!(world.events(&session, "run_resumed").len(), 30);
    world.rutter(&["verify"]).exits(0);
}

#[test]
fn only_an_unwatched_turn_pauses_at_the_token_budget() {
    let world = World::new();
    let config = fs::read_to_string(world.config_path()).unwrap();
    fs::write(world.config_path(), format!("unattended_token_budget = 1000\n{config}")).unwrap();
    let costly = || Step::from(Reply::default().call(bash("true")).usage(600, 0, 10));
    world.turn(&[], steps![costly(), costly(), costly(), "Watched."]);

    let gate = Gate::default();
    world.model.otherwise(gate.before(costly()));
    let (client, session) = world.begin(&[], []);
    drop(client);
    gate.open();
    until("the pause", || world.status(&session) == "interrupted");
    assert_eq!(world.events(&session, "run_interrupted")[0]["cause"], "budget");
    resume_to_the_end(&world, &session, &[]);
}

#[test]
fn every_request_is_rebuilt_byte_for_byte_by_a_later_host() {
    for protocol in Protocol::ALL {
        let world = World::speaking(protocol);
        world.write("picture.png", Image::png(40, 30).unwrap());
        let busy = Failure::new(429, "Slow down.").header("retry-after", "0");
        let look = batch([read("picture.png"), bash("seq 3000; echo 'é \"☃\"'")]).reasoning("Look first.");
        let session = interrupted(&world, &["--image", "picture.png"], steps![busy, look]);
        resume_to_the_end(&world, &session, &[]);
        assert_eq!(world.last_request().images().len(), 2);
        kill_host(&world);
        // Nothing but the log may be needed.
        fs::remove_file(world.workspace.join("picture.png")).unwrap();
        fs::remove_file(world.config_path()).unwrap();

        for (request, number) in world.model.requests().iter().zip(1..) {
            let rebuilt = world.rutter(&["request", &session, &number.to_string()]).exits(0).stdout;
            assert_eq!(rebuilt, str::from_utf8(&request.body).unwrap(), "request {number} on {protocol:?}");
        }
        world.rutter(&["request", &session, "5"]).fails(2, &["4 requests"]);
    }
}

#[test]
fn a_newer_binary_replaces_an_idle_host_but_not_a_busy_one() {
    let (world, gate) = (World::new(), Gate::default());
    let newer = world.folder("bin").join("rutter");
    // Were this process to write the copy, another test's fork could keep it open, and so from being run.
    assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_rutter")).arg(&newer).status().unwrap().success());
    File::open(&newer).unwrap().set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    let host_after_newer = || {
        world.launch(Command::new(&newer).arg("sessions").env_clear().envs(&world.env)).wait().exits(0);
        world.host_pid().unwrap()
    };

    let (client, _) = world.begin(&[], [gate.before("Undisturbed.")]);
    let old = world.host_pid().unwrap();
    assert_eq!(host_after_newer(), old);
    gate.open();
    client.wait().exits(0);
    until("the replacement", || host_after_newer() != old);
    let new = world.host_pid();
    world.turn(&[], steps!["An older client is served."]);
    assert_eq!(world.host_pid(), new);
}
