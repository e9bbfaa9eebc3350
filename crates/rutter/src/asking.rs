//! Approvals and questions on the command line: during `run`, or by commands of their own.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal};

use rutter_core::{CallId, Grant, Prompt, Seq, SessionId};
use rutter_protocol::{Answer, Approve, Caller, Client, ClientError, GetState, new_input_id, view};
use tokio::sync::mpsc;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

/// A person's word on one prompt.
pub enum Reply {
    Grant { approval: Seq, grant: Grant, note: Option<String> },
    Text { call: CallId, text: String },
}

/// The person's terminal, which is there even when stdin is a pipe.
pub struct Terminal {
    tty: File,
    lines: Option<mpsc::UnboundedReceiver<String>>,
}

impl Terminal {
    pub fn find() -> Option<Self> {
        let tty = File::open("/dev/tty").ok().filter(|_| std::io::stderr().is_terminal())?;
        let in_foreground = rustix::termios::tcgetpgrp(&tty).ok()? == rustix::process::getpgrp();
        in_foreground.then_some(Self { tty, lines: None })
    }

    /// Shows the prompt. What was typed before it could be read is no answer to it.
    pub fn ask(&mut self, prompt: &Prompt) {
        rustix::termios::tcflush(&self.tty, rustix::termios::QueueSelector::IFlush).ok();
        let lines = self.lines.get_or_insert_with(|| {
            let (sender, lines) = mpsc::unbounded_channel();
            if let Ok(tty) = self.tty.try_clone() {
                std::thread::spawn(move || {
                    BufReader::new(tty).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
                });
            }
            lines
        });
        while lines.try_recv().is_ok() {}
        output::note(format_args!(
            "\n\x07{}\n{}",
            view::prompt(prompt),
            console::style(hint(prompt)).for_stderr().bold()
        ));
    }

    /// Waits for a line that answers the prompt. Dropping the future loses none.
    pub async fn reply(&mut self, prompt: &Prompt) -> Reply {
        while let Some(lines) = &mut self.lines
            && let Some(line) = lines.recv().await
        {
            match understand(prompt, line.trim()) {
                Some(reply) => return reply,
                None => output::note(hint(prompt)),
            }
        }
        self.lines = None;
        match prompt {
            &Prompt::Approval { id, .. } => Reply::Grant { approval: id, grant: Grant::Deny, note: None },
            Prompt::Question { call, .. } => {
                Reply::Text { call: call.clone(), text: "(no answer; choose for yourself)".into() }
            }
        }
    }
}

fn hint(prompt: &Prompt) -> &'static str {
    match prompt {
        Prompt::Approval { .. } => {
            "[y] once  [s] this session  [a] always  [n] no, with a reason if you like; then Enter"
        }
        Prompt::Question { question, .. } if question.choices.is_empty() => "Type your answer, then Enter",
        Prompt::Question { .. } => "Type a number or your own answer, then Enter",
    }
}

fn understand(prompt: &Prompt, line: &str) -> Option<Reply> {
    let approval = match prompt {
        Prompt::Approval { id, .. } => *id,
        Prompt::Question { call, question } => {
            let choice =
                line.parse::<usize>().ok().and_then(|number| question.choices.get(number.checked_sub(1)?));
            let text = choice.map_or(line, String::as_str).to_owned();
            return (!line.is_empty()).then(|| Reply::Text { call: call.clone(), text });
        }
    };
    let (word, note) = line.split_once([' ', ',']).map_or((line, ""), |(word, rest)| (word, rest.trim()));
    let grant = match (word.to_lowercase().as_str(), note) {
        ("y" | "yes", "") => Grant::Once,
        ("s" | "session", "") => Grant::Session,
        ("a" | "always", "") => Grant::Always,
        ("n" | "no", _) => Grant::Deny,
        _ => return None,
    };
    Some(Reply::Grant { approval, grant, note: (!note.is_empty()).then(|| note.to_owned()) })
}

pub async fn send(
    client: &mut Client,
    session: SessionId,
    reply: Reply,
    caller: Caller,
) -> Result<(), ClientError> {
    let id = new_input_id();
    match reply {
        Reply::Grant { approval, grant, note } => {
            client.call(&Approve { session, id, approval, grant, note, caller }).await
        }
        Reply::Text { call, text } => client.call(&Answer { session, id, call, text, caller }).await,
    }
}

/// The prompt, and the commands that answer it.
pub fn with_commands(session: &SessionId, prompt: &Prompt, here: &Surroundings) -> String {
    let rutter = &here.rutter;
    let commands = match prompt {
        Prompt::Approval { id, .. } => {
            format!("{rutter} approve {session} {id} [--for session|always]\n  {rutter} deny {session} {id}")
        }
        Prompt::Question { .. } => format!("{rutter} answer {session} \"TEXT OR NUMBER\""),
    };
    format!("{}\n  {commands}", view::prompt(prompt))
}

/// What a person is awaited for, in a session or in its tasks.
#[derive(Default)]
pub struct Awaited {
    /// Each with the session that asks.
    pub prompts: Vec<(SessionId, Prompt)>,
    /// What to do about the parked calls of its tasks.
    pub parked: Vec<String>,
}

pub async fn awaited(client: &mut Client, session: &SessionId) -> Result<Awaited, ClientError> {
    let (mut awaited, mut askers) = (Awaited::default(), vec![session.clone()]);
    while let Some(asker) = askers.pop() {
        let state = client.call(&GetState { session: asker.clone() }).await?;
        askers.extend(
            state.graph.running().filter_map(|task| task.child.clone().filter(|_| task.needs_person)),
        );
        if asker != *session && !state.parked.is_empty() {
            awaited.parked.push(view::parked_calls(&asker, &state.parked));
        }
        awaited.prompts.extend(state.prompts.into_iter().map(|prompt| (asker.clone(), prompt)));
    }
    Ok(awaited)
}

#[derive(serde::Serialize)]
struct Owned {
    session: SessionId,
    #[serde(flatten)]
    prompt: Prompt,
}

pub async fn pending(session: SessionId, json: bool, here: &Surroundings) -> Result<(), Failure> {
    let Awaited { prompts, parked } = awaited(&mut here.connect().await?, &session).await?;
    if json {
        let owned = |(session, prompt)| Owned { session, prompt };
        return output::json(&prompts.into_iter().map(owned).collect::<Vec<_>>());
    }
    parked.iter().try_for_each(output::line)?;
    if prompts.is_empty() {
        output::note(format_args!("session {session} is not waiting for an approval or an answer"));
    }
    prompts.iter().try_for_each(|(asker, prompt)| output::line(with_commands(asker, prompt, here)))
}

pub async fn decide(
    session: SessionId,
    wanted: Option<Seq>,
    grant: Grant,
    note: Option<String>,
    here: &Surroundings,
) -> Result<(), Failure> {
    let mut client = here.connect().await?;
    let mut prompts = awaited(&mut client, &session).await?.prompts;
    let is_wanted = |id: Seq| wanted.is_none_or(|wanted| wanted == id);
    prompts.retain(|(_, prompt)| matches!(prompt, Prompt::Approval { id, .. } if is_wanted(*id)));
    let [(asker, prompt @ Prompt::Approval { id, .. })] = &prompts[..] else {
        let problem =
            if prompts.is_empty() { "is not waiting for that" } else { "is waiting for several approvals" };
        let rutter = &here.rutter;
        return Err(Failure::usage(format!("session {session} {problem}; see `{rutter} pending {session}`")));
    };
    send(&mut client, asker.clone(), Reply::Grant { approval: *id, grant, note }, here.caller(None)?).await?;
    output::note(format_args!("{}\n{}", view::prompt(prompt), view::grant_words(grant)));
    Ok(())
}

pub async fn answer(session: SessionId, text: &str, here: &Surroundings) -> Result<(), Failure> {
    let mut client = here.connect().await?;
    let prompts = awaited(&mut client, &session).await?.prompts;
    let question = prompts.iter().find(|(_, prompt)| matches!(prompt, Prompt::Question { .. }));
    let (asker, question) =
        question.ok_or_else(|| Failure::usage(format!("session {session} has asked no question")))?;
    let reply = understand(question, text.trim()).ok_or_else(|| Failure::usage("the answer is empty"))?;
    Ok(send(&mut client, asker.clone(), reply, here.caller(None)?).await?)
}
