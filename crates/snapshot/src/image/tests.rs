use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use rutter_store::MemoryStore;

use super::*;
use crate::Destination;
use crate::tree::{Child, Node, Root};

const TAG: &str = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >";
const COMMIT: &str = "git -c user.name=a -c user.email=a@example.com commit -qm";
const DESCRIBE: &str = "find . -mindepth 1 | sort | while read -r it; do
    ls -ld \"$it\" | cut -c1-10; echo \"$it\"; if [ -h \"$it\" ]; then readlink \"$it\"; elif [ -f \"$it\" ]; then cksum < \"$it\"; fi; done";

struct World {
    _folder: tempfile::TempDir,
    top: PathBuf,
    snapshots: Snapshots,
}

impl World {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir(top.join("a")).unwrap();
        let snapshots = Snapshots::new(Arc::new(MemoryStore::default()), top.join("state")).with_images();
        Self { _folder: folder, top, snapshots }
    }

    #[track_caller]
    fn sh(&self, folder: &str, script: &str) -> String {
        let mut command = Command::new("sh");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        let output = command.args(["-ec", script]).current_dir(self.top.join(folder)).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    async fn image(&self, folder: &str) -> Digest {
        self.snapshots.image(&self.top.join(folder)).await.unwrap()
    }

    /// Makes `to` from `from`, and gives what was left out.
    async fn copy(&self, from: &str, to: &str) -> Vec<String> {
        self.snapshots.unpack(self.image(from).await, &self.top.join(to)).await.unwrap()
    }

    async fn put(&self, object: impl serde::Serialize) -> Digest {
        self.snapshots.put(postcard::to_stdvec(&object).unwrap()).await.unwrap()
    }

    async fn leaf(&self, name: &str, child: Child) -> Digest {
        self.put(Node::Leaf([(name.into(), child)].into())).await
    }

    /// Pulls `b` into `to`. Gives the conflicts, and what was held back.
    async fn pull(&self, base: Digest, to: &str) -> (Vec<String>, Vec<String>) {
        let (hidden, runs_later) =
            (Arc::new(|it: &Path| it.ends_with("secret")), |it: &Path| it.ends_with(".envrc"));
        let place = Destination { folder: self.top.join(to), hidden, runs_later: Arc::new(runs_later) };
        let pull = self.snapshots.plan_pull(Some(base), self.image("b").await, place).await.unwrap();
        let told = (pull.conflicts.clone(), pull.held.clone());
        assert_eq!(self.snapshots.write_pull(pull).await.is_ok(), told.0.is_empty());
        told
    }
}

#[tokio::test]
async fn any_folder_comes_back_as_it_was() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(7));
    world.sh("a", "echo '*' > .gitignore; head -c 9000000 /dev/urandom > large");
    for round in 0..6 {
        for _ in 0..30 {
            let names = (0..random.usize(1..4)).map(|_| ["x", "y z", ".git", "é"][random.usize(..4)]);
            let path = world.top.join("a").join(PathBuf::from_iter(names));
            // What is in the way makes a change fail, which is one more case.
            match random.u8(..6) {
                0 => fs::create_dir_all(path),
                1 => symlink("/nowhere", path),
                2 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(path)),
                3 => fs::set_permissions(path, PermissionsExt::from_mode(0o700 | random.u32(..0o100))),
                _ if path.is_symlink() => Ok(()),
                _ => fs::write(path, random.u64(..).to_string()),
            }
            .ok();
        }
        let copy = format!("copy-{round}");
        assert_eq!(world.copy("a", &copy).await, [""; 0]);
        assert_eq!(world.sh(&copy, DESCRIBE), world.sh("a", DESCRIBE));
        let folder = world.top.join(&copy);
        world.snapshots.take(&folder, None, &CancellationToken::new()).await.unwrap();
        for kind in [Kind::Snapshot, Kind::Image] {
            assert_eq!(
                world.snapshots.tracker(&folder, kind).lock().await.unsaved_bytes,
                0,
                "it read a file"
            );
        }
        world.snapshots.forget(&folder);
        assert_eq!(world.image(&copy).await, world.image("a").await);
    }
}

#[tokio::test]
async fn caches_are_left_out_unless_git_tracks_them() {
    let world = World::new();
    world.sh("a", "git init -q; mkdir target deps .rutter; touch target/o deps/o deps/own; mkfifo pipe; git add deps/own");
    assert_eq!(world.copy("a", "before").await, ["pipe"]);
    world.sh("a", &format!("{TAG} target/CACHEDIR.TAG; touch .git/index.lock"));
    assert_eq!(world.copy("a", "tagged").await, ["pipe", "target"]);
    world.sh("a", "printf 'deps/\\n.git\\nHEAD\\n' > .rutter/caches");
    assert_eq!(world.copy("a", "b").await, ["deps/o", "pipe", "target"]);
    assert_eq!(world.sh("b", &format!("{COMMIT} one; git ls-files")), "deps/own\n");

    let tree =
        world.snapshots.take(&world.top.join("b"), None, &CancellationToken::new()).await.unwrap().tree;
    let image = world.image("b").await;
    assert_eq!(world.snapshots.image_of(tree).await.unwrap(), Some(image));
    let (mut reached, mut walked) = Default::default();
    world.snapshots.reachable_from_tree(tree, &mut reached, &mut walked).await.unwrap();
    assert!(
        reached.contains(&image)
            && reached.contains(&Digest::of(&fs::read(world.top.join("b/.git/index")).unwrap()))
    );
}

#[tokio::test]
async fn a_crafted_image_writes_nothing() {
    let world = World::new();
    let file = Child::from(Entry::File { mode: 0o6755, content: world.put(()).await });
    let folder = |node| Child { node: Some(node), ..Entry::Folder { mode: 0o755 }.into() };
    let plain = world.leaf("f", file.clone()).await;
    let link = world.leaf("d", Entry::Symlink { target: b"../a".into() }.into()).await;
    let mut deep = plain;
    for _ in 0..200 {
        deep = world.leaf("d", folder(deep)).await;
    }
    let through_link = world.put(Node::Split(vec![link, world.leaf("d", folder(plain)).await])).await;
    for top in [world.leaf("..", folder(plain)).await, world.leaf("../a/f", file).await, through_link, deep] {
        let unpacked =
            world.snapshots.unpack(world.put(Root::new(top, None)).await, &world.top.join("b")).await;
        assert!(matches!(unpacked, Err(Error::BadImage(_))), "{unpacked:?}");
        assert_eq!(world.sh("", "find . | sort"), ".\n./a\n");
    }
    world.snapshots.unpack(world.put(Root::new(plain, None)).await, &world.top.join("b")).await.unwrap();
    assert_eq!(world.top.join("b/f").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
}

#[tokio::test]
async fn a_pull_brings_work_and_commits_but_nothing_that_runs_later() {
    let world = World::new();
    world.sh(
        "a",
        &format!(
            "git init -qb main; mkdir d; seq 9 > list; touch d/f; git add .; echo key > secret; \
             export GIT_REFLOG_ACTION='pull https://me:pw@example.com/x'; {COMMIT} one"
        ),
    );
    world.sh(
        "a",
        "git remote add origin https://me:pw@example.com/x; git config http.extraHeader 'Bearer pw'",
    );
    let (base, left_out) =
        world.snapshots.export(&world.top.join("a"), Arc::new(|it| it.ends_with("secret"))).await.unwrap();
    assert_eq!(left_out, ["secret"]);
    world.snapshots.unpack(base, &world.top.join("b")).await.unwrap();
    assert!(!world.sh("b", "cat .git/config .git/logs/HEAD").contains("pw"));
    assert!(world.sh("b", "git reflog").contains("pull https://example.com/x"));
    world.sh("b", &format!("git checkout -qb work; rm -r d; ln -s list d; echo 10 >> list; git add .; {COMMIT} two; git gc -q"));
    world.sh("b", "touch .envrc secret .git/hooks/pre-commit; git config core.pager evil");

    world.sh("a", "touch d/mine; (echo 0; seq 9) > list");
    let before = world.sh("a", DESCRIBE);
    assert_eq!(world.pull(base, "a").await.0, ["d (a folder with files here, and no folder there)"]);
    assert_eq!(world.sh("a", DESCRIBE), before);
    world.sh("a", "rm d/mine");
    for _ in 0..2 {
        let (conflicts, held) = world.pull(base, "a").await;
        assert_eq!(conflicts, [""; 0]);
        assert_eq!(held, [".envrc", "secret", ".git/config", ".git/hooks/pre-commit"]);
        let seen =
            world.sh("a", "git fsck; git log --format=%s; git status -sb; cat secret; sed -n '1p;$p' d");
        assert_eq!(seen, "two\none\n## work\n M list\n?? secret\nkey\n0\n10\n");
    }
    assert_eq!(world.pull(base, "new").await.1, [".git/hooks/pre-commit"]);
    assert_eq!(
        world.sh("new", "git log --format=%s; git config core.pager || git remote"),
        "two\none\norigin\n"
    );
}

#[tokio::test]
async fn a_pull_of_rewritten_history_leaves_every_commit_reachable() {
    let world = World::new();
    world.sh("a", &format!("git init -qb main; for n in one two; do touch $n; git add .; {COMMIT} $n; done"));
    world.sh("a", &format!("git checkout -q --detach; {COMMIT} loose --allow-empty"));
    let base = world.image("a").await;
    world.copy("a", "b").await;
    world.sh("b", &format!("git checkout -q main; git reset -q --hard HEAD~; {COMMIT} other --allow-empty"));
    world.sh("b", "git reflog expire --expire=now --all");
    assert_eq!(world.pull(base, "a").await.0, [""; 0]);
    let seen =
        world.sh("a", "git fsck; git log --format=%s; git log --all --format=%s | sort; git status -s");
    assert_eq!(seen, "other\none\nloose\none\nother\ntwo\n");
    assert!(world.sh("a", "git reflog main").contains("two"));
}

#[tokio::test]
async fn a_new_folder_gets_a_submodule_with_its_uncommitted_work() {
    let world = World::new();
    world.sh("a", &format!("git init -qb main; echo one > f; git add .; {COMMIT} one"));
    world.sh("", "git init -q b; cd b; git -c protocol.file.allow=always submodule add -q \"$PWD/../a\"");
    world.sh("b", &format!("{COMMIT} outer; echo two >> a/f"));
    assert_eq!(world.pull(world.image("a").await, "new").await.0, [""; 0]);
    let seen = world.sh("new", "git submodule update -q --init; cd a; git log --format=%s; cat f");
    assert_eq!(seen, "one\none\ntwo\n");
}
