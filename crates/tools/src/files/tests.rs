mod bounded;
mod changing;
mod guessing;
mod reading;
mod searching;

use std::sync::Arc;

use rutter_core::{CallStatus, MAX_RESULT_BYTES, Output};
use serde_json::{Value, json};

use crate::testing::Bench;
use crate::{FileId, Reach, Tool, file_tools, probe_file};

const CHINESE: &str = "// 这个函数读取配置文件，并且返回其中的所有内容。\n";
const JAPANESE: &str = "// この表示はソフトウェアの設定を読み込みます \\ 終わり\n";
const FRENCH: &str = "Le café est déjà prêt, à côté de la fenêtre.\n";

fn named(name: &str) -> Arc<dyn Tool> {
    file_tools().into_iter().find(|tool| tool.spec().name == name).unwrap()
}

async fn call(bench: &Bench, tool: &str, arguments: Value) -> Output {
    let output = bench.call(&*named(tool), arguments).await;
    assert!(output.text.len() <= MAX_RESULT_BYTES && !output.text.trim().is_empty());
    output
}

async fn read(bench: &Bench, path: &str) -> Output {
    call(bench, "Read", json!({"path": path})).await
}

async fn write(bench: &Bench, path: &str, content: &str) -> Output {
    call(bench, "Write", json!({"path": path, "content": content})).await
}

async fn edit(bench: &Bench, path: &str, old: &str, new: &str) -> Output {
    call(bench, "Edit", json!({"path": path, "old_string": old, "new_string": new})).await
}

#[track_caller]
fn ok(output: Output) -> String {
    assert_eq!(output.status, CallStatus::Ok, "{}", output.text);
    output.text
}

#[track_caller]
fn refused(output: Output, cause: &str) {
    assert!(output.status == CallStatus::Error && output.text.contains(cause), "{}", output.text);
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
}

fn fifo(bench: &Bench, name: &str) {
    assert!(std::process::Command::new("mkfifo").arg(bench.path(name)).status().unwrap().success());
}

#[test]
fn the_specs_are_small_and_in_order() {
    let specs: Vec<_> = file_tools().iter().map(|tool| tool.spec().clone()).collect();
    assert!(specs.iter().map(|spec| spec.name.as_str()).eq(["Read", "Write", "Edit", "Glob", "Grep"]));
    let json = serde_json::to_string(&specs).unwrap();
    assert!(json.len() < 3_000, "{json}");
}

#[tokio::test]
async fn nulls_are_absent_and_other_bad_arguments_are_named() {
    let bench = Bench::new();
    bench.put("f", "a");
    let nulls = json!({"path": "f", "old_string": "a", "new_string": "b", "replace_all": null});
    ok(call(&bench, "Edit", nulls).await);
    refused(call(&bench, "Read", json!({"path": "f", "lines": 3})).await, "unknown field `lines`");
    refused(call(&bench, "Read", json!({"path": "f", "limit": "9".repeat(99_000)})).await, "limit");
    refused(call(&bench, "Write", json!({"path": "f", "content": null})).await, "missing field `content`");
    refused(read(&bench, "a\0b").await, "no NUL");
}

#[tokio::test]
async fn arguments_are_taken_as_they_are_plainly_meant() {
    let bench = Bench::new();
    bench.put("f", "a\nb\n");
    for (offset, limit) in [(json!("2"), json!(0)), (json!(2.0), json!("1.0"))] {
        let arguments = json!({"path": "f", "offset": offset, "limit": limit, "description": "Look"});
        assert_eq!(ok(call(&bench, "Read", arguments).await), "2\tb");
    }
    assert_eq!(ok(call(&bench, "Grep", json!({"pattern": "a", "files_only": "true"})).await).trim(), "f");
    refused(call(&bench, "Read", json!({"path": 7})).await, "path must be a string");
    for limit in [json!(-1), json!(1.5), json!("all")] {
        refused(
            call(&bench, "Read", json!({"path": "f", "limit": limit})).await,
            "limit must be a whole number",
        );
    }
}

#[tokio::test]
async fn crlf_is_named_and_text_may_start_like_an_image() {
    let bench = Bench::new();
    bench.put("f", "GIF89a is a format\r\n");
    assert!(ok(read(&bench, "f").await).starts_with("1\tGIF89a is a format\n[It has CRLF"));
    assert!(ok(write(&bench, "f", "a\n").await).contains("CRLF line endings were kept"));
}

#[test]
fn what_a_crash_left_staged_is_removed() {
    let bench = Bench::new();
    let path = bench.put("f", "a");
    let staged = super::replace::staging_path(&path);
    std::fs::write(&staged, "b").unwrap();
    crate::remove_staged(path.to_str().unwrap()).unwrap();
    assert!(path.exists() && !staged.exists());
}

#[test]
fn every_spelling_of_a_file_has_one_identity() {
    let bench = Bench::new();
    let reach =
        |path: &str| named("Read").bind(json!({"path": path}), &bench.context).map(|call| call.reach());
    std::os::unix::fs::symlink("new", bench.path("link")).unwrap();
    let expected = Reach::ReadsFile(FileId::Path(bench.path("new/f")));
    for _ in ["before it exists", "after"] {
        for path in ["new/f", "./link/f", "gone/../link//f", "~/../work/new/f"] {
            assert_eq!(reach(path).unwrap(), expected, "{path}");
        }
        bench.put("new/f", "");
    }
    std::fs::hard_link(bench.path("new/f"), bench.path("twin")).unwrap();
    assert_eq!(reach("twin").unwrap(), reach("link/f").unwrap());
    std::os::unix::fs::symlink("gone/../loop", bench.path("loop")).unwrap();
    assert!(reach("loop").is_err());
}

#[tokio::test]
async fn what_is_no_text_file_gets_a_quick_refusal() {
    let bench = Bench::new();
    fifo(&bench, "pipe");
    bench.put("program", b"\x7fELF\0\0");
    for (path, cause) in [("pipe", "a FIFO"), (".", "a folder"), ("program", "binary")] {
        refused(read(&bench, path).await, cause);
        refused(write(&bench, path, "x").await, cause);
        refused(edit(&bench, path, "E", "x").await, cause);
    }
    refused(read(&bench, "/dev/zero").await, "a device");
    assert!(probe_file(bench.path("pipe").to_str().unwrap()).is_err());
    assert_eq!(probe_file(bench.path("gone/f").to_str().unwrap()).unwrap(), None);
}
