//! The measurements of `scripts/bench-fleet`, as a Markdown table.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rutter_core::{Fact, Message, Outcome, Seq, SessionId, Source, TurnOptions};
use rutter_fleet::store::{FleetStore, Rights};
use rutter_protocol::{Caller, Notification, StartTurn, new_input_id};
use rutter_snapshot::Snapshots;
use rutter_testkit::{Call, Part, Protocol, Reply, Request, Step};
use serde_json::json;

use super::rig::{Rig, TENANT, Worker, wait};
use crate::world::{batch, read};

const LENGTHS: [Seq; 2] = [100, 10_000];
const FILES: usize = 200;
const WAKES: usize = 11;
const SLEEPERS: usize = 100_000;
const AT_ONCE: [usize; 2] = [1, 16];
/// Each is a turn's message. Work is `STEPS` steps of a Write and three Reads, and ticking `TICKS` of one Read.
const WORK: &str = "Work.";
const TICK: &str = "Tick.";
const PING: &str = "Ping.";
const STEPS: usize = 6;
const TICKS: usize = 40;

#[test]
#[ignore = "scripts/bench-fleet runs it"]
fn measure() {
    let rig = Rig::new();
    rig.configure(Protocol::Chat, &rig.model.base_url(), "models.scripted.context_window = 128000");
    let pinged = Arc::new(Mutex::new(None));
    let (noted, made) = (pinged.clone(), AtomicUsize::new(0));
    rig.model.otherwise(Step::computed(move |request| {
        *noted.lock().unwrap() = Some((request.received, request.body.len()));
        answer(request, made.fetch_add(1, Ordering::SeqCst)).usage(request.body.len() as u64 / 4, 0, 100)
    }));
    for file in 0..FILES {
        rig.write(&path(file), code(file));
    }
    let store = FleetStore::new(wait(rig.backend()), TENANT, Rights::Reader).as_store();
    let image = wait(Snapshots::new(store, rig.root.clone()).image(&rig.workspace)).unwrap();
    let worker = rig.worker(&["--capacity", "16", "--lease-seconds", "15", "--monitor", "127.0.0.1:0"]);
    let bench = Bench { rig: &rig, worker, source: Source::Folder { name: "project".into(), image }, pinged };

    let sessions = LENGTHS.map(|length| bench.session_of(length));
    let before = bench.figures(&sessions);
    bench.add_sleepers(&sessions[0]);
    let after = bench.figures(&sessions);
    println!("| Measure | Alone | Beside {SLEEPERS} sleeping sessions |\n|---|---|---|");
    for ((name, before), (_, after)) in before.into_iter().zip(after) {
        println!("| {name} | {before} | {after} |");
    }
}

fn path(file: usize) -> String {
    format!("src/part{}/file{}.rs", file % 10, file % FILES)
}

/// About 1 KB, and different for each seed.
fn code(seed: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..24).map(|line| format!("pub const VALUE_{line}: u64 = {};\n", random.u64(..))).collect()
}

fn answer(request: &Request, number: usize) -> Reply {
    let is_message = |part: &Part| matches!(part, Part::User(text) if [WORK, TICK, PING].contains(&&**text));
    let turn = request.parts.rsplit(is_message).next().unwrap_or_default();
    let calls = turn.iter().filter(|part| matches!(part, Part::Call(_))).count();
    match request.parts.iter().rfind(|part| is_message(part)) {
        _ if request.tools.is_empty() => Reply::text("Files were read and written. ".repeat(100)),
        Some(Part::User(text)) if text == TICK && calls < TICKS => batch([read(&path(number))]),
        Some(Part::User(text)) if text == WORK && calls < 4 * STEPS => {
            let write =
                Call::new("Write", json!({"path": format!("made/{number}.rs"), "content": code(number)}));
            let reads = (0..3).map(|nth| read(&path(3 * number + nth)));
            Reply {
                text: "I will write one file, and look at three more.".into(),
                ..batch(reads.chain([write]))
            }
        }
        _ => Reply::text("Done."),
    }
}

struct Bench<'a> {
    rig: &'a Rig,
    worker: Worker,
    source: Source,
    /// When the latest request reached the model, and its size.
    pinged: Arc<Mutex<Option<(Instant, usize)>>>,
}

struct Ended {
    session: SessionId,
    seq: Seq,
    sent: Instant,
}

impl Bench<'_> {
    async fn turn(&self, session: Option<SessionId>, text: &str) -> Ended {
        let source = session.is_none().then(|| self.source.clone());
        let options = TurnOptions { source, ..TurnOptions::default() };
        let message = Message { text: text.into(), options, ..Message::default() };
        let mut client = self.rig.client().await;
        let (start, sent) =
            (StartTurn { session, id: new_input_id(), message, caller: Caller::default() }, Instant::now());
        let session = client.call(&start).await.unwrap().session;
        loop {
            if let Notification::Event { event, .. } = client.notification().await.unwrap()
                && let Fact::TurnEnded { outcome, reason } = &event.fact
            {
                assert_eq!(*outcome, Outcome::Completed, "{reason:?}");
                return Ended { session, seq: event.seq, sent };
            }
        }
    }

    fn session_of(&self, length: Seq) -> SessionId {
        let mut ended = wait(self.turn(None, WORK));
        // A turn has about 90 events.
        while ended.seq + 45 < length {
            ended = wait(self.turn(Some(ended.session), WORK));
        }
        ended.session
    }

    fn figures(&self, sessions: &[SessionId]) -> Vec<(String, String)> {
        let wakes = sessions.iter().zip(LENGTHS).map(|(session, length)| {
            (format!("Message to model request, {length} events: median (slowest)"), self.wake(session))
        });
        let commits = AT_ONCE.map(|count| (count, format!("Commits per second, {count} running")));
        wakes.chain(commits.into_iter().map(|(count, name)| (name, self.commit_rate(count)))).collect()
    }

    /// The session sleeps before each wake, and grows by a few events with it.
    fn wake(&self, session: &SessionId) -> String {
        let mut wakes: Vec<(Duration, usize)> = (0..WAKES)
            .map(|_| {
                self.rig.await_sql("SELECT held + waiting FROM queue_depth", "0");
                let sent = wait(self.turn(Some(session.clone()), PING)).sent;
                let (received, bytes) = self.pinged.lock().unwrap().unwrap();
                (received - sent, bytes)
            })
            .collect();
        wakes.sort();
        let ((median, bytes), (slowest, _)) = (wakes[WAKES / 2], wakes[WAKES - 1]);
        format!("{} ms ({}), for a request of {} KB", median.as_millis(), slowest.as_millis(), bytes / 1000)
    }

    fn commit_rate(&self, sessions: usize) -> String {
        let (before, start) = (self.worker.metric("commit_seconds_count"), Instant::now());
        wait(join_all((0..sessions).map(|_| self.turn(None, TICK))));
        let seconds = start.elapsed().as_secs_f64();
        format!("{:.0}", (self.worker.metric("commit_seconds_count") - before) / seconds)
    }

    /// A sleeping session is its row, so these are copies of a real one's. One in ten has a timer for tomorrow.
    fn add_sleepers(&self, model: &SessionId) {
        self.rig.sql(&format!(
            "INSERT INTO sessions
             SELECT copy.* FROM sessions, generate_series(1, {SLEEPERS}) n,
                 jsonb_populate_record(sessions, jsonb_build_object('id', left(md5(n::text), 12))) copy
             WHERE sessions.id = '{model}';
             INSERT INTO leases (tenant, session, due_at)
             SELECT '{TENANT}', left(md5(n::text), 12), now() + interval '1 day' + n * interval '1 second'
             FROM generate_series(10, {SLEEPERS}, 10) n;
             ANALYZE;
             CHECKPOINT"
        ));
    }
}
