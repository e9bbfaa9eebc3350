use std::fs;

use tempfile::{TempDir, tempdir};

use super::*;

fn capture() -> (Capture, TempDir) {
    let root = tempdir().unwrap();
    (Capture::new(root.path().join("session/c1.log")), root)
}

fn spooled(printed: Printed) -> String {
    fs::read_to_string(printed.spool.unwrap().unwrap()).unwrap()
}

#[test]
fn the_text_is_the_same_however_the_bytes_are_cut() {
    let bytes =
        "\x1b[1;31mé a汉\x1b[0m\r\n\x1b]0;title\x07 1%\r 50%\r100%\n\x1b]stray\nend\0\x08\u{202e}".as_bytes();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (mut capture, root) = capture();
        let mut left = bytes;
        while !left.is_empty() {
            let count = random.usize(1..=left.len().min(6));
            capture.push(Stream::Stdout, left.split_off(..count).unwrap());
        }
        assert_eq!(capture.conclude(false, &drop).head, "é a汉\n100%\n\nend");
        assert!(!root.path().join("session").exists());
    }
}

#[test]
fn one_stream_does_not_split_the_characters_of_the_other() {
    let (mut capture, _root) = capture();
    capture.push(Stream::Stdout, b"\xe6\xb1");
    capture.push(Stream::Stderr, b"oops \xff ");
    capture.push(Stream::Stdout, b"\x89\xe6");
    assert_eq!(capture.conclude(false, &drop).head, "oops \u{fffd} 汉\u{fffd}");
}

#[test]
fn what_a_result_leaves_out_is_counted_and_in_the_file() {
    for lines in [4000, 400_000] {
        let (mut capture, _root) = capture();
        let text: String = (0..lines).map(|number| format!("line {number}\n")).collect();
        text.as_bytes().chunks(65_536).for_each(|chunk| capture.push(Stream::Stdout, chunk));
        let printed = capture.conclude(false, &drop);
        let (left_out, tail) = printed.rest.as_ref().unwrap();
        assert!(text.starts_with(&format!("{}\n", printed.head)) && text.ends_with(&format!("\n{tail}")));
        assert_eq!(printed.head.len() + *left_out as usize + tail.len(), text.len());
        assert!(spooled(printed) == text);
    }
}

#[test]
fn a_full_file_keeps_its_start_and_its_recent_output() {
    let (mut capture, _root) = capture();
    let chunk = "y".repeat(59_999) + "\n";
    capture.push(Stream::Stdout, b"first\n");
    for round in 0..450 {
        capture.push(Stream::Stdout, chunk.as_bytes());
        if round % 10 == 0 {
            capture.flush(&|live| assert!(live.len() <= LIVE_BYTES));
        }
        assert!(capture.recent.text.len() <= 2 * RECENT_BYTES);
    }
    capture.push(Stream::Stdout, b"last\n");
    let file = spooled(capture.conclude(true, &drop));
    assert!(file.len() as u64 <= spool::MAX_BYTES);
    let (start, end) = file.split_once(" bytes were not kept]\n").unwrap();
    let (start, left_out) = start.rsplit_once("\n[").unwrap();
    assert!(start.starts_with("first\n") && end.ends_with("last\n") && end.len() >= RECENT_BYTES);
    assert_eq!(start.len() + left_out.parse::<usize>().unwrap() + end.len(), 450 * 60_000 + 11);
}

#[test]
fn a_file_that_cannot_be_written_costs_no_result() {
    let (mut capture, root) = capture();
    fs::write(root.path().join("session"), "in the way").unwrap();
    capture.push(Stream::Stdout, "汉".repeat(20_000).as_bytes());
    let printed = capture.conclude(false, &drop);
    assert_eq!((printed.head, printed.rest.unwrap().1), ("汉".repeat(3333), "汉".repeat(6500)));
    assert!(printed.spool.unwrap().is_err());
}
