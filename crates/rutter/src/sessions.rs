//! The commands that read, check and settle sessions.

use rutter_core::{CallId, Decision, Digest, Millis, SessionId, text};
use rutter_protocol::{
    CancelTurn, ClientError, Code, GetBlob, GetState, ListSessions, ReadEvents, RebuildRequest, Resolve,
    Verify, new_input_id,
};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;
use crate::transcript::Transcript;

pub fn local_time(at: Millis) -> String {
    let instant = jiff::Timestamp::from_millisecond(at as i64).unwrap_or_default();
    instant.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

pub async fn log(session: SessionId, json: bool, full: bool, here: &Surroundings) -> Result<(), Failure> {
    let mut client = here.connect().await?;
    let mut transcript = Transcript::new(session.clone(), full);
    let (mut after, mut unreadable) = (Some(0), Vec::new());
    while let Some(seq) = after {
        let page = client.call(&ReadEvents { session: session.clone(), after: seq }).await?;
        for event in &page.events {
            if json {
                output::json(event)?;
            } else if let Some(paragraph) = transcript.paragraph(event) {
                output::line(format_args!("{paragraph}\n"))?;
            }
        }
        unreadable.extend(page.unreadable);
        after = page.after;
    }
    if unreadable.is_empty() {
        Ok(())
    } else {
        Err(Failure::failed(format!("left out: {}", unreadable.join("; "))))
    }
}

pub async fn request(session: SessionId, number: u64, here: &Surroundings) -> Result<(), Failure> {
    print_raw(here.call(RebuildRequest { session, number }).await?.as_bytes())
}

pub async fn blob(digest: Digest, here: &Surroundings) -> Result<(), Failure> {
    print_raw(&here.call(GetBlob { digest }).await?.0)
}

/// A pipe gets every byte, and a terminal none that it would obey.
fn print_raw(bytes: &[u8]) -> Result<(), Failure> {
    if console::Term::stdout().is_term() {
        output::line(text::printable(&String::from_utf8_lossy(bytes)))
    } else {
        output::bytes(bytes)
    }
}

pub async fn verify(session: Option<SessionId>, here: &Surroundings) -> Result<(), Failure> {
    let mut client = here.connect().await?;
    let sessions = match session {
        Some(session) => vec![session],
        None => {
            let all = client.call(&ListSessions { archived: true, ..ListSessions::default() }).await?;
            all.into_iter().map(|listed| listed.id).collect()
        }
    };
    let mut damage = Vec::new();
    for session in sessions {
        match client.call(&Verify { session: session.clone() }).await {
            Ok(head) => output::line(format_args!("{session}  ok  {} events  {}", head.seq, head.digest))?,
            Err(ClientError::Refused(refusal)) if refusal.code != Code::NOT_FOUND => {
                damage.push(refusal.message)
            }
            Err(error) => return Err(error.into()),
        }
    }
    if damage.is_empty() { Ok(()) } else { Err(Failure::failed(damage.join("\n"))) }
}

pub async fn cancel(session: SessionId, here: &Surroundings) -> Result<(), Failure> {
    match here.connect().await?.call(&CancelTurn { session, id: new_input_id(), seen: None }).await {
        // What was asked for holds already.
        Err(ClientError::Refused(refusal)) if refusal.code == Code::NO_TURN => output::note(refusal),
        cancelled => cancelled?,
    }
    Ok(())
}

pub async fn resolve(
    session: SessionId,
    call: CallId,
    decision: Decision,
    here: &Surroundings,
) -> Result<(), Failure> {
    let request = Resolve { session: session.clone(), id: new_input_id(), call, decision };
    let mut client = here.connect().await?;
    client.call(&request).await?;
    let parked = client.call(&GetState { session: session.clone() }).await?.parked;
    match parked.iter().map(|parked| parked.call.as_str()).collect::<Vec<_>>().join(", ").as_str() {
        "" => output::note(format_args!("recorded; to go on, run: {} resume {session}", here.rutter)),
        calls => output::note(format_args!("recorded; still parked: {calls}")),
    }
    Ok(())
}
