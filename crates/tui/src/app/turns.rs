//! Sending, taking back, cancelling and leaving.

use std::path::PathBuf;
use std::time::Duration;

use rutter_core::{Image, Message, Seq, Status, TurnOptions};
use rutter_protocol::{
    Binary, Caller, CancelTurn, ClientError, Code, ExpandCommand, ListJobs, PutImage, ResumeTurn, StartTurn,
    Submit, Withdraw, new_input_id,
};
use tokio::io::AsyncReadExt;

use super::{App, Errand, commands};
use crate::composer::image_paths;
use crate::feed::Start;
use crate::link::Link;
use crate::{Exit, shell};

const MAX_IMAGE_FILE_BYTES: u64 = 64 << 20;
/// Leaving does not wait longer for a Host that hangs.
const FAREWELL: Duration = Duration::from_millis(500);
const GIVEN_UP: &str = "you stopped waiting. If a worker had already begun on it, it goes on: see /sessions.";

impl App {
    pub(super) fn send(&mut self, words: String, queued: bool) {
        let text = words + &std::mem::take(&mut self.attachments);
        self.post(Message { text, queued, ..Message::default() });
    }

    pub(super) fn post(&mut self, message: Message) {
        self.outbox.push_back(message);
        if self.outbox.len() == 1 {
            self.send_next();
        }
    }

    /// One at a time, since the first may open the session that the others are for.
    fn send_next(&mut self) {
        let Some(mut message) = self.outbox.front().cloned() else {
            if let Some(then) = self.after_sending.take() {
                then(self);
            }
            return;
        };
        message.options = self.options();
        let (workspace, sent_with) = (self.workspace(), message.options.clone());
        // Pictures come from this machine, where a remote workspace is not.
        let pictures = if self.launch.address.is_remote() { ".".as_ref() } else { workspace.as_path() };
        let paths = image_paths(shell::split(&message.text).0, pictures);
        let (link, session, caller) = (self.link.clone(), self.session_id(), self.launch.caller.clone());
        let upload = self.launch.fleet.as_ref().filter(|_| session.is_none()).map(|uploader| uploader.0());
        let work = async move {
            if !message.compact {
                message.text = expand(&link, message.text, workspace, &caller).await?;
            }
            for path in paths {
                message.images.push(put_image(&link, path).await?);
            }
            if let Some(upload) = upload {
                message.options.source = Some(upload.await?);
            }
            let id = new_input_id();
            if session.is_some() {
                let sent = link.call(&Submit { session, id, message, caller }).await;
                return sent.map(|_| None).map_err(|error| error.to_string());
            }
            let link = link.aside();
            let request = StartTurn { session, id, message: Message { queued: false, ..message }, caller };
            let started = link.call(&request).await.map_err(|error| error.to_string())?;
            Ok(link.into_client().await.map(|client| (started, Box::new(client))))
        };
        let (work, sending) = futures_util::future::abortable(work);
        self.sending = Some(sending);
        self.spawn(work, move |app, sent| {
            match sent.unwrap_or_else(|_| Err(GIVEN_UP.into())) {
                Ok(opened) => {
                    app.outbox.pop_front();
                    match opened {
                        Some((started, client)) => {
                            app.follow(started.session, Start::Opened { client, run: started.run });
                            if app.launch.options != sent_with {
                                app.configure(app.launch.options.clone());
                            }
                        }
                        None => app.rejoin(),
                    }
                }
                Err(cause) => {
                    app.complain(format!("Not sent: {cause}"));
                    app.after_sending = None;
                    for message in std::mem::take(&mut app.outbox).iter().rev() {
                        app.give_back(&message.text);
                    }
                }
            }
            app.send_next();
        });
    }

    /// Puts a message in the composer, ahead of whatever is there.
    pub(super) fn give_back(&mut self, message: &str) {
        let (words, attachments) = shell::split(message);
        self.attachments.insert_str(0, attachments);
        let draft = self.composer.text();
        let gap = if words.is_empty() || draft.is_empty() { "" } else { "\n\n" };
        self.composer.set_text(&format!("{words}{gap}{draft}"));
        self.refocus();
    }

    pub(super) fn take_back(&mut self, message: Seq, text: String) {
        let Some(session) = self.session_id() else { return };
        self.request(Withdraw { session, id: new_input_id(), message }, move |app, ()| app.give_back(&text));
    }

    pub(super) fn has_turn(&self) -> bool {
        self.status() != Status::Idle || !self.outbox.is_empty()
    }

    /// A fleet withdraws a message that no worker has taken when its connection closes.
    fn stop_waiting_for_worker(&mut self) -> bool {
        let waits = !self.outbox.is_empty() && self.awaits_worker();
        if let Some(sending) = self.sending.take_if(|_| waits) {
            sending.abort();
            self.link = Link::new(self.launch.address.clone());
        }
        waits
    }

    pub(super) fn cancel(&mut self) {
        if self.stop_waiting_for_worker() {
            return;
        }
        if !self.outbox.is_empty() {
            self.after_sending = Some(Self::cancel);
            return;
        }
        let waiting = self.transcript.waiting.clone();
        for (seq, message) in waiting.into_iter().rev() {
            self.take_back(seq, message.text);
        }
        let Some(followed) = &mut self.session else { return };
        // A turn that was only just started here may not have been seen yet.
        let (session, seen) = (followed.id.clone(), followed.turn.running_time().map(|_| followed.seen));
        followed.turn.set_cancelling(true);
        followed.turn.set_resume(false);
        self.ask(CancelTurn { session, id: new_input_id(), seen }, |app, cancelled| {
            if let Some(session) = &mut app.session {
                session.turn.set_cancelling(false);
            }
            match cancelled {
                Err(ClientError::Refused(refusal)) if refusal.code == Code::NO_TURN => {}
                cancelled => cancelled.unwrap_or_else(|error| app.complain(error)),
            }
        });
    }

    pub(super) fn resume(&mut self, options: TurnOptions) {
        let Some(session) = self.session_id() else { return };
        self.ask(ResumeTurn { session, options, caller: self.launch.caller.clone() }, |app, resumed| {
            match resumed {
                // Another client was first.
                Err(ClientError::Refused(refusal)) if matches!(refusal.code, Code::BUSY | Code::NO_TURN) => {}
                Err(error) => app.complain(error),
                Ok(_) => {}
            }
        });
    }

    pub fn leave(&mut self) {
        if !self.outbox.is_empty() && self.after_sending.replace(Self::leave).is_none() {
            return;
        }
        let (address, session) = (self.launch.address.clone(), self.session_id());
        let jobs = async move {
            let request = ListJobs { session: session? };
            let jobs = address.existing().await.ok()??.call(&request).await.ok()?;
            Some(jobs.iter().filter(|job| job.running).count())
        };
        self.spawn(tokio::time::timeout(FAREWELL, jobs), |app, jobs| {
            app.say_what_stays(jobs.ok().flatten().unwrap_or(0));
            app.errand = Some(Errand::Leave(Box::new(Ok(Exit::Quit))));
        });
    }

    pub(super) fn say_what_stays(&mut self, jobs: usize) {
        let Some(session) = self.session_id() else { return };
        let turn = match self.status() {
            Status::Idle => "",
            Status::Running => "The turn goes on without you. ",
            Status::Waiting | Status::Parked => "The turn waits for your answer. ",
            Status::Interrupted => "The turn is interrupted. ",
        };
        let jobs = match jobs {
            0 => String::new(),
            1 => "1 job keeps running. ".into(),
            _ => format!("{jobs} jobs keep running. "),
        };
        self.inform(format!("{turn}{jobs}To come back: rutter --session {session}"));
    }
}

/// What a message stands for, if it names a skill or an MCP prompt. Any other `/word` is a slip.
async fn expand(link: &Link, message: String, workspace: PathBuf, caller: &Caller) -> Result<String, String> {
    let (words, attachments) = shell::split(&message);
    let Some(name) = commands::named_in(words) else { return Ok(message) };
    let request = ExpandCommand { workspace, text: words.into(), caller: caller.clone() };
    match link.aside().call(&request).await.map_err(|error| error.to_string())? {
        Some(expanded) => Ok(expanded + attachments),
        None => Err(format!("there is no command /{name}. To send it as text, start with a space.")),
    }
}

async fn put_image(link: &Link, path: PathBuf) -> Result<Image, String> {
    let unusable = |why: &dyn std::fmt::Display| format!("cannot attach {}: {why}", path.display());
    let mut bytes = Vec::new();
    let read = async {
        tokio::fs::File::open(&path).await?.take(MAX_IMAGE_FILE_BYTES + 1).read_to_end(&mut bytes).await
    };
    if read.await.map_err(|error| unusable(&error))? as u64 > MAX_IMAGE_FILE_BYTES {
        return Err(unusable(&"it is over 64 MiB"));
    }
    link.call(&PutImage { bytes: Binary(bytes) }).await.map_err(|error| unusable(&error))
}
