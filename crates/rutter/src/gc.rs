//! `rutter gc`.

use indicatif::HumanBytes;
use rutter_core::text;
use rutter_protocol::Collect;

use crate::failure::Failure;
use crate::output;
use crate::surroundings::Surroundings;

#[derive(clap::Args)]
pub struct Args {
    /// Report, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep the snapshots of turns this recent; older turns can no longer be undone
    #[arg(long, value_name = "DAYS", default_value_t = 30)]
    keep_days: u32,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(Args { dry_run, keep_days, json }: Args, here: &Surroundings) -> Result<(), Failure> {
    let report = here.call(Collect { dry_run, keep_days }).await?;
    if json {
        return output::json(&report);
    }
    let row = |bytes, label: &str| output::line(format!("{:>12}  {label}", HumanBytes(bytes).to_string()));
    output::line("Stored content")?;
    row(report.conversation_bytes, "long messages, results and images")?;
    row(report.snapshot_bytes, "snapshots")?;
    row(
        report.unused_bytes,
        if dry_run { "unused, which `rutter gc` removes" } else { "unused, now removed" },
    )?;
    output::line("State Root")?;
    for (name, bytes) in report.on_disk.iter().filter(|(_, bytes)| **bytes > 0) {
        row(*bytes, &text::one_line(name, 80))?;
    }
    row(report.on_disk.values().sum(), "in all")
}
