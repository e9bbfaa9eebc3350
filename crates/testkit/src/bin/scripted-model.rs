//! Serves a script from a JSON file, for shell checks and demos.

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

use rutter_testkit::{Failure, Reply, ScriptedModel, Step};
use serde::Deserialize;

const USAGE: &str = r#"usage: scripted-model SCRIPT.json

Prints a base URL for any of the four protocols, and serves it until killed. Rejections go to stderr.
A script looks like this, and each of its three fields is optional:

{
  "key": "what-a-request-must-carry",
  "steps": [
    {"fail": {"status": 429, "message": "Slow down.", "headers": {"retry-after": "1"}}},
    {"reply": {"reasoning": "Look first.", "calls": [{"name": "Bash", "arguments": {"command": "ls"}}]}},
    "hang"
  ],
  "otherwise": {"reply": {"text": "Done.", "pace_ms": 20}}
}"#;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Script {
    key: Option<String>,
    steps: Vec<Entry>,
    otherwise: Option<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Reply(Reply),
    Fail(Failure),
    Hang,
}

impl From<Entry> for Step {
    fn from(entry: Entry) -> Self {
        match entry {
            Entry::Reply(reply) => Self::Reply(reply),
            Entry::Fail(failure) => Self::Fail(failure),
            Entry::Hang => Self::Hang,
        }
    }
}

fn start(path: &str) -> Result<ScriptedModel, Box<dyn Error>> {
    let script: Script = serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?;
    let model = ScriptedModel::start(script.key.as_deref())?;
    model.script(script.steps.into_iter().map(Step::from));
    if let Some(entry) = script.otherwise {
        model.otherwise(entry);
    }
    Ok(model)
}

fn main() -> ExitCode {
    let Some(path) =
        env::args_os().nth(1).and_then(|path| path.into_string().ok()).filter(|path| !path.starts_with('-'))
    else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let model = match start(&path) {
        Ok(model) => model,
        Err(error) => {
            eprintln!("cannot serve {path}: {error}\n\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    println!("{}", model.base_url());
    loop {
        thread::sleep(Duration::from_millis(50));
        for rejection in model.take_rejections() {
            eprintln!("rejected {rejection}");
        }
    }
}
