//! From options, the config file and the caller's environment to all that a run needs.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rutter_config::Config;
use rutter_core::{
    Env, GraphUse, Limits, Mode, Prefix, Session, SessionId, Settings, Substrate, TurnOptions,
};
use rutter_protocol::{Caller, Code, Preview, RpcError, new_input_id};
use rutter_runtime::{Budget, Run, system_prompt};
use rutter_sandbox::{Launcher, Places, Policy, Sandbox};

use crate::admission::target;
use crate::apply::apply_tool;
use crate::children::{Family, Means};
use crate::errors::{self, blocking};
use crate::host::Host;
use crate::instructions;
use crate::recorder::recorder;
use crate::slot::Slot;
use crate::tenancy::{LEASED_WORKSPACE, ON_A_FLEET, run_env};
use crate::web::Ports;
use rutter_tools::{self as tools, Catalog, FixedShelf, Shelf, Tool};

/// What a session keeps from turn to turn.
pub(crate) fn kept(session: &Session) -> TurnOptions {
    let options = session.settings.clone().map(TurnOptions::from).unwrap_or_default();
    session.chosen.clone().or(TurnOptions { limits: Limits::default(), ..options })
}

impl Host {
    pub(crate) async fn preview(
        self: &Arc<Self>,
        Preview { session, mut options, caller }: Preview,
    ) -> Result<Settings, RpcError> {
        let slot = self.slot(&target(session.as_ref(), &new_input_id()));
        if session.is_some() {
            options = options.or(slot.open().await?.journal.read(kept));
        }
        Ok(self.prepare(&slot, options, &caller).await?.0)
    }

    /// It changes nothing, so a mistake in the config leaves no trace in the log.
    pub(crate) async fn prepare(
        self: &Arc<Self>,
        slot: &Slot,
        options: TurnOptions,
        caller: &Caller,
    ) -> Result<(Settings, Run), RpcError> {
        self.check_tenant(&options, None)?;
        let options = match self.lease() {
            Some(_) => TurnOptions {
                workspace: Some(self.leased_workspace(options.source.as_ref()).await?),
                ..options
            },
            None => options,
        };
        let loans = self.loans(&slot.place.id).await?;
        let (host, caller) = (self.clone(), caller.clone());
        let (id, sandbox, session) = (slot.place.id.clone(), slot.sandbox.clone(), slot.folder.clone());
        let (feed, family_budget) = (slot.place.feed.clone(), slot.family_budget.lock().clone());
        let (settings, run): (Settings, Run) = blocking(move || {
            let config = host.config()?;
            let caller = host.acting_as(&config, &caller);
            let choice = config
                .choose(options.model.as_deref(), options.effort, &caller.env)
                .map_err(errors::config)?;
            let folder = options
                .workspace
                .as_ref()
                .map_or(caller.directory.clone(), |path| caller.directory.join(path));
            let (workspace, workspace_id) = identify(&folder).map_err(|why| {
                if host.copy_of(&id).parent().is_some_and(|holder| folder.starts_with(holder)) {
                    let advice = "ask its supervisor to follow it up";
                    return Code::INVALID_PARAMS
                        .because(format!("session {id} is a task whose private copy is gone; {advice}"));
                }
                Code::PARKED.because(format!(
                    "the workspace {} cannot be used: {why}. Put it back, or name another with -C DIR",
                    folder.display()
                ))
            })?;
            let workspace_id = host.lease().map_or(workspace_id, |_| LEASED_WORKSPACE.into());
            let (mut rules, mut warnings) =
                host.rules(&config, &workspace, &caller.env).map_err(errors::config)?;
            host.check_tenant(&options, Some(rules.substrate))?;
            rules.substrate = rules.substrate.max(options.substrate.unwrap_or_default());
            let settings = Settings {
                mode: options.mode.unwrap_or_else(|| default_mode(&workspace, &caller.env)),
                substrate: Some(rules.substrate).filter(|least| *least > Substrate::Process),
                workspace,
                workspace_id,
                model: choice.name,
                effort: options.effort,
                limits: options.limits,
                ask: options.ask.unwrap_or(false),
                keep_jobs: options.keep_jobs.unwrap_or(false),
                graph: options.graph.unwrap_or_default(),
                context_window: rutter_models::context_window(&choice.origin, &choice.tuning),
                price: rutter_models::price(&choice.origin, &choice.tuning),
                date: jiff::ZonedDateTime::now().date().to_string(),
            };

            check_mode(settings.mode, settings.substrate)?;
            rules.reserved_ports.extend(Ports::load(&host.root).all());
            let places =
                Places { workspace: settings.workspace.clone(), state_root: host.real_root.clone(), session };
            let mut policy = Policy::new(settings.mode, places, &caller.env, rules);
            let mut whereabouts = policy.whereabouts();
            if let Some((loans, briefing)) = loans {
                policy = policy.lending(loans);
                whereabouts = [ON_A_FLEET, &whereabouts, &briefing].join(" ");
            }
            let env = run_env(&config, &policy, caller.env.clone());

            let (root, workspace) = (&host.real_root, &settings.workspace);
            let (servers, server_warnings) = host.shelves(&config, workspace, &caller);
            let (mut briefings, file_warnings) =
                instructions::briefings(root, workspace, &env, &policy, settings.context_window);
            warnings.extend(server_warnings.into_iter().chain(file_warnings));
            let servers = [host.capabilities.shelf(&id)].into_iter().chain(servers).collect();
            let (tools, deferred) = toolbox(&host, &config, &id, sandbox, servers, settings.graph);
            briefings.push(("surroundings of commands".to_owned(), whereabouts));
            briefings.push(("deferred tools".to_owned(), deferred.inventory()));

            let in_repository = instructions::repository_top(workspace, &policy).is_some();
            let prefix = Prefix {
                system: system_prompt(&settings, in_repository),
                tools: tools.iter().map(|tool| tool.spec().clone()).collect(),
                settings: rutter_models::settings(
                    &choice.origin,
                    &choice.endpoint.base_url,
                    &choice.tuning,
                    id.as_str(),
                ),
                encoder: rutter_models::ENCODER,
                origin: choice.origin,
            };
            let model = host.http.model(choice.endpoint, &prefix.origin.model, &caller.env);
            let own_budget = || Arc::new(Budget::new(config.unattended_token_budget, feed));
            let budget =
                family_budget.filter(|budget| !budget.spent.is_cancelled()).unwrap_or_else(own_budget);
            // The operator's variables must not travel with a task.
            let caller = if host.lease().is_some() { Caller::default() } else { caller };
            let means = Means { caller, budget: budget.clone() };
            let run = Run {
                model: model.map_err(|error| Code::CONFIG.because(error))?,
                prefix,
                tools,
                env: Arc::new(env),
                policy: Arc::new(policy),
                warnings,
                briefings,
                deferred,
                authorities: host.authorities.clone(),
                max_requests: choice.max_requests as usize,
                budget,
                recorder: recorder(&host, &id, &settings),
                children: Family::new(&host, &id, settings.clone(), Some(means)).into_children(),
                graph_budget: config.graph_token_budget,
                shutdown: host.stopping.clone(),
                pause: host.pausing.child_token(),
            };
            Ok((settings, run))
        })
        .await?;
        Launcher::check(&run.policy).await.map_err(|error| {
            Code::CONFIG
                .because(format!("this session's commands must run in a {}: {error}", run.policy.substrate()))
        })?;
        Ok((settings, run))
    }
}

/// Full mode is the lack of a sandbox, so it cannot keep to a minimum.
pub(crate) fn check_mode(mode: Mode, minimum: Option<Substrate>) -> Result<(), RpcError> {
    match minimum.filter(|_| mode == Mode::Full) {
        None => Ok(()),
        Some(substrate) => Err(Code::CONFIG.because(format!(
            "full mode has no sandbox, but this session's commands must run in a {substrate}. Choose another \
             mode, or give `--substrate process` and remove any `substrate` from [sandbox]"
        ))),
    }
}

/// The tools that are visible from the first step, and the rest.
fn toolbox(
    host: &Host,
    config: &Config,
    session: &SessionId,
    sandbox: Arc<Sandbox>,
    servers: Vec<Arc<dyn Shelf>>,
    graph: GraphUse,
) -> (Vec<Arc<dyn Tool>>, Catalog) {
    let graph_tools = |wanted| {
        tools::graph_tools()
            .into_iter()
            .chain([apply_tool(host.snapshots.clone())])
            .filter(move |_| graph == wanted)
    };
    let mut rare = vec![tools::fetch_tool(sandbox.clone()), tools::history_tool()];
    rare.push(tools::python_tool(sandbox.clone(), session));
    rare.extend(tools::browser_tools(sandbox.clone(), session, config.browser.clone()));
    rare.extend(graph_tools(GraphUse::Deferred));
    let built_in: Arc<dyn Shelf> = Arc::new(FixedShelf { category: "built-in".into(), tools: rare });
    let deferred = Catalog([built_in].into_iter().chain(servers).collect());

    let mut visible = tools::file_tools();
    visible.extend([
        tools::bash_tool(sandbox.clone()),
        tools::search_tool(deferred.clone()),
        tools::exec_tool(),
    ]);
    visible.push(tools::job_tool(sandbox));
    visible.extend(tools::person_tools());
    visible.extend(graph_tools(GraphUse::Visible));
    (visible, deferred)
}

/// The folder's real path and its identity. Device numbers change with a reboot, so they are left out.
pub(crate) fn identify(folder: &Path) -> std::io::Result<(PathBuf, String)> {
    let real = folder.canonicalize()?;
    let found = real.metadata()?;
    if !found.is_dir() || real.to_str().is_none() {
        return Err(std::io::Error::other("it is not a folder with a UTF-8 path"));
    }
    let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    Ok((real, format!("{}-{}", found.ino(), born.as_nanos())))
}

/// A workspace that holds the home directory is no project, so it is not written unasked.
fn default_mode(workspace: &Path, env: &Env) -> Mode {
    let home =
        env.get("HOME").and_then(|home| Path::new(home).canonicalize().ok()).unwrap_or_else(|| "/".into());
    if home.starts_with(workspace) { Mode::ReadOnly } else { Mode::Workspace }
}
