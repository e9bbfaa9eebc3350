//! The server: a thread for each connection, and one script for them all.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::http::{Connection, Incoming};
use crate::rules::Signer;
use crate::{Ending, Failure, Protocol, Request, Step};

/// Serves all four protocols on a loopback port, until it is dropped.
pub struct ScriptedModel {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    key: Option<String>,
    signer: Signer,
    stopped: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    script: VecDeque<Step>,
    otherwise: Option<Step>,
    requests: Vec<Arc<Request>>,
    rejections: Vec<String>,
}

impl ScriptedModel {
    /// With a `key`, a request must carry it where its protocol says.
    pub fn start(key: Option<&str>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let shared = Arc::new(Shared { key: key.map(str::to_owned), ..Shared::default() });
        let model = Self { address: listener.local_addr()?, shared: Arc::clone(&shared) };
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.is_stopped()).flatten() {
                let shared = Arc::clone(&shared);
                // A client may leave at any moment, so an error only ends its connection.
                thread::spawn(move || shared.serve(stream).ok());
            }
        });
        Ok(model)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The same for every protocol.
    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Adds steps to the script. Each valid request takes the next one.
    pub fn script(&self, steps: impl IntoIterator<Item = Step>) {
        self.shared.state.lock().script.extend(steps);
    }

    /// The answer once the script has run out. Without one, a further request is rejected.
    pub fn otherwise(&self, step: impl Into<Step>) {
        self.shared.state.lock().otherwise = Some(step.into());
    }

    /// The valid requests so far.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.state.lock().requests.clone()
    }

    /// Why requests were rejected since the last call. A scripted failure is no rejection.
    pub fn take_rejections(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.state.lock().rejections)
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        // Wakes the listening thread.
        TcpStream::connect(self.address).ok();
    }
}

impl Shared {
    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    fn serve(&self, stream: TcpStream) -> io::Result<()> {
        let mut connection = Connection::new(stream)?;
        loop {
            let incoming = connection.receive()?;
            if self.is_stopped() {
                return Ok(());
            }
            if incoming.method == "GET" && incoming.path.split('?').next() == Some("/v1/models") {
                let models = json!({"data": [{"id": "scripted"}], "models": [{"name": "models/scripted"}]});
                connection.send_json(200, &BTreeMap::new(), &models)?;
                continue;
            }
            let protocol = Protocol::served_at(&incoming.path).unwrap_or(Protocol::Chat);
            match self.admit(incoming).and_then(|request| self.next_step(request)) {
                Ok((step, request, number)) => self.perform(step, &request, number, &mut connection)?,
                Err(failure) => {
                    self.state.lock().rejections.push(format!("{}: {}", protocol.name(), failure.message));
                    // An unread body may follow, so the connection is of no further use.
                    let failure = failure.header("connection", "close");
                    connection.send_json(failure.status, &failure.headers, &protocol.error_body(&failure))?;
                    return connection.wait_for_close();
                }
            }
        }
    }

    fn admit(&self, Incoming { method, path, headers, body }: Incoming) -> Result<Request, Failure> {
        let protocol = Protocol::served_at(&path).filter(|_| method == "POST");
        let protocol = protocol.ok_or_else(|| Failure::new(404, format!("no route for {method} {path}")))?;
        let body = body.ok_or_else(|| Failure::new(400, "a Content-Length of at most 64 MiB is required"))?;
        if let Some((name, value)) = self.key.as_deref().map(|key| protocol.credential(key))
            && headers.get(name) != Some(&value)
        {
            return Err(Failure::new(401, format!("the key in {name} is missing or wrong")));
        }
        let mut request = Request {
            received: Instant::now(),
            protocol,
            path,
            headers,
            body,
            json: Value::Null,
            model: String::new(),
            system: String::new(),
            tools: Vec::new(),
            parts: Vec::new(),
        };
        protocol.read(&mut request, &self.signer).map_err(|complaint| Failure::new(400, complaint))?;
        Ok(request)
    }

    fn next_step(&self, request: Request) -> Result<(Step, Arc<Request>, usize), Failure> {
        let (request, mut state) = (Arc::new(request), self.state.lock());
        state.requests.push(Arc::clone(&request));
        let step = state.script.pop_front().or_else(|| state.otherwise.clone());
        let step = step.ok_or_else(|| Failure::new(400, "the script has run out"))?;
        Ok((step, request, state.requests.len()))
    }

    fn perform(&self, step: Step, request: &Request, number: usize, to: &mut Connection) -> io::Result<()> {
        let protocol = request.protocol;
        let stream = |reply| protocol.stream(reply, request, &self.signer, number);
        match step {
            Step::Reply(reply) => {
                let pace = Duration::from_millis(reply.pace_ms.unwrap_or(0));
                let stream = stream(reply);
                let chunks = stream.content.iter().chain(&stream.closing);
                to.send_stream(chunks.inspect(|_| thread::sleep(pace)), Ending::Clean)
            }
            Step::Unfinished(reply, ending) => to.send_stream(&stream(reply).content, ending),
            Step::Raw(chunks, ending) => to.send_stream(&chunks, ending),
            Step::Fail(failure) => {
                to.send_json(failure.status, &failure.headers, &protocol.error_body(&failure))
            }
            Step::Hang => to.wait_for_close(),
            Step::Gated(gate, step) => {
                while !gate.is_open() && !self.is_stopped() {
                    thread::sleep(Duration::from_millis(2));
                }
                self.perform(*step, request, number, to)
            }
            Step::Computed(answer) => self.perform(answer(request), request, number, to),
        }
    }
}
