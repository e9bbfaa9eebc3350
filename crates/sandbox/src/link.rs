//! The Host's end of the pipe to one guest.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use rutter_core::text::one_line;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use crate::Launcher;
use crate::protocol::{Command, CommandId, Frames, GREETING, Report, Request, frame};
use crate::tree::{GRACE, KILL_PATIENCE, Tree};

/// A guest that takes longer than this to stop something is itself stuck, and is killed.
pub const STOP_PATIENCE: Duration =
    GRACE.saturating_add(KILL_PATIENCE).saturating_add(Duration::from_secs(2));
const LAUNCH_PATIENCE: Duration = Duration::from_secs(30);
const MAX_BANNER_BYTES: u64 = 4096;
/// Reports that may wait for one command's reader. Beyond them the guest waits, and in turn the command.
const BACKLOG: usize = 4;

/// Dropping it closes the guest's stdin, which kills every command.
pub struct Link {
    requests: mpsc::UnboundedSender<Vec<u8>>,
    routes: Routes,
    ids: RangeInclusive<CommandId>,
    abandon: CancellationToken,
    reader: JoinHandle<()>,
}

/// `None` once the guest is lost.
type Routes = Arc<Mutex<Option<HashMap<CommandId, Route>>>>;

struct Route {
    reports: mpsc::Sender<Report>,
    /// The pid of the command's first process, while that runs.
    session: Option<i32>,
}

/// One command's share of the link. Its reports end early if the guest is lost.
pub struct Remote {
    pub reports: mpsc::Receiver<Report>,
    id: CommandId,
    requests: mpsc::WeakUnboundedSender<Vec<u8>>,
    abandon: CancellationToken,
}

impl Link {
    pub async fn open(launcher: &Launcher, presence: File) -> io::Result<Self> {
        let mut guest = launcher.launch(presence)?;
        let (stdin, stdout) = guest.stdin.take().zip(guest.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut stdout = BufReader::new(stdout);
        let greeted = timeout(LAUNCH_PATIENCE, greeting(&mut stdout)).await;
        if let Err(error) = greeted.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            let _ = guest.start_kill();
            return Err(error);
        }

        let first = fastrand::u64(1..1 << 31) << 32;
        let ids = first..=first + u64::from(u32::MAX);
        let routes = Arc::new(Mutex::new(Some(HashMap::new())));
        let abandon = CancellationToken::new();
        let (requests, unsent) = mpsc::unbounded_channel();
        tokio::spawn(write(stdin, unsent));
        let reader = tokio::spawn({
            let (routes, ids, abandon) = (routes.clone(), ids.clone(), abandon.clone());
            async move {
                abandon.run_until_cancelled(read(stdout, &routes)).await;
                bury(guest, &routes, ids).await;
            }
        });
        Ok(Self { requests, routes, ids, abandon, reader })
    }

    pub fn is_alive(&self) -> bool {
        self.routes.lock().is_some()
    }

    pub fn start(&mut self, command: Command) -> io::Result<Remote> {
        let id = self.ids.next().ok_or(io::ErrorKind::QuotaExceeded)?;
        let request = frame(&Request::Start(id, command))?;
        let (sender, reports) = mpsc::channel(BACKLOG);
        let mut routes = self.routes.lock();
        routes
            .as_mut()
            .ok_or(io::ErrorKind::BrokenPipe)?
            .insert(id, Route { reports: sender, session: None });
        let _ = self.requests.send(request);
        Ok(Remote { reports, id, requests: self.requests.downgrade(), abandon: self.abandon.clone() })
    }

    pub async fn close(mut self) {
        let _ = frame(&Request::Shutdown).map(|request| self.requests.send(request));
        if timeout(STOP_PATIENCE, &mut self.reader).await.is_err() {
            self.abandon.cancel();
            let _ = self.reader.await;
        }
    }
}

impl Remote {
    pub fn stop(&self) {
        if let (Some(requests), Ok(request)) = (self.requests.upgrade(), frame(&Request::Stop(self.id))) {
            let _ = requests.send(request);
        }
    }

    /// Kills the guest and all that it runs.
    pub fn abandon_guest(&self) {
        self.abandon.cancel();
    }
}

async fn greeting(stdout: &mut BufReader<ChildStdout>) -> io::Result<()> {
    let (mut stdout, mut said) = (stdout.take(MAX_BANNER_BYTES), Vec::new());
    while !said.ends_with(GREETING.as_bytes()) {
        if stdout.read_until(b'\n', &mut said).await? == 0 {
            let said = one_line(&String::from_utf8_lossy(&said), 200);
            return Err(io::Error::other(format!("it said {said:?} instead of its greeting")));
        }
    }
    Ok(())
}

async fn write(mut stdin: ChildStdin, mut requests: mpsc::UnboundedReceiver<Vec<u8>>) {
    while let Some(request) = requests.recv().await
        && stdin.write_all(&request).await.is_ok()
    {}
}

async fn read(stdout: BufReader<ChildStdout>, routes: &Routes) {
    let mut frames = FramedRead::new(stdout, Frames::<(CommandId, Report)>::default());
    while let Some(Ok((id, report))) = frames.next().await {
        let reports = routes.lock().as_mut().and_then(|routes| route(routes, id, &report));
        if let Some(reports) = reports {
            let _ = reports.send(report).await;
        }
    }
}

fn route(
    routes: &mut HashMap<CommandId, Route>,
    id: CommandId,
    report: &Report,
) -> Option<mpsc::Sender<Report>> {
    let route = routes.get_mut(&id)?;
    match report {
        Report::Started { pid } => route.session = Some(*pid),
        Report::Exited(_) => route.session = None,
        Report::Output(..) => {}
        Report::Refused(_) | Report::Gone { .. } => return routes.remove(&id).map(|route| route.reports),
    }
    Some(route.reports.clone())
}

/// Kills what a guest left behind. Only after that do its commands learn that it is lost.
async fn bury(mut guest: Child, routes: &Routes, ids: RangeInclusive<CommandId>) {
    let routes = routes.lock().take().unwrap_or_default();
    let _ = guest.start_kill();
    if !guest.wait().await.is_ok_and(|status| status.success()) {
        // These pids mean something here only because the guest shares the Host's process table.
        let sessions = routes.values().filter_map(|route| route.session).collect();
        let tree = Tree { sessions, marks: Some(ids), children_of: None };
        let _ = tokio::task::spawn_blocking(|| tree.kill()).await;
    }
}
