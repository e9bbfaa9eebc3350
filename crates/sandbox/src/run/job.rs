//! Following a job, with nobody waiting for it.

use std::time::Duration;

use rutter_core::CallId;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::FIRST_FLUSH;
use crate::Exit;
use crate::jobs::Jobs;
use crate::link::Remote;
use crate::network::Entrances;
use crate::protocol::Report;

/// No system tells when a process begins to listen.
const SERVER_CHECK: Duration = Duration::from_secs(1);
const PATROL: Duration = Duration::from_secs(2);

pub async fn follow(jobs: Jobs, id: CallId, mut remote: Remote, mut entrances: Entrances) {
    let mut checks = interval(SERVER_CHECK);
    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut next_patrol = Instant::now() + PATROL;
    let (mut next_flush, mut has_news) = (Instant::now() + FIRST_FLUSH, false);
    let mut exit: Option<Exit> = None;
    let is_lost = loop {
        tokio::select! {
            _ = checks.tick() => {
                remote.control.find_servers();
                remote.enforce_disk_quota().await;
            }
            () = sleep_until(next_patrol) => {
                remote.patrol().await;
                next_patrol = Instant::now() + PATROL;
            }
            () = sleep_until(next_flush), if has_news => {
                let pause = jobs.change(&id, |record| record.capture.flush(&drop));
                (next_flush, has_news) = (Instant::now() + pause.unwrap_or_default(), false);
            }
            report = remote.reports.recv() => match report {
                Some(Report::Output(stream, bytes)) => {
                    jobs.change(&id, |record| record.capture.push(stream, &bytes));
                    has_news = true;
                }
                Some(Report::Servers(servers)) => {
                    remote.control.link.open_entrances(&mut entrances, &servers).await;
                    jobs.change(&id, |record| record.job.urls = entrances.urls());
                }
                Some(Report::Exited(status)) => exit = Some(status),
                Some(Report::Started { .. } | Report::Checked { .. } | Report::Outlived) => {}
                Some(Report::Gone { .. } | Report::Refused(_)) => break false,
                None => break true,
            },
        }
    };
    drop(entrances);
    let output = jobs.change(&id, |record| record.capture.last_words().to_owned()).unwrap_or_default();
    let notes = remote.notes(exit.as_ref(), &output, true).await;
    let is_closing = remote.control.link.is_closing();
    // Whoever learns of the end must find the guest free.
    drop(remote);
    jobs.change(&id, |record| {
        record.stopped |= is_closing;
        record.job.exit = Some(match exit {
            _ if record.stopped => "stopped".into(),
            Some(exit) => exit.to_string(),
            None if !is_lost => "the processes that its shell left behind are gone".into(),
            None => "its sandbox was lost".into(),
        });
        (record.job.running, record.job.urls, record.control) = (false, Vec::new(), None);
        record.notes = notes;
        record.capture.flush(&drop);
    });
}
