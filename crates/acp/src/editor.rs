//! The way out to the editor: one JSON-RPC message a line.

use std::io;

use rutter_core::SessionId;
use rutter_protocol::{ClientError, Code, RpcError};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

/// Beyond these, a slow editor holds its sessions back, and the Host drops their deltas.
const OUTBOX_FRAMES: usize = 64;
const RESOURCE_NOT_FOUND: Code = Code(-32002);

pub type Outcome = Result<Value, ClientError>;

#[derive(Clone)]
pub struct Editor(mpsc::Sender<Value>);

impl Editor {
    /// The future writes, and ends once every clone is gone.
    pub fn on_stdout() -> (Self, impl Future<Output = io::Result<()>>) {
        let (outbox, mut frames) = mpsc::channel::<Value>(OUTBOX_FRAMES);
        let writing = async move {
            let (mut stdout, mut batch) = (tokio::io::stdout(), Vec::new());
            while frames.recv_many(&mut batch, OUTBOX_FRAMES).await > 0 {
                let lines: String = batch.drain(..).map(|frame| format!("{frame}\n")).collect();
                stdout.write_all(lines.as_bytes()).await?;
                stdout.flush().await?;
            }
            Ok(())
        };
        (Self(outbox), writing)
    }

    pub async fn respond(&self, id: &Value, outcome: Outcome) {
        self.send(match outcome {
            Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": for_editor(error)}),
        })
        .await;
    }

    pub async fn update(&self, session: &SessionId, updates: impl IntoIterator<Item = Value>) {
        for update in updates {
            self.notify("session/update", json!({"sessionId": session, "update": update})).await;
        }
    }

    pub async fn request(&self, id: &str, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await;
    }

    pub async fn notify(&self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params})).await;
    }

    async fn send(&self, frame: Value) {
        // It fails only once stdout has, and that ends the process.
        self.0.send(frame).await.ok();
    }
}

pub fn refusal(code: Code, message: impl std::fmt::Display) -> ClientError {
    code.because(message).into()
}

fn for_editor(error: ClientError) -> RpcError {
    let ClientError::Refused(refused) = error else { return Code::INTERNAL.because(error) };
    match refused.code {
        Code::NOT_FOUND => RESOURCE_NOT_FOUND.because(refused),
        Code::NO_MODEL => Code::NO_MODEL.because(format_args!(
            "{refused}. An editor may not see your shell's variables, so `rutter setup` in a terminal is surest"
        )),
        _ => refused,
    }
}
