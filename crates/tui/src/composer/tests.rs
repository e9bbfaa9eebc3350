use std::fs;
use std::os::unix::fs::PermissionsExt;

use crossterm::event::KeyCode::{self, Backspace, Char, Down, Enter, Esc, Left, Right, Tab, Up};
use insta::assert_snapshot;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use tempfile::TempDir;
use unicode_segmentation::UnicodeSegmentation;

use super::*;

fn open(home: &TempDir) -> Composer {
    let commands = [
        ("model", "[name]", "Choose a model"),
        ("mode", "", "Choose a mode"),
        ("rename", "<title>", "Rename it"),
    ];
    let commands = commands.map(|(name, arguments, summary)| CommandSpec {
        name: name.into(),
        arguments: arguments.into(),
        summary: summary.into(),
    });
    Composer::new(home.path().join("history"), commands.into())
}

fn fresh() -> (Composer, TempDir) {
    let home = TempDir::new().unwrap();
    (open(&home), home)
}

/// `^x` is Ctrl-X, `§x` is Alt-X, and arrows and `⏎⇥⌫⎋` are those keys.
fn keys(script: &str) -> Vec<KeyEvent> {
    let named = [
        ('⏎', Enter),
        ('⇥', Tab),
        ('⌫', Backspace),
        ('⎋', Esc),
        ('↑', Up),
        ('↓', Down),
        ('←', Left),
        ('→', Right),
    ];
    let (mut keys, mut modifiers) = (Vec::new(), NONE);
    for character in script.chars() {
        let code: KeyCode =
            named.iter().find(|(name, _)| *name == character).map_or(Char(character), |key| key.1);
        match character {
            '^' => modifiers = CTRL,
            '§' => modifiers = ALT,
            _ => keys.push(KeyEvent::new(code, mem::replace(&mut modifiers, NONE))),
        }
    }
    keys
}

fn press(composer: &mut Composer, script: &str) -> Outcome {
    keys(script).into_iter().map(|key| composer.key(key)).reduce(|_, last| last).unwrap()
}

fn screen(view: &View) -> String {
    let lines = view.lines.iter().chain(&view.popup).map(|line| format!("{}\n", line.to_string().trim_end()));
    format!("{}cursor {:?}", lines.collect::<String>(), view.cursor)
}

#[test]
fn keys_edit_as_in_readline() {
    for (script, text) in [
        ("one two^aX^eY", "Xone twoY"),
        ("one a/b^w^w^y^y", "one a/bone a/b"),
        ("one a/b§⌫", "one a/"),
        ("one two§b§b§d§fX", " twoX"),
        ("ab^jcd←^u^u^k", "ab"),
        ("a汉^t", "汉a"),
        ("e\u{301}👨‍👩‍👧字←⌫^b^d", "字"),
        ("one two^_", "one"),
        ("one^u^_", "one"),
        ("a\\⏎b§⏎c", "a\nb\nc"),
        ("abcd^jx^j汉字↑↑!", "abcd!\nx\n汉字"),
    ] {
        let (mut composer, _home) = fresh();
        press(&mut composer, script);
        assert_eq!(composer.text(), text, "{script}");
    }
}

#[test]
fn keys_have_outcomes() {
    let command =
        |name: &str, arguments: &str| Outcome::Command { name: name.into(), arguments: arguments.into() };
    for (script, outcome) in [
        ("hi ⏎", Outcome::Submit("hi".into())),
        ("hi⇥", Outcome::Queue("hi".into())),
        ("/mode⏎", command("mode", "")),
        ("/mo⏎", command("model", "")),
        ("/re⏎a b⏎", command("rename", "a b")),
        ("/mode/x is odd⏎", Outcome::Submit("/mode/x is odd".into())),
        ("! ls⏎", Outcome::Shell("ls".into())),
        ("!rm a⇥", Outcome::Edited),
        ("^x^e", Outcome::OpenEditor),
        ("^g", Outcome::OpenEditor),
        ("/⎋", Outcome::Edited),
    ] {
        assert_eq!(press(&mut fresh().0, script), outcome, "{script}");
    }
    for script in ["/⎋⎋", "a^c", "^d", "^o", "§↑", " ⏎"] {
        assert_eq!(press(&mut fresh().0, script), Outcome::Unhandled, "{script}");
    }
}

#[test]
fn a_paste_is_clean_text_and_a_long_one_is_one_piece() {
    let (mut composer, _home) = fresh();
    let long = "!line\n".repeat(50);
    composer.paste(&long);
    composer.paste("a\r\nb\rc\x1b\u{d0000}");
    assert_eq!(screen(&composer.view(40, 9, "")), "› [Pasted 50 lines]a\n  b\n  c\ncursor (3, 2)");
    press(&mut composer, "↑↑^a^d");
    assert_eq!(composer.text(), "a\nb\nc");
    assert_eq!(press(&mut composer, "^_⏎"), Outcome::Submit(long + "a\nb\nc"));
    for key in keys("/m⇥a⏎^jb⏎⏎c") {
        assert_eq!(composer.key_in_burst(key), Outcome::Edited);
    }
    assert_eq!(composer.text(), "/m\ta\nb\n\nc");
}

#[test]
fn history_is_private_shared_and_survives_damage() {
    let (mut first, home) = fresh();
    let path = home.path().join("history");
    fs::write(&path, [&vec![0xff; 3 << 20][..], b"\n\"old\"\n\"torn"].concat()).unwrap();
    press(&mut first, "two^jlines⏎secret");
    first.clear();
    press(&mut open(&home), "other⏎");
    press(&mut first, "↑");
    assert_eq!(first.text(), "secret");
    let mut next = open(&home);
    for (script, text) in [
        ("draft↑", "other"),
        ("↑", "two\nlines"),
        ("↑↑", "old"),
        ("↓↓↓↓", "draft"),
        ("^rx⎋", "draft"),
        ("^rlin⏎", "two\nlines"),
    ] {
        press(&mut next, script);
        assert_eq!(next.text(), text, "{script}");
    }
    let metadata = fs::metadata(path).unwrap();
    assert_eq!((metadata.permissions().mode() & 0o777, metadata.len() >> 20), (0o600, 1));
}

#[test]
fn files_complete_and_images_are_found() {
    let (mut composer, home) = fresh();
    let root = home.path();
    fs::create_dir(root.join("art")).unwrap();
    for name in [".gitignore", "a.log", "b.JPG", "art/my 图.png"] {
        fs::write(root.join(name), "*.log").unwrap();
    }
    assert_eq!(list_files(root), ["b.JPG", "art/my 图.png", ".gitignore"]);
    press(&mut composer, "me@x");
    assert!(!composer.wants_files());
    press(&mut composer, " @My图");
    assert!(composer.wants_files());
    composer.set_files(list_files(root));
    press(&mut composer, "⏎");
    assert_eq!((composer.text().as_str(), composer.wants_files()), ("me@x @\"art/my 图.png\" ", false));
    for text in [
        &composer.text(),
        "it's 'R/art/my 图.png'",
        "R/art/my\\ 图.png ok",
        "R/art/my 图.png?",
        "file://R/art/my%20%E5%9B%BE.png",
    ] {
        let text = text.replace('R', root.to_str().unwrap());
        assert_eq!(image_paths(&text, root), [root.join("art/my 图.png")], "{text}");
    }
    assert_eq!(image_paths("看@b.JPG，and (@b.JPG).", root), [root.join("b.JPG")]);
    assert!(image_paths("b.JPG @a.log @gone.png @b.JPG.bak", root).is_empty());
}

#[test]
fn screens() {
    let (mut composer, _home) = fresh();
    let mut screens = vec![screen(&composer.view(30, 5, "Ask\x1b anything"))];
    composer.set_files(vec!["src/main.rs".into(), "docs/ma\x1bnual.md".into(), "x".into()]);
    for script in [
        "/↓",
        "^usee @ma",
        "^uwords wrap where a row ends, 汉字在任何地方都可以换行没有空格",
        "^j1^j2^j3^j4↑↑↑↑↑",
    ] {
        press(&mut composer, script);
        screens.push(screen(&composer.view(34, 4, "")));
    }
    let mut picker = Picker::new("Sessions", "enter to open");
    picker.set_items(vec![
        Item::new("Fix the tests that fail on Fridays", "2 h ago"),
        Item::new("汉字\n", "idle"),
    ]);
    screens.push(screen(&picker.view(34, 8)));
    picker.paste("zz");
    screens.push(screen(&picker.view(34, 8)));
    assert_snapshot!(screens.join("\n\n"));
}

#[test]
fn a_picker_chooses_by_the_index_given() {
    for (mut picker, chosen) in [(Picker::new("", ""), 1), (Picker::new("", "").without_filtering(), 0)] {
        picker.set_items(vec![Item::new("alpha", ""), Item::new("Beta", "")]);
        let outcomes: Vec<_> = keys("b←⏎^o⎋").into_iter().map(|key| picker.key(key)).collect();
        use PickerOutcome::*;
        assert_eq!(outcomes, [QueryChanged, Edited, Chosen(chosen), Unhandled, Cancelled]);
    }
}

#[test]
fn a_megabyte_line_and_many_files_still_edit() {
    let (mut composer, _home) = fresh();
    let text = "汉字 word ".repeat(90_000);
    composer.set_text(&text);
    composer.set_files((0..100_000).map(|n| format!("src/{n}.rs")).collect());
    press(&mut composer, "@99999⇥");
    assert_eq!(composer.view(80, 10, "").lines.len(), 10);
    assert!(composer.text() == text + "@src/99999.rs ");
}

#[test]
fn the_cursor_is_at_the_caret_whatever_is_typed_at_any_width() {
    let keys = keys("abc  /@汉字e\u{301}👨\u{200d}👩🇩🇪ｶﾞ\u{200b}←←→↑↓⌫^j^a^e^k^u^w^y^t^d^_§b§f§d^r⎋⎋");
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut composer, _home) = fresh();
        composer.set_files(vec!["a/汉字.rs".into()]);
        if seed % 30 == 0 {
            // Ends where a very long line is cut into blocks.
            composer.set_text(&"汉e\u{301} ".repeat(585));
        }
        for _ in 0..100 {
            match random.u8(..40) {
                0 => composer.paste(&"x\n".repeat(20)),
                1 => composer.paste("some\twords 👨‍👩‍👧 and more"),
                _ => _ = composer.key(*random.choice(&keys).unwrap()),
            }
            let (width, height) = (random.u16(..30), random.u16(..7));
            let view = composer.view(width, height, "");
            assert!(view.lines.len() + view.popup.len() <= height.into());
            for line in view.lines.iter().chain(&view.popup) {
                assert!(line.iter().map(|span| layout::width(&span.content)).sum::<usize>() <= width.into());
            }
            let (text, caret) = (composer.editor.text(), composer.editor.caret());
            let under = text.grapheme_indices(true).chain([(text.len(), " ")]).find(|(at, _)| *at == caret);
            let under = under.expect("the caret is between graphemes").1;
            if width < 8 || height == 0 || composer.search.is_some() {
                continue;
            }
            let expected = match under {
                "\n" | "\t" => " ",
                _ if composer.editor.label(under).is_some() => "[",
                _ if layout::width(under) == 0 => "·",
                _ => under,
            };
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, 1));
            buffer.set_line(0, 0, &view.lines[usize::from(view.cursor.1)], width);
            assert_eq!(buffer[(view.cursor.0, 0)].symbol(), expected, "seed {seed}: {text:?} at {caret}");
        }
    }
}
