//! The Python tool. `scripts/substrates/python` runs these.

use std::fs;
use std::process::Command;
use std::time::Instant;

use rutter_testkit::{Call, Step};
use serde_json::json;

use crate::graph::{SUPERVISOR, play, results, submit, task, wait};
use crate::world::{KEY, World, assert_holds, bash, batch, until};

const GONE: &str = "variables and imports were gone";

fn cell(code: &str) -> Call {
    Call::new("Python", json!({"code": code}))
}

fn hurried(code: &str) -> Call {
    Call::new("Python", json!({"code": code, "timeout_ms": 1000}))
}

fn script(steps: impl IntoIterator<Item: Into<Step>>) -> Vec<Step> {
    let search = Call::new("tool_search", json!({"query": "Python", "limit": 1}));
    [search.into()].into_iter().chain(steps.into_iter().map(Into::into)).chain(["ok".into()]).collect()
}

fn last_results<const N: usize>(world: &World) -> [String; N] {
    let request = world.last_request();
    let results = request.results();
    std::array::from_fn(|index| results[results.len() - N + index].to_owned())
}

/// Runs a turn that makes the calls one after another, and returns its session and their results.
#[track_caller]
fn turn<const N: usize>(world: &World, flags: &[&str], calls: [Call; N]) -> (String, [String; N]) {
    (world.turn(flags, script(calls)), last_results(world))
}

fn configure(world: &World, more: &str) {
    let config = fs::read_to_string(world.config_path()).unwrap();
    fs::write(world.config_path(), format!("{config}\n{more}\n")).unwrap();
}

#[test]
#[ignore = "needs Python and the sandbox"]
fn cells_share_variables_in_the_models_order_and_across_turns() {
    let world = World::new();
    world.write("json.py", "raise Exception('this is not the json that the driver needs')");
    let appends = (0..12).map(|n| cell(&format!("time.sleep({} / 200); seen.append({n})", 12 - n)));
    let first = [bash("true"), cell("import time; seen = []; print('ready'); 6 * 7")];
    let write = Call::new("Write", json!({"path": "helper.py", "content": "NAME = '世界'"}));
    let session = world.turn(&[], script([batch(first), batch([write].into_iter().chain(appends))]));
    assert_holds(world.last_request().results()[2], &["ready\n42\n[Started Python 3."]);

    let awaits = cell("import asyncio, helper\nawait asyncio.sleep(0, helper.NAME)");
    let restart = Call::new("Python", json!({"code": "'seen' in dir()", "restart": true}));
    let (_, [seen, name, fresh]) = turn(&world, &["--session", &session], [cell("seen"), awaits, restart]);
    assert_eq!([seen.as_str(), name.as_str()], ["[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]", "'世界'"]);
    assert!(fresh.starts_with("False") && !fresh.contains(GONE), "{fresh}");
    assert_holds(&turn(&world, &[], [cell("seen")]).1[0], &["NameError"]);
}

#[test]
#[ignore = "needs Python and the sandbox"]
fn whatever_a_cell_prints_or_raises_the_next_one_works() {
    let world = World::new();
    let calls = [
        cell("import os, subprocess, sys\ndef half(n):\n    return n / 0\nprint('before')\nhalf(1)"),
        cell("def"),
        cell(
            r#"os.write(1, b'{"ok": true, "images": []}\n\xff\n'); subprocess.run('cat; echo child', shell=True);"#,
        ),
        cell("print('first'); print('x' * 20_000_000); 'last'"),
        cell("input()"),
        cell("sys.exit(3)"),
        cell(
            "from multiprocessing import get_context\nwith get_context('fork').Pool(2) as pool: r = pool.map(abs, [-1])\nr",
        ),
        cell("if pid := os.fork(): os.waitpid(pid, 0)"),
        cell("sys.stdout.close(); half.__name__"),
    ];
    let (_, [raised, syntax, raw, flood, input, exit, pool, fork, closed]) = turn(&world, &[], calls);
    assert_holds(
        &raised,
        &["before\nTraceback", "\"<cell 1>\", line 3", "return n / 0", "ZeroDivisionError"],
    );
    assert_holds(&syntax, &["SyntaxError"]);
    assert!(!(raised + &syntax).contains("<rutter>"));
    assert_holds(&raw, &["\"ok\": true", "\u{fffd}\nchild"]);
    assert_holds(&flood, &["first", "bytes left out", "'last'"]);
    assert!(flood.len() < 31_000);
    assert_holds(&input, &["EOFError"]);
    assert_holds(&exit, &["SystemExit: 3"]);
    assert_eq!([pool, fork, closed], ["[1]", "(no output)", "'half'"]);
}

#[test]
#[ignore = "needs Python and the sandbox"]
fn a_timeout_or_a_cancel_keeps_the_variables_unless_the_cell_will_not_stop() {
    let world = World::new();
    let endless = cell("open('began', 'w').close()\nwhile True: pass");
    let steps = script([cell("x = 1"), hurried("import time; print('so far'); time.sleep(600)"), endless]);
    let (client, session) = world.begin(&[], steps.into_iter().take(4));
    until("the cell", || world.read("began").is_some());
    let [timed_out] = last_results(&world);
    assert_holds(&timed_out, &["Error: timed out after 1000 ms", "variables are kept", "so far"]);
    world.rutter(&["cancel", &session]).exits(0);
    client.wait();

    let deaf = hurried("import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)");
    let (_, [kept, killed, lost]) = turn(&world, &["--session", &session], [cell("x"), deaf, cell("x")]);
    assert_eq!(kept, "1");
    assert_holds(&killed, &["Error: timed out", "Python was killed"]);
    assert_holds(&lost, &["NameError", GONE]);
}

#[test]
#[ignore = "needs Python and the sandbox"]
fn the_model_is_told_of_each_loss() {
    let world = World::new();
    configure(&world, "[sandbox]\nmemory_mb = 200");
    let calls = [cell("import os; print('bye'); os._exit(7)"), cell("x = 1"), cell("b'x' * (1 << 30) and 0")];
    let (session, [crash, after, memory]) = turn(&world, &[], calls);
    assert_holds(&crash, &["Error: Python ended (exit code 7), and its variables are gone", "bye"]);
    assert_holds(&after, &[GONE, "exit code 7"]);
    assert_holds(&memory, &["memory limit of 200 MiB"]);

    let next = |mode, code| turn(&world, &["--session", &session, "--mode", mode], [cell(code)]).1.concat();
    next("workspace", "x = 1");
    assert_holds(&next("read-only", "open('made', 'w')"), &["Read-only file system", GONE, "stricter"]);
    assert_holds(&next("workspace", "open('made', 'w')"), &["set restart"]);
    world.rutter(&["host", "stop"]).exits(0);
    assert_holds(&next("workspace", "x = open('made', 'w').write('new')"), &[GONE]);
    assert_eq!(world.read("made").as_deref(), Some("new"));
    world.rutter(&["undo", &session]).exits(0);
    assert_eq!(world.read("made"), None);
    assert_holds(&next("workspace", "x"), &["NameError", GONE]);
}

#[test]
#[ignore = "needs Python and the sandbox"]
fn it_is_confined_and_answers_only_for_the_files_that_it_makes() {
    let world = World::new();
    let calls = [
        cell("import os; print(os.environ); open(os.path.expanduser('~/outside'), 'w')"),
        cell("open('.envrc', 'w').close()"),
    ];
    let (session, [outside, planted]) = turn(&world, &[], calls);
    assert!(outside.contains("Read-only file system") && !outside.contains(KEY), "{outside}");
    assert_holds(&planted, &[".envrc.untrusted"]);

    // Python is paused just after `run` returns, and `gc` waits for that.
    world.rutter(&["gc"]).exits(0);
    // The user's own file, made while Python is paused. It must be neither set aside nor open to the next cell.
    world.write(".mcp.json", "{}");
    let written = Instant::now();
    until("the file to be older than a file clock's error", || written.elapsed().as_millis() > 50);
    let (_, [guarded]) = turn(&world, &["--session", &session], [cell("open('.mcp.json', 'w')")]);
    assert_holds(&guarded, &["Read-only file system", GONE]);
    assert_eq!(world.read(".mcp.json").as_deref(), Some("{}"));
}

#[test]
#[ignore = "needs Python and the sandbox"]
fn the_workspaces_python_comes_first_and_none_is_an_error() {
    let mut world = World::new();
    let venv = world.workspace.join(".venv");
    assert!(
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&venv).status().unwrap().success()
    );
    let (_, [found]) = turn(&world, &[], [cell("import shutil; shutil.which('python')")]);
    assert_eq!(found.matches("/.venv/bin/python'").count(), 2, "{found}");

    fs::remove_dir_all(venv).unwrap();
    let only_a_shell = world.folder("bin");
    std::os::unix::fs::symlink("/bin/sh", only_a_shell.join("sh")).unwrap();
    world.env.insert("PATH", only_a_shell.into());
    assert_holds(
        &turn(&world, &[], [cell("1")]).1[0],
        &["Error: Python did not start", "There is no Python"],
    );
}

#[test]
#[ignore = "needs Python and the sandbox"]
fn a_script_takes_its_place_among_cells_and_gets_plain_text_or_an_error() {
    let world = World::new();
    let exec = |code: &str| Call::new("exec", json!({"code": code}));
    let append = |n| exec(&format!("await tools.Python({{code: 'seen.append({n})'}})"));
    let slow = cell("import time; time.sleep(0.5); seen = [1]");
    let steps = [batch([slow, append(2), cell("seen.append(3)"), append(4), cell("seen")])];
    world.turn(&[], script(steps));
    assert_eq!(last_results(&world), ["[1, 2, 3, 4]"]);

    let calls = [
        exec("return JSON.parse(await tools.Python({code: '[6 * 7]'}))[0]"),
        exec("try { await tools.Python({code: '1 / 0'}) } catch (error) { return 'threw ' + error }"),
        exec(r#"return tools.Python({code: "type('P', (), {'_repr_png_': lambda _: b'png'})()"})"#),
    ];
    let (_, [parsed, raised, image]) = turn(&world, &[], calls);
    assert_eq!(parsed, "42");
    assert_holds(&raised, &["threw", "ZeroDivisionError"]);
    assert_holds(&image, &["A script cannot show an image"]);
}

#[test]
#[ignore = "needs Python and the sandbox"]
fn each_task_has_its_own_python_with_its_own_access() {
    let world = World::new();
    let reader = json!({"id": "reader", "prompt": "job:reader", "access": "read"});
    let write = || script([cell("open('made', 'w').write('new')")]);
    let supervise = vec![submit(&[task("writer", &[]), reader]).into(), wait().into(), "ok".into()];
    play(&world, [(SUPERVISOR, supervise), ("writer", write()), ("reader", write())]);
    world.turn(&["--graph"], []);
    assert_holds(&results(&world, "writer")[1], &["3\n[Started Python"]);
    assert_holds(&results(&world, "reader")[1], &["Read-only file system"]);
    assert_eq!(world.read("made"), None);
}

#[test]
#[ignore = "needs a container engine, and an image with pandas"]
fn a_csv_is_analysed_and_plotted_in_a_container() {
    let mut world = World::new();
    for name in ["CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "XDG_RUNTIME_DIR"] {
        world.env.insert(name, std::env::var_os(name).unwrap());
    }
    configure(&world, "[python]\nimage = \"localhost/pandas\"");
    world.write("sales.csv", "region,units\nnorth,3\nsouth,5\nnorth,4\nwest,2\nsouth,6\n");
    let calls = [
        cell("import os; os.environ['FROM_IMAGE']"),
        cell("import pandas as pd\ntotals = pd.read_csv('sales.csv').groupby('region').sum()\ntotals"),
        cell("import matplotlib.pyplot as plt\ntotals.plot.bar(title='Units'); plt.savefig('plot.png')"),
        cell("for n in (1, 2):\n    plt.plot([0, n]); plt.show()"),
        cell("from PIL import Image\nImage.new('RGB', (4000, 1000), 'teal')"),
    ];
    let (_, [is_inside, table, plot, shown, _]) = turn(&world, &[], calls);
    assert!(is_inside.starts_with("'yes'"), "{is_inside}");
    assert_holds(&table, &["north       7", "south      11"]);
    assert_holds(&plot, &["[image 1]"]);
    assert!(shown.starts_with("[image 1]\n[image 2]"), "{shown}");
    let request = world.last_request();
    let sizes: Vec<_> = request.images().iter().map(|image| (image.width, image.height)).collect();
    assert_eq!((sizes.len(), sizes.last()), (4, Some(&(2000, 500))));
    assert!(fs::read(world.workspace.join("plot.png")).unwrap().starts_with(b"\x89PNG"));
}
