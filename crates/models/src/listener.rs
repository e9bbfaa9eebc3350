//! A server on loopback that answers tests' requests with given bytes.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// The number of each request's connection, and its head.
type Seen = Arc<Mutex<Vec<(usize, String)>>>;

pub struct Listener {
    pub address: SocketAddr,
    pub seen: Seen,
}

impl Listener {
    /// The last answer repeats. Connections stay open, so an answer that is incomplete hangs.
    pub async fn answering(answers: &[String]) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let listener = Self { address: socket.local_addr().unwrap(), seen: Seen::default() };
        let (seen, answers) = (listener.seen.clone(), answers.to_vec());
        tokio::spawn(async move {
            for number in 0.. {
                tokio::spawn(serve(number, socket.accept().await.unwrap().0, answers.clone(), seen.clone()));
            }
        });
        listener
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn heads(&self) -> Vec<String> {
        self.seen.lock().iter().map(|(_, head)| head.clone()).collect()
    }
}

/// `head` is the status, and any further header lines.
pub fn answer(head: &str, body: &str) -> String {
    format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

async fn serve(number: usize, socket: TcpStream, answers: Vec<String>, seen: Seen) -> Option<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            socket.read_line(&mut head).await.ok().filter(|&bytes| bytes > 0)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        socket.read_exact(&mut vec![0; length.unwrap_or(0)]).await.ok()?;
        let answer = answers.get(seen.lock().len()).or(answers.last())?;
        seen.lock().push((number, head));
        socket.write_all(answer.as_bytes()).await.ok()?;
    }
}
