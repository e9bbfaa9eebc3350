//! A server that is a child process.

use std::future::ready;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt, stream};
use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rutter_core::Env;
use rutter_core::text::{one_line, tail};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead, FramedWrite};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::lines::Awaited;

const MAX_LINE_BYTES: usize = 32 << 20;
const TAIL_BYTES: usize = 600;
const GRACE: Duration = Duration::from_millis(500);
/// Leads the server's process group and ends it once its own stdin closes, as it does when the Host is killed.
const WATCHDOG: &str = "trap '' TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// The end of a server's stderr, and how it exited.
#[derive(Clone, Default)]
pub(crate) struct LastWords {
    text: Arc<Mutex<String>>,
    readers: TaskTracker,
}

impl LastWords {
    fn add(&self, more: &str) {
        let mut text = self.text.lock();
        text.push_str(more);
        *text = tail(&text, TAIL_BYTES).into();
    }

    async fn follow(&self, mut stderr: impl AsyncRead + Unpin) {
        let mut buffer = Vec::with_capacity(8192);
        while stderr.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
            self.add(&String::from_utf8_lossy(&buffer));
            buffer.clear();
        }
    }

    /// Waits for the end of a process that has been told to stop.
    pub async fn after(&self, cause: &str) -> String {
        self.readers.close();
        let _ = timeout(GRACE * 2, self.readers.wait()).await;
        match one_line(&self.text.lock(), TAIL_BYTES) {
            words if words.is_empty() => cause.into(),
            words => format!("{cause} ({words})"),
        }
    }
}

/// The process runs until `stop` fires.
pub(crate) fn spawn(
    (program, args): (&str, &[String]),
    directory: &Path,
    env: &Env,
    words: &LastWords,
    stop: CancellationToken,
) -> io::Result<(
    impl Sink<ClientJsonRpcMessage, Error = io::Error> + Unpin + use<>,
    impl Stream<Item = ServerJsonRpcMessage> + Unpin + use<>,
)> {
    let mut watchdog = Command::new("/bin/sh");
    watchdog
        .args(["-c", WATCHDOG])
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/")
        .process_group(0);
    let mut watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let group = watchdog.id().and_then(|id| i32::try_from(id).ok()).ok_or(io::ErrorKind::NotFound)?;

    let mut command = Command::new(program);
    command.args(args).env_clear().envs(&env.0).current_dir(directory).process_group(group);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let (own, long) = (words.clone(), words.clone());
    words.readers.spawn(async move {
        let life = async {
            if stop.run_until_cancelled(child.wait()).await.is_none() {
                let _ = timeout(GRACE, child.wait()).await;
            }
            drop(watchdog.stdin.take());
        };
        tokio::join!(life, own.follow(stderr));
        if let Some(status) = child.try_wait().ok().flatten().filter(|status| !status.success()) {
            own.add(&format!(" {status}"));
        }
    });

    let lines = || AnyDelimiterCodec::new_with_max_length(b"\n".into(), b"\n".into(), MAX_LINE_BYTES);
    let awaited = Arc::new(Awaited::default());
    let asked = awaited.clone();
    let sink = FramedWrite::new(stdin, lines());
    let sink =
        SinkExt::<String>::sink_map_err(sink, io::Error::other).with(move |message: ClientJsonRpcMessage| {
            asked.sent(&message);
            ready(serde_json::to_string(&message).map_err(io::Error::other))
        });
    // A broken frame ends the stream.
    let stream = FramedRead::new(stdout, lines()).flat_map(move |line| {
        let line =
            line.map_err(|_| long.add(&format!(" it sent a line of over {} MiB", MAX_LINE_BYTES >> 20)));
        stream::iter(line.map(|line| awaited.read(&String::from_utf8_lossy(&line))).unwrap_or_default())
    });
    Ok((sink, stream))
}
