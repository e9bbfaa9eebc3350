//! Just enough HTTP/1.1, written by hand so that a script can also break it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use serde_json::Value;

use crate::Ending;

const MAX_HEAD_BYTES: u64 = 64 * 1024;
const MAX_BODY_BYTES: usize = 64 * 1024 * 1024;

pub(crate) struct Incoming {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    /// `None` without a usable `Content-Length`.
    pub body: Option<Vec<u8>>,
}

pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn receive(&mut self) -> io::Result<Incoming> {
        let mut head = Vec::new();
        let mut reader = self.0.by_ref().take(MAX_HEAD_BYTES);
        while !head.ends_with(b"\r\n\r\n") {
            if reader.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut slots = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head).map_err(io::Error::other)?;
        let headers: BTreeMap<_, _> = parsed
            .headers
            .iter()
            .map(|header| (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into_owned()))
            .collect();
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = length.filter(|length| *length <= MAX_BODY_BYTES).map(|length| vec![0; length]);
        if let Some(body) = &mut body {
            self.0.read_exact(body)?;
        }
        let (method, path) = (parsed.method.unwrap_or_default(), parsed.path.unwrap_or_default());
        Ok(Incoming { method: method.into(), path: path.into(), headers, body })
    }

    pub fn send_json(
        &mut self,
        status: u16,
        headers: &BTreeMap<String, String>,
        body: &Value,
    ) -> io::Result<()> {
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let body = body.to_string();
        let content = format!("content-type: application/json\r\ncontent-length: {}\r\n", body.len());
        self.send(format!("HTTP/1.1 {status} Scripted\r\n{headers}{content}\r\n{body}").as_bytes())
    }

    pub fn send_stream(
        &mut self,
        chunks: impl IntoIterator<Item: AsRef<[u8]>>,
        ending: Ending,
    ) -> io::Result<()> {
        self.send(
            b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
        )?;
        for chunk in chunks.into_iter().filter(|chunk| !chunk.as_ref().is_empty()) {
            let chunk = chunk.as_ref();
            self.send(&[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())?;
        }
        match ending {
            Ending::Clean => self.send(b"0\r\n\r\n"),
            Ending::Cut => self.0.get_ref().shutdown(Shutdown::Both),
            Ending::Hang => self.wait_for_close(),
        }
    }

    pub fn wait_for_close(&mut self) -> io::Result<()> {
        io::copy(&mut self.0, &mut io::sink()).map(drop)
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }
}
