//! One script in QuickJS, on a thread of its own. Only text passes between it and its cell.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::mpsc;

use rquickjs::context::EvalOptions;
use rquickjs::promise::PromiseState;
use rquickjs::{Coerced, Ctx, Exception, Function, Object, Promise, Value};
use rutter_core::text::{clip, head};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::failure::{Failure, Limit};
use super::guard::{Guard, THREAD_STACK_BYTES};
use super::{MAX_ARGUMENT_BYTES, MAX_CALLS, MAX_CONSOLE_BYTES, MAX_VALUE_BYTES};

const MAX_ERROR_BYTES: usize = 2_000;
/// The script's name in a stack trace.
const FILE: &str = "cell";

/// Builds `tools` and `console`. No limit or right depends on it, so a script that upsets it only confuses itself.
const BRIDGE: &str = r#"(names, send, print) => {
    const { Error, Map, Promise, Set, String } = globalThis;
    const { stringify } = JSON, { fromEntries } = Object;
    const bound = (map, ...methods) => methods.map(method => map[method].bind(map));
    const [kindOf, setKind] = bound(new WeakMap(), "get", "set");
    const [addStray, dropStray, eachStray] = bound(new Map(), "set", "delete", "forEach");
    const waiting = { __proto__: null };

    const plain = (_, value) => {
        if (value instanceof Promise) throw new TypeError("a promise has no value yet; await it");
        if (value instanceof Map) return fromEntries(value);
        if (value instanceof Set) return [...value];
        return typeof value === "bigint" || value instanceof Error ? String(value) : value;
    };
    const render = value => (typeof value === "string" ? value : stringify(value, plain));
    const show = value => {
        try { return value instanceof Error ? String(value) : render(value) ?? String(value); }
        catch { return String(value); }
    };
    const fail = (error, kind, message) => (error.message = message, setKind(error, kind), error);

    const known = { __proto__: null };
    for (const name of names) {
        known[name] = (args = {}) => {
            const error = new Error("");
            return new Promise((resolve, reject) => {
                waiting[send(name, stringify(args, plain) ?? "null")] = { resolve, reject, error };
            });
        };
    }
    const list = names.join(", ");
    const unknown = name => async () => {
        throw fail(new Error(""), "unknown", `${name} cannot be called here. The tools are ${list}.`);
    };
    const isProbe = name => typeof name !== "string" || name === "then" || name === "toJSON";
    const get = (_, name) => known[name] ?? (isProbe(name) ? undefined : unknown(name));
    globalThis.tools = new Proxy(Object.freeze(known), { __proto__: null, get });
    const log = (...values) => print(values.map(show).join(" "));
    globalThis.console = { log, info: log, warn: log, error: log, debug: log };

    return {
        render,
        settle(id, ok, value) {
            const { resolve, reject, error } = waiting[id];
            delete waiting[id];
            ok ? resolve(value) : reject(fail(error, "tool", value));
        },
        explain: error => ({
            kind: kindOf(error) ?? "",
            message: kindOf(error) ? String(error.message) : show(error),
            stack: String(error?.stack),
        }),
        track: (promise, error, handled) => { handled ? dropStray(promise) : addStray(promise, error); },
        strays: () => eachStray(error => print(`[A failure was never awaited: ${show(error)}]`)),
    };
}"#;

pub(super) struct Request {
    pub id: usize,
    pub name: String,
    pub arguments: String,
}

pub(super) struct Answer {
    pub id: usize,
    /// JSON, or what to throw.
    pub value: Result<String, String>,
}

pub(super) enum Report {
    Call(Request),
    Printed(String),
    /// The script does nothing until it is given one answer.
    Waiting,
    Ended(Result<Option<String>, Failure>),
}

/// Dropping it stops the script. Nobody waits for the thread, which may be deep in one long native operation.
pub(super) struct Engine {
    pub reports: UnboundedReceiver<Report>,
    pub answers: mpsc::Sender<Answer>,
    _stop: DropGuard,
}

pub(super) fn start(code: String, tools: Vec<String>) -> io::Result<Engine> {
    let ((reporter, reports), (answers, answered)) = (unbounded_channel(), mpsc::channel());
    let stop = CancellationToken::new();
    let _stop = stop.clone().drop_guard();
    std::thread::Builder::new().name("exec".into()).stack_size(THREAD_STACK_BYTES).spawn(move || {
        let guard = Guard::new(stop);
        let host = Rc::new(Host {
            guard: guard.clone(),
            reporter,
            answered,
            calls: Cell::default(),
            argument_bytes: Cell::default(),
            printed_bytes: Cell::default(),
        });
        let ended = guard.context().map_err(broken).and_then(|context| {
            context.runtime().set_host_promise_rejection_tracker(Some(Box::new(track)));
            context.with(|ctx| host.run(&ctx, &code, tools))
        });
        host.report(Report::Ended(guard.exceeded().map_or(ended, |limit| Err(limit.into()))));
    })?;
    Ok(Engine { reports, answers, _stop })
}

/// What the script's thread knows of its cell.
struct Host {
    guard: Rc<Guard>,
    reporter: UnboundedSender<Report>,
    answered: mpsc::Receiver<Answer>,
    calls: Cell<usize>,
    argument_bytes: Cell<usize>,
    printed_bytes: Cell<usize>,
}

impl Host {
    fn report(&self, report: Report) {
        // A cell that no longer listens has stopped the script.
        self.reporter.send(report).ok();
    }

    fn run(self: &Rc<Self>, ctx: &Ctx, code: &str, tools: Vec<String>) -> Result<Option<String>, Failure> {
        let bridge = self.bridge(ctx, tools).map_err(broken)?;
        let script = compile(ctx, code)?;
        self.drive(ctx, &bridge, &script).unwrap_or_else(|error| match error {
            rquickjs::Error::Exception => Err(explain(&bridge, ctx.catch(), code).unwrap_or_else(broken)),
            other => Err(broken(other)),
        })
    }

    fn bridge<'js>(self: &Rc<Self>, ctx: &Ctx<'js>, tools: Vec<String>) -> rquickjs::Result<Object<'js>> {
        let (sender, printer) = (self.clone(), self.clone());
        let send = move |ctx: Ctx, name, arguments| {
            sender.send(name, arguments).ok_or_else(|| Exception::throw_internal(&ctx, "stopped"))
        };
        let print = move |line: rquickjs::String| line.to_string_lossy().map(|line| printer.print(&line));
        let (send, print) = (Function::new(ctx.clone(), send)?, Function::new(ctx.clone(), print)?);
        let bridge: Object = ctx.eval::<Function, _>(BRIDGE)?.call((tools, send, print))?;
        ctx.store_userdata(bridge.get::<_, Function>("track")?)?;
        Ok(bridge)
    }

    fn send(&self, name: String, arguments: String) -> Option<usize> {
        let id = self.calls.replace(self.calls.get() + 1);
        self.argument_bytes.update(|bytes| bytes + arguments.len());
        if id >= MAX_CALLS {
            self.guard.exceed(Limit::Calls);
        } else if self.argument_bytes.get() > MAX_ARGUMENT_BYTES {
            self.guard.exceed(Limit::Arguments);
        }
        if self.guard.is_over() {
            return None;
        }
        self.report(Report::Call(Request { id, name, arguments }));
        Some(id)
    }

    fn print(&self, line: &str) {
        let before = self.printed_bytes.replace(self.printed_bytes.get().saturating_add(line.len() + 1));
        let Some(room) = MAX_CONSOLE_BYTES.checked_sub(before) else { return };
        self.report(Report::Printed(head(line, room).into()));
        if line.len() >= room {
            self.report(Report::Printed(format!("[The console is cut at {} KiB.]", MAX_CONSOLE_BYTES >> 10)));
        }
    }

    /// Runs until the script has thrown, or has no call left to wait for. The outer error is what it threw.
    fn drive<'js>(
        &self,
        ctx: &Ctx<'js>,
        bridge: &Object<'js>,
        script: &Function<'js>,
    ) -> rquickjs::Result<Result<Option<String>, Failure>> {
        let promise: Promise = script.call(())?;
        let settle: Function = bridge.get("settle")?;
        for answers in 0.. {
            while !self.guard.is_over()
                && let Err(error) = ctx.drain_jobs()
            {
                self.print(&format!("[{error}]"));
                drop(error.into_value(ctx));
            }
            if self.guard.is_over() {
                return Ok(Err(Failure::Cancelled));
            }
            if promise.state() == PromiseState::Rejected || answers == self.calls.get() {
                break;
            }
            self.report(Report::Waiting);
            match self.answered.recv() {
                Ok(Answer { id, value: Ok(json) }) => settle.call((id, true, ctx.json_parse(json)?))?,
                Ok(Answer { id, value: Err(cause) }) => settle.call((id, false, cause))?,
                Err(_) => return Ok(Err(Failure::Cancelled)),
            }
        }
        let value = promise.result::<Value>().transpose()?;
        bridge.get::<_, Function>("strays")?.call::<_, ()>(())?;
        let Some(value) = value else {
            return Ok(Err(Failure::Execution("it awaits a promise that nothing can settle.".into())));
        };
        let text: Option<rquickjs::String> = bridge.get::<_, Function>("render")?.call((value,))?;
        Ok(match text.map(|text| text.to_string_lossy()).transpose()? {
            Some(text) if text.len() > MAX_VALUE_BYTES => Err(Limit::Value.into()),
            text => Ok(text),
        })
    }
}

fn track<'js>(ctx: Ctx<'js>, promise: Value<'js>, error: Value<'js>, handled: bool) {
    let track = ctx.userdata::<Function>().map(|track| track.clone());
    if track.is_some_and(|track| track.call::<_, ()>((promise, error, handled)).is_err()) {
        ctx.catch();
    }
}

/// The declaration is hoisted and thrown, so code that closes the function early never runs, and is found out.
fn compile<'js>(ctx: &Ctx<'js>, code: &str) -> Result<Function<'js>, Failure> {
    let declaration = format!("async function script() {{{code}\n}}");
    let mut options = EvalOptions::default();
    (options.strict, options.filename) = (false, Some(FILE.into()));
    ctx.eval_with_options::<(), _>(format!("throw script; {declaration}"), options).ok();
    let thrown = ctx.catch();
    let text = thrown.get::<Coerced<String>>().map_err(broken)?.0;
    if let Some(error) = thrown.as_exception() {
        return Err(Failure::Parse(located(&text, &error.stack().unwrap_or_default(), code)));
    }
    let script = thrown.into_function().filter(|_| text == declaration);
    script.ok_or_else(|| Failure::Parse("a } closes more than the code has opened.".into()))
}

fn explain<'js>(bridge: &Object<'js>, error: Value<'js>, code: &str) -> rquickjs::Result<Failure> {
    let parts: Object = bridge.get::<_, Function>("explain")?.call((error,))?;
    let part = |name| parts.get::<_, rquickjs::String>(name)?.to_string_lossy();
    let message = part("message")?;
    let cause = located(&message, &part("stack")?, code);
    Ok(match part("kind")?.as_str() {
        "tool" => Failure::Tool(cause),
        "unknown" => Failure::UnknownTool(cause),
        _ if message == "RangeError: Maximum call stack size exceeded" => Limit::Stack.into(),
        _ => Failure::Execution(cause),
    })
}

/// The message, after the script's innermost line in the stack trace.
fn located(message: &str, stack: &str, code: &str) -> String {
    let message = clip(message, MAX_ERROR_BYTES);
    let mark = format!("{FILE}:");
    match stack.split(&mark).skip(1).find_map(|place| place.split(':').next()?.parse::<usize>().ok()) {
        // The line after the last is the wrapper's.
        Some(line) => format!("line {}: {message}", line.min(code.lines().count().max(1))),
        None => message.into(),
    }
}

fn broken(error: rquickjs::Error) -> Failure {
    Failure::Execution(format!("the script could not go on: {error}"))
}
