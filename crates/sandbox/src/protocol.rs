//! All that passes between the Host and a guest. It needs only a byte stream in each direction.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::time::Duration;
use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use rutter_core::Env;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::tunnel::{Packet, TunnelId};

/// Ends the line that a guest prints before its first frame. The number is the protocol's version.
pub const GREETING: &str = "rutter guest 1\n";

/// More than any system lets one program have for its arguments and environment.
const MAX_FRAME_BYTES: usize = 8 << 20;

/// Chosen by the Host, unique on the machine and below 2^63: it also marks the command's processes.
pub type CommandId = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// A name to find in the `PATH` of `env`.
    pub program: String,
    pub arguments: Vec<String>,
    pub directory: OsString,
    pub env: Env,
    /// It gets a terminal in place of pipes.
    pub terminal: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Listen for connections to the proxy, and tell every later command where.
    Proxy,
    Start(CommandId, Command),
    /// Like `Start`, but the command gets a pipe as its stdin.
    Serve(CommandId, Command),
    /// For this command's terminal or stdin.
    Input(CommandId, Bytes),
    /// SIGINT to this command's process group.
    Interrupt(CommandId),
    /// Asks for `Report::Checked`, having first stopped every process in the guest if it is to `pause`.
    Check {
        id: CommandId,
        pause: bool,
    },
    /// Lets every process in the guest go on.
    Resume,
    /// Asks for `Report::Servers`.
    FindServers(CommandId),
    /// Listen at just these addresses, for the servers that have them in another machine of the session.
    Mirror(Vec<SocketAddr>),
    Tunnel(TunnelId, Packet),
    /// TERM, then KILL, every process of this command.
    Stop(CommandId),
    /// TERM, then KILL, every process; then exit.
    Shutdown,
}

/// All that a guest says.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Command(CommandId, Report),
    /// From a microVM, before an exit: how often its memory and process limits have been met.
    Hits([u64; 2]),
    Tunnel(TunnelId, Packet),
}

/// News of one command. `Refused` or `Gone` is the last.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Refused(String),
    Started {
        pid: i32,
    },
    Output(Stream, Bytes),
    /// Where its processes listen.
    Servers(Vec<SocketAddr>),
    /// All that it has written has been reported. `work` is the CPU time of all the guest's processes, if known.
    Checked {
        work: Option<Duration>,
    },
    /// The first process has ended, and all that it wrote has been reported.
    Exited(Exit),
    /// Some process lives on after the first. Either this or `Gone` soon follows `Exited`.
    Outlived,
    /// Nothing is left of the command, or else only `survivors` that outlasted a KILL.
    Gone {
        survivors: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    /// By name, since the numbers differ between a guest's system and its Host's.
    Signal(String),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(name) => write!(f, "killed by {name}"),
        }
    }
}

/// A message with its length in front.
pub fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    if body.len() > MAX_FRAME_BYTES {
        return Err(io::Error::other(format!("it takes more than {} MiB", MAX_FRAME_BYTES >> 20)));
    }
    Ok([&(body.len() as u32).to_be_bytes(), body.as_slice()].concat())
}

/// Undoes [`frame`].
pub struct Frames<M>(LengthDelimitedCodec, PhantomData<M>);

impl<M> Default for Frames<M> {
    fn default() -> Self {
        Self(LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec(), PhantomData)
    }
}

impl<M: DeserializeOwned> Decoder for Frames<M> {
    type Item = M;
    type Error = io::Error;

    fn decode(&mut self, bytes: &mut BytesMut) -> io::Result<Option<M>> {
        self.0.decode(bytes)?.map(|body| postcard::from_bytes(&body).map_err(io::Error::other)).transpose()
    }
}
