//! A session that comes from a file.

use rutter_core::{
    Direction, Event, Evidence, Fact, Head, Input, Interruption, Next, Session, SessionId, Stop, Usage,
};
use rutter_models::Encoder;
use rutter_protocol::{ExportReader, view};
use rutter_store::{Blobs, MemoryStore, Record};

use crate::provider::assert_sendable;
use crate::{assert_storable, block_on};

/// A file from `rutter export`. Its digests are ignored, since no fuzzer can guess one.
pub fn export(input: &[u8]) {
    let Ok(mut export) = ExportReader::open(input) else { return };
    let mut log = Log::default();
    while let Ok(Some(blob)) = export.next_blob() {
        block_on(log.blobs.put(blob.0)).expect("a blob can be stored");
    }
    for record in export.into_import().records {
        log.offer(record.event.into());
    }
}

/// An event on each line, without its `seq`. One that is refused is skipped, so that the rest still count.
pub fn log(input: &[u8]) {
    let mut log = Log::default();
    for line in input.split(|byte| *byte == b'\n') {
        if log.offer_line(line) {
            decide(&log.session);
        }
    }
    let mut session = log.session;
    show(&session);
    if !session.is_running() && follows(&mut session, [Fact::SessionImported]) {
        decide(&session);
    }
}

#[derive(Default)]
pub struct Log {
    session: Session,
    pub blobs: MemoryStore,
}

impl Log {
    pub fn offer_line(&mut self, line: &[u8]) -> bool {
        let start = format!(r#"{{"v":1,"seq":{},"#, self.session.seq + 1);
        line.strip_prefix(b"{").is_some_and(|fields| self.offer([start.as_bytes(), fields].concat()))
    }

    /// Chains the bytes as a forger would. Returns whether they were accepted.
    pub fn offer(&mut self, bytes: Vec<u8>) -> bool {
        let head = Head { seq: self.session.seq, ..Head::EMPTY };
        let record = Record { seq: head.seq + 1, digest: head.digest.chain(&bytes), bytes };
        let Ok(event) = block_on(record.open_after(head, &self.blobs)) else { return false };
        let mut session = self.session.clone();
        let accepted = session.apply(&event).is_ok();
        if accepted {
            assert_storable(&event);
            self.session = session;
        }
        accepted
    }
}

fn follows(session: &mut Session, facts: impl IntoIterator<Item = Fact>) -> bool {
    let mut apply = |fact| session.apply(&Event { seq: session.seq + 1, at: session.at, input: None, fact });
    facts.into_iter().all(|fact| apply(fact).is_ok())
}

/// What the Host asks of a session at every step. A forged log may refuse the answer, but must not panic.
fn decide(session: &Session) {
    assert_eq!(session.summary().status, session.status());
    let next = session.next(None, session.at);
    assert_eq!(next.is_some(), session.is_running());
    if let Some(Next::Ask(facts) | Next::Settle(facts) | Next::Leave(facts)) = next {
        follows(&mut session.clone(), facts);
    }
}

/// What clients, recovery and the next request make of it.
fn show(session: &Session) {
    let id: SessionId = "session".parse().expect("an id");
    let prompts = session.prompts().iter().map(view::prompt).collect::<String>();
    let shown = prompts + &view::parked_calls(&id, &session.parked());
    assert!(!shown.contains('\u{1b}'), "text must not drive the terminal");
    view::usage_line(&session.spending.usage);
    session.context_shares();
    let _ = (session.turn_to(Direction::Undo), session.turn_to(Direction::Redo));
    for task in &session.graph.tasks {
        session.assignment(&id, task);
        session.unapplied_work(std::slice::from_ref(&task.spec.id));
    }

    let turn = session.turn.as_ref().map_or(0, |turn| turn.started);
    let verdicts = session.open_calls().iter().filter_map(|open| open.verdict(Evidence::None));
    let crash = [Fact::RunInterrupted { cause: Interruption::Crash }].into_iter().chain(verdicts);
    for facts in [
        crash.collect(),
        session.settle_cells(),
        session.admit(&Input::Cancel { turn }).unwrap_or_default(),
        session.after_overflow().unwrap_or_default(),
        session.judge_summary("In short.", Stop::Finished, Usage::default()),
        Vec::from_iter(session.next_claim(&id, u64::MAX)),
    ] {
        follows(&mut session.clone(), facts);
    }

    session.summary_request();
    if let Some(Ok(encoder)) = session.prefix.as_ref().map(Encoder::new) {
        assert_sendable(encoder, session.context.items());
    }
}
