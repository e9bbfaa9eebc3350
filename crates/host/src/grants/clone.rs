//! A workspace that starts from a git URL. Git runs in a sandbox, since the repository is a tenant's.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rutter_core::text::{one_line, tail};
use rutter_core::{CallId, Env, Mode, Permission, SessionId};
use rutter_protocol::{Code, RpcError};
use rutter_sandbox::{
    Command, Ending, Exit, Gate, Order, Places, Policy, Ran, Refusal, Repository, Sandbox, Verdict, Wait,
};
use tokio::task::block_in_place;

use super::{check_branch, repository, require};
use crate::errors;
use crate::host::Host;

const MAX_TIME: Duration = Duration::from_mins(10);
const MAX_BYTES: u64 = 4 << 30;
/// Outside any workspace, so that no sweep sets aside a file that the repository tracks.
const CLONE: &str = "/tmp/clone";

/// Nobody is there to ask. The policy still keeps git from private addresses.
struct AnyPublicHost;

#[async_trait]
impl Gate for AnyPublicHost {
    async fn permits(&self, _: Permission) -> bool {
        true
    }
}

impl Host {
    /// Clones into `folder`, which does not exist yet, in a sandbox. The folder appears whole or not at all.
    pub(crate) async fn clone_source(
        self: &Arc<Self>,
        session: &SessionId,
        url: &str,
        branch: Option<&str>,
        folder: &Path,
    ) -> Result<(), RpcError> {
        let source = repository(url)?;
        branch.map(check_branch).transpose()?;
        let failed = |why: String| Code::INVALID_PARAMS.because(format!("cannot clone {source}: {why}"));
        let unwritten =
            |error: std::io::Error| Code::STORAGE.because(format!("cannot clone {source}: {error}"));

        let scratch = fs::create_dir_all(&self.home).and_then(|()| tempfile::tempdir_in(&self.home));
        let scratch = scratch.map_err(unwritten)?;
        let (mut policy, env) = block_in_place(|| self.cloning_policy(scratch.path()))?;
        let host = Permission::Host(source.target().to_string());
        match policy.judge(&host) {
            Verdict::Allow => {}
            Verdict::Ask(_) => require(source.is_encrypted(), "give the repository's https:// URL")?,
            Verdict::Deny(_) => return Err(failed(Refusal::Forbidden(host).to_string())),
        }
        if let Some((loans, _)) = self.loans(session).await? {
            policy = policy.lending(loans);
        }

        let sandbox = Sandbox::new(self.launcher.clone(), scratch.path().join("session"));
        let command = git_clone(&source, branch, policy.environment(&env));
        let call = CallId::nth(0);
        let order =
            Order { call: &call, title: "", command, wait: Wait::Exit(MAX_TIME), room: 8000, streams: None };
        sandbox.begin(&policy, Arc::new(AnyPublicHost), Arc::new(env)).await;
        let ran = sandbox.run(&policy, order, &self.stopping, &drop).await;
        sandbox.shutdown().await;
        let Ran { ending, printed, notes, .. } = ran.map_err(|error| Code::CONFIG.because(error))?;
        let said = printed.rest.map_or(printed.head, |(_, end)| end);
        match ending {
            Ending::Exited(Exit::Code(0)) => {
                fs::rename(policy.locate(CLONE.as_ref()).unwrap_or_default(), folder).map_err(unwritten)
            }
            Ending::TimedOut { .. } => Err(failed("it took over 10 minutes; upload a folder instead".into())),
            Ending::Exited(_) if !notes.is_empty() => Err(failed(notes.join(" "))),
            Ending::Exited(_) if said.contains("could not read Username") => Err(failed(
                "it is private, or does not exist. Check the URL, or give a token with --git-token".into(),
            )),
            Ending::Exited(exit) => Err(failed(format!("{} ({exit})", one_line(tail(&said, 600), 600)))),
            _ => Err(Code::BUSY.because(format!("the clone of {source} was cut off; try again"))),
        }
    }

    fn cloning_policy(&self, scratch: &Path) -> Result<(Policy, Env), RpcError> {
        let (config, workspace) = (self.config()?, scratch.join("none"));
        let operators = self.operators_env(&config);
        let (mut rules, _) = config.rules(&workspace, &operators).map_err(errors::config)?;
        for quota in [&mut rules.quotas.disk_bytes, &mut rules.quotas.file_bytes] {
            *quota = Some(quota.unwrap_or(MAX_BYTES).min(MAX_BYTES));
        }
        let places =
            Places { workspace, state_root: self.real_root.clone(), session: scratch.join("session") };
        let policy = Policy::new(Mode::ReadOnly, places, &operators, rules);
        let env = crate::tenancy::run_env(&config, &policy, operators);
        Ok((policy, env))
    }
}

/// Loopback goes to the proxy too, since the operator may have allowed a port there.
fn git_clone(source: &Repository, branch: Option<&str>, env: Env) -> Command {
    let start =
        "no_proxy= NO_PROXY= GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=https:http LC_ALL=C git clone --quiet";
    let mut arguments: Vec<String> = start.split(' ').map(Into::into).collect();
    arguments.extend(branch.map(|branch| format!("--branch={branch}")));
    arguments.extend(["--".into(), source.to_string(), CLONE.into()]);
    Command { program: "env".into(), arguments, directory: "/tmp".into(), env, terminal: false }
}
