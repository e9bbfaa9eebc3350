use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use rutter_core::{Event, Fact, Head, Outcome, SessionId};
use rutter_store::{Commit, Log, MemoryStore, Record, SqliteStore};

use super::*;
use crate::{Entry, Reason};

const IGNORED: Option<Entry> = Some(Entry::NotKept(Reason::Ignored));

struct World {
    _folder: tempfile::TempDir,
    work: PathBuf,
    snapshots: Snapshots,
}

impl World {
    fn new() -> Self {
        Self::with(Arc::new(MemoryStore::default()))
    }

    fn with(store: Arc<dyn Blobs>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let work = folder.path().canonicalize().unwrap().join("work");
        fs::create_dir_all(work.join("state")).unwrap();
        Self { _folder: folder, snapshots: Snapshots::new(store, work.join("state")), work }
    }

    fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.work.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        let output = command.args(["-ec", script]).current_dir(&self.work).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    async fn taken(&self, include: Option<&str>) -> Taken {
        self.snapshots.take(&self.work, include.map(Path::new), &CancellationToken::new()).await.unwrap()
    }

    async fn take(&self) -> Digest {
        self.taken(None).await.tree
    }

    /// As a new Host would.
    async fn take_afresh(&self) -> Digest {
        let snapshots = Snapshots::new(self.snapshots.store.clone(), self.work.join("state"));
        snapshots.take(&self.work, None, &CancellationToken::new()).await.unwrap().tree
    }

    async fn entry(&self, tree: Digest, path: &str) -> Option<Entry> {
        self.snapshots.entry(tree, path.as_bytes()).await.unwrap()
    }

    async fn changed(&self, a: Digest, b: Digest) -> Vec<String> {
        self.snapshots
            .diff(a, b)
            .await
            .unwrap()
            .into_iter()
            .map(|it| String::from_utf8(it.0).unwrap())
            .collect()
    }
}

#[tokio::test]
async fn every_kind_of_entry_is_recorded_and_a_large_file_is_named_once() {
    let world = World::new();
    let odd: &[u8] = if cfg!(target_os = "linux") { b"a\n\xff*" } else { b"a\n*" };
    let real = world.work.join(OsStr::from_bytes(odd));
    fs::write(&real, "odd").and_then(|()| fs::set_permissions(&real, Permissions::from_mode(0o751))).unwrap();
    symlink("..", world.work.join("link")).unwrap();
    world.sh("mkdir -m 700 empty; mkfifo fifo .gitignore");
    fs::File::create(world.work.join("big")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();

    let Taken { tree, warnings } = world.taken(None).await;
    let file = Entry::File { mode: 0o751, content: Digest::of(b"odd") };
    assert_eq!(world.snapshots.entry(tree, odd).await.unwrap(), Some(file));
    assert_eq!(world.snapshots.content(Digest::of(b"odd")).await.unwrap(), b"odd");
    assert_eq!(world.entry(tree, "link").await, Some(Entry::Symlink { target: b"..".to_vec() }));
    assert_eq!(world.entry(tree, "empty").await, Some(Entry::Folder { mode: 0o700 }));
    assert_eq!(world.entry(tree, "empty/none").await, None);
    assert_eq!(world.entry(tree, "fifo").await, Some(Entry::NotKept(Reason::Special)));
    assert_eq!(world.entry(tree, "big").await, Some(Entry::NotKept(Reason::TooLarge)));
    assert_eq!(world.entry(tree, "state").await, IGNORED);
    assert!(matches!(&warnings[..], [warning] if warning.ends_with(": big")), "{warnings:?}");
    world.sh("echo >> big");
    assert!(world.taken(None).await.warnings.is_empty());
}

#[tokio::test]
async fn a_file_that_crosses_the_ignore_rules_is_neither_created_nor_deleted() {
    let world = World::new();
    world.put(".gitignore", "\u{feff}out/\r\n*.log\r\n!kept.log\r\n");
    ["out/a", "out/b", "kept.log", "src/x.log"].iter().for_each(|path| world.put(path, "x"));
    let first = world.take().await;
    assert_eq!([world.entry(first, "out/a").await, world.entry(first, "src/x.log").await], [IGNORED; 2]);
    assert!(matches!(world.entry(first, "kept.log").await, Some(Entry::File { .. })));

    let included = world.taken(Some("out/a")).await.tree;
    assert_eq!(world.changed(first, included).await, ["out", "out/a"]);
    assert_eq!(world.take_afresh().await, included);
    world.put(".gitignore", "kept.log");
    for (path, was, is) in world.snapshots.diff(first, world.take().await).await.unwrap() {
        assert!(was.is_some() && is.is_some(), "{path:?}");
    }
}

#[tokio::test]
async fn following_changes_gives_the_same_tree_as_a_scan() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(7));
    let path = |random: &mut fastrand::Rng| {
        (0..random.usize(1..4))
            .fold(world.work.clone(), |path, _| path.join(["a", "a.b", "c"][random.usize(..3)]))
    };
    for round in 0..300 {
        for _ in 0..random.usize(..5) {
            let (a, b) = (path(&mut random), path(&mut random));
            let _may_not_apply = match random.u8(..9) {
                0 | 1 => fs::create_dir_all(a),
                2 | 3 => fs::write(a, format!("{round:03}")),
                4 => fs::rename(a, b),
                5 => fs::remove_dir_all(&a).or_else(|_| fs::remove_file(a)),
                6 => fs::set_permissions(a, Permissions::from_mode(0o700 + round % 8)),
                7 => symlink("no/where", a),
                _ => fs::write(a.with_file_name(".gitignore"), ["c", "", "!c"][random.usize(..3)]),
            };
        }
        let (followed, scanned) = (world.take().await, world.take_afresh().await);
        assert_eq!(followed, scanned, "round {round}: {:?}", world.changed(followed, scanned).await);
    }
}

#[tokio::test]
async fn a_write_through_another_name_is_seen() {
    let world = World::new();
    world.sh("echo 1 > a; echo 1 > c; ln c ../outside");
    let before = world.take().await;
    world.sh("ln a b; echo 2 > b; echo 2 > ../outside");
    assert_eq!(world.changed(before, world.take().await).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_change_in_a_wide_folder_stores_little() {
    let home = tempfile::tempdir().unwrap();
    let store = Arc::new(SqliteStore::open(&home.path().join("db")).unwrap());
    let world = World::with(store.clone());
    (0..100).for_each(|n| world.put(&format!("{n}"), format!("{n}")));
    let narrow = world.take().await;
    (100..1000).for_each(|n| world.put(&format!("{n}"), format!("{n}")));
    let wide = world.take().await;
    assert_eq!(world.changed(narrow, wide).await.len(), 900);

    let size = async || store.all_blobs().await.unwrap().iter().map(|blob| blob.1).sum::<u64>();
    let before = size().await;
    world.put("500", "new");
    let after = world.take().await;
    assert!(size().await - before < 5000);
    assert_eq!(world.changed(wide, after).await, ["500"]);
    assert!(
        matches!(world.entry(after, "500").await, Some(Entry::File { content, .. }) if content == Digest::of(b"new"))
    );
    world.put("500", "500");
    assert_eq!(world.take_afresh().await, wide);
}

#[tokio::test]
async fn a_huge_folder_is_given_up_on_until_its_rules_change() {
    let world = World::new();
    for n in 0..33 {
        fs::File::create(world.work.join(format!("{n}.bin"))).unwrap().set_len(MAX_FILE_BYTES).unwrap();
    }
    let cancel = CancellationToken::new();
    assert!(matches!(world.snapshots.take(&world.work, None, &cancel).await, Err(Error::Huge(_))));
    world.sh("rm *.bin");
    assert!(matches!(world.snapshots.take(&world.work, None, &cancel).await, Err(Error::Huge(_))));
    world.put(".gitignore", "");
    assert_eq!(world.take().await, world.take_afresh().await);
}

#[tokio::test]
async fn deleted_commits_and_refs_come_back_and_newer_ones_stay() {
    let world = World::new();
    let commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m";
    world.sh(&format!("git init -qb main; {commit} one; git branch packed; git gc -q; {commit} two"));
    let large = Vec::from_iter((0..5 << 20).map(|n| (n >> 16) as u8));
    world.put(".git/objects/large", &large);
    let before = world.take().await;
    world.sh(&format!("{commit} three; git branch -D packed; git pack-refs --all"));
    assert_eq!(world.changed(before, world.take().await).await, [""; 0]);
    world.snapshots.restore_git(before, &world.work).await.unwrap();
    assert_eq!(world.sh("git log -1 --format=%s; git log --format=%s packed"), "three\none\n");

    world.sh("rm -rf .git");
    world.snapshots.restore_git(before, &world.work).await.unwrap();
    assert_eq!(world.sh("git log --format=%s"), "two\none\n");
    assert!(fs::read(world.work.join(".git/objects/large")).unwrap() == large);
    assert!(world.snapshots.restore_git(before, &world.work).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_collection_drops_only_old_turns_and_yields_to_any_write() {
    let home = tempfile::tempdir().unwrap();
    let store = Arc::new(SqliteStore::open(&home.path().join("db")).unwrap());
    let (world, id) = (World::with(store.clone()), SessionId::try_from("s".to_owned()).unwrap());
    let (mut commit, mut head) = (Commit::default(), Head::EMPTY);
    for (at, content) in [(1, "old"), (9, "new")] {
        world.put("deep/file", content);
        let ended = Fact::TurnEnded { outcome: Outcome::Completed, reason: None };
        for fact in [Fact::SnapshotRecovered { snapshot: Some(world.take().await) }, ended] {
            let record = Record::seal(&Event { seq: head.seq + 1, at, input: None, fact }, head).unwrap().0;
            head = record.head();
            commit.records.push(record);
        }
    }
    store.create(&id, None).await.unwrap();
    store.append(&id, store.claim(&id).await.unwrap(), 0, commit).await.unwrap();

    let (moment, reached) = (store.moment(), world.snapshots.reached(&store, 5).await.unwrap().snapshots);
    let blobs = store.all_blobs().await.unwrap().into_iter().map(|blob| blob.0);
    let unused: Vec<_> = blobs.filter(|blob| !reached.contains(blob)).collect();
    assert_eq!((reached.len(), unused.len()), (4, 4));
    world.snapshots.put(b"old".to_vec()).await.unwrap();
    assert_eq!(store.sweep(unused.clone(), moment).await, Ok(false));
    assert_eq!(store.sweep(unused, store.moment()).await, Ok(true));
    assert!(world.snapshots.content(Digest::of(b"old")).await.is_err());
    assert!(world.snapshots.content(Digest::of(b"new")).await.is_ok());
}
