//! The fleet's `Log` and `Blobs`, with no worker or gateway in between.

mod connections;
mod garbage;
pub mod relay;

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use rutter_core::{Digest, Fact, Input, InputId, SessionId, Status, Summary, Usage};
use rutter_fleet::backend::Backend;
use rutter_fleet::store::{FleetStore, Rights, rebuild, usage};
use rutter_snapshot::Snapshots;
use rutter_store::conformance::{self, Writer, texts};
use rutter_store::{Base, Blobs, Commit, Filter, Log, StoreError};

use self::relay::Relay;
use super::rig::{Rig, TENANT, wait};

struct Fleet {
    rig: Rig,
    backend: Backend,
}

impl Fleet {
    async fn new() -> Self {
        let rig = Rig::bare();
        let backend = rig.backend().await;
        rig.sql(&format!("INSERT INTO tenants (name, key) VALUES ('{TENANT}', ''), ('other', '')"));
        Self { rig, backend }
    }

    /// Each has an empty cache.
    fn store(&self, rights: Rights) -> Arc<FleetStore> {
        FleetStore::new(self.backend.clone(), TENANT, rights)
    }

    /// As a worker takes a session.
    fn lease(&self, session: &str, token: i64) -> Arc<FleetStore> {
        self.rig.sql(&format!(
            "INSERT INTO leases (tenant, session, worker, token) VALUES ('{TENANT}', '{session}', 'w', {token})
             ON CONFLICT (tenant, session) DO UPDATE SET token = {token};
             UPDATE sessions SET epoch = epoch + 1 WHERE id = '{session}'"
        ));
        self.store(Rights::Lease { session: id(session), token })
    }

    fn objects(&self, folder: &str) -> BTreeMap<String, u64> {
        self.rig.objects().into_iter().filter(|(name, _)| name.contains(&format!("/{folder}/"))).collect()
    }

    /// The image of a workspace to which this file has been added.
    async fn image_with(&self, store: &Arc<FleetStore>, file: &str, content: &[u8]) -> Digest {
        fs::write(self.rig.folder("files").join(file), content).unwrap();
        Snapshots::new(store.clone(), self.rig.folder("memos"))
            .image(&self.rig.folder("files"))
            .await
            .unwrap()
    }

    /// The files of a session's image.
    async fn files(&self, store: Arc<FleetStore>, session: &SessionId) -> BTreeMap<String, Vec<u8>> {
        let image = store.image(session).await.unwrap().unwrap();
        let folder = self.rig.folder("unpacked").join(fastrand::u64(..).to_string());
        Snapshots::new(store, self.rig.folder("memos")).unpack(image, &folder).await.unwrap();
        let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
        files.map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap())).collect()
    }
}

fn id(text: &str) -> SessionId {
    text.parse().unwrap()
}

/// It does not compress.
fn noise(bytes: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect()
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn it_conforms() {
    wait(async { conformance::check(&*Fleet::new().await.store(Rights::All)).await });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn only_the_holder_of_the_lease_writes() {
    wait(async {
        let fleet = Fleet::new().await;
        let (first, reader) = (fleet.lease("s", 1), fleet.store(Rights::Reader));
        let mut deposed = Writer::new(&*first, "s", None).await;
        let base = deposed.write(&["mine"]).await;
        Writer::new(&*first, "fork", Some(base)).await.write(&["forked"]).await;

        let (second, s) = (fleet.lease("s", 2), id("s"));
        let epoch = second.claim(&s).await.unwrap();
        for store in [&first, &reader] {
            let errors = [
                store.claim(&s).await.err(),
                store.claim(&id("fork")).await.err(),
                store.append(&s, epoch, 1, deposed.seal(&["late"]).await).await.err(),
                store.post(&s, &InputId::from(1), &Input::Cancel { turn: 1 }).await.err(),
                store.delete(&s).await.err(),
            ];
            assert_eq!(errors.to_vec(), vec![Some(StoreError::Fenced); 5]);
        }
        assert_eq!(second.claim(&id("fork")).await, Err(StoreError::Fenced));
        second.append(&s, epoch, 1, deposed.seal(&["next"]).await).await.unwrap();
        assert_eq!(texts(&*reader, &s).await.unwrap(), ["mine", "next"]);
    });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_long_session_wakes_in_a_few_reads_and_a_fork_copies_nothing() {
    wait(async {
        let fleet = Fleet::new().await;
        let store = fleet.store(Rights::All);
        let (mut writer, large) = (Writer::new(&*store, "long", None).await, "large ".repeat(1000));
        let events = [["small"; 249].as_slice(), &[&large]].concat();
        for turn in 0..40 {
            let image = Some(fleet.image_with(&store, &turn.to_string(), &noise(100)).await);
            writer.commit(Commit { image, ..writer.seal(&events).await }).await;
            store.settle(&writer.id).await.unwrap();
        }
        let number = |sql: &str| fleet.rig.sql(sql).parse::<u64>().unwrap();
        let ever = number("SELECT sum(bytes) FROM objects WHERE name LIKE 'segments/%'");
        let now =
            number("SELECT sum(bytes) FROM objects WHERE name LIKE 'segments/%' AND dropped_at IS NULL");
        assert!(ever < now * 8, "{ever} bytes were written for {now}");

        let (relay, backend) = Relay::before(&fleet.rig, "AWS_ENDPOINT").await;
        let cold = FleetStore::new(backend, TENANT, Rights::Reader);
        relay.take_reads();
        assert_eq!(texts(&*cold, &writer.id).await.unwrap(), events.repeat(40));
        assert!(matches!(relay.take_reads(), 1..=5));
        assert_eq!(fleet.files(cold.clone(), &writer.id).await.len(), 40);
        assert!(matches!(relay.take_reads(), 1..=9));
        writer.write(&["tail"]).await;
        assert_eq!(cold.read(&writer.id, 10_000).await.unwrap().len(), 1);
        assert_eq!(relay.take_reads(), 1);

        store.settle(&writer.id).await.unwrap();
        let before = fleet.rig.objects();
        store.settle(&writer.id).await.unwrap();
        let head = store.read(&writer.id, 5_099).await.unwrap()[0].head();
        let mut fork = Writer::new(&*store, "fork", Some(Base { session: writer.id.clone(), head })).await;
        assert_eq!(fleet.rig.objects(), before);
        fork.write(&["own"]).await;
        store.settle(&fork.id).await.unwrap();
        assert_eq!(texts(&*cold, &fork.id).await.unwrap(), [&events.repeat(40)[..5_100], &["own"]].concat());
        assert_eq!(fleet.files(cold, &fork.id).await.len(), 40);
    });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_long_run_is_merged_and_gets_a_manifest_without_going_idle() {
    wait(async {
        let fleet = Fleet::new().await;
        let store = fleet.store(Rights::All);
        let mut writer = Writer::new(&*store, "busy", None).await;
        for _ in 0..140 {
            writer.write(&["step"]).await;
        }
        fleet.rig.await_sql(
            "SELECT count(*) < 100 AND (SELECT bool_or(written) FROM manifests) FROM segments",
            "t",
        );
        assert_eq!(texts(&*fleet.store(Rights::Reader), &writer.id).await.unwrap(), ["step"; 140]);
    });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn tenants_share_nothing() {
    wait(async {
        let fleet = Fleet::new().await;
        let (ours, theirs) =
            (fleet.store(Rights::All), FleetStore::new(fleet.backend.clone(), "other", Rights::All));
        let secret = ours.put(b"secret".to_vec()).await.unwrap();
        let mut writer = Writer::new(&*ours, "s", None).await;
        let base =
            writer.commit(Commit { summary: Some(Summary::default()), ..writer.seal(&["ours"]).await }).await;
        assert_eq!(theirs.get(secret).await, Err(StoreError::bad_blob(secret)));
        assert_eq!(theirs.missing(&[secret]).await, Ok(vec![secret]));
        assert_eq!(theirs.list(Filter::default()).await, Ok(Vec::new()));
        assert_eq!(theirs.create(&id("copy"), Some(base)).await, Err(StoreError::NoSession(id("s"))));
        Writer::new(&*theirs, "s", None).await.write(&["theirs"]).await;
        theirs.delete(&id("s")).await.unwrap();
        assert_eq!(texts(&*fleet.store(Rights::Reader), &id("s")).await.unwrap(), ["ours"]);
    });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_quota_refuses_uploads_and_new_work_but_no_commit() {
    wait(async {
        let fleet = Fleet::new().await;
        fleet.rig.sql("UPDATE tenants SET max_daily_tokens = 100, max_bytes = 50000");
        let (store, gateway) = (fleet.store(Rights::All), fleet.store(Rights::Reader));
        let mut writer = Writer::new(&*store, "s", None).await;
        let usage_of = |output_tokens| Usage { output_tokens, ..Usage::default() };
        let spend = |tokens| Fact::SummaryResponse { usage: usage_of(tokens), problem: None };
        writer.commit(writer.seal_facts(vec![spend(5000), Fact::SessionImported, spend(60)]).await).await;
        assert_eq!((store.over_quota(), gateway.check_quota().await), (None, Ok(())));
        writer.commit(writer.seal_facts(vec![spend(60)]).await).await;
        assert!(store.over_quota().unwrap().contains("100 tokens"));
        assert_eq!(usage(&fleet.backend, TENANT).await.unwrap().tokens_today, 120);
        fleet.rig.sql("UPDATE spent_tokens SET day = day - 1");
        assert_eq!(store.check_quota().await, Ok(()));

        assert!(matches!(gateway.put(noise(60_000)).await, Err(StoreError::Quota(_))));
        gateway.put(noise(1000)).await.unwrap();
        let filler = Vec::from_iter((0..2000).map(|number| number.to_string()));
        writer.write(&Vec::from_iter(filler.iter().map(String::as_str))).await;
        writer.write(&["the end"]).await;
        assert!(
            matches!(store.check_quota().await, Err(StoreError::Quota(text)) if text.contains("storage"))
        );
        let stored = fleet.objects("segments").into_values().chain(fleet.objects("packs").into_values());
        assert_eq!(usage(&fleet.backend, TENANT).await.unwrap().bytes, stored.sum::<u64>());
        assert_eq!(
            FleetStore::new(fleet.backend.clone(), "other", Rights::Reader).check_quota().await,
            Ok(())
        );
        store.delete(&writer.id).await.unwrap();
        assert_eq!(store.check_quota().await, Ok(()));
    });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn an_empty_database_is_rebuilt_from_the_bucket() {
    wait(async {
        let fleet = Fleet::new().await;
        let store = fleet.store(Rights::All);
        let image = Some(fleet.image_with(&store, "kept", b"content").await);
        let running = Summary { status: Status::Running, updated_at: 1, ..Summary::default() };
        let timed = Summary { wake_at: Some(4_000_000_000_000), updated_at: 2, ..Summary::default() };
        let mut base = None;
        for (name, summary) in [("deleted", Summary::default()), ("running", running), ("timed", timed)] {
            let mut writer = Writer::new(&*store, name, base).await;
            base = Some(
                writer.commit(Commit { summary: Some(summary), image, ..writer.seal(&[name]).await }).await,
            );
            store.settle(&writer.id).await.unwrap();
        }
        Writer::new(&*fleet.store(Rights::All), "unsettled", None).await.write(&["its worker died"]).await;
        store.delete(&id("deleted")).await.unwrap();
        let listed = store.list(Filter::default()).await.unwrap();
        let head = store.head(&id("timed")).await.unwrap();
        // What the manifest names outlasts a collection, though the session has moved on.
        fleet.lease("timed", 1);
        let later = Some(fleet.image_with(&store, "kept", b"changed").await);
        let epoch = store.claim(&id("timed")).await.unwrap();
        store
            .append(&id("timed"), epoch, head.seq, Commit { image: later, ..Commit::default() })
            .await
            .unwrap();
        garbage::collect_now(&fleet).await;
        assert!(rebuild(&fleet.backend).await.unwrap_err().to_string().contains("empty"));

        fleet.rig.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
        let fleet = Fleet { backend: fleet.rig.backend().await, rig: fleet.rig };
        let refusal = rutter_fleet::store::collect(&fleet.backend, &Default::default()).await.unwrap_err();
        assert!(refusal.to_string().contains("rebuild"));
        assert_eq!(rebuild(&fleet.backend).await.unwrap().sessions, 3);
        garbage::collect_now(&fleet).await;
        let store = fleet.store(Rights::Reader);
        assert_eq!(store.list(Filter::default()).await.unwrap(), listed);
        assert_eq!(texts(&*store, &id("timed")).await.unwrap(), ["deleted", "running", "timed"]);
        assert_eq!(fleet.files(store, &id("timed")).await["kept"], b"content");
        assert_eq!(
            fleet.rig.sql("SELECT session, due_at <= now() FROM leases ORDER BY 1"),
            "running|t\ntimed|f"
        );
    });
}
