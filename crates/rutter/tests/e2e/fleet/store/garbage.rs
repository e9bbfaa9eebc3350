//! Collection.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use object_store::ObjectStoreExt;
use rutter_core::{Digest, Fact, Outcome};
use rutter_fleet::store::{Collected, Collection, Rights, collect, usage};
use rutter_snapshot::Snapshots;
use rutter_store::conformance::{Writer, texts};
use rutter_store::{Blobs, Commit, Log, StoreError};

use super::{Fleet, id, noise};
use crate::fleet::rig::{TENANT, wait};

async fn run(fleet: &Fleet, collection: Collection) -> Collected {
    let report = collect(&fleet.backend, &collection).await.unwrap();
    assert_eq!(report.problems, [""; 0]);
    report
}

fn hasty() -> Collection {
    Collection { grace: Duration::ZERO, ..Collection::default() }
}

pub async fn collect_now(fleet: &Fleet) {
    run(fleet, Collection { orphan_age: Duration::ZERO, ..hasty() }).await;
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn garbage_goes_after_its_grace_and_nothing_else_does() {
    wait(async {
        let fleet = Fleet::new().await;
        let (store, gateway) = (fleet.store(Rights::All), fleet.store(Rights::Reader));
        let exists = async |blob| fleet.store(Rights::Reader).get(blob).await.is_ok();
        let an_hour_passes = || {
            fleet.rig.sql(
                "UPDATE blobs SET touched_at = touched_at - interval '1h', unreached_at = unreached_at - interval '1h';
                 UPDATE objects SET dropped_at = dropped_at - interval '1h'",
            )
        };
        // Each turn has a snapshot. The first ended in 1970, and shares its pack with a file that stays.
        let (mut writer, contents) =
            (Writer::new(&*store, "s", None).await, [noise(50_000), noise(100), noise(100)]);
        fleet.image_with(&store, "stays", b"stays").await;
        for (turn, content) in contents.iter().enumerate() {
            let image = Some(fleet.image_with(&store, "changes", content).await);
            let snapshots = Snapshots::new(store.clone(), fleet.rig.folder("memos"));
            let taken = snapshots.take(&fleet.rig.folder("files"), None, &Default::default()).await;
            let mut facts = vec![Fact::SnapshotRecovered { snapshot: Some(taken.unwrap().tree) }];
            facts
                .extend((turn == 0).then_some(Fact::TurnEnded { outcome: Outcome::Completed, reason: None }));
            writer.commit(Commit { image, ..writer.seal_facts(facts).await }).await;
        }
        store.settle(&writer.id).await.unwrap();
        let [expired, recent, _] = contents.each_ref().map(|content| Digest::of(content));
        let (abandoned, promised) =
            (gateway.put(noise(10)).await.unwrap(), gateway.put(noise(10)).await.unwrap());
        assert_eq!(run(&fleet, Collection::default()).await.unused_blobs, 0);

        an_hour_passes();
        let before = fleet.rig.objects();
        assert!(run(&fleet, Collection { dry_run: true, ..hasty() }).await.unused_bytes > 50_000);
        assert_eq!(fleet.rig.objects(), before);
        run(&fleet, Collection::default()).await;
        assert!(exists(expired).await && exists(abandoned).await);

        an_hour_passes();
        assert_eq!(gateway.missing(&[promised]).await, Ok(Vec::new()));
        run(&fleet, Collection::default()).await;
        assert!(!exists(expired).await && !exists(abandoned).await);
        assert!(exists(recent).await && exists(promised).await);
        assert!(usage(&fleet.backend, TENANT).await.unwrap().bytes < 10_000);

        // A refused commit leaves an orphan.
        let stale = writer.seal(&["stale"]).await;
        assert_eq!(store.append(&writer.id, 99, 4, stale).await, Err(StoreError::Fenced));
        run(&fleet, hasty()).await;
        assert_eq!(fleet.objects("segments").len(), 2);
        collect_now(&fleet).await;
        assert_eq!((fleet.objects("segments").len(), fleet.objects("manifests").len()), (1, 1));
        assert_eq!(fleet.files(fleet.store(Rights::Reader), &writer.id).await["stays"], b"stays");

        store.delete(&writer.id).await.unwrap();
        collect_now(&fleet).await;
        assert_eq!(fleet.rig.objects().len(), 2, "the fleet's id and a tombstone");
        assert_eq!(usage(&fleet.backend, TENANT).await.unwrap().bytes, 0);
    });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn collections_with_no_grace_harm_no_writer_or_reader() {
    wait(async {
        let (fleet, done) = (Fleet::new().await, AtomicBool::new(false));
        let (store, reader) = (fleet.lease("s", 1), fleet.store(Rights::Reader));
        let mut writer = Writer::new(&*store, "s", None).await;
        let large = Vec::from_iter((0..30).map(|step| format!("{step} ").repeat(3000)));
        let write = async {
            // As a tracker does, it stores a file once, and names it much later.
            let image = Some(fleet.image_with(&store, "early", b"early").await);
            for text in &large {
                writer.write(&[text]).await;
                store.settle(&writer.id).await.unwrap();
                assert_eq!(texts(&*reader, &writer.id).await.unwrap().last(), Some(text));
            }
            writer.commit(Commit { image, ..Commit::default() }).await;
            done.store(true, SeqCst);
        };
        let sweep = async {
            let mut deleted = 0;
            while !done.load(SeqCst) {
                deleted += run(&fleet, hasty()).await.deleted_objects;
            }
            deleted
        };
        assert!(tokio::join!(write, sweep).1 > 0);
        assert_eq!(texts(&*fleet.store(Rights::Reader), &id("s")).await.unwrap(), large);
        assert_eq!(fleet.files(fleet.store(Rights::Reader), &id("s")).await["early"], b"early");
    });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn damage_is_told_and_costs_no_more_than_was_damaged() {
    wait(async {
        let fleet = Fleet::new().await;
        let (store, (bucket, prefix)) = (fleet.store(Rights::All), fleet.rig.bucket());
        let alter_last = async |folder| {
            let (name, size) = fleet.objects(folder).pop_last().unwrap();
            bucket.put(&format!("{prefix}/{name}").into(), noise(size as usize).into()).await.unwrap();
        };
        let blob = fleet.store(Rights::Reader).put(b"blob".to_vec()).await.unwrap();
        alter_last("packs").await;
        assert_eq!(store.get(blob).await, Err(StoreError::bad_blob(blob)));
        fleet.store(Rights::Reader).put(b"blob".to_vec()).await.unwrap();
        assert_eq!(store.get(blob).await.unwrap(), b"blob");

        let mut writer = Writer::new(&*store, "s", None).await;
        writer.write(&["whole"]).await;
        writer.write(&["altered"]).await;
        alter_last("segments").await;
        let reader = fleet.store(Rights::Reader);
        assert_eq!(reader.read(&writer.id, 0).await.unwrap().len(), 1);
        assert!(matches!(reader.read(&writer.id, 1).await, Err(StoreError::Damaged(_))));
        // Nobody knows what the lost events named.
        assert!(collect(&fleet.backend, &hasty()).await.unwrap().problems[0].contains("events 2 to 2"));
        assert_eq!(reader.get(blob).await.unwrap(), b"blob");
    });
}
