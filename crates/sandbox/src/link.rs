//! The Host's end of the pipe to one guest.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use rutter_core::text::one_line;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use crate::confine::{DiskQuota, Meter, Watch, quota_note};
use crate::launcher::Launched;
use crate::network::{Entrances, Network};
use crate::protocol::{Command, CommandId, Exit, Frames, GREETING, News, Report, Request, frame};
use crate::tree::{GRACE, KILL_PATIENCE, Tree};
use crate::tunnel::Tunnels;

/// A guest that takes longer than this to stop something is itself stuck, and is killed.
pub const STOP_PATIENCE: Duration =
    GRACE.saturating_add(KILL_PATIENCE).saturating_add(Duration::from_secs(2));
const LAUNCH_PATIENCE: Duration = Duration::from_secs(30);
const MAX_BANNER_BYTES: u64 = 4096;
/// Reports that may wait for one command's reader. Beyond them the guest waits, and in turn the command.
const BACKLOG: usize = 4;
const MAX_INPUT_BYTES_PER_FRAME: usize = 1 << 20;

/// Dropping it closes the guest's stdin, which kills every command.
pub struct Link {
    requests: mpsc::UnboundedSender<Vec<u8>>,
    routes: Routes,
    ids: Mutex<RangeInclusive<CommandId>>,
    network: Arc<Network>,
    /// `None` if the guest's loopback is the user's own.
    inwards: Option<Arc<Tunnels>>,
    meter: Option<Meter>,
    watch: Option<Arc<Watch>>,
    /// The model has been told that some jobs run in another guest.
    pub told_apart: AtomicBool,
    closing: AtomicBool,
    abandon: CancellationToken,
    buried: CancellationToken,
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
    pub control: Control,
    began: SystemTime,
    /// When the last notes were taken.
    noted: Instant,
    disk: Option<Arc<Mutex<DiskQuota>>>,
    /// The disk quota for which it was stopped.
    overran: Option<u64>,
}

/// What the Host can ask about one command.
#[derive(Clone)]
pub struct Control {
    pub link: Arc<Link>,
    pub has_terminal: bool,
    id: CommandId,
}

impl Link {
    pub async fn open(
        launched: Launched,
        is_confined: bool,
        network: Arc<Network>,
        abandon: CancellationToken,
    ) -> io::Result<Self> {
        let Launched { child: mut guest, own_processes, meter, watch, remover } = launched;
        let (stdin, stdout) = guest.stdin.take().zip(guest.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut stdout = BufReader::new(stdout);
        let greeted = timeout(LAUNCH_PATIENCE, greeting(&mut stdout)).await;
        if let Err(error) = greeted.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            let _ = guest.start_kill();
            return Err(error);
        }

        let first = fastrand::u64(1..1 << 31) << 32;
        let ids = first..=first + u64::from(u32::MAX);
        let (requests, unsent) = mpsc::unbounded_channel();
        let while_open = requests.downgrade();
        let tunnels = Tunnels::new(1, move |id, packet| {
            while_open.upgrade().inspect(|requests| send(requests, &Request::Tunnel(id, packet)));
        });
        let link = Self {
            requests,
            routes: Arc::new(Mutex::new(Some(HashMap::new()))),
            ids: Mutex::new(ids.clone()),
            network: network.clone(),
            inwards: own_processes.then(|| tunnels.clone()),
            meter,
            watch: watch.map(Arc::new),
            told_apart: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            abandon,
            buried: CancellationToken::new(),
        };
        if is_confined {
            send(&link.requests, &Request::Proxy);
        }
        tokio::spawn(write(stdin, unsent));
        let (routes, abandon, buried) = (link.routes.clone(), link.abandon.clone(), link.buried.clone());
        let watch = link.watch.clone();
        let hits = link.meter.as_ref().map(|meter| meter.told.clone()).unwrap_or_default();
        tokio::spawn(async move {
            abandon.run_until_cancelled(read(stdout, &routes, &tunnels, &network, &hits)).await;
            tunnels.close_all();
            bury(guest, remover, &routes, (!own_processes).then_some(ids)).await;
            // Its last search must come after the last process.
            if let Some(watch) = watch {
                let _ = tokio::task::spawn_blocking(move || watch.finish()).await;
            }
            buried.cancel();
        });
        Ok(link)
    }

    pub fn is_alive(&self) -> bool {
        self.routes.lock().is_some()
    }

    pub fn start(self: Arc<Self>, command: Command) -> io::Result<Remote> {
        self.begin(command, Request::Start)
    }

    pub fn serve(self: Arc<Self>, command: Command) -> io::Result<Remote> {
        self.begin(command, Request::Serve)
    }

    fn begin(
        self: Arc<Self>,
        command: Command,
        how: fn(CommandId, Command) -> Request,
    ) -> io::Result<Remote> {
        let id = self.ids.lock().next().ok_or(io::ErrorKind::QuotaExceeded)?;
        let has_terminal = command.terminal;
        let request = frame(&how(id, command))?;
        let (sender, reports) = mpsc::channel(BACKLOG);
        let route = Route { reports: sender, session: None };
        self.routes.lock().as_mut().ok_or(io::ErrorKind::BrokenPipe)?.insert(id, route);
        let (began, noted) = (SystemTime::now(), Instant::now());
        self.watch.iter().for_each(|watch| watch.command_began(began));
        let _ = self.requests.send(request);
        Ok(Remote {
            reports,
            began,
            noted,
            disk: None,
            overran: None,
            control: Control { link: self, has_terminal, id },
        })
    }

    pub async fn open_entrances(&self, entrances: &mut Entrances, servers: &[SocketAddr]) {
        entrances.update(servers, &self.network, self.inwards.as_ref()).await;
    }

    pub fn mirror_servers(&self) {
        send(&self.requests, &Request::Mirror(self.network.servers()));
    }

    pub async fn close(&self) {
        self.closing.store(true, Ordering::Relaxed);
        send(&self.requests, &Request::Shutdown);
        if timeout(STOP_PATIENCE, self.buried.cancelled()).await.is_err() {
            self.abandon();
            self.buried.cancelled().await;
        }
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Ordering::Relaxed)
    }

    /// Kills the guest and all that it runs.
    pub fn abandon(&self) {
        self.abandon.cancel();
    }
}

impl Remote {
    /// What the sandbox has denied since this was last asked. Commands that overlap share the blame.
    pub async fn notes(&mut self, exit: Option<&Exit>, output: &str, is_over: bool) -> Vec<String> {
        let link = &self.control.link;
        let mut notes = link.network.denials_since(std::mem::replace(&mut self.noted, Instant::now()));
        notes.extend(link.meter.as_ref().zip(exit).and_then(|(meter, exit)| meter.met(exit, output)));
        let disk = self.overran.take().map(|bytes| format!("disk limit of {} MiB", bytes >> 20));
        notes.extend(disk.map(|quota| quota_note("was stopped at", &quota)));
        if let Some(watch) = link.watch.clone() {
            let began = self.began;
            notes.extend(watch.grants_wanted(output));
            let swept = crate::run_blocking(watch.is_quick(), move || watch.sweep(began, is_over));
            notes.extend(swept.await.unwrap_or_default());
        }
        notes
    }

    /// Closes a service's account of the time up to `until`, in which it `has_run` or has not.
    pub async fn settle_until(&mut self, until: SystemTime, has_run: bool, is_thorough: bool) {
        let since = std::mem::replace(&mut self.began, until);
        if let Some(watch) = self.control.link.watch.clone() {
            let _ =
                tokio::task::spawn_blocking(move || watch.settle(since..until, has_run, is_thorough)).await;
        }
    }

    /// Stops the command if the guest has outgrown its disk quota.
    pub async fn enforce_disk_quota(&mut self) {
        let Some(meter) = &self.control.link.meter else { return };
        let disk = self.disk.get_or_insert_with(|| Arc::new(Mutex::new(meter.disk.clone()))).clone();
        if let Ok(Some(bytes)) = tokio::task::spawn_blocking(move || disk.lock().overrun()).await {
            self.overran = Some(bytes);
            self.control.stop();
        }
    }

    /// Sets aside what a job has planted so far.
    pub async fn patrol(&self) {
        if let Some(watch) = self.control.link.watch.clone() {
            let began = self.began;
            let _ = tokio::task::spawn_blocking(move || watch.patrol(began)).await;
        }
    }
}

impl Control {
    pub fn stop(&self) {
        send(&self.link.requests, &Request::Stop(self.id));
    }

    pub fn type_in(&self, keys: String) {
        self.write(keys.into());
    }

    pub fn write(&self, bytes: Bytes) {
        for piece in bytes.chunks(MAX_INPUT_BYTES_PER_FRAME) {
            send(&self.link.requests, &Request::Input(self.id, bytes.slice_ref(piece)));
        }
    }

    pub fn interrupt(&self) {
        send(&self.link.requests, &Request::Interrupt(self.id));
    }

    pub fn check(&self, pause: bool) {
        send(&self.link.requests, &Request::Check { id: self.id, pause });
    }

    pub fn resume(&self) {
        send(&self.link.requests, &Request::Resume);
    }

    pub fn find_servers(&self) {
        send(&self.link.requests, &Request::FindServers(self.id));
    }
}

/// A guest that is lost gets nothing, and its commands learn of that by another way.
fn send(requests: &mpsc::UnboundedSender<Vec<u8>>, request: &Request) {
    let _ = frame(request).map(|request| requests.send(request));
}

async fn greeting(stdout: &mut BufReader<ChildStdout>) -> io::Result<()> {
    let (mut stdout, mut said) = (stdout.take(MAX_BANNER_BYTES), Vec::new());
    while !said.ends_with(GREETING.as_bytes()) {
        if stdout.read_until(b'\n', &mut said).await? == 0 {
            let said = one_line(&String::from_utf8_lossy(&said), 400);
            return Err(io::Error::other(if said.is_empty() {
                "it ended without a word".into()
            } else {
                said
            }));
        }
    }
    Ok(())
}

async fn write(mut stdin: ChildStdin, mut requests: mpsc::UnboundedReceiver<Vec<u8>>) {
    while let Some(request) = requests.recv().await
        && stdin.write_all(&request).await.is_ok()
    {}
}

async fn read(
    stdout: BufReader<ChildStdout>,
    routes: &Routes,
    tunnels: &Arc<Tunnels>,
    network: &Arc<Network>,
    hits: &Mutex<[u64; 2]>,
) {
    let mut frames = FramedRead::new(stdout, Frames::<News>::default());
    while let Some(Ok(news)) = frames.next().await {
        match news {
            News::Command(id, report) => {
                let reports = routes.lock().as_mut().and_then(|routes| route(routes, id, &report));
                if let Some(reports) = reports {
                    let _ = reports.send(report).await;
                }
            }
            News::Hits(told) => *hits.lock() = told,
            // A guest may connect only to the proxy, and to the session's own servers.
            News::Tunnel(id, packet) => match tunnels.receive(id, packet) {
                Some((tunnel, None)) => network.admit(tunnel),
                Some((tunnel, Some(server))) => network.bridge(tunnel, server),
                None => {}
            },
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
        Report::Output(..) | Report::Servers(_) | Report::Checked { .. } | Report::Outlived => {}
        Report::Refused(_) | Report::Gone { .. } => return routes.remove(&id).map(|route| route.reports),
    }
    Some(route.reports.clone())
}

/// Kills what a guest left behind. Only after that do its commands learn that it is lost.
///
/// `ids` is `None` if the guest has a process table of its own, which dies with it and whose pids mean nothing here.
async fn bury(
    mut guest: Child,
    remover: Option<tokio::process::Command>,
    routes: &Routes,
    ids: Option<RangeInclusive<CommandId>>,
) {
    let routes = routes.lock().take().unwrap_or_default();
    let _ = guest.start_kill();
    if guest.wait().await.is_ok_and(|status| status.success()) {
        return;
    }
    if let Some(mut remover) = remover {
        let _ = timeout(LAUNCH_PATIENCE, remover.status()).await;
    }
    if ids.is_some() {
        let sessions = routes.values().filter_map(|route| route.session).collect();
        let tree = Tree { sessions, marks: ids, children_of: None };
        let _ = tokio::task::spawn_blocking(|| tree.kill()).await;
    }
}
