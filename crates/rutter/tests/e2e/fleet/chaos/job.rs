//! What each session is to do, the model that does it, and the counter of its effects outside.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::{fs, thread};

use rutter_core::{CallStatus, Fact, SessionId};
use rutter_testkit::{Call, Request, Step};
use serde_json::{Value, json};

use super::git;
use crate::world::{PATIENCE, World, bash, edit, parse};

pub const FOLLOW_UP: &str = "One more edit.";
pub const LAST_WORDS: &str = "All done.";
const MAX_ATTEMPTS: usize = 24;
const EFFECT_STEP: usize = 2;
const IDENTITY: [&str; 4] = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];

pub fn prepare(world: &World) {
    world.write(".gitignore", "*.log\n");
    world.write("runs.log", "uploaded\n");
    git(&world.workspace, &["init", "--quiet", "--template="]);
    git(&world.workspace, &["add", "."]);
    git(&world.workspace, &[&IDENTITY[..], &["commit", "--quiet", "--message", "First"]].concat());
}

/// The model repeats a step exactly when it hears that it was not done. Each call names its attempt, which
/// is its place among the session's calls.
pub fn next_step(request: &Request, counter: &Counter) -> Step {
    let (texts, results) = (request.user_texts(), request.results());
    let job = texts.iter().find_map(|text| text.strip_prefix("Job ")?.parse().ok()).unwrap();
    let done = results.iter().enumerate().fold(0, |done, (attempt, result)| {
        let is_denied = result.contains("not run") || result.contains("it was not done");
        let is_done = !result.starts_with("Error:")
            || (done == EFFECT_STEP && !is_denied && counter.settle(job, attempt));
        done + usize::from(is_done)
    });
    let attempt = results.len();
    let call = match done {
        _ if attempt > MAX_ATTEMPTS => return format!("Stuck: {results:#?}").as_str().into(),
        0 => Call::new("Write", json!({"path": "ledger", "content": format!("job {job}\nEND\n")})),
        1 => edit("ledger", "END", "edited\nEND"),
        EFFECT_STEP => bash(&format!("curl -fsS --noproxy '' http://{}/{job}/{attempt}", counter.address)),
        3 => bash(&format!(
            "echo try-{attempt} >> runs.log && git add ledger && git {} commit -q --allow-empty -m try-{attempt}",
            IDENTITY.join(" ")
        )),
        4 if texts.contains(&FOLLOW_UP) => edit("ledger", "END", "more\nEND"),
        4 => return "Done so far.".into(),
        _ => return LAST_WORDS.into(),
    };
    call.into()
}

/// The job and attempt in the arguments of a call that has an effect outside.
pub fn effect_of(arguments: &str) -> Option<(usize, usize)> {
    let command = parse(arguments)["command"].as_str()?.strip_prefix("curl ")?.to_owned();
    let mut parts = command.rsplit('/').map(|part| part.parse().ok());
    let attempt = parts.next()??;
    Some((parts.next()??, attempt))
}

/// Compares the log with the workspace, and with what the counter saw.
pub fn check(job: usize, facts: &[Fact], workspace: &Path, counter: &Counter) {
    let mut calls = HashMap::new();
    let (mut ledger, mut commits, mut dispatched) = (String::new(), Vec::new(), Vec::new());
    for fact in facts {
        match fact {
            Fact::FunctionCall { call, name, arguments, .. } => {
                calls.insert(call, (calls.len(), name.as_str(), arguments));
            }
            Fact::ToolDispatch { call, .. } => dispatched.push(calls[call].0),
            Fact::FunctionResponse { call, output, .. } if output.status != CallStatus::Error => {
                let (attempt, name, arguments) = calls[call];
                let given: Value = parse(arguments);
                let text = |field: &str| given[field].as_str().unwrap();
                match name {
                    "Write" => ledger = text("content").to_owned(),
                    "Edit" => ledger = ledger.replace(text("old_string"), text("new_string")),
                    _ if effect_of(arguments).is_none() => commits.push(format!("try-{attempt}")),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    let read = |name| fs::read_to_string(workspace.join(name)).unwrap();
    assert_eq!(ledger, format!("job {job}\nedited\nmore\nEND\n"), "{facts:#?}");
    assert_eq!(read("ledger"), ledger, "{facts:#?}");
    let [commit] = &commits[..] else { panic!("{facts:#?}") };
    assert_eq!(
        git(workspace, &["show", "--format=%s", "--name-only", "HEAD"]).lines().next(),
        Some(&**commit)
    );
    assert_eq!(git(workspace, &["show", "HEAD:ledger"]), format!("job {job}\nedited\nEND\n"));
    // A command that was cut off may have left its line, if an image was taken while it ran.
    let runs = read("runs.log");
    let tries =
        dispatched.iter().map(|attempt| format!("try-{attempt}\n")).filter(|line| runs.contains(line));
    assert_eq!(runs, format!("uploaded\n{}", tries.collect::<String>()), "{facts:#?}");
    assert!(runs.ends_with(&format!("{commit}\n")), "{runs} {facts:#?}");

    let books = counter.books.lock().unwrap();
    let attempts: Vec<_> = books.attempts.range((job, 0)..(job + 1, 0)).collect();
    let counted = attempts.iter().filter(|(_, attempt)| attempt.arrivals > 0 && !attempt.is_void).count();
    assert_eq!(counted, 1, "job {job}: {attempts:?} {facts:#?}");
    for ((_, number), attempt) in attempts {
        let allowed = dispatched.iter().filter(|dispatched| *dispatched == number).count().min(1);
        assert!(attempt.arrivals <= allowed, "job {job}, attempt {number}: {attempt:?} {facts:#?}");
    }
}

/// A service outside the fleet, on which each request is an effect that must not happen twice.
pub struct Counter {
    pub address: SocketAddr,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    attempts: BTreeMap<(usize, usize), Attempt>,
    sessions: HashMap<usize, SessionId>,
    snare: Option<Snare>,
}

#[derive(Debug, Default)]
struct Attempt {
    arrivals: usize,
    /// Someone was told that it had not happened, so it is refused if it comes late.
    is_void: bool,
}

struct Snare {
    first_job: usize,
    spared: usize,
    report: mpsc::Sender<Trapped>,
}

pub struct Trap(mpsc::Receiver<Trapped>);

/// The request is answered when this is dropped.
pub struct Trapped {
    pub session: String,
    _release: mpsc::Sender<()>,
}

impl Trap {
    pub fn sprung(self) -> Trapped {
        self.0.recv_timeout(PATIENCE).unwrap()
    }
}

impl Counter {
    pub fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let counter = Arc::new(Self { address: listener.local_addr().unwrap(), books: Mutex::default() });
        let served = counter.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let counter = served.clone();
                thread::spawn(move || counter.serve(&stream));
            }
        });
        counter
    }

    pub fn introduce(&self, job: usize, session: &SessionId) {
        self.books.lock().unwrap().sessions.insert(job, session.clone());
    }

    /// Whether the attempt took effect. If it has not, it never will.
    pub fn settle(&self, job: usize, attempt: usize) -> bool {
        let mut books = self.books.lock().unwrap();
        let attempt = books.attempts.entry((job, attempt)).or_default();
        attempt.is_void |= attempt.arrivals == 0;
        !attempt.is_void
    }

    /// Holds back the answer to one request of `first_job` or a later one, after `spared` others.
    pub fn hold(&self, first_job: usize, spared: usize) -> Trap {
        let (report, trap) = mpsc::channel();
        self.books.lock().unwrap().snare = Some(Snare { first_job, spared, report });
        Trap(trap)
    }

    fn serve(&self, mut stream: &TcpStream) -> Option<()> {
        let head: Vec<_> = BufReader::new(stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let (job, attempt) = head.first()?.split(' ').nth(1)?.strip_prefix('/')?.split_once('/')?;
        let (release, released) = mpsc::channel();
        let is_counted = self.books.lock().unwrap().enter(job.parse().ok()?, attempt.parse().ok()?, release);
        released.recv().ok();
        let status = if is_counted { "200 OK" } else { "410 Gone" };
        write!(stream, "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").ok()
    }
}

impl Books {
    fn enter(&mut self, job: usize, attempt: usize, release: mpsc::Sender<()>) -> bool {
        let attempt = self.attempts.entry((job, attempt)).or_default();
        attempt.arrivals += 1;
        if let Some(session) = self.sessions.get(&job)
            && let Some(snare) = self.snare.take_if(|snare| job >= snare.first_job)
        {
            match snare.spared.checked_sub(1) {
                Some(spared) => self.snare = Some(Snare { spared, ..snare }),
                None => drop(snare.report.send(Trapped { session: session.to_string(), _release: release })),
            }
        }
        !attempt.is_void
    }
}
