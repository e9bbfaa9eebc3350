//! Runs the target that `FUZZ_TARGET` names under libFuzzer. The targets are in crates/fuzz.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};
use rutter_fuzz::{TARGETS, Target, mutate, splice};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("FUZZ_TARGET must name a target").1
});

fuzz_target!(|input: &[u8]| TARGET(input));

fuzz_mutator!(|buffer: &mut [u8], size: usize, room: usize, seed: u32| {
    match seed.is_multiple_of(2).then(|| mutate(&buffer[..size], seed)).flatten() {
        Some(changed) => put(&changed, &mut buffer[..room]),
        None => fuzzer_mutate(buffer, size, room),
    }
});

fuzz_crossover!(|input: &[u8], other: &[u8], out: &mut [u8], seed: u32| {
    put(&splice(input, other, seed), out)
});

fn put(bytes: &[u8], out: &mut [u8]) -> usize {
    let size = bytes.len().min(out.len());
    out[..size].copy_from_slice(&bytes[..size]);
    size
}
