//! 200 sessions edit files on three workers, while workers are killed and paused and every service restarts.
//! `RUTTER_SEED` chooses the order of the faults and their victims.

mod job;
mod person;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{env, fs};

use futures_util::{StreamExt, stream};
use rustix::process::Signal;
use rutter_core::{Fact, Interruption, Outcome, Source};
use rutter_fleet::store::{FleetStore, Rights};
use rutter_protocol::Verify;
use rutter_snapshot::Snapshots;
use rutter_store::Reader;
use rutter_testkit::Step;

use self::job::Counter;
use self::person::{Person, Witnessed};
use super::rig::{RUNTIME, Rig, TENANT, Worker, given, wait};
use crate::world::until;

const SESSIONS: usize = 200;
const WORKERS: usize = 3;
const WORKER_FLAGS: [&str; 4] = ["--capacity", "8", "--monitor", "127.0.0.1:0"];
/// Each comes with a wave of new sessions, so none can miss the load.
const FAULTS: [Fault; 8] = {
    use Fault::*;
    [Kill, Kill, Pause, Pause, Drain, Database, Bucket, Gateway]
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Drain,
    Database,
    Bucket,
    Gateway,
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn nothing_is_lost_or_repeated_while_everything_fails() {
    let seed = env::var("RUTTER_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut faults, start) = (fastrand::Rng::with_seed(seed), FAULTS, Instant::now());
    random.shuffle(&mut faults);

    let (mut rig, counter) = (Rig::new(), Counter::start());
    rig.add_config(&format!("[sandbox]\nallow_hosts = [\"{}\"]", counter.address));
    let asked = counter.clone();
    rig.model.otherwise(Step::computed(move |request| job::next_step(request, &asked)));
    let store = FleetStore::new(wait(rig.backend()), TENANT, Rights::Reader);
    let snapshots = Snapshots::new(store.clone().as_store(), rig.root.clone());
    job::prepare(&rig);
    let source =
        Source::Folder { name: "project".into(), image: wait(snapshots.image(&rig.workspace)).unwrap() };
    let mut workers: Vec<_> = (0..WORKERS).map(|_| rig.worker(&WORKER_FLAGS)).collect();

    let (mut people, ended) = (Vec::new(), Arc::new(AtomicUsize::new(0)));
    for fault in faults {
        let wave = people.len()..people.len() + SESSIONS / FAULTS.len();
        let trap = counter.hold(wave.start, random.usize(..wave.len() / 2));
        for job in wave.clone() {
            let person = Person::new(job, rig.address(&rig.token), source.clone(), counter.clone());
            let ended = ended.clone();
            people.push(RUNTIME.spawn(async move {
                let witnessed = person.see_it_through().await;
                ended.fetch_add(1, Ordering::SeqCst);
                witnessed
            }));
        }
        strike(fault, trap.sprung(), &mut rig, &mut workers);
        until("most of a wave", || ended.load(Ordering::SeqCst) >= wave.start + wave.len() / 2);
        println!("seed {seed}, {:.0?}: {fault:?}, and {ended:?} sessions have ended", start.elapsed());
    }
    let witnessed: Vec<_> = people.into_iter().map(|person| wait(person).unwrap()).collect();
    rig.await_sql("SELECT held + waiting FROM queue_depth", "0");
    assert_eq!(rig.sql("SELECT count(*) FROM sessions"), SESSIONS.to_string());

    let audit = Audit { rig: &rig, store: &store, snapshots: &snapshots, counter: &counter };
    let audits = stream::iter(&witnessed).map(|witnessed| audit.session(witnessed)).buffer_unordered(8);
    let facts: Vec<Fact> = wait(audits.concat());
    let crashes =
        facts.iter().filter(|fact| **fact == Fact::RunInterrupted { cause: Interruption::Crash }).count();
    let parked = facts.iter().filter(|fact| matches!(fact, Fact::CallParked { .. })).count();
    let cut_off = witnessed.iter().filter(|witnessed| witnessed.was_cut_off).count();
    println!(
        "seed {seed}, {:.0?}: {} events, {crashes} runs taken over, {parked} calls parked, {cut_off} clients cut off",
        start.elapsed(),
        facts.len()
    );
    assert!(crashes >= 4 && parked >= 4 && cut_off > 0, "the faults missed");
}

/// A command of the trapped session has had its effect, and waits for the answer.
fn strike(fault: Fault, trapped: job::Trapped, rig: &mut Rig, workers: &mut Vec<Worker>) {
    let session = trapped.session.clone();
    let folder = |worker: &Worker| worker.root.join("work").join(TENANT).join(&session);
    let owner = workers.iter().position(|worker| folder(worker).exists()).unwrap();
    let epoch = rig.sql(&format!("SELECT epoch FROM sessions WHERE id = '{session}'"));
    let is_taken_over = format!("SELECT epoch > {epoch} FROM sessions WHERE id = '{session}'");
    match fault {
        Fault::Kill => {
            drop(workers.remove(owner));
            workers.push(rig.worker(&WORKER_FLAGS));
        }
        Fault::Pause => {
            let worker = &workers[owner];
            let lost = worker.metric("leases_lost_total");
            worker.signal(Signal::STOP);
            drop(trapped);
            rig.await_sql(&is_taken_over, "t");
            worker.signal(Signal::CONT);
            until("the paused worker to let go", || !folder(worker).exists());
            until("it to count the loss", || worker.metric("leases_lost_total") > lost);
        }
        Fault::Drain => {
            let mut worker = workers.remove(owner);
            worker.signal(Signal::TERM);
            drop(trapped);
            workers.push(rig.worker(&WORKER_FLAGS));
            assert_eq!(worker.ended(), Some(0));
        }
        Fault::Database | Fault::Bucket => {
            let server = if matches!(fault, Fault::Database) { "postgres" } else { "s3" };
            let crash = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/fleet/crash");
            assert!(
                Command::new(crash).args([&given("RUTTER_TEST_SERVERS"), server]).status().unwrap().success()
            );
        }
        Fault::Gateway => rig.restart_gateway(),
    }
}

struct Audit<'a> {
    rig: &'a Rig,
    store: &'a FleetStore,
    snapshots: &'a Snapshots,
    counter: &'a Counter,
}

impl Audit<'_> {
    /// Returns the session's facts.
    async fn session(&self, witnessed: &Witnessed) -> Vec<Fact> {
        let Witnessed { job, session, .. } = witnessed;
        let head = self.rig.client().await.call(&Verify { session: session.clone() }).await.unwrap();
        let (mut reader, mut log) = (Reader::new(self.store, session).await.unwrap(), Vec::new());
        while let Some(event) = reader.next().await.unwrap() {
            log.push(event);
        }
        assert_eq!(reader.at(), head);
        for (seen, logged) in witnessed.events.iter().zip(0..) {
            assert_eq!(Some(&**seen), log.get(logged), "{session} lost an event that a client was shown");
        }
        for id in &witnessed.messages {
            let taken = log.iter().filter(|event| matches!(event.fact, Fact::UserMessage(_)));
            assert_eq!(
                taken.filter(|event| event.input.as_ref() == Some(id)).count(),
                1,
                "{id} in {session}"
            );
        }
        let facts: Vec<_> = log.into_iter().map(|event| event.fact).collect();
        assert!(
            matches!(facts.last(), Some(Fact::TurnEnded { outcome: Outcome::Completed, .. })),
            "{facts:#?}"
        );

        let image = self.store.image(session).await.unwrap().unwrap();
        let folder = self.rig.folder("unpacked").join(session.to_string());
        self.snapshots.unpack(image, &folder).await.unwrap();
        job::check(*job, &facts, &folder, self.counter);
        fs::remove_dir_all(folder).unwrap();
        facts
    }
}

#[track_caller]
fn git(folder: &Path, args: &[&str]) -> String {
    let mut git = Command::new("git");
    let output = git.env_clear().env("PATH", given("PATH")).current_dir(folder).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
