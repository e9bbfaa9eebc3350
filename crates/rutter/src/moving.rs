//! `rutter push` and `rutter pull`. Each first checks whatever can be refused, and is finished by running it again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rutter_core::{
    Digest, Fact, Head, InputId, Message, Mode, Permission, SessionId, Source, TurnOptions, text,
};
use rutter_protocol::{
    Address, Caller, GetWhereabouts, PauseSession, Preview, Profiles, ReadEvents, ReadRecords,
    ReceiveSession, ResumeTurn, SendSession, Submit, Whereabouts, new_input_id, read_json, write_json,
};
use rutter_sandbox::Verdict;
use rutter_snapshot::{Destination, Pull, Snapshots};
use rutter_store::Blobs;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;
use crate::upload::{Upload, Wire, some_of};

/// Records travel in blobs of about this size.
const PAGE_BYTES: usize = 4 << 20;
const BLOBS_AT_ONCE: usize = 16;
const NAME_FILE: &str = "machine.json";

#[derive(clap::Args)]
pub struct PushArgs {
    session: SessionId,
    /// Tell it this once it is there
    message: Vec<String>,
    /// The fleet's model to go on with [default: the session's]
    #[arg(short, long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// Its workspace, if that has moved
    #[arg(short = 'C', value_name = "DIR")]
    directory: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct PullArgs {
    session: SessionId,
    /// A new folder, or the one that was uploaded [default: where it was pushed from, or this directory]
    #[arg(short = 'C', value_name = "DIR")]
    directory: Option<PathBuf>,
}

/// One of the two Hosts, and what it had of the session when the command began.
struct Side {
    wire: Arc<Wire>,
    name: String,
    session: SessionId,
    had: Option<Whereabouts>,
}

pub async fn push(args: PushArgs, here: &Surroundings) -> Result<(), Failure> {
    let PushArgs { session, message, model, directory } = args;
    let (local, fleet) = sides(&session, here).await?;
    let ours =
        local.had.clone().ok_or_else(|| Failure::usage(format!("this machine has no session {session}")))?;
    let (mut options, folder) = (ours.options, directory.unwrap_or(ours.workspace));
    options.model = model.or(options.model);
    let mut departed = ours.head;
    if ours.away.is_none() || fleet.head().seq < ours.head.seq {
        if let Some(away) = ours.away.as_ref().filter(|away| away.to != fleet.name) {
            return Err(Failure::usage(format!(
                "session {session} has moved to {}; pull it from there",
                away.to
            )));
        }
        fleet.check_behind(&local).await?;
        if options.mode == Some(Mode::Full) {
            output::note("full mode does not travel: on the fleet, it runs in workspace mode");
            options.mode = None;
        }
        let preview = TurnOptions { workspace: None, ..options.clone() };
        let previewed =
            fleet.wire.call(&Preview { session: None, options: preview, caller: Caller::default() }).await;
        previewed.map_err(|refusal| Failure {
            message: format!(
                "the fleet cannot run it: {}\n`push --model` names another model",
                refusal.message
            ),
            ..refusal
        })?;
        match &ours.away {
            None => give_up(&local, &fleet, &Upload::of(Some(&folder), here)?).await?,
            // The fleet collects an upload that no session has taken up.
            Some(away) if !fleet.wire.missing(&[away.image]).await.map_err(Failure::failed)?.is_empty() => {
                Upload::of(Some(&folder), here)?.image(&fleet.wire).await?;
            }
            Some(_) => {}
        }
        departed = fleet.take_over(&local, &folder, options.clone()).await.map_err(again("push"))?;
    } else if !fleet.holds(ours.head).await? {
        return Err(Failure::failed(format!("the fleet's session {session} has another history")));
    }
    let now = fleet.go_on(&options, Caller::default()).await.map_err(again("push"))?;
    if !message.is_empty() {
        let text = message.join(" ");
        // Run again, the command says it once.
        let id =
            InputId::try_from(departed.digest.chain(text.as_bytes()).to_string()).map_err(Failure::failed)?;
        let message = Message { text, ..Message::default() };
        let request = Submit { session: Some(session.clone()), id, message, caller: Caller::default() };
        fleet.wire.call(&request).await.map_err(again("push"))?;
    }
    if now.has_wakeups {
        output::note(
            "its schedules run there now; a webhook has a new URL and secret: `rutter webhook show ID`",
        );
    }
    output::line(format_args!("session {session} is on {}", fleet.name))
}

/// All that takes room on the fleet goes there while this machine still owns the session.
async fn give_up(local: &Side, fleet: &Side, upload: &Upload) -> Result<(), Failure> {
    let session = &local.session;
    fleet.copy_log(local).await?;
    upload.image(&fleet.wire).await?;
    let head = local.wire.call(&PauseSession { session: session.clone() }).await?;
    let send = async {
        // Its turn or its jobs may have been writing.
        let (image, notes) = upload.image(&fleet.wire).await?;
        let (to, packed) = (fleet.name.clone(), Some((image, head)));
        local.wire.call(&SendSession { session: session.clone(), id: new_input_id(), to, packed }).await?;
        Ok::<_, Failure>(notes)
    };
    let notes = send.await.map_err(|failure| Failure {
        message: format!(
            "{}\nPush again, or let a paused turn go on here: rutter resume {session}",
            failure.message
        ),
        ..failure
    })?;
    notes.iter().for_each(output::note);
    Ok(())
}

pub async fn pull(PullArgs { session, directory }: PullArgs, here: &Surroundings) -> Result<(), Failure> {
    let (local, fleet) = sides(&session, here).await?;
    let theirs = fleet.had.clone().ok_or_else(|| {
        Failure::usage(format!("the fleet has no session {session}; if a push was cut off, run that again"))
    })?;
    let (mut options, known) = (theirs.options, local.had.as_ref().map(|ours| ours.workspace.clone()));
    let has_arrived = theirs.away.is_some() && local.holds(theirs.head).await? && local.head() != theirs.head;
    let folder = if has_arrived { known } else { directory.or(known) };
    let upload = Upload::of(folder.as_deref(), here)?;
    let caller = Caller { directory: upload.folder.clone(), env: here.env.clone(), mcp: Vec::new() };
    if has_arrived && local.had.as_ref().is_some_and(|ours| ours.away.is_some()) {
        return Err(Failure::usage(format!(
            "session {session} has left this machine; finish its push first"
        )));
    }
    if !has_arrived {
        local.check_behind(&fleet).await?;
        let base = match local.had.as_ref().and_then(|ours| ours.away.as_ref()) {
            Some(departure) => Some(departure.image),
            None => fleet.first_image().await?,
        };
        let snapshots = upload.snapshots(&fleet.wire);
        let mut planned = None;
        if let Some(image) = theirs.image.filter(|_| theirs.away.is_none()) {
            planned = Some(plan(&snapshots, base, image, &upload, "it stays on the fleet").await?);
            local.copy_log(&fleet).await?;
        }
        let request = SendSession {
            session: session.clone(),
            id: new_input_id(),
            to: local.name.clone(),
            packed: None,
        };
        let departure = fleet.wire.call(&request).await?;
        if departure.to != local.name {
            return Err(Failure::usage(format!(
                "session {session} has moved to {}; push it from there",
                departure.to
            )));
        }
        let pull = match planned.filter(|_| theirs.image == Some(departure.image)) {
            Some(pull) => pull,
            None => {
                plan(
                    &snapshots,
                    base,
                    departure.image,
                    &upload,
                    "it has stopped, and waits for the next pull",
                )
                .await?
            }
        };
        let notes = report(&pull);
        snapshots.write_pull(pull).await.map_err(Failure::failed).map_err(again("pull"))?;
        notes.iter().for_each(output::note);

        options.mode = options.mode.filter(|mode| *mode != Mode::Full);
        let asked = TurnOptions { model: options.model.clone(), ..TurnOptions::default() };
        if local.wire.call(&Preview { session: None, options: asked, caller: caller.clone() }).await.is_err()
        {
            output::note("this machine cannot use the model that it had, so it goes on with the default");
            (options.model, options.effort) = (None, None);
        }
        local.take_over(&fleet, &upload.folder, options.clone()).await.map_err(again("pull"))?;
    }
    if local.go_on(&options, caller).await.map_err(again("pull"))?.has_wakeups {
        output::note("its schedules and webhooks are paused; `rutter schedule` lists them");
    }
    output::line(text::printable(&format!("session {session} is here, in {}", upload.folder.display())))
}

/// A pull with no conflict. `fate` says what becomes of the session if there is one.
async fn plan(
    snapshots: &Snapshots,
    base: Option<Digest>,
    image: Digest,
    upload: &Upload,
    fate: &str,
) -> Result<Pull, Failure> {
    let (policy, folder) = (upload.policy.clone(), upload.folder.clone());
    let is_empty = folder.read_dir().is_ok_and(|mut names| names.next().is_none());
    if is_empty && std::env::current_dir().is_ok_and(|current| current == folder) {
        return Err(Failure::usage(
            "a pull makes a new folder whole, so it cannot be this one; name it with -C DIR",
        ));
    }
    let runs_later =
        Arc::new(move |path: &Path| policy.judge(&Permission::Write(path.into())) != Verdict::Allow);
    let place = Destination { folder, hidden: upload.hidden(), runs_later };
    let pull = snapshots.plan_pull(base, image, place).await.map_err(Failure::failed)?;
    if pull.conflicts.is_empty() {
        return Ok(pull);
    }
    Err(Failure::failed(format!(
        "the session's changes conflict with yours: {}\nNothing was written, and {fate}. Pull it into a new folder \
         with -C DIR, or take your changes to those files back",
        some_of(&pull.conflicts)
    )))
}

fn report(pull: &Pull) -> Vec<String> {
    let lists = [
        ("not brought back, as they run outside the sandbox or were never uploaded", &pull.held),
        ("other programs run these outside the sandbox, so read them first", &pull.runs_later),
        ("branches have moved; in case they were rewritten, their old commits are kept as", &pull.kept),
    ];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    let lists = lists.map(|(what, names)| format!("{what}: {}", some_of(names)));
    [format!("files changed: {}", pull.changes())].into_iter().chain(lists).collect()
}

fn again(command: &str) -> impl Fn(Failure) -> Failure {
    move |failure| Failure {
        message: format!(
            "{}\nThe session is on its way; run the same {command} again to finish",
            failure.message
        ),
        ..failure
    }
}

/// This machine's Host, and the fleet: that of `--host`, or else the only one that is saved.
async fn sides(session: &SessionId, here: &Surroundings) -> Result<(Side, Side), Failure> {
    let remote = match &here.address {
        Address::Remote(remote) => remote.clone(),
        Address::Local(root) => {
            match <[_; 1]>::try_from(Vec::from_iter(Profiles::load(root)?.0.into_values())) {
                Ok([only]) => only,
                Err(_) => return Err(Failure::usage("name the fleet with --host")),
            }
        }
    };
    let url = remote.url().to_string();
    let client = Surroundings { address: Address::Remote(remote), ..here.clone() }.connect().await?;
    let tenant = client.tenant().ok_or_else(|| {
        Failure::usage(format!("{url} is no fleet; `rutter export` and `import` copy a session to any Host"))
    })?;
    let name = format!("{url} ({})", text::one_line(tenant, 64));
    let fleet = Side::meet(Wire::shown(client), name, session).await?;
    let client = Address::Local(here.root.clone()).connect().await?;
    Ok((Side::meet(Wire::new(client), own_name(here)?, session).await?, fleet))
}

/// It tells this State Root from all others, so that two never both take one session.
fn own_name(here: &Surroundings) -> Result<String, Failure> {
    let path = here.root.path().join(NAME_FILE);
    let failed = |error| Failure::failed(format!("cannot use {}: {error}", path.display()));
    if let Some(name) = read_json::<Option<String>>(&path).map_err(failed)? {
        return Ok(name);
    }
    let user = text::one_line(here.env.get("USER").unwrap_or("someone"), 64);
    let name = format!("{user}'s machine {}", SessionId::opened_by(&new_input_id()));
    write_json(&path, &name).map_err(failed).map(|()| name)
}

impl Side {
    async fn meet(wire: Arc<Wire>, name: String, session: &SessionId) -> Result<Self, Failure> {
        let had = wire.call(&GetWhereabouts { session: session.clone() }).await?;
        Ok(Self { wire, name, session: session.clone(), had })
    }

    fn head(&self) -> Head {
        self.had.as_ref().map_or(Head::EMPTY, |had| had.head)
    }

    /// Whether its log runs through `head`.
    async fn holds(&self, head: Head) -> Result<bool, Failure> {
        if self.head().seq < head.seq {
            return Ok(false);
        }
        let request = ReadRecords { session: self.session.clone(), after: head.seq.saturating_sub(1) };
        Ok(self.wire.call(&request).await?.first().is_some_and(|record| record.digest == head.digest))
    }

    /// Whether it could take the session over from `owner`.
    async fn check_behind(&self, owner: &Self) -> Result<(), Failure> {
        let Some(had) = &self.had else { return Ok(()) };
        let (session, name) = (&self.session, &self.name);
        if had.away.is_none() {
            Err(Failure::usage(format!("{name} has a session {session} of its own; delete that one first")))
        } else if !owner.holds(had.head).await? || owner.head() == had.head {
            Err(Failure::failed(format!(
                "session {session} has left {name}, and not arrived; run the push or pull that moved it again"
            )))
        } else {
            Ok(())
        }
    }

    /// The folder that a session which was born on a fleet started from.
    async fn first_image(&self) -> Result<Option<Digest>, Failure> {
        let page = self.wire.call(&ReadEvents { session: self.session.clone(), after: 0 }).await?;
        Ok(page.events.iter().find_map(|event| match &event.fact {
            Fact::UserMessage(Message { options, .. }) | Fact::SessionPrepared(options) => {
                match options.source {
                    Some(Source::Folder { image, .. }) => Some(image),
                    _ => None,
                }
            }
            _ => None,
        }))
    }

    /// Stores the records that it lacks, in pages, and their blobs. Also gives the last of them.
    async fn copy_log(&self, owner: &Self) -> Result<(Vec<Digest>, Head), Failure> {
        let (mut pages, mut page, mut bytes, mut last) = (Vec::new(), Vec::new(), 0, self.head());
        loop {
            let mut records =
                owner.wire.call(&ReadRecords { session: self.session.clone(), after: last.seq }).await?;
            let end = records
                .last()
                .map(|it| Head { seq: it.seq, digest: it.digest })
                .filter(|it| it.seq > last.seq);
            let blobs = Vec::from_iter(records.iter_mut().flat_map(|record| record.blobs.drain(..)));
            for some in self.wire.missing(&blobs).await.map_err(Failure::failed)?.chunks(BLOBS_AT_ONCE) {
                let blobs = owner.wire.get_all(some).await.map_err(Failure::failed)?;
                self.wire.put_all(blobs).await.map_err(Failure::failed)?;
            }
            bytes += records.iter().map(|record| record.event.len()).sum::<usize>();
            page.extend(records);
            if bytes >= PAGE_BYTES || end.is_none() {
                let json = serde_json::to_vec(&std::mem::take(&mut page)).map_err(Failure::failed)?;
                pages.push(self.wire.put(json).await.map_err(Failure::failed)?);
                bytes = 0;
            }
            let Some(end) = end else { return Ok((pages, last)) };
            last = end;
        }
    }

    /// Gives the event by which `owner` gave the session up.
    async fn take_over(&self, owner: &Self, workspace: &Path, options: TurnOptions) -> Result<Head, Failure> {
        let ((pages, last), session) = (self.copy_log(owner).await?, self.session.clone());
        let request =
            ReceiveSession { session, id: new_input_id(), pages, workspace: workspace.into(), options };
        self.wire.call(&request).await.map(|()| last)
    }

    /// Resumes the turn that came with the session, within the limits that it had.
    async fn go_on(&self, had: &TurnOptions, caller: Caller) -> Result<Whereabouts, Failure> {
        let session = self.session.clone();
        let now = self.wire.call(&GetWhereabouts { session: session.clone() }).await?;
        let now = now.ok_or_else(|| Failure::failed(format!("session {session} has been deleted")))?;
        if let Some(away) = &now.away {
            return Err(Failure::failed(format!("session {session} has since moved to {}", away.to)));
        }
        if now.awaits_resume {
            let options = TurnOptions { limits: had.limits, ..TurnOptions::default() };
            self.wire.call(&ResumeTurn { session, options, caller }).await?;
            output::note("its turn goes on");
        }
        Ok(now)
    }
}
