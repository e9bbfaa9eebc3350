//! A connection as text frames, whatever carries them.

use std::future::ready;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_util::codec::Framed;

pub trait Frames: Stream<Item = io::Result<String>> + Sink<String, Error = io::Error> + Unpin {}

impl<T: Stream<Item = io::Result<String>> + Sink<String, Error = io::Error> + Unpin> Frames for T {}

pub type AnyFrames = Box<dyn Frames + Send + Sync>;

pub(crate) fn line_frames(stream: UnixStream) -> impl Frames {
    let lines = Framed::new(stream, crate::codec());
    IoErrors(lines).map_err(io::Error::other)
}

pub fn web_frames<S: AsyncRead + AsyncWrite + Unpin>(socket: WebSocketStream<S>) -> impl Frames {
    let incoming = |message| match message {
        Ok(Message::Text(text)) => Some(Ok(text.as_str().to_owned())),
        Ok(Message::Binary(_)) => Some(Err(io::Error::other("a message must be text"))),
        Ok(_) => None,
        Err(error) => Some(Err(io::Error::other(error))),
    };
    IoErrors(socket)
        .with(|text: String| ready(io::Result::Ok(Message::text(text))))
        .filter_map(move |message| ready(incoming(message)))
}

/// `sink_map_err` would panic on a second error, as when a sink is closed after a send has failed.
struct IoErrors<S>(S);

impl<T, S: Sink<T, Error: std::error::Error + Send + Sync + 'static> + Unpin> Sink<T> for IoErrors<S> {
    type Error = io::Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.0.poll_ready_unpin(context).map_err(io::Error::other)
    }

    fn start_send(mut self: Pin<&mut Self>, item: T) -> io::Result<()> {
        self.0.start_send_unpin(item).map_err(io::Error::other)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.0.poll_flush_unpin(context).map_err(io::Error::other)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.0.poll_close_unpin(context).map_err(io::Error::other)
    }
}

impl<S: Stream + Unpin> Stream for IoErrors<S> {
    type Item = S::Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<S::Item>> {
        self.0.poll_next_unpin(context)
    }
}

pub fn web_limit(message_bytes: usize) -> WebSocketConfig {
    WebSocketConfig::default().max_message_size(Some(message_bytes)).max_frame_size(Some(message_bytes))
}

/// Sends small frames at once, and notices within two minutes that a quiet peer has vanished.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(15))?;
    Ok(sockopt::set_tcp_keepcnt(stream, 4)?)
}
