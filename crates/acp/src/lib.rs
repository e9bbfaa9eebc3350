//! The Agent Client Protocol, version 1, on stdio. It translates for the Host, and keeps no state of its own.

mod agent;
mod asking;
mod calls;
mod editor;
mod history;
mod link;
mod message;
mod requests;
mod session;
mod updates;

use std::io;

use futures_util::StreamExt;
use rutter_core::{Env, TurnOptions};
use rutter_protocol::{StateRoot, codec};
use tokio_util::codec::FramedRead;

use crate::agent::Agent;
use crate::editor::Editor;

pub struct Launch {
    pub root: StateRoot,
    pub env: Env,
    /// What a new session starts with.
    pub options: TurnOptions,
}

/// Serves until the editor closes stdin. Turns that are running then go on in the Host.
pub async fn serve(launch: Launch) -> io::Result<()> {
    let (editor, writing) = Editor::on_stdout();
    let reading = async {
        let mut agent = Agent::new(launch, editor);
        let mut lines = FramedRead::new(tokio::io::stdin(), codec());
        while let Some(line) = lines.next().await {
            let unreadable = |error| io::Error::other(format!("cannot read the editor's message: {error}"));
            agent.hear(&line.map_err(unreadable)?).await;
        }
        agent.finish().await;
        Ok(())
    };
    match tokio::try_join!(reading, writing) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}
