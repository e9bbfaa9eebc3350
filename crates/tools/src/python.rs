//! The Python tool: a notebook whose variables last across calls and turns.

mod interpreter;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::{CallStatus, Output, Recovery, SessionId, Substrate, ToolSpec};
use rutter_sandbox::{Loss, Sandbox, Service};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use self::interpreter::{Replies, Reply};
use crate::bash::{bracketed, excerpt, output_room, time_limit};
use crate::tool::{Call, Context, Dispatched, Done, Reach, Tool, ToolError, parse_arguments, spec_of};
use crate::{Picture, fit_image, service};

const NAME: &str = "Python";
const MAX_CODE_BYTES: usize = 1 << 20;
const START_PATIENCE: Duration = Duration::from_mins(1);
/// A cell that has not ended after this many interrupts, each given this long, is killed.
const INTERRUPTS: usize = 3;
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(2);
const SHOW_EVERY: Duration = Duration::from_millis(100);

const DESCRIPTION: &str = "Run Python in the workspace, as a notebook cell, to compute, analyse data (CSV, pandas) or \
    plot charts. Variables last across calls and turns. You get what it prints and the value of its last \
    expression; display(x) shows more. Matplotlib figures and PIL images come back as images. Top-level await works; \
    stdin, % and ! do not. It is paused between turns, so run servers with Bash.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    code: String,
    /// Default 120000, at most 3600000. Then the cell is interrupted
    timeout_ms: Option<u64>,
    /// First start a new Python, with no variables
    restart: Option<bool>,
}

pub fn python_tool(sandbox: Arc<Sandbox>, session: &SessionId) -> Arc<dyn Tool> {
    let notebook = Arc::new(Notebook { sandbox, queue: format!("{NAME} of {session}") });
    Arc::new(Python { spec: spec_of::<Arguments>(NAME, DESCRIPTION), notebook })
}

struct Python {
    spec: ToolSpec,
    notebook: Arc<Notebook>,
}

struct Notebook {
    sandbox: Arc<Sandbox>,
    queue: String,
}

impl Tool for Python {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn bind(&self, arguments: Value, _: &Context) -> Result<Box<dyn Call>, ToolError> {
        let Arguments { code, timeout_ms, restart } = parse_arguments(arguments)?;
        if code.len() > MAX_CODE_BYTES {
            return Err(ToolError::Failed(
                "the code is longer than 1 MiB; write it to a file and run that".into(),
            ));
        }
        let (notebook, limit) = (self.notebook.clone(), time_limit(timeout_ms));
        Ok(Box::new(Cell { notebook, code, limit, restart: restart == Some(true) }))
    }
}

struct Cell {
    notebook: Arc<Notebook>,
    code: String,
    limit: Duration,
    restart: bool,
}

struct Ran {
    /// `None`: this Python is of no more use.
    reply: Option<Reply>,
    /// Why it was interrupted, if it was.
    cut_short: Option<String>,
}

#[async_trait]
impl Call for Cell {
    fn reach(&self) -> Reach {
        Reach::Server { name: self.notebook.queue.clone(), limit: 1 }
    }

    async fn prepare(&mut self, _: &Context) -> Result<Recovery, ToolError> {
        Ok(Recovery::Unknown)
    }

    async fn run(self: Box<Self>, context: &Context, _: Dispatched) -> Result<Done, ToolError> {
        let (python, mut notes) = self.hold(context).await?;
        python.capture(&context.call, output_room(context.room));
        let show = |text| context.session.show(&context.call, text);
        let Ran { reply, cut_short } = tokio::select! {
            ran = self.attend(&python, context) => ran,
            never = show_live(&python, &show) => match never {},
        };

        let loss = python.loss();
        if reply.is_none() {
            python.stop().await;
        }
        let ok = reply.as_ref().is_some_and(|reply| reply.ok);
        notes.extend(python.notes(!ok).await);
        if !ok && python.has_less_access {
            notes.push("The session has gained access since Python started. To use it, set restart.".into());
        }
        let printed = excerpt(&python.printed(&show));
        let mut output = match (&reply, cut_short) {
            (Some(_), None) if ok => Output::ok(printed),
            // A script would take the traceback for the value.
            (Some(_), None) if context.is_nested() => Output::error(printed),
            (Some(_), None) => Output { status: CallStatus::Unsuccessful, ..Output::ok(printed) },
            (reply, cut_short) => {
                let cause = failure(reply.is_some(), cut_short, loss);
                Output::error(format!("{cause}. Output so far:\n{printed}"))
            }
        };
        let mut images = reply.map(|reply| reply.images).unwrap_or_default();
        if context.is_nested() && !std::mem::take(&mut images).is_empty() {
            notes.push("A script cannot show an image. To see it, call Python directly.".into());
        }
        for (number, bytes) in (1..).zip(images) {
            match fit(bytes).await {
                Ok(picture) => output.images.push(picture.keep(context).await?),
                Err(cause) => notes.push(format!("Image {number} is left out: {cause}")),
            }
        }
        output.text += &bracketed(&notes);
        Ok(output.into())
    }
}

impl Cell {
    /// A Python that is ready for a cell, with words for the model if it is a new one.
    async fn hold(&self, context: &Context) -> Result<(Service, Vec<String>), ToolError> {
        let (sandbox, image) = (&self.notebook.sandbox, context.policy.rules().python_image.as_deref());
        let policy = match image {
            Some(_) => Arc::new(context.policy.on(Substrate::Container, image)),
            None => context.policy.clone(),
        };
        // A session that must run in a microVM has no use for the image.
        let has_image = image.and(policy.image()).is_some();
        let command = interpreter::command(&context.workspace, policy.environment(&context.env), has_image);
        let (mut python, mut loss) = service::hold(sandbox, context, &policy, NAME, command.clone()).await?;
        if self.restart && !python.is_new {
            python.stop().await;
            (python, loss) = service::hold(sandbox, context, &policy, NAME, command).await?;
        }
        if !python.is_new {
            return Ok((python, Vec::new()));
        }

        let mut replies = Replies::new(&python);
        let greeted = context.cancel.run_until_cancelled(timeout(START_PATIENCE, replies.greeting())).await;
        let Some(Ok(Some(greeting))) = greeted else {
            python.stop().await;
            if context.cancel.is_cancelled() {
                return Err(ToolError::Failed("cancelled; the code did not run".into()));
            }
            return Err(ToolError::Failed(format!(
                "Python did not start, so the code did not run. The user can install Python 3.9 or later, or set \
                 `image` under [python] in config.toml. Its output:\n{}{}",
                excerpt(&python.printed(&drop)),
                bracketed(&python.notes(true).await)
            )));
        };
        let gone = loss.filter(|_| !self.restart).map(|loss| {
            format!(
                " The earlier one's variables and imports were gone before this call: {loss}. Files remain."
            )
        });
        // A script parses what the cell printed.
        if gone.is_none() && context.is_nested() {
            return Ok((python, Vec::new()));
        }
        Ok((python, vec![format!("Started {greeting}.{}", gone.unwrap_or_default())]))
    }

    async fn attend(&self, python: &Service, context: &Context) -> Ran {
        python.write(format!("{}\n", Value::from(self.code.as_str())));
        let mut replies = Replies::new(python);
        let mut reply = pin!(replies.reply());
        let cut_short =
            Some(match context.cancel.run_until_cancelled(timeout(self.limit, &mut reply)).await {
                Some(Ok(reply)) => return Ran { reply, cut_short: None },
                Some(Err(_)) => format!("timed out after {} ms", self.limit.as_millis()),
                None => "cancelled".into(),
            });
        for _ in 0..INTERRUPTS {
            python.interrupt();
            if let Ok(reply) = timeout(INTERRUPT_PATIENCE, &mut reply).await {
                return Ran { reply, cut_short };
            }
        }
        Ran { reply: None, cut_short }
    }
}

async fn show_live(python: &Service, show: &(dyn Fn(String) + Sync)) -> Infallible {
    loop {
        let pause = python.flush(show).unwrap_or(SHOW_EVERY);
        sleep(pause).await;
    }
}

fn failure(has_survived: bool, cut_short: Option<String>, loss: Option<Loss>) -> String {
    match (cut_short, loss) {
        (Some(why), _) if has_survived => {
            format!("{why}; the cell was interrupted, and the variables are kept")
        }
        (Some(why), None) => {
            format!("{why}; the cell ignored interrupts, so Python was killed and its variables are gone")
        }
        (_, Some(Loss::Exited(exit))) => format!("Python ended ({exit}), and its variables are gone"),
        (_, loss) => format!(
            "outcome unknown. Python is gone with its variables, as {}. The cell may have done none, some or all of \
             its work. Check before you repeat it",
            loss.map_or("its answer made no sense".into(), |loss| loss.to_string())
        ),
    }
}

async fn fit(bytes: Vec<u8>) -> Result<Picture, String> {
    let fitted = tokio::task::spawn_blocking(|| fit_image(bytes)).await;
    fitted.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}
