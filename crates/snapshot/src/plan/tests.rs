use std::fs;

use rutter_store::MemoryStore;
use tempfile::TempDir;

use super::*;

struct Bench {
    snapshots: Snapshots,
    workspace: PathBuf,
    outside: TempDir,
}

impl Bench {
    fn new() -> Self {
        let outside = TempDir::new().unwrap();
        let workspace = outside.path().canonicalize().unwrap().join("work");
        fs::create_dir(&workspace).unwrap();
        Self {
            snapshots: Snapshots::new(Arc::new(MemoryStore::default()), outside.path().join("state")),
            workspace,
            outside,
        }
    }

    async fn file(&self, text: &str) -> Option<Entry> {
        Some(Entry::File { mode: 0o644, content: self.snapshots.put(text.into()).await.unwrap() })
    }

    async fn keep(&self, steps: &[(&str, Option<Entry>, Option<Entry>)]) -> Result<Digest, Error> {
        let steps =
            steps.iter().cloned().map(|(path, expected, target)| (path.into(), expected, target)).collect();
        self.snapshots.keep_plan(&Plan { workspace: self.workspace.clone(), steps }).await
    }

    fn read(&self, path: &[u8]) -> String {
        fs::read_to_string(self.workspace.join(OsStr::from_bytes(path))).unwrap()
    }
}

#[tokio::test]
async fn a_plan_cut_off_anywhere_is_finished() {
    for reached in 0..3 {
        let bench = Bench::new();
        let (old, new, folder) =
            (bench.file("old").await, bench.file("new").await, Some(Entry::Folder { mode: 0o755 }));
        bench.snapshots.carry_out(bench.keep(&[("a", None, old.clone())]).await.unwrap()).await.unwrap();
        let steps = [("a", old, folder), ("a/b", None, new.clone()), ("c", None, new)];
        bench.snapshots.carry_out(bench.keep(&steps[..reached]).await.unwrap()).await.unwrap();
        let plan = bench.keep(&steps).await.unwrap();
        for _ in 0..2 {
            bench.snapshots.carry_out(plan).await.unwrap();
            assert_eq!([bench.read(b"a/b"), bench.read(b"c")], ["new", "new"]);
            assert_eq!(fs::read_dir(&bench.workspace).unwrap().count(), 2);
        }
    }
}

#[tokio::test]
async fn a_move_cut_off_anywhere_is_finished() {
    for reached in 0..3 {
        let bench = Bench::new();
        let from = bench.workspace.join("web/.git");
        fs::create_dir_all(&from).and_then(|()| fs::write(from.join("HEAD"), "head")).unwrap();
        let identity = Identity::at(&from).unwrap();
        let (moved, folder) = (Some(Entry::Moved(identity)), Some(Entry::Folder { mode: 0o755 }));
        let steps = [("app/.git", None, moved.clone()), ("web", folder, None), ("web/.git", moved, None)];
        let plan = bench.keep(&steps).await.unwrap();
        match reached {
            1 => fs::rename(from, bench.workspace.join(identity.staging())).unwrap(),
            2 => bench.snapshots.carry_out(plan).await.unwrap(),
            _ => {}
        }
        bench.snapshots.carry_out(plan).await.unwrap();
        assert_eq!(bench.read(b"app/.git/HEAD"), "head");
        assert_eq!(fs::read_dir(&bench.workspace).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn unexpected_content_is_saved_and_named() {
    let bench = Bench::new();
    let plan = bench.keep(&[("f", bench.file("old").await, bench.file("new").await)]).await.unwrap();
    fs::write(bench.workspace.join("f"), "mine").unwrap();
    bench.snapshots.carry_out(plan).await.unwrap();
    let saved = bench.snapshots.saved_by(plan).await.unwrap();
    assert_eq!([bench.read(b"f"), bench.read(&saved[0])], ["new", "mine"]);
}

#[tokio::test]
async fn it_writes_only_kept_content_and_only_in_the_workspace() {
    let bench = Bench::new();
    let file = bench.file("new").await;
    for path in ["../f", "/f", "sub/.git/config"] {
        assert!(bench.keep(&[(path, None, file.clone())]).await.is_err(), "{path}");
    }
    assert!(
        bench.keep(&[("f", None, Some(Entry::File { mode: 0o644, content: Digest::START }))]).await.is_err()
    );
    let plan = bench.keep(&[("link/f", None, file)]).await.unwrap();
    std::os::unix::fs::symlink("..", bench.workspace.join("link")).unwrap();
    assert_eq!(bench.snapshots.plan(plan).await.unwrap().conflicts().await.unwrap().len(), 1);
    assert!(bench.snapshots.carry_out(plan).await.is_err());
    fs::remove_dir_all(&bench.workspace).unwrap();
    assert!(bench.snapshots.carry_out(plan).await.unwrap_err().to_string().contains("gone"));
    assert_eq!(fs::read_dir(&bench.outside).unwrap().count(), 0);
}
