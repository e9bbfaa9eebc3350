//! `rutter push` and `rutter pull`. Each first checks whatever can be refused, and is finished by running it again.

mod side;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rutter_core::{Digest, InputId, Message, Mode, Permission, SessionId, TurnOptions, text};
use rutter_protocol::{Caller, PauseSession, Preview, SendSession, Submit, new_input_id};
use rutter_sandbox::Verdict;
use rutter_snapshot::{Destination, Pull, Snapshots};
use rutter_store::Blobs;

use self::side::{Side, sides};
use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;
use crate::upload::{Upload, some_of};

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
        previewed.map_err(|Failure { exit, message }| {
            Failure::new(
                exit,
                format!("the fleet cannot run it: {message}\n`push --model` names another model"),
            )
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
    let notes = send.await.map_err(|failure| {
        failure.advising(format!("Push again, or let a paused turn go on here: rutter resume {session}"))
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
    move |failure| {
        failure.advising(format!("The session is on its way; run the same {command} again to finish"))
    }
}
