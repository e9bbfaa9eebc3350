//! A fleet in miniature, with a database and a bucket prefix of its own. All of it goes when it is dropped.
//!
//! - `Rig::new()` has the tenant `TENANT` and a gateway; `Rig::bare()` has neither, and no tables yet.
//! - A `Rig` is a `World` whose commands go to the gateway: `rig.turn(..)`, `rig.log(..)`, `rig.model` and so on.
//! - `rig.worker(flags)` starts a `Worker`, which is killed when dropped. Its config is the `World`'s as it
//!   is then, so call `rig.add_config(..)` first. `rig.gateway(..)` starts one more gateway.
//! - `rig.admin(args)` runs an operator's command, `rig.tenant(name)` makes a tenant and returns its token.
//! - `rig.laptop(token)` is another machine, with a Host of its own. It knows the fleet as `--host fleet`.
//! - `rig.client()`, `rig.backend()`, `rig.sql(..)` and `rig.objects()` look from closer. `wait(future)`
//!   runs what is async.
//!
//! A test that fails shows what each of the fleet's processes logged.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, mpsc};
use std::{env, fs, thread};

use futures_util::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use rutter_core::Env;
use rutter_fleet::backend::Backend;
use rutter_protocol::{Address, Client, Remote};
use tokio::runtime::Runtime;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::world::{Finished, Running, World, until};

pub const TENANT: &str = "acme";
/// Unless a worker's flags say otherwise.
pub const LEASE_SECONDS: &str = "5";

const BUCKET_VARIABLES: [&str; 5] =
    ["AWS_ENDPOINT", "AWS_ALLOW_HTTP", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const LOG_LINES_SHOWN: usize = 60;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Rig {
    /// The gateway's, and a token of `TENANT`.
    pub url: String,
    pub token: String,
    /// What the fleet's own processes have in their environment, beyond the `World`'s.
    pub settings: BTreeMap<&'static str, String>,
    /// The path that each worker sees as its State Root.
    pub worker_root: PathBuf,
    pub front: Option<Daemon>,
    world: World,
    name: String,
    started: AtomicUsize,
}

impl Rig {
    pub fn new() -> Self {
        let mut rig = Self::bare();
        rig.token = rig.tenant(TENANT);
        let gateway = rig.gateway(&["--listen", "127.0.0.1:0"]);
        rig.url = gateway.line(0);
        rig.front = Some(gateway);
        rig.world.env.extend([("RUTTER_HOST", (&rig.url).into()), ("RUTTER_TOKEN", (&rig.token).into())]);
        rig
    }

    pub fn bare() -> Self {
        let name = format!("test_{:016x}", fastrand::u64(..));
        let server = given("RUTTER_DATABASE_URL");
        query(&server, &format!("CREATE DATABASE {name}")).unwrap();
        let mut settings = BTreeMap::from(BUCKET_VARIABLES.map(|variable| (variable, given(variable))));
        settings.insert("RUTTER_DATABASE_URL", server.replace("/postgres?", &format!("/{name}?")));
        settings.insert("RUTTER_BUCKET", format!("{}/{name}", given("RUTTER_BUCKET")));
        let world = World::new();
        let (url, token, started) = Default::default();
        Self { url, token, settings, worker_root: world.folder("fleet"), front: None, world, name, started }
    }

    /// Adds tables to the config that later workers and gateways start with.
    pub fn add_config(&self, tables: &str) {
        let config = fs::read_to_string(self.config_path()).unwrap();
        fs::write(self.config_path(), format!("{config}\n{tables}\n")).unwrap();
    }

    /// A command of the operator's: it has the fleet's settings, and no `RUTTER_HOST`.
    pub fn admin_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(args);
        command.envs(&self.settings).env_remove("RUTTER_HOST").env_remove("RUTTER_TOKEN");
        command
    }

    #[track_caller]
    pub fn admin(&self, args: &[&str]) -> Finished {
        self.launch(&mut self.admin_command(args)).wait()
    }

    #[track_caller]
    pub fn tenant(&self, name: &str) -> String {
        self.admin(&["fleet", "tenant", name]).exits(0);
        self.admin(&["fleet", "token", "issue", name, "test"]).exits(0).stdout.trim().to_owned()
    }

    /// Its URL is its `line(0)`.
    #[track_caller]
    pub fn gateway(&self, flags: &[&str]) -> Daemon {
        let (name, root) = self.state_root("gateway");
        let mut command = self.admin_command(&[&["gateway"], flags].concat());
        Daemon::serving(self.launch(command.env("RUTTER_HOME", &root)), name, root)
    }

    /// Kills the gateway, and starts another at the same URL.
    #[track_caller]
    pub fn restart_gateway(&mut self) {
        self.front = None;
        let address = self.url.rsplit('/').find(|part| !part.is_empty()).unwrap();
        self.front = Some(self.gateway(&["--listen", address]));
    }

    #[track_caller]
    pub fn worker(&self, flags: &[&str]) -> Worker {
        const BIND: &str = r#"mount --bind "$0" "$RUTTER_HOME" && exec "$@""#;
        let (name, root) = self.state_root("worker");
        let mut plain = self.admin_command(&[&["worker"], flags].concat());
        if !flags.contains(&"--lease-seconds") {
            plain.args(["--lease-seconds", LEASE_SECONDS]);
        }
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", BIND]).arg(&root);
        command.arg(plain.get_program()).args(plain.get_args()).current_dir("/");
        command.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Daemon::serving(self.launch(command.env("RUTTER_HOME", &self.worker_root)), name, root)
    }

    fn state_root(&self, role: &str) -> (String, PathBuf) {
        let name = format!("{role}-{}", self.started.fetch_add(1, Ordering::SeqCst));
        let root = self.folder(&name);
        fs::copy(self.config_path(), root.join("config.toml")).unwrap();
        (name, root)
    }

    /// It has a model of its own.
    #[track_caller]
    pub fn laptop(&self, token: &str) -> World {
        let laptop = World::new();
        let file = laptop.folder("secrets").join("token");
        fs::write(&file, token).unwrap();
        let mut add = laptop.command(&["host", "add", "fleet", &self.url]);
        laptop.launch(add.stdin(fs::File::open(file).unwrap())).wait().exits(0);
        laptop
    }

    pub fn address(&self, token: &str) -> Address {
        Address::Remote(Remote::new(self.url.parse().unwrap(), token, None).unwrap())
    }

    pub async fn client(&self) -> Client {
        self.address(&self.token).connect().await.unwrap()
    }

    pub fn fleet_env(&self) -> Env {
        self.settings.clone().into_iter().collect()
    }

    pub async fn backend(&self) -> Backend {
        Backend::connect(&self.fleet_env()).await.unwrap()
    }

    /// Rows of text, with an empty string for NULL. It may be called from async code too.
    #[track_caller]
    pub fn rows(&self, statements: &str) -> Vec<Vec<String>> {
        query(&self.settings["RUTTER_DATABASE_URL"], statements).unwrap()
    }

    /// The same as `psql -At` prints: a line for each row, and `|` between columns.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.rows(statements).iter().map(|row| row.join("|")).collect::<Vec<_>>().join("\n")
    }

    /// Waits until a query gives this. It asks less often than `until` would.
    #[track_caller]
    pub fn await_sql(&self, statement: &str, expected: &str) {
        until(&format!("`{statement}` to give {expected:?}"), || {
            thread::sleep(std::time::Duration::from_millis(50));
            self.sql(statement) == expected
        });
    }

    /// The names and sizes of the objects under the prefix.
    pub fn objects(&self) -> BTreeMap<String, u64> {
        let (bucket, prefix) = self.bucket();
        let listed: Vec<_> = detached(bucket.list(Some(&prefix)).try_collect()).unwrap();
        let name = |path: &object_store::path::Path| path.as_ref()[prefix.as_ref().len() + 1..].to_owned();
        listed.iter().map(|object| (name(&object.location), object.size)).collect()
    }

    /// The bucket, and this fleet's prefix in it.
    pub fn bucket(&self) -> (impl ObjectStore + use<>, object_store::path::Path) {
        let url = format!("{}/{}", given("RUTTER_BUCKET"), self.name);
        let (bucket, prefix) = url.strip_prefix("s3://").unwrap().split_once('/').unwrap();
        rutter_protocol::ciphers().as_ref().clone().install_default().ok();
        let mut builder = object_store::aws::AmazonS3Builder::new().with_bucket_name(bucket);
        for variable in BUCKET_VARIABLES {
            builder = builder.with_config(variable.to_lowercase().parse().unwrap(), given(variable));
        }
        (builder.build().unwrap(), prefix.into())
    }
}

impl Deref for Rig {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.front = None;
        // It would keep the world from stopping a Host of its own.
        self.world.env.remove("RUTTER_HOST");
        let dropped = query(&given("RUTTER_DATABASE_URL"), &format!("DROP DATABASE {} (FORCE)", self.name));
        let (bucket, prefix) = self.bucket();
        let names = bucket.list(Some(&prefix)).map_ok(|object| object.location).boxed();
        let deleted = detached(bucket.delete_stream(names).try_collect::<Vec<_>>());
        if !thread::panicking() {
            dropped.unwrap();
            deleted.unwrap();
        }
    }
}

/// A worker or a gateway. It has `signal`, `stdout` and `stderr`, as any `Running` does.
pub struct Daemon {
    /// Its State Root, as seen from outside.
    pub root: PathBuf,
    name: String,
    process: Running,
}

pub type Worker = Daemon;

impl Daemon {
    #[track_caller]
    fn serving(process: Running, name: String, root: PathBuf) -> Self {
        let mut daemon = Self { root, name, process };
        until("a first line", || daemon.process.has_exited() || daemon.stdout().contains('\n'));
        assert!(daemon.stdout().contains('\n'), "{} did not start", daemon.name);
        daemon
    }

    /// A line of its output, once that is there.
    #[track_caller]
    pub fn line(&self, index: usize) -> String {
        until("a line of output", || self.stdout().matches('\n').count() > index);
        self.stdout().lines().nth(index).unwrap().to_owned()
    }

    /// The whole response of its monitor. It must have been started with `--monitor`.
    #[track_caller]
    pub fn probe(&self, path: &str) -> String {
        let url = self.line(1);
        let address = url.split_once("http://").unwrap().1.split('/').next().unwrap();
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// The value of `rutter_NAME`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let (metrics, start) = (self.probe("/metrics"), format!("rutter_{name} "));
        let value = metrics.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("no {name} in {metrics}")).parse().unwrap()
    }

    /// Waits for its end, and returns its exit code.
    #[track_caller]
    pub fn ended(&mut self) -> Option<i32> {
        until("the process's end", || self.process.has_exited());
        self.process.child.wait().unwrap().code()
    }
}

impl Deref for Daemon {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.process
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.stderr();
            let lines: Vec<_> = log.lines().collect();
            let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- {} logged:\n{last}", self.name);
        }
    }
}

/// Runs async code from a plain test. What it spawns lives on.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Unlike `wait`, it works within async code too.
fn detached<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(future.await).ok() });
    receiver.recv().unwrap()
}

fn query(url: &str, statements: &str) -> Result<Vec<Vec<String>>, tokio_postgres::Error> {
    let (url, statements) = (url.to_owned(), statements.to_owned());
    detached(async move {
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await?;
        tokio::spawn(connection);
        let rows = client.simple_query(&statements).await?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    })
}

pub fn given(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; scripts/check-fleet runs this test"))
}
