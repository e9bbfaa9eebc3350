//! A deterministic simulation of the real journal, loop and dispatcher.
//!
//! A scenario is two sessions that share files, and what their people send. It is first run with no
//! fault, to count its boundary operations; then once for each operation and each way that it can
//! fail, often with further faults during the recovery. The same seed always gives the same run.

mod checker;
mod children;
mod model;
mod person;
mod store;
mod tools;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use self::world::{Fault, Flaw, Life, World};

const DEFAULT_SCHEDULES: u64 = 3000;

/// Plays one schedule to its end and checks it.
async fn simulate(seed: u64, faults: BTreeMap<u64, Fault>, flaw: Option<Flaw>) -> Arc<World> {
    let world = World::new(seed, faults, flaw).await;
    let lives = async {
        // A deposed Host goes on beside its successor.
        let mut hosts = tokio::task::JoinSet::new();
        loop {
            let life = Life::begin(&world);
            let host = hosts.spawn(person::serve(life.clone()));
            life.over.cancelled().await;
            match life.ending() {
                Some(Fault::Depose) => {}
                Some(_) => host.abort(),
                None => break,
            }
        }
        while let Some(ended) = hosts.join_next().await {
            world.require(ended.err().is_none_or(|error| error.is_cancelled()), "a Host panicked");
        }
    };
    let ended = tokio::time::timeout(Duration::from_secs(3600), lives).await.is_ok();
    world.require(ended, "a run neither ended nor parked");
    checker::check(&world).await;
    world
}

/// Tries `count` schedules, scenario by scenario. Returns what went wrong first, or which events occurred.
async fn explore(first_seed: u64, count: u64, flaw: Option<Flaw>) -> Result<BTreeMap<String, u64>, String> {
    let (mut tried, mut met) = (0, BTreeMap::new());
    for seed in first_seed.. {
        // The last position lies past every operation, so the run with no fault is judged too.
        let operations = simulate(seed, BTreeMap::new(), flaw).await.state().operations;
        let mut rng = fastrand::Rng::with_seed(seed);
        for (at, fault) in (0..=operations).flat_map(|at| Fault::ALL.map(|fault| (at, fault))) {
            let mut faults = BTreeMap::from([(at, fault)]);
            for _ in 0..rng.u8(..3) {
                faults.insert(at + rng.u64(1..25), Fault::ALL[rng.usize(..Fault::ALL.len())]);
            }
            let world = simulate(seed, faults.clone(), flaw).await;
            let state = world.state();
            if !state.violations.is_empty() {
                return Err(format!("seed {seed}, faults {faults:?}: {}", state.violations.join("; ")));
            }
            state.met.iter().for_each(|kind| *met.entry(kind.clone()).or_default() += 1);
            tried += 1;
            if tried == count {
                return Ok(met);
            }
        }
    }
    Ok(met)
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

#[tokio::test(start_paused = true)]
async fn no_schedule_breaks_a_promise() {
    let schedules = setting("RUTTER_SCHEDULES", DEFAULT_SCHEDULES);
    let met = explore(setting("RUTTER_SEED", 0), schedules, None).await.unwrap();
    println!("{schedules} schedules; how many met each case: {met:#?}");
    for case in checker::CASES {
        assert!(met.contains_key(*case), "no schedule met {case:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_seed_always_gives_the_same_logs() {
    let faults = BTreeMap::from([(30, Fault::CrashAfter), (55, Fault::Depose)]);
    let (first, second) = (simulate(7, faults.clone(), None).await, simulate(7, faults, None).await);
    assert_eq!(first.heads().await, second.heads().await);
    assert!(first.heads().await.iter().all(|head| head.seq > 10));
}

#[tokio::test(start_paused = true)]
async fn the_checker_catches_deliberate_flaws() {
    for (flaw, expected) in [
        (Flaw::ActsBeforeT1, &["with no T1 on disk"][..]),
        (Flaw::CommandsClaimToBeRepeatable, &["happened twice"]),
        (Flaw::TakesNoLease, &["lost a change", "overtook"]),
    ] {
        let violation = explore(0, DEFAULT_SCHEDULES, Some(flaw)).await.unwrap_err();
        assert!(expected.iter().any(|words| violation.contains(words)), "{flaw:?}: {violation}");
    }
}
