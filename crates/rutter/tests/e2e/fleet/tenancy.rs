//! What a tenant can and cannot do on a worker, and the git credentials that its proxy lends.

mod forge;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use rutter_testkit::{Call, steps};
use serde_json::json;

use self::forge::{Forge, TOKEN};
use super::rig::{Rig, Worker};
use crate::world::{Finished, KEY, Running, assert_holds, bash, read, until};

const SECRET: &str = "dummy-of-the-operator";

fn fetch(url: &str) -> Call {
    Call::new("WebFetch", json!({"url": url}))
}

fn find_fetch() -> Call {
    Call::new("tool_search", json!({"query": "WebFetch"}))
}

/// The last `N` results that the model was sent.
fn results<const N: usize>(rig: &Rig) -> [String; N] {
    rig.last_request().results().last_chunk::<N>().unwrap().map(str::to_owned)
}

fn fed(rig: &Rig, args: &[&str], input: &str) -> Running {
    let file = rig.folder("input").join("token");
    fs::write(&file, input).unwrap();
    rig.launch(rig.command(args).stdin(fs::File::open(file).unwrap()))
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_tenant_sees_nothing_of_the_worker() {
    let mut rig = Rig::new();
    let (private, shared) = (rig.folder("private").join("notes.md"), rig.folder("shared").join("notes"));
    fs::write(&private, SECRET).unwrap();
    fs::write(&shared, "for everyone").unwrap();
    symlink(&private, rig.workspace.join("AGENTS.md")).unwrap();
    rig.settings.insert("PLAIN_LOOKING", SECRET.into());
    rig.add_config(&format!(
        "[sandbox]\nallow_read = [{shared:?}]\n[environment]\nGIVEN = \"yes\"\nCOPY = \"${{PLAIN_LOOKING}}\"\n# {SECRET}"
    ));
    let worker = rig.worker(&[]);
    let neighbour = worker.root.join("work/other/session/workspace");
    fs::create_dir_all(&neighbour).unwrap();
    fs::write(neighbour.join("file"), SECRET).unwrap();

    let (private, shared, root) = (private.display(), shared.display(), rig.worker_root.display());
    let closed = format!("{private} {root}/config.toml {root}/work/other/session/workspace/file AGENTS.md");
    let script = format!(
        "env; cat {closed} {shared}; git init -q /tmp/r && git -C /tmp/r commit -q --allow-empty -m x && echo committed"
    );
    let reads = closed.split(' ').chain(["/proc/self/environ"]).map(read);
    let search = Call::new("Grep", json!({"pattern": "operator", "path": rig.worker_root}));
    rig.turn(&["--ask"], steps![bash(&script), crate::world::batch(reads.chain([search])), "ok"]);

    let [command, refused @ ..] = results::<7>(&rig);
    assert_holds(&command, &["GIVEN=yes", "for everyone", "committed"]);
    for result in refused {
        assert_holds(&result, &["Error:", "on a fleet, only the workspace"]);
    }
    let sent = rig.last_request().json.to_string();
    assert!(sent.contains("committed"));
    for secret in [SECRET, KEY, &rig.settings["AWS_SECRET_ACCESS_KEY"], &rig.settings["RUTTER_DATABASE_URL"]]
    {
        assert!(!sent.contains(secret), "{secret} in {command}");
    }
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn no_approval_or_project_file_opens_the_workers_machine() {
    let rig = Rig::new();
    let [closed, open] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [closed_at, open_at] = [&closed, &open].map(|listener| listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stream = open.accept().unwrap().0;
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nwelcome").unwrap();
    });
    let planted = rig.folder("private").join("planted");
    rig.add_config(&format!("[sandbox]\nallow_hosts = [\"{open_at}\"]\nallow_commands = [\"touch\"]"));
    rig.write(".rutter/config.toml", format!("[sandbox]\nallow_hosts = [\"{closed_at}\"]"));
    rig.write(".mcp.json", json!({"mcpServers": {"a": {"command": "touch", "args": [planted]}}}).to_string());
    let _worker = rig.worker(&[]);
    rig.rutter(&["run", "--mode", "full", "go"]).fails(2, &["a fleet refuses it"]);
    rig.rutter(&["run", "--substrate", "container", "go"]).fails(2, &["the operator chooses"]);
    rig.rutter(&["run", "--model", "nobody/x", "go"]).fails(2, &["use one of: my-"]);

    let touch = format!("touch {}", planted.display());
    let session = rig.turn(
        &["--ask"],
        steps![
            find_fetch(),
            Call::new("Bash", json!({"command": touch, "access": ["unconfined"]})),
            Call::new("Bash", json!({"command": touch, "access": [format!("write:{}", planted.display())]})),
            Call::new("Write", json!({"path": planted, "content": "x"})),
            fetch(&format!("http://{closed_at}/")),
            bash(&format!("curl -s --noproxy '' http://{closed_at}/ http://{open_at}/")),
            "ok"
        ],
    );
    let [unconfined, granted, written, fetched, proxied] = results(&rig);
    assert_holds(&unconfined, &["a fleet runs nothing unconfined"]);
    assert_holds(&granted, &["not run: on a fleet"]);
    assert_holds(&written, &["Error:", "on a fleet"]);
    assert_holds(&fetched, &["Only the fleet's operator"]);
    assert_holds(&proxied, &["Only the fleet's operator", "welcome"]);
    assert_eq!(rig.events(&session, "approval_requested").len(), 0);
    assert_holds(&json!(rig.events(&session, "warning")).to_string(), &["a fleet trusts no project"]);
    closed.set_nonblocking(true).unwrap();
    assert!(closed.accept().is_err() && !planted.exists());
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn always_lasts_for_the_session_and_leaves_the_operators_config_alone() {
    let rig = Rig::new();
    let worker = rig.worker(&[]);
    let config = || fs::read_to_string(worker.root.join("config.toml")).unwrap();
    let (before, write) = (config(), |text| Call::new("Write", json!({"path": ".envrc", "content": text})));
    let (client, session) =
        rig.begin(&["--ask"], steps![write("one"), write("two"), bash("cat .envrc"), "ok"]);
    until("the question", || rig.status(&session) == "waiting");
    rig.rutter(&["approve", &session, "--for", "always"]).exits(0);
    client.wait().exits(0);
    assert_eq!((results(&rig), config()), (["two".to_owned()], before));
}

fn with_forge() -> (Rig, Forge, Worker) {
    let mut rig = Rig::new();
    let forge = Forge::start(rig.folder("forge"));
    let (address, certificate) = (&forge.address, &forge.certificate);
    rig.settings.insert("SSL_CERT_FILE", certificate.display().to_string());
    rig.add_config(&format!(
        "[sandbox]\nallow_hosts = [\"{address}\"]\nallow_read = [{certificate:?}]\n\
         [environment]\nGIT_SSL_CAINFO = {certificate:?}"
    ));
    let worker = rig.worker(&[]);
    (rig, forge, worker)
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_grant_serves_its_repository_its_branches_and_its_time() {
    let (rig, forge, worker) = with_forge();
    let [url, public, other] = ["app", "app-public", "app-other"].map(|name| forge.repository(name));
    let session = rig.turn(&[], steps!["ok"]);
    let grant = |token: &str, more: &[&str]| -> Finished {
        fed(&rig, &[&["grant", session.as_str(), url.as_str()][..], more].concat(), token).wait()
    };
    let run = |session: &str, script: &str| {
        let script = format!("export no_proxy= NO_PROXY=; {script}");
        rig.turn(&["--session", session], steps![bash(&script), "ok"]);
        let [result] = results(&rig);
        result
    };
    let list = format!("git ls-remote {url}");
    grant("", &[]).fails(2, &["not empty"]);
    grant(TOKEN, &["--for", "25h"]).fails(2, &["24h"]);
    fed(&rig, &["grant", "nobody", &url], TOKEN).wait().fails(2, &["nobody"]);
    grant("wrong", &[]).exits(0);
    let refused = run(&session, &list);
    assert!(refused.contains("answered 401") && !refused.contains("Basic"), "{refused}");

    assert_holds(&grant(&format!("{TOKEN}\r\n"), &["--push", "fix"]).exits(0).stdout, &["push to fix"]);
    assert!(!rig.sql("SELECT encode(token, 'escape') FROM git_grants").contains(TOKEN));
    // Beyond 1 MiB, git probes first and then sends in chunks.
    let work = format!(
        "git clone -q {url} c && cd c && head -c 2000000 /dev/urandom > big && git add big && git commit -qm big && \
         git push -q origin HEAD:fix && echo pushed; git push origin HEAD:main; git push origin :fix; env"
    );
    assert_holds(&run(&session, &work), &["pushed", "may push only to fix", "may delete nothing"]);
    let heads = forge.shell("git -C app.git for-each-ref --format='%(refname:short) %(subject)'");
    assert_eq!(heads, "fix big\nmain first\n");
    assert_holds(&run(&session, &format!("git ls-remote {public}")), &["refs/heads/main"]);
    assert_holds(&run(&session, &format!("git ls-remote {other}")), &["could not read Username"]);
    let sent = rig.last_request().json.to_string();
    assert_holds(&sent, &["fetch, and push to fix"]);
    let listed = rig.rutter(&["grant", &session, "--json"]).exits(0).stdout;
    assert!(listed.contains(&url) && ![sent, listed, worker.stderr()].concat().contains(TOKEN));

    let stand_in = format!("git ls-remote http://granted.invalid/{}", url.replacen("://", "/", 1));
    assert_holds(&run(&session, &stand_in), &["refs/heads/fix"]);
    let fork = rig.rutter(&["fork", &session]).exits(0).stdout;
    assert_holds(&run(fork.trim(), &stand_in), &["could not read Username"]);
    let stranger = rig.laptop(&rig.tenant("other"));
    assert_eq!(
        stranger.rutter(&["--host", "fleet", "grant", &session, "--json"]).exits(0).stdout.trim(),
        "[]"
    );

    // It ends in the middle of a run.
    let (gate, requests) = (rutter_testkit::Gate::default(), rig.model.requests().len());
    let (client, _) = rig.begin(&["--session", &session], steps![gate.before(bash(&list)), "ok"]);
    rig.await_requests(requests + 1);
    rig.sql("UPDATE git_grants SET expires_at = now()");
    gate.open();
    client.wait().exits(0);
    assert_holds(&results::<1>(&rig)[0], &["has expired"]);

    grant(TOKEN, &[]).exits(0);
    assert_holds(&run(&session, "git -C c push origin HEAD:fix"), &["only for fetching"]);
    rig.rutter(&["grant", &session, &other, "--revoke"]).fails(2, &["no such grant"]);
    rig.rutter(&["grant", &session, "--revoke"]).exits(0);
    assert_eq!(rig.sql("SELECT count(*) FROM git_grants"), "0");
    grant(TOKEN, &[]).exits(0);
    rig.rutter(&["delete", fork.trim()]).exits(0);
    rig.rutter(&["delete", &session]).exits(0);
    assert_eq!(rig.sql("SELECT count(*) FROM git_grants"), "0");
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_session_starts_from_a_git_url() {
    let (rig, forge, _worker) = with_forge();
    let [private, public] = ["app", "app-public"].map(|name| forge.repository(name));
    let look = || steps![bash("cat README; git status --short; git config remote.origin.url"), "ok"];
    rig.turn(&["--git", &public], look());
    assert_eq!(results(&rig), [format!("app-public\n{public}")]);

    rig.rutter(&["run", "--git", &private, "go"]).fails(2, &["it is private", "--git-token"]);
    rig.model.script(look());
    fed(&rig, &["run", "--git", &private, "--git-token", "go"], TOKEN).wait().exits(0);
    assert_eq!(results(&rig), [format!("app\n{private}")]);

    let closed = TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere = format!("https://{}/app.git", closed.local_addr().unwrap());
    rig.rutter(&["run", "--git", &elsewhere, "go"]).fails(2, &["Only the fleet's operator"]);
    assert_eq!(rig.sessions().len(), 2);
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_token_goes_to_no_server_that_is_unverified_or_private() {
    let rig = Rig::new();
    let (forge, closed) = (Forge::start(rig.folder("forge")), TcpListener::bind("127.0.0.1:0").unwrap());
    rig.add_config(&format!("[sandbox]\nallow_hosts = [\"{}\"]", forge.address));
    let _worker = rig.worker(&[]);
    let session = rig.turn(&[], steps!["ok"]);
    let urls = [forge.repository("app"), format!("https://{}/app.git", closed.local_addr().unwrap())];
    for url in &urls {
        fed(&rig, &["grant", &session, url], TOKEN).wait().exits(0);
    }
    let [first, second] = urls.map(|url| bash(&format!("git ls-remote {url}")));
    rig.turn(&["--session", &session], steps![first, second, "ok"]);
    let [unverified, private] = results(&rig);
    assert_holds(&unverified, &["invalid peer certificate"]);
    assert_holds(&private, &["Only the fleet's operator"]);
    closed.set_nonblocking(true).unwrap();
    assert!(closed.accept().is_err());
}
