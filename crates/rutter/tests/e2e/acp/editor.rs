//! An editor in miniature.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};

use crate::world::{PATIENCE, World, parse};

pub struct Editor {
    agent: Child,
    lines: Receiver<String>,
    /// What has been read and not yet claimed.
    frames: Vec<Value>,
    requests: u64,
}

impl Editor {
    pub fn start(world: &World, flags: &[&str]) -> Self {
        let mut command = world.command(&[&["acp"], flags].concat());
        let mut agent =
            command.current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(agent.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut editor = Self { agent, lines, frames: Vec::new(), requests: 0 };
        let hello = editor.call("initialize", json!({"protocolVersion": 1}));
        assert_eq!(hello["result"]["protocolVersion"], 1);
        editor
    }

    pub fn write(&mut self, line: impl std::fmt::Display) {
        self.agent.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        self.write(json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}));
        self.requests
    }

    /// Claims the first frame that fits, and reads on until there is one.
    #[track_caller]
    pub fn expect(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.frames.iter().position(&fits) {
                return self.frames.remove(index);
            }
            let line = self.lines.recv_timeout(PATIENCE);
            self.frames.push(parse(&line.unwrap_or_else(|why| panic!("{why}: {}", json!(self.frames)))));
        }
    }

    #[track_caller]
    pub fn response(&mut self, request: u64) -> Value {
        self.expect(|frame| frame["id"] == request)
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let request = self.send(method, params);
        self.response(request)
    }

    #[track_caller]
    pub fn open(&mut self, world: &World, servers: Value) -> String {
        let opened = self.call("session/new", json!({"cwd": world.workspace, "mcpServers": servers}));
        opened["result"]["sessionId"].as_str().unwrap_or_else(|| panic!("{opened}")).to_owned()
    }

    #[track_caller]
    pub fn load(&mut self, world: &World, session: &str) -> Value {
        self.call("session/load", json!({"sessionId": session, "cwd": world.workspace, "mcpServers": []}))
    }

    pub fn prompt(&mut self, session: &str, text: &str) -> u64 {
        self.send("session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}))
    }

    pub fn cancel(&mut self, session: &str) {
        self.write(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}}));
    }

    #[track_caller]
    pub fn stops(&mut self, prompt: u64, reason: &str) {
        let response = self.response(prompt);
        assert_eq!(response["result"]["stopReason"], reason, "{response}");
    }

    #[track_caller]
    pub fn turn(&mut self, session: &str, text: &str) {
        let prompt = self.prompt(session, text);
        self.stops(prompt, "end_turn");
    }

    #[track_caller]
    pub fn asked(&mut self) -> Value {
        self.expect(|frame| frame["method"] == "session/request_permission")
    }

    pub fn choose(&mut self, asked: &Value, option: &str) {
        let outcome = json!({"outcome": "selected", "optionId": option});
        self.write(json!({"jsonrpc": "2.0", "id": asked["id"], "result": {"outcome": outcome}}));
    }

    #[track_caller]
    pub fn await_update(&mut self, kind: &str, holding: &str) -> Value {
        let fits = |update: &Value| update["sessionUpdate"] == kind && update.to_string().contains(holding);
        self.expect(|frame| fits(&frame["params"]["update"]))["params"]["update"].take()
    }

    /// They may come in several chunks.
    #[track_caller]
    pub fn await_words(&mut self, words: &str) {
        let mut said = String::new();
        while !said.contains(words) {
            said += self.await_update("agent_message_chunk", "")["content"]["text"].as_str().unwrap();
        }
    }

    /// Claims the updates of this kind that have been read.
    pub fn updates(&mut self, kind: &str) -> Vec<Value> {
        let frames = self.frames.extract_if(.., |frame| frame["params"]["update"]["sessionUpdate"] == kind);
        frames.map(|mut frame| frame["params"]["update"].take()).collect()
    }

    pub fn text(&mut self, kind: &str) -> String {
        self.updates(kind).iter().filter_map(|chunk| chunk["content"]["text"].as_str()).collect()
    }

    /// Closes the agent's stdin, which must end it.
    #[track_caller]
    pub fn quit(mut self) {
        drop(self.agent.stdin.take());
        crate::world::until("the agent's end", || self.agent.try_wait().unwrap().is_some());
        assert!(self.agent.wait().unwrap().success());
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        self.agent.kill().ok();
        self.agent.wait().ok();
    }
}
