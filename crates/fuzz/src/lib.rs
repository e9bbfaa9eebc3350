//! The fuzz targets. Each takes any bytes, does no I/O, and panics if an invariant is broken.
//!
//! `cargo test` runs each on `seeds/NAME/`, and `scripts/fuzz` under libFuzzer. See docs/fuzzing.md.

#![allow(clippy::expect_used, reason = "a panic is how a target reports")]

mod guest;
mod import;
mod mutate;
mod protocol;
mod provider;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

pub use mutate::{mutate, splice};
use rutter_core::{Digest, Event, Head};
use rutter_store::{Blobs, MemoryStore, Record};
use tokio::runtime::{Builder, Runtime};

pub type Target = fn(&[u8]);

pub const TARGETS: &[(&str, Target)] = &[
    ("stream", provider::stream),
    ("error", provider::error),
    ("protocol", protocol::frames),
    ("guest", guest::frames),
    ("export", import::export),
    ("log", import::log),
];

fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_time().build().expect("a runtime"));
    RUNTIME.block_on(work)
}

/// The bytes, cut at places that they decide themselves, so that a failure repeats.
fn pieces(mut bytes: &[u8]) -> Vec<&[u8]> {
    let [a, b, scale, ..] = Digest::of(bytes).0;
    let mut random = fastrand::Rng::with_seed(u16::from_le_bytes([a, b]).into());
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        pieces.extend(bytes.split_off(..random.usize(1..=2 << (scale % 8)).min(bytes.len())));
    }
    pieces
}

/// An event that is stored must be read back as it was.
fn assert_storable(event: &Event) {
    let (record, blobs) = Record::seal(event, Head::EMPTY).expect("an event can be stored");
    let read = block_on(async {
        let store = MemoryStore::default();
        store.put_all(blobs).await?;
        record.open(&store).await
    });
    assert_eq!(&read.expect("a stored event can be read"), event);
}
