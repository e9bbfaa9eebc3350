use encoding_rs::GBK;
use rutter_core::Env;

use super::*;

#[tokio::test]
async fn new_text_is_not_written_in_an_unsure_encoding() {
    let bench = Bench::new();
    bench.put("f", GBK.encode("// 中文\nold\n").0);
    ok(read(&bench, "f").await);
    refused(write(&bench, "f", "你好").await, "`encoding`");
    refused(edit(&bench, "f", "old", "你好").await, "`encoding`");
    ok(edit(&bench, "f", "old", "new").await);
    let named = json!({"path": "f", "old_string": "new", "new_string": "你好", "encoding": "gbk"});
    assert!(ok(call(&bench, "Edit", named).await).contains("GBK"));
    assert_eq!(bench.get("f"), *GBK.encode("// 中文\n你好\n").0);
}

#[tokio::test]
async fn enough_text_needs_no_name_and_outweighs_a_wrong_one() {
    let bench = Bench::new();
    bench.put("f", GBK.encode(CHINESE).0);
    let named = json!({"path": "f", "old_string": "//", "new_string": "你好", "encoding": "utf-8"});
    refused(call(&bench, "Edit", named).await, "it is GBK, not UTF-8");
    ok(edit(&bench, "f", "//", "你好").await);
    assert_eq!(bench.get("f"), *GBK.encode(&CHINESE.replace("//", "你好")).0);
}

#[tokio::test]
async fn the_locale_decides_for_little_text() {
    let mut bench = Bench::new();
    for (locale, bytes, text) in [
        ("C", &b"5\xa3\n"[..], "5£"),
        ("en_GB", b"5\xa3\n", "5£"),
        ("zh_CN.UTF-8", b"\xc4\xe3\xba\xc3\n", "你好"),
    ] {
        bench.context.env = Arc::new(Env::from_iter([("LANG", locale)]));
        bench.put("f", bytes);
        assert!(ok(read(&bench, "f").await).contains(text), "{locale}");
    }
}

#[tokio::test]
async fn a_stray_byte_leaves_a_file_utf8() {
    let bench = Bench::new();
    bench.put("f", [b"\xff", "déjà old".as_bytes()].concat());
    assert!(ok(call(&bench, "Grep", json!({"pattern": "déjà"})).await).contains("déjà old"));
    ok(edit(&bench, "f", "old", "ü").await);
    assert_eq!(bench.get("f"), [b"\xff", "déjà ü".as_bytes()].concat());
}
