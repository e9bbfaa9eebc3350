//! What the Host and a guest say to each other.

use std::fmt::Debug;

use bytes::BytesMut;
use rutter_sandbox::{Frames, News, Request, Tunnels, frame};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::Decoder;

use crate::pieces;

/// The bytes on the pipe, read as each end would. Nothing is started or connected.
pub fn frames(input: &[u8]) {
    checked::<Request>(input);
    let (tunnels, mut open) = (Tunnels::new(1, |_, _| {}), Vec::new());
    open.push(tunnels.open(None));
    for news in checked::<News>(input) {
        if let News::Tunnel(id, packet) = news {
            open.extend(tunnels.receive(id, packet).map(|(tunnel, _)| tunnel));
        }
    }
}

fn checked<M: Debug + Serialize + DeserializeOwned>(input: &[u8]) -> Vec<M> {
    let encode = |messages: &[M]| -> Vec<u8> {
        messages.iter().flat_map(|message| frame(message).expect("a message fits a frame")).collect()
    };
    let messages = decode(&[input]);
    let written = encode(&messages);
    assert_eq!(encode(&decode(&pieces(input))), written, "the pieces made a difference");
    assert_eq!(encode(&decode(&[&written])), written, "{messages:?} changed on the way");
    messages
}

/// The messages before the first error.
fn decode<M: DeserializeOwned>(pieces: &[&[u8]]) -> Vec<M> {
    let (mut frames, mut bytes, mut messages) = (Frames::default(), BytesMut::new(), Vec::new());
    for piece in pieces {
        bytes.extend_from_slice(piece);
        loop {
            match frames.decode(&mut bytes) {
                Ok(Some(message)) => messages.push(message),
                Ok(None) => break,
                Err(_) => return messages,
            }
        }
    }
    messages
}
