//! Connections that are cut, refused, or not to be trusted.

use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::StreamExt;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rutter_fleet::backend::{Backend, channel};
use rutter_fleet::store::{FleetStore, Rights};
use rutter_store::Log;
use rutter_store::conformance::{Writer, texts};
use tempfile::TempDir;

use super::Fleet;
use super::relay::Relay;
use crate::fleet::rig::{Rig, TENANT, wait};

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_commit_whose_outcome_is_unknown_is_read_back() {
    wait(async {
        let fleet = Fleet::new().await;
        let (relay, backend) = Relay::before(&fleet.rig, "RUTTER_DATABASE_URL").await;
        let store = FleetStore::new(backend, TENANT, Rights::All);
        let mut writer = Writer::new(&*store, "s", None).await;
        relay.lose_commit.store(true, SeqCst);
        writer.write(&["sent twice"]).await;
        assert!(!relay.lose_commit.load(SeqCst));

        let mut news = fleet.backend.listen(&channel(TENANT, &writer.id)).await;
        relay.lose_answer.store(true, SeqCst);
        let (commit, successor) = (writer.seal(&["unanswered"]).await, fleet.store(Rights::All));
        let take_over = async {
            assert_eq!(news.next().await, Some(Some(String::new())));
            let epoch = successor.claim(&writer.id).await.unwrap();
            let mut next = writer.seal(&["unanswered", "moved on"]).await;
            next.records.remove(0);
            successor.append(&writer.id, epoch, 2, next).await.unwrap();
            successor.settle(&writer.id).await.unwrap();
            assert!(relay.is_down.swap(false, SeqCst));
        };
        assert_eq!(tokio::join!(writer.append(commit), take_over).0, Ok(()));
        assert_eq!(texts(&*successor, &writer.id).await.unwrap(), ["sent twice", "unanswered", "moved on"]);
    });
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_listener_outlasts_its_connection_and_a_newer_schema_is_refused() {
    wait(async {
        let Fleet { rig, backend } = Fleet::new().await;
        let listener = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE";
        let (mut news, other) = (backend.listen("news").await, backend.listen("other").await);
        drop(other);
        rig.await_sql(&format!("SELECT count(pg_terminate_backend(pid)) {listener} 'UNLISTEN%'"), "1");
        assert_eq!(news.next().await, Some(None));
        rig.sql("NOTIFY news, 'again'");
        assert_eq!(news.next().await, Some(Some("again".to_owned())));

        rig.sql("UPDATE fleet SET format = format + 1");
        assert!(Backend::connect(&rig.fleet_env()).await.err().unwrap().to_string().contains("newer Rutter"));
    });
}

/// A PostgreSQL of this test's own.
struct Server(TempDir);

impl Server {
    fn run(&self, script: &str) -> String {
        let start = ". scripts/lib.sh; . scripts/fleet/lib.sh; install_servers; use_servers \"$FOLDER\"";
        let output = Command::new("bash")
            .args(["-ec", &format!("{start}; {script}")])
            .env("FOLDER", self.0.path())
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.run("stop_postgres immediate");
    }
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn a_certificate_is_checked_as_far_as_the_url_says_and_fully_if_it_is_silent() {
    let (rig, server) = (Rig::bare(), Server(TempDir::new().unwrap()));
    let (ours, key) = (authority("ours"), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["db.test".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    let folder = server.0.path();
    fs::write(folder.join("ours.pem"), ours.pem()).unwrap();
    fs::write(folder.join("other.pem"), authority("other").pem()).unwrap();
    fs::write(folder.join("server.crt"), certificate.pem()).unwrap();
    fs::write(folder.join("server.key"), key.serialize_pem()).unwrap();
    let url = server.run("start_postgres; echo \"$RUTTER_DATABASE_URL\"");
    let (user, rest) = url.split_once("@127.0.0.1").unwrap();
    let (password, port) = (user.rsplit(':').next().unwrap(), rest.split('/').next().unwrap());
    // With `hostaddr`, the name is only checked, and never looked up.
    let connect = |name: &str, options: &str| {
        let options = options.replace("cert=", &format!("cert={}/", folder.display()));
        let mut env = rig.fleet_env();
        let url = format!("{user}@{name}{port}/postgres?hostaddr=127.0.0.1{options}");
        env.0.insert("RUTTER_DATABASE_URL".to_owned(), url);
        let connected = wait(Backend::connect(&env)).map_err(|error| error.to_string());
        connected.inspect_err(|error| assert!(!error.contains(password)))
    };
    let is_encrypted = |backend: &Backend| {
        let rows = wait(backend.query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", &[]));
        rows.unwrap()[0].get::<_, bool>(0)
    };
    assert!(connect("db.test", "").err().unwrap().contains("does not support TLS"));
    let local = connect("localhost", "").unwrap();
    assert!(!is_encrypted(&local));

    server.run(
        "data=$servers/postgres/data; install -m 600 -o \"$(stat -c %U \"$data\")\" \"$servers\"/server.* \"$data\"
         echo 'ssl = on' >>\"$data/postgresql.conf\"; stop_postgres immediate; start_postgres",
    );
    assert!(is_encrypted(&local));
    for (name, options) in [
        ("db.test", "&sslrootcert=ours.pem"),
        ("db.test", "&sslmode=verify-full&sslrootcert=ours.pem"),
        ("wrong.test", "&sslmode=verify-ca&sslrootcert=ours.pem"),
        ("wrong.test", "&sslmode=require"),
    ] {
        assert!(is_encrypted(&connect(name, options).unwrap()), "{name} {options}");
    }
    for (name, options, cause) in [
        ("db.test", "", "UnknownIssuer"),
        ("wrong.test", "&sslrootcert=ours.pem", "not valid for name"),
        ("db.test", "&sslmode=require&sslrootcert=other.pem", "UnknownIssuer"),
        ("db.test", "&sslrootcert=absent.pem", "absent.pem"),
        ("db.test", "&sslmode=verify", "verify-full"),
    ] {
        let error = connect(name, options).err().unwrap();
        assert!(error.contains(cause), "{name} {options}: {error}");
    }
}
