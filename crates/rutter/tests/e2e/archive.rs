//! A session that leaves one machine and enters another.

use rutter_testkit::{Image, Reply, steps};

use crate::world::{Finished, World, assert_holds, bash, batch, edit, read};

/// A session in full mode with each kind of blob: an image, a file's old content and a long result.
fn exported() -> (World, String, String) {
    let world = World::new();
    world.write("picture.png", Image::png(40, 30).unwrap());
    world.write("notes", "before\n");
    let work = batch([edit("notes", "before", "after"), bash("seq 3000")]);
    let session = world.turn(&["--mode", "full", "--image", "picture.png"], steps![work, "Done: é ☃"]);
    let export = world.rutter(&["export", &session]).exits(0).stdout;
    (world, session, export)
}

fn import(world: &World, file: impl AsRef<[u8]>) -> Finished {
    world.write("session.jsonl", file);
    world.rutter(&["import", "session.jsonl"])
}

#[test]
fn an_import_brings_the_history_and_its_blobs_but_no_rights() {
    let ((origin, session, export), world) = (exported(), World::new());
    assert_eq!(import(&world, &export).exits(0).stdout.trim(), session);
    let log = world.log(&session);
    assert!(log.starts_with(&origin.log(&session)));
    let before = world.events(&session, "tool_dispatch")[0]["recovery"]["before"].clone();
    assert_eq!(world.rutter(&["blob", before.as_str().unwrap()]).exits(0).stdout, "before\n");
    assert_eq!(
        world.rutter(&["request", &session, "2"]).exits(0).stdout.as_bytes(),
        origin.last_request().body
    );

    import(&world, &export).fails(1, &[&session, "already"]);
    assert_eq!(world.log(&session), log);

    world.turn(&["--session", &session], steps!["Going on."]);
    let request = world.last_request();
    assert_eq!((request.images().len(), request.results()), (1, origin.last_request().results()));
    let turn = world.events(&session, "turn_started").pop().unwrap();
    assert_eq!(turn["mode"], "workspace");
    assert_eq!(turn["workspace"], world.workspace.to_str().unwrap());
    world.rutter(&["verify"]).exits(0);
}

#[test]
fn a_changed_or_incomplete_file_imports_nothing() {
    let (_origin, session, export) = exported();
    let lines: Vec<_> = export.split_inclusive('\n').collect();
    let world = World::new();
    // Blobs outlast a refused import, so the file that lacks them has to come first.
    let without_blobs: String = lines.iter().copied().filter(|line| !line.starts_with("{\"blob\"")).collect();
    let without = |index: usize| [&lines[..index], &lines[index + 1..]].concat().concat();
    for (file, code, cause) in [
        (without_blobs, 1, "blob"),
        (export.replace("Done:", "Undone:"), 1, "nothing was imported"),
        (without(1), 1, "nothing was imported"),
        (without(0), 2, "first line"),
        (without(lines.len() - 2), 2, "missing"),
        (without(lines.len() - 1), 2, "cut short"),
        (export[..export.len() - 20].to_owned(), 2, &format!("line {}", lines.len())),
        (String::new(), 2, "cut short"),
    ] {
        import(&world, file).fails(code, &[cause]);
        assert!(world.sessions().is_empty(), "{cause}");
    }
    import(&world, &export).exits(0);
    world.rutter(&["verify", &session]).exits(0);
}

#[test]
fn a_file_that_passed_through_windows_imports_the_same() {
    let (origin, session, export) = exported();
    let text = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"));
    for file in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        let world = World::new();
        import(&world, file).exits(0);
        assert!(world.log(&session).starts_with(&origin.log(&session)));
    }
}

#[test]
fn the_markdown_transcript_is_whole_and_output_cannot_leave_its_fence() {
    let world = World::new();
    world.write("tricky.md", "```\n# Not a heading\n```\n");
    let look = batch([bash("cat tricky.md"), bash("seq 500"), read("absent")]).reasoning("Look first.");
    let session = world.turn(&[], steps![look, Reply::text("All \u{1b}[31mseen.")]);
    let markdown = world.rutter(&["export", &session, "--markdown"]).exits(0).stdout;
    assert!(markdown.starts_with(&format!("# Session {session}\n")), "{markdown}");
    let fenced = "````\n```\n# Not a heading\n```\n````\n";
    assert_holds(
        &markdown,
        &["## You", "\ngo\n", "> Look first.", "cat tricky.md", fenced, "\n250\n", "seen."],
    );
    assert!(!markdown.contains('\u{1b}'));
}
