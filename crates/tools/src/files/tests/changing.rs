use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use encoding_rs::{GBK, SHIFT_JIS, UTF_8, WINDOWS_1252};
use rutter_core::{Digest, Probe, Recovery};

use super::*;
use crate::files::replace::staging_path;
use crate::{Dispatched, probe_file};

async fn edited(before: &[u8], old: &str, new: &str) -> Vec<u8> {
    let bench = Bench::new();
    bench.put("f", before);
    ok(edit(&bench, "f", old, new).await);
    bench.get("f")
}

#[tokio::test]
async fn an_edit_changes_no_other_byte_and_new_lines_follow_their_neighbours() {
    for (before, old, new, after) in [
        ("p\r\nq\r\nr\r\n", "p\nq\n", "p\nx\ny\n", "p\r\nx\r\ny\r\nr\r\n"),
        ("p\r\nq\nr\r\n", "q", "q\nx", "p\r\nq\nx\nr\r\n"),
        ("p\nq\r\nr\n", "q\n", "q\nx\n", "p\nq\r\nx\r\nr\n"),
        ("p\r\nq\nr\r\ns\n", "p\nq\nr\ns", "P\nq\nr\nS", "P\r\nq\nr\r\nS\n"),
        ("p\r\nq", "q", "q\nr", "p\r\nq\r\nr"),
        ("p\r\nq\r\n", "\nq", "", "p\r\n"),
        ("p\r\nq\r\n", "p\r\nq", "x\r\ny", "x\r\ny\r\n"),
        ("\u{feff}p\n\tq", "p", "$0 \\1", "\u{feff}$0 \\1\n\tq"),
    ] {
        assert_eq!(String::from_utf8(edited(before.as_bytes(), old, new).await).unwrap(), after);
    }
}

#[tokio::test]
async fn an_edit_is_written_in_the_files_encoding() {
    for (encoding, text, old, new) in [
        (GBK, CHINESE, "配置文件", "设置"),
        // The second byte of 表 and of ソ is a backslash, which is no match.
        (SHIFT_JIS, JAPANESE, "\\", "円"),
        (WINDOWS_1252, FRENCH, "déjà", "bientôt"),
    ] {
        let after = edited(&encoding.encode(text).0, old, new).await;
        assert_eq!(after, *encoding.encode(&text.replace(old, new)).0);
    }
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_eq!(edited(&utf16("😀 a\r\nb", unit), "a\n", "汉\n\n").await, utf16("😀 汉\r\n\r\nb", unit));
    }
}

#[tokio::test]
async fn stray_bytes_survive_an_edit() {
    assert_eq!(edited(b"\xc3\xa9 \xff one\n", "one", "two").await, b"\xc3\xa9 \xff two\n");
    assert_eq!(edited(b"\xef\xbb\xbf\xe4one\xe4", "one", "é").await, b"\xef\xbb\xbf\xe4\xc3\xa9\xe4");
    assert_eq!(edited(b"\xef\xbb\xbfa\xffb", "a\u{fffd}b", "a\u{fffd}c").await, b"\xef\xbb\xbfa\xffc");

    let bench = Bench::new();
    bench.put("f", b"\xef\xbb\xbfa\xffb");
    refused(edit(&bench, "f", "a\u{fffd}b", "x\u{fffd}y").await, "not valid UTF-8");
}

#[tokio::test]
async fn random_edits_equal_a_plain_replacement() {
    let (bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(7));
    let mut words = |count| -> String {
        let count = random.usize(1..count);
        (0..count).map(|_| random.choice(["a", "b", "\n", "文", " "]).unwrap()).collect()
    };
    for round in 0..120 {
        let (old, new) = (words(4), words(6));
        let text = format!("{CHINESE}{}{old}{}", words(60), words(60));
        let save = |text: &str| {
            let text = if round % 2 == 0 { text.replace('\n', "\r\n") } else { text.into() };
            match round % 3 {
                0 => utf16(&text, u16::to_le_bytes),
                1 => GBK.encode(&text).0.into(),
                _ => UTF_8.encode(&text).0.into(),
            }
        };
        bench.put("f", save(&text));
        call(&bench, "Edit", json!({"path": "f", "old_string": old, "new_string": new, "replace_all": true}))
            .await;
        assert_eq!(bench.get("f"), save(&text.replace(&old, &new)), "{old:?} to {new:?} in {text:?}");
    }
}

#[tokio::test]
async fn text_that_the_encoding_cannot_hold_is_refused() {
    let bench = Bench::new();
    bench.put("fr", WINDOWS_1252.encode(FRENCH).0);
    bench.put("ja", SHIFT_JIS.encode(JAPANESE).0);
    refused(edit(&bench, "fr", "déjà", "汉").await, "windows-1252, cannot hold '汉'");
    refused(edit(&bench, "ja", "表示", "¥").await, "cannot hold '¥'");
    assert!(bench.session.dispatches.lock().is_empty());
}

#[tokio::test]
async fn an_edit_shows_what_it_did_or_why_it_did_nothing() {
    let bench = Bench::new();
    bench.put("f", "fn one() {\n\treturn 1;\n}\nfn two() {\n\treturn 22;\n}\n");
    let miss = edit(&bench, "f", "fn two() {\n    return 22;", "").await;
    refused(miss.clone(), "is:\n4\tfn two() {\n5\t\treturn 22;\nIt differs only in whitespace");
    refused(miss, r#""fn two() {\n\treturn 22;""#);
    refused(edit(&bench, "f", "return 23;", "").await, "5\t\treturn 22;");
    refused(edit(&bench, "f", "quite unlike", "").await, "Nothing in the file is close");
    refused(edit(&bench, "f", "return", "").await, "on lines 2, 5.");
    refused(edit(&bench, "f", "", "x").await, "empty");
    refused(edit(&bench, "g", "a", "b").await, "no such file");
    assert_eq!(ok(edit(&bench, "f", "22", "2").await), "Edited f:\n4\tfn two() {\n5\t\treturn 2;\n6\t}");

    bench.put("f", "aaa");
    refused(edit(&bench, "f", "aa", "b").await, "several places");
    bench.put("f", format!("{0}here{0}", "x".repeat(100_000)));
    let report = ok(edit(&bench, "f", "here", &"there\n".repeat(9_000)).await);
    assert!(report.contains("xthere") && report.len() < 2_000, "{report}");
}

#[tokio::test]
async fn links_modes_owners_and_attributes_survive() {
    let bench = Bench::new();
    let script = bench.put("script", "one");
    // Only root can give a file away. For anyone else the owner to keep is their own.
    let _ = std::os::unix::fs::chown(&script, Some(1234), Some(1234));
    fs::set_permissions(&script, Permissions::from_mode(0o750)).unwrap();
    let tagged = rustix::fs::setxattr(&script, "user.tag", b"v", rustix::fs::XattrFlags::empty()).is_ok();
    let before = fs::metadata(&script).unwrap();
    symlink("script", bench.path("soft")).unwrap();
    ok(edit(&bench, "soft", "one", "two").await);
    let after = fs::metadata(&script).unwrap();
    assert_eq!((after.mode(), after.uid(), after.gid()), (before.mode(), before.uid(), before.gid()));
    assert_ne!(after.ino(), before.ino());
    assert_eq!(rustix::fs::getxattr(&script, "user.tag", &mut [0u8; 8]).is_ok(), tagged);
    assert!(bench.path("soft").is_symlink());

    fs::hard_link(&script, bench.path("hard")).unwrap();
    for (old, new) in [("two", "a longer text"), ("a longer text", "3")] {
        ok(edit(&bench, "hard", old, new).await);
        assert_eq!(bench.get("script"), new.as_bytes());
    }
}

#[tokio::test]
async fn a_read_only_file_is_refused_but_a_read_only_folder_is_not() {
    let bench = Bench::new();
    fs::set_permissions(bench.put("f", "one"), Permissions::from_mode(0o444)).unwrap();
    refused(edit(&bench, "f", "one", "two").await, "read-only");

    bench.put("closed/f", "one");
    fs::set_permissions(bench.path("closed"), Permissions::from_mode(0o555)).unwrap();
    ok(edit(&bench, "closed/f", "one", "two").await);
    fs::set_permissions(bench.path("closed"), Permissions::from_mode(0o755)).unwrap();
    assert_eq!(bench.get("closed/f"), b"two");
}

#[tokio::test]
async fn a_change_is_recoverable_and_yields_to_a_save_after_prepare() {
    let bench = Bench::new();
    let (context, arguments) = (&bench.context, json!({"path": "f", "old_string": "a", "new_string": "b"}));
    let mut call = named("Edit").bind(arguments, context).unwrap();
    let path = bench.put("f", "a").to_str().unwrap().to_owned();
    let recovery = call.prepare(context).await.unwrap();
    let before = probe_file(&path).unwrap();
    assert_eq!(recovery, Recovery::Probe(Probe { path, before, after: Digest::of(b"b"), known: false }));
    assert_eq!(bench.session.blobs.lock()[&before.unwrap()], b"a");

    bench.put("f", "saved");
    let error =
        call.run(context, Dispatched::commit(context, recovery, None).await.unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("left alone"));
    assert_eq!(bench.get("f"), b"saved");
}

#[tokio::test]
async fn the_next_write_clears_what_a_crash_left() {
    let bench = Bench::new();
    fs::write(staging_path(&bench.put("f", "one")), "half of a long").unwrap();
    ok(edit(&bench, "f", "one", "two").await);
    assert_eq!((bench.get("f"), fs::read_dir(bench.path("")).unwrap().count()), (b"two".into(), 1));
}

#[tokio::test]
async fn write_creates_folders_and_follows_a_dangling_link() {
    let bench = Bench::new();
    symlink("new/deep/file", bench.path("link")).unwrap();
    assert_eq!(ok(write(&bench, "link", "a\r\nb\n").await), "Created link (2 lines).");
    assert_eq!(bench.get("new/deep/file"), b"a\r\nb\n");
    let mode = |path| fs::metadata(path).unwrap().mode();
    assert_eq!(mode(bench.path("link")), mode(bench.put("plain", "")));
    ok(write(&bench, "~/note", "home").await);
    assert_eq!(bench.get("../home/note"), b"home");
    refused(write(&bench, "other/", "").await, "names a folder");
}

#[tokio::test]
async fn write_replaces_only_what_was_wholly_seen() {
    let bench = Bench::new();
    let page =
        async |offset| ok(call(&bench, "Read", json!({"path": "f", "offset": offset, "limit": 1})).await);
    bench.put("f", "a\nb\nc\n");
    refused(write(&bench, "f", "x").await, "have not read");
    page(1).await;
    page(3).await;
    refused(write(&bench, "f", "x").await, "from offset 2");
    ok(edit(&bench, "f", "a", "A").await);
    refused(write(&bench, "f", "x").await, "has changed");
    for offset in [1, 2, 3, 1] {
        page(offset).await;
    }
    ok(edit(&bench, "f", "b", "B").await);
    ok(write(&bench, "f", "x").await);
    ok(write(&bench, "f", "y").await);

    bench.put("f", format!("a\n{}\n", "x".repeat(20_000)));
    ok(read(&bench, "f").await);
    refused(write(&bench, "f", "x").await, "from offset 2");
    bench.put("f", "");
    ok(write(&bench, "f", "x").await);
}

#[tokio::test]
async fn write_keeps_the_encoding_the_bom_and_the_line_endings() {
    let bench = Bench::new();
    for (before, content, after) in [
        (utf16("a\r\n", u16::to_le_bytes), "汉\nb\n", utf16("汉\r\nb\r\n", u16::to_le_bytes)),
        (GBK.encode(CHINESE).0.into(), "中文\n", b"\xd6\xd0\xce\xc4\n".to_vec()),
        ("\u{feff}a\n".into(), "\u{feff}b\n", "\u{feff}b\n".into()),
        ("a\r\nb\n".into(), "a\nx\nb\ny\n", "a\r\nx\r\nb\ny\n".into()),
    ] {
        bench.put("f", before);
        ok(read(&bench, "f").await);
        ok(write(&bench, "f", content).await);
        assert_eq!(bench.get("f"), after);
    }
}
