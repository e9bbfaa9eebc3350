//! What Kubernetes and Prometheus ask of a fleet.

use std::net::TcpStream;

use rustix::process::Signal;
use rutter_testkit::Gate;

use super::rig::Rig;
use crate::world::{assert_holds, until};

const MONITOR: [&str; 2] = ["--monitor", "127.0.0.1:0"];

#[test]
#[ignore = "scripts/check-fleet runs it"]
fn metrics_and_the_autoscalers_query_follow_a_session_and_a_draining_worker_is_not_ready() {
    let manifest = include_str!("../../../../../deploy/kubernetes/scaling.yaml");
    let demand = manifest.lines().find_map(|line| line.trim().strip_prefix("query: ")).unwrap();
    let (rig, gate) = (Rig::new(), Gate::default());
    let gateway = rig.gateway(&[&["--listen", "127.0.0.1:0"], &MONITOR[..]].concat());
    let address = gateway.line(1).split_once("http://").unwrap().1.trim_end_matches('/').to_owned();
    let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(&address).unwrap()).collect();
    assert_holds(&gateway.probe("/readyz"), &["200 OK"]);
    assert_holds(&gateway.probe("/other"), &["404"]);
    assert_eq!(rig.sql(demand), "0");

    rig.model.script([gate.before("Done.")]);
    let run = rig.spawn(&["run", "go"]);
    rig.await_sql(&format!("SELECT ({demand}) > 0"), "t");
    assert!(gateway.metric("fleet_sessions_queued") >= 1.0);
    let mut worker = rig.worker(&MONITOR);
    rig.await_requests(1);
    rig.await_sql(demand, "1");
    assert_eq!((gateway.metric("fleet_sessions_held"), worker.metric("leases_held")), (1.0, 1.0));
    assert!(worker.metric("commit_seconds_count") > 0.0 && worker.metric("bucket_writes_total") > 0.0);

    worker.signal(Signal::TERM);
    until("the worker to drain", || worker.probe("/readyz").contains("503"));
    assert_holds(&worker.probe("/healthz"), &["200 OK"]);
    gate.open();
    run.wait().exits(0);
    assert_eq!(worker.ended(), Some(0));
    assert_eq!(rig.sql(demand), "0");

    // With no worker left, a timer asks for one when it is due, and not before.
    rig.sql("INSERT INTO leases (tenant, session, due_at) SELECT tenant, id, now() + '1 day' FROM sessions");
    assert_eq!(rig.sql(demand), "0");
    rig.sql("UPDATE leases SET due_at = now()");
    assert_eq!(rig.sql(demand), "1");
}
