use super::*;

fn project() -> Bench {
    let bench = Bench::new();
    bench.put(".gitignore", "out/\n*.log\n");
    for name in ["z.rs", "src/a.rs", "src/deep/b.rs", "src/[id].ts", ".hidden/c.rs", "out/d.rs", "src/e.log"]
    {
        bench.put(name, "before\nPin\nafter\n");
    }
    bench
}

#[tokio::test]
async fn glob_lists_in_order_with_or_without_git() {
    let bench = project();
    let absolute = format!("{}/src/*.rs", bench.context.workspace.display());
    for _ in ["without git", "with git"] {
        for (pattern, path, expected) in [
            ("*.rs", None, ".hidden/c.rs src/a.rs src/deep/b.rs z.rs"),
            ("./*", None, ".gitignore z.rs"),
            ("src/*.{rs,log}", None, "src/a.rs"),
            ("**/*.rs", Some("src"), "src/a.rs src/deep/b.rs"),
            ("src/**/*.rs", Some("src"), "src/a.rs src/deep/b.rs"),
            ("src/[id].ts", None, "src/[id].ts"),
            ("*", Some("out"), "out/d.rs"),
            (&absolute, None, "src/a.rs"),
        ] {
            let found = ok(call(&bench, "Glob", json!({"pattern": pattern, "path": path})).await);
            assert_eq!(found.replace('\n', " "), expected, "{pattern}");
        }
        bench.put(".git/inside.rs", "");
        bench.put("../.gitignore", "*\n");
    }
    assert!(ok(call(&bench, "Glob", json!({"pattern": "none/*"})).await).starts_with("No files"));
    refused(call(&bench, "Glob", json!({"pattern": "*", "path": "none"})).await, "no such");
    refused(call(&bench, "Glob", json!({"pattern": "{a"})).await, "invalid arguments");
}

#[tokio::test]
async fn grep_takes_its_options() {
    let bench = project();
    bench.put("binary", "Pin\0");
    for (arguments, expected) in [
        (json!({"pattern": "P.n", "glob": "!src/**"}), ".hidden/c.rs:2:Pin\nz.rs:2:Pin"),
        (json!({"pattern": "pin"}), "No matches."),
        (json!({"pattern": "pin", "ignore_case": true, "glob": "*.ts", "files_only": true}), "src/[id].ts"),
        (json!({"pattern": "Pin", "path": "z.rs", "context": 1}), "z.rs-1-before\nz.rs:2:Pin\nz.rs-3-after"),
    ] {
        assert_eq!(ok(call(&bench, "Grep", arguments).await), expected);
    }
    refused(call(&bench, "Grep", json!({"pattern": "f("})).await, "backslash");

    bench.put("wide", format!("{0}mark{0}", "汉".repeat(50_000)));
    let found = ok(call(&bench, "Grep", json!({"pattern": "mark"})).await);
    assert!(found.contains("汉mark汉") && found.len() < 500);
}

#[tokio::test]
async fn too_many_findings_give_the_first_and_say_so() {
    let bench = Bench::new();
    let name = |number: usize| format!("{}/{number:0>200}", number / 50);
    for number in 0..400 {
        bench.put(&name(number), "pin\n");
    }
    for (tool, pattern, suffix, note) in
        [("Glob", "*", "", " of 400."), ("Grep", "pin", ":1:pin", "There are more")]
    {
        let found = ok(call(&bench, tool, json!({"pattern": pattern})).await);
        let (lines, last) = found.rsplit_once('\n').unwrap();
        assert!(last.contains(note) && lines.len() > 30_000);
        assert!(lines.lines().enumerate().all(|(number, line)| line == name(number) + suffix));
    }
    bench.context.cancel.cancel();
    refused(call(&bench, "Grep", json!({"pattern": "pin"})).await, "cancelled");
}

#[tokio::test]
async fn no_fifo_or_link_loop_stops_a_search() {
    let bench = project();
    fifo(&bench, "pipe");
    fifo(&bench, "src/deep/.gitignore");
    std::os::unix::fs::symlink(".", bench.path("again")).unwrap();
    let found = ok(call(&bench, "Grep", json!({"pattern": "Pin", "files_only": true})).await);
    assert_eq!(
        found,
        ".hidden/c.rs\nsrc/[id].ts\nsrc/a.rs\nz.rs\n[Files or folders that are hidden or could not be read: 1.]"
    );
    refused(call(&bench, "Grep", json!({"pattern": "Pin", "path": "pipe"})).await, "a FIFO");
    refused(call(&bench, "Glob", json!({"pattern": "src/deep/*"})).await, "a FIFO");
}
