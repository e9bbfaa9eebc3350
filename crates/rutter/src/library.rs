//! `rutter sessions`.

use rutter_core::text;
use rutter_protocol::{ListSessions, Listed};

use crate::failure::Failure;
use crate::output;
use crate::sessions::local_time;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only those whose text holds all of these words
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// Archived ones too
    #[arg(long)]
    all: bool,
    /// List this many at most
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u32>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub async fn list(
    ListArgs { search, all, limit, json }: ListArgs,
    here: &Surroundings,
) -> Result<(), Failure> {
    let none =
        if search.is_some() { "no session holds that" } else { "no sessions yet; start one with: rutter" };
    let archived = all || search.is_some();
    let sessions =
        here.call(ListSessions { workspace: None, limit, archived, hide_tasks: false, search }).await?;
    if json {
        return output::json(&sessions);
    }
    if sessions.is_empty() {
        output::note(none);
        return Ok(());
    }
    let row = |cells: [&str; 5]| {
        let [id, status, time, folder, title] = cells;
        let folder = console::pad_str(folder, 16, console::Alignment::Left, Some("…"));
        output::line(format_args!("{id:12}  {status:11}  {time:16}  {folder}  {title}"))
    };
    row(["ID", "STATUS", "UPDATED", "WORKSPACE", "TITLE"])?;
    for Listed { id, summary, excerpt } in &sessions {
        let status = if summary.damage.is_some() {
            "damaged"
        } else if summary.away.is_some() {
            "away"
        } else if summary.archived {
            "archived"
        } else {
            summary.status.as_str()
        };
        let folder = summary.workspace.file_name().unwrap_or(summary.workspace.as_os_str()).to_string_lossy();
        let (folder, title) = (text::one_line(&folder, 64), text::one_line(&summary.title, 60));
        row([id.as_str(), status, &local_time(summary.updated_at), &folder, &title])?;
        if let Some(place) = &summary.away {
            output::line(format_args!("    moved to {}", text::one_line(place, 200)))?;
        }
        if let Some(excerpt) = excerpt {
            output::line(format_args!("    {excerpt}"))?;
        }
    }
    Ok(())
}
