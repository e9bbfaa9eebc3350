//! `rutter diff`, `undo`, `redo` and `restore-git`.

use std::io::IsTerminal;

use rutter_core::text::printable;
use rutter_core::{Direction, SessionId};
use rutter_protocol::{GetChanges, RestoreGit, RestoreTurn};

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    session: SessionId,
    /// List what would be touched, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn diff(session: SessionId, here: &Surroundings) -> Result<(), Failure> {
    let changes = here.call(GetChanges { session, direction: Direction::Undo, turns: 1 }).await?;
    // `git apply` needs every byte, and a terminal must not obey any.
    let text = if std::io::stdout().is_terminal() { printable(&changes.diff) } else { changes.diff };
    output::bytes(text.as_bytes())?;
    changes.not_restored.iter().for_each(|line| output::note(format_args!("not shown: {}", printable(line))));
    match changes.diff_left_out {
        0 => Ok(()),
        files => Err(Failure::failed(format!(
            "the diff is too large to show whole (files left out: {files}); `rutter undo --dry-run` lists them"
        ))),
    }
}

pub async fn restore(
    Args { session, dry_run }: Args,
    direction: Direction,
    here: &Surroundings,
) -> Result<(), Failure> {
    let changes = if dry_run {
        here.call(GetChanges { session: session.clone(), direction, turns: 1 }).await?
    } else {
        here.call(RestoreTurn { session: session.clone(), direction }).await?
    };
    changes.files.iter().try_for_each(|file| output::line(file.line()))?;
    if changes.more_files > 0 {
        output::line(format_args!("and {} more", changes.more_files))?;
    }
    changes
        .not_restored
        .iter()
        .for_each(|line| output::note(format_args!("not restored: {}", printable(line))));
    if !changes.conflicts.is_empty() {
        return Err(Failure::failed(format!("cannot {direction}:\n  {}", changes.conflicts.join("\n  "))));
    }
    output::note(match direction {
        _ if dry_run => "nothing was changed".to_owned(),
        _ if changes.resumed => {
            format!("an earlier {direction} was cut off, and is now finished; no further turn was touched")
        }
        Direction::Undo => format!("the turn is undone; `{} redo {session}` puts it back", here.rutter),
        Direction::Redo => "the turn is back".to_owned(),
    });
    Ok(())
}

pub async fn restore_git(session: SessionId, here: &Surroundings) -> Result<(), Failure> {
    let added = here.call(RestoreGit { session }).await?;
    added.iter().try_for_each(output::line)?;
    if added.iter().any(|path| path.starts_with("refs/rutter/")) {
        output::note(
            "each refs/rutter/COMMIT/NAME is where NAME pointed before it moved; `git branch NEW COMMIT` gives it a branch",
        );
    }
    output::note(if added.is_empty() {
        "the snapshots hold nothing that .git lacks"
    } else {
        "these are back in .git; if `git status` shows every file as deleted, `git reset` rebuilds the index"
    });
    Ok(())
}
