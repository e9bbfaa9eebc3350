use std::fs;
use std::path::Path;

use serde_json::{Map, json};

use crate::import::Log;
use crate::{Blobs, TARGETS, block_on};

#[test]
fn every_target_holds_on_its_seeds() {
    for (name, target) in TARGETS {
        for seed in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name)).unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            target(&fs::read(path).unwrap());
        }
    }
}

/// Otherwise a change of format would leave the fuzzer with nothing to start from.
#[test]
fn the_seed_logs_are_accepted_whole() {
    for seed in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds/log")).unwrap() {
        let mut log = Log::default();
        for line in fs::read_to_string(seed.unwrap().path()).unwrap().lines() {
            assert!(log.offer_line(line.as_bytes()), "{line}");
        }
    }
}

#[test]
fn a_forged_checkpoint_cannot_multiply_the_context() {
    let mut log = Log::default();
    let seed = include_str!("../seeds/log/files").lines();
    for line in seed.take_while(|line| !line.contains(r#""type":"compacted""#)) {
        log.offer_line(line.as_bytes());
    }
    for (keep, accepted) in [(json!([0, 0]), false), (json!([0, 2]), false), (json!([0, 1]), true)] {
        let event = json!({ "at": 0, "type": "compacted", "keep": keep, "text": "In short.", "from": 2 });
        assert_eq!(log.offer_line(event.to_string().as_bytes()), accepted, "{keep}");
    }
}

#[test]
fn a_forged_record_cannot_load_a_blob_without_end() {
    let mut log = Log::default();
    let blob = block_on(log.blobs.put(b"null".to_vec())).unwrap();
    for (fields, accepted) in [(17, false), (16, true)] {
        let spilled: Map<_, _> = (0..fields).map(|field| (field.to_string(), json!(blob))).collect();
        let record = json!({ "at": 0, "seq": 1, "spilled": spilled, "type": "session_created", "v": 1 });
        assert_eq!(log.offer(record.to_string().into()), accepted, "{fields}");
    }
}
