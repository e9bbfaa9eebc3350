//! Scripts over the real dispatcher and the real tools.

use std::collections::BTreeMap;

use rutter_testkit::{Call, Reply, Request, Step, steps};
use serde_json::{Value, json};

use crate::world::{World, assert_holds, bash, batch, parse, read};

fn cell(code: &str) -> Call {
    Call::new("exec", json!({"code": code}))
}

fn result_of(world: &World, code: &str) -> String {
    world.turn(&[], steps![cell(code), "ok"]);
    world.last_request().results()[0].to_owned()
}

#[test]
fn a_script_gets_whole_data_and_the_log_gets_little() {
    let world = World::new();
    let long = format!("needle {}\r\n", "x".repeat(100_000));
    world.write("big.txt", format!("\u{feff}{long}{}", "line\n".repeat(5_000)));
    let code = r#"
        const text = await tools.Read({path: "big.txt"});
        const [hit] = await tools.Grep({pattern: "needle"});
        const ran = await tools.Bash({command: "seq 100000; printf 'a\\0b' >&2; exit 3"});
        await tools.Write({path: "big.txt", content: text.replace("needle", "thread")});
        return {
            text: text.length, part: await tools.Read({path: "big.txt", offset: 2, limit: 2}),
            hit: [hit.path, hit.line, hit.text.length], hits: (await tools.Grep({pattern: "line"})).length,
            paths: await tools.Glob({pattern: "*.txt"}), none: await tools.Glob({pattern: "*.rs"}),
            ran: {...ran, stdout: ran.stdout.split("\n").length},
        };"#;
    let session = world.turn(&[], steps![cell(code), "ok"]);
    let expected = json!({
        "text": long.len() + 25_000, "part": "line\nline\n", "hit": ["big.txt", 1, long.len() - 2], "hits": 5_000,
        "paths": ["big.txt"], "none": [], "ran": {"exit_code": 3, "stdout": 100_001, "stderr": "a\0b"},
    });
    assert_eq!(parse(world.last_request().results()[0]), expected);
    assert!(world.events(&session, "function_response").iter().all(|event| event.to_string().len() < 3_000));
}

#[test]
fn more_data_than_a_script_is_given_is_a_failure_and_never_a_cut() {
    let world = World::new();
    world.write("huge", ("y".repeat(999) + "\n").repeat(9_000));
    let code = r#"
        const calls = [tools.Read({path: "huge"}), tools.Grep({pattern: "y"}), tools.Bash({command: "cat huge"})];
        return (await Promise.allSettled(calls)).map(call => call.reason.message.includes("8 MiB"));"#;
    assert_eq!(result_of(&world, code), "[true,true,true]");
}

#[test]
fn a_failure_says_what_had_changed_and_calls_drain() {
    let world = World::new();
    let code = "tools.Bash({command: 'sleep 0.2; echo late > late'});\nawait tools.Read({path: 'missing'})";
    let result = result_of(&world, code);
    assert!(result.starts_with("Error: tool_failure: line 2: Read: missing"), "{result}");
    assert_holds(&result, &["not undone (1)", "echo late"]);
    assert_eq!(world.read("late").unwrap(), "late\n");
}

#[test]
fn in_a_large_batch_each_tool_fits_its_own_result() {
    let world = World::new();
    world.write("lines", "some words on a line\n".repeat(1_000));
    world.write("wide", "w".repeat(40_000));
    (0..1_000).for_each(|n| world.write(&format!("many/file-{n}"), ""));
    world.write("small", "small");
    let (glob, grep) = (json!({"pattern": "many/*"}), json!({"pattern": "words"}));
    let large =
        [read("lines"), read("wide"), Call::new("Glob", glob), Call::new("Grep", grep), bash("seq 5000")];
    world.turn(&[], steps![batch(large.into_iter().chain((0..95).map(|_| read("small")))), "ok"]);
    let request = world.last_request();
    let notes =
        ["Continue with offset=", "Lines are cut at", "of 1000. Narrow", "There are more", "Read the output"];
    for (result, note) in request.results().into_iter().zip(notes) {
        assert!(result.contains(note) && !result.contains("History"), "{result}");
    }
}

/// 100 packages, each with a manifest of about 900 bytes.
fn monorepo() -> World {
    let world = World::new();
    for n in 0..100 {
        let version = |library: usize| if library == 0 && n % 9 == 0 { "^3.2.0" } else { "^4.17.21" };
        let libraries = |from: usize, to| -> BTreeMap<_, _> {
            (from..to).map(|library| (format!("library-{library}"), version(library))).collect()
        };
        let manifest = json!({
            "name": format!("@shop/package-{n}"), "version": "1.0.0", "license": "MIT", "main": "dist/index.js",
            "description": "One part of the shop, built and released with all the others.",
            "scripts": {"build": "tsc -p .", "test": "vitest run", "lint": "eslint src"},
            "dependencies": libraries(0, 12), "devDependencies": libraries(12, 20),
        });
        world.write(&format!("packages/p{n:02}/package.json"), format!("{manifest:#}\n"));
    }
    world
}

/// Prints the figures of docs/code-mode.md.
#[test]
fn an_audit_of_a_hundred_packages_costs_less_with_exec() {
    let pattern = "packages/*/package.json";
    let script = format!(
        r#"const paths = await tools.Glob({{pattern: "{pattern}"}});
        const manifests = await Promise.all(paths.map(async path => JSON.parse(await tools.Read({{path}}))));
        return manifests.filter(it => it.dependencies["library-0"].startsWith("^3.")).map(it => it.name).join();"#
    );
    let with = steps![cell(&script), Step::computed(|request: &Request| Reply::text(request.results()[0]))];

    let reads = |request: &Request| batch(request.results()[0].lines().map(read));
    let answer = |request: &Request| {
        let plain =
            |page: &str| page.lines().map(|line| line.split_once('\t').unwrap().1).collect::<String>();
        let manifests: Vec<Value> = request.results()[1..].iter().map(|page| parse(&plain(page))).collect();
        let old = manifests.iter().filter(|it| it["dependencies"]["library-0"] == "^3.2.0");
        Reply::text(old.map(|it| it["name"].as_str().unwrap()).collect::<Vec<_>>().join(","))
    };
    let without =
        steps![Call::new("Glob", json!({"pattern": pattern})), Step::computed(reads), Step::computed(answer)];

    let [with, without] =
        [("with exec", Vec::from(with)), ("without", Vec::from(without))].map(|(way, steps)| {
            let world = monorepo();
            let answer = world.begin(&[], steps).0.wait().exits(0).result()["text"].clone();
            let sizes: Vec<_> = world.model.requests().iter().map(|request| request.body.len()).collect();
            let total: usize = sizes.iter().sum();
            println!("{way}: {} steps, {total} request bytes {sizes:?}", sizes.len());
            (answer, sizes.len(), total)
        });
    assert_eq!(with.0, without.0);
    assert_eq!(with.0.as_str().unwrap().split(',').count(), 12);
    assert_eq!((with.1, without.1), (2, 3));
    assert!(with.2 * 5 < without.2);
}
