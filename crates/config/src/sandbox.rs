//! The `[sandbox]` table, the user's and the project's, and the rules that come of them.

mod entries;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rutter_core::text::one_line;
use rutter_core::{Env, Permission, Substrate};
use rutter_sandbox::{Quotas, Rules};

pub(crate) use self::entries::{check_entry, entry_for};
use crate::config::FILE;
use crate::fields::{Field, Source};
use crate::presets::PRESETS;
use crate::{Config, ConfigError, McpServer, PROJECT_CONFIG, PROJECT_MCP, ProjectFile, Provider, files};

const KEYS: &str = "allow_hosts, allow_private_hosts, allow_read, allow_write, allow_commands, \
                    allow_tools, hide, pass_env, memory_mb, processes, cpu_seconds, file_size_mb, disk_mb, \
                    substrate";
pub(crate) const QUOTAS: [&str; 5] = ["memory_mb", "processes", "cpu_seconds", "file_size_mb", "disk_mb"];
const MAX_QUOTA: u64 = 1_000_000_000;
const MAX_PROCESSES: u64 = 4_194_304;
const MAX_COMPLAINTS: usize = 8;

/// The user's own table by its keys, for a person to edit.
#[derive(Debug, Default)]
pub struct WrittenSandbox {
    pub rules: BTreeMap<String, Vec<String>>,
    pub quotas: BTreeMap<String, u64>,
}

impl WrittenSandbox {
    pub fn load(state_root: &Path) -> Result<Self, ConfigError> {
        let path = state_root.join(FILE);
        let source = Source { path: &path, text: &files::read(&path)? };
        let document = source.document()?;
        let mut written = Self::default();
        for table in source.root(document.as_item()).fields()?.iter().filter(|it| it.name == "sandbox") {
            for field in table.fields()? {
                if QUOTAS.contains(&field.name) {
                    written.quotas.insert(field.name.into(), field.count(MAX_QUOTA)?);
                } else if field.name != "substrate" {
                    written.rules.insert(field.name.into(), field.list(|entry| Ok(entry.to_owned()))?);
                }
            }
        }
        Ok(written)
    }
}

/// One table. Its paths are as they were written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub grants: Vec<Permission>,
    hide: Vec<PathBuf>,
    pass_env: Vec<String>,
    quotas: Quotas,
    substrate: Substrate,
}

impl Field<'_> {
    /// What it grants, if it is named like one of the `allow_` lists of `[sandbox]`.
    pub fn grants(&self) -> Option<Result<Vec<Permission>, ConfigError>> {
        entries::grant_parser(self.name).map(|parse| self.list(parse))
    }
}

impl Settings {
    /// Returns a complaint for each unknown key.
    pub fn read(&mut self, table: &Field) -> Result<Vec<ConfigError>, ConfigError> {
        let mut unknown = Vec::new();
        for field in table.fields()? {
            match field.name {
                "hide" => self.hide = field.list(entries::path)?,
                "pass_env" => self.pass_env = field.list(entries::variable)?,
                "substrate" => self.substrate = field.keyword()?,
                "memory_mb" => self.quotas.memory_bytes = Some(field.count(MAX_QUOTA)? << 20),
                "processes" => self.quotas.processes = Some(field.count(MAX_PROCESSES)?),
                "cpu_seconds" => self.quotas.cpu_time = Some(Duration::from_secs(field.count(MAX_QUOTA)?)),
                "file_size_mb" => self.quotas.file_bytes = Some(field.count(MAX_QUOTA)? << 20),
                "disk_mb" => self.quotas.disk_bytes = Some(field.count(MAX_QUOTA)? << 20),
                _ => match field.grants() {
                    Some(grants) => self.grants.extend(grants?),
                    None if unknown.len() < MAX_COMPLAINTS => unknown.push(field.unknown(KEYS)),
                    None => {}
                },
            }
        }
        Ok(unknown)
    }

    /// Other keys only warn, so that a project written for another version still opens. A bad value is an
    /// error, because going on could show what `hide` was meant to hide.
    fn of_project(file: &ProjectFile, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let source = Source { path: &file.path, text: &file.text };
        let document = source.document()?;
        let (mut settings, mut ignored) = (Self::default(), Vec::new());
        for field in source.root(document.as_item()).fields()? {
            if field.name == "sandbox" {
                ignored.extend(settings.read(&field)?);
            } else if field.name != "mcp" && ignored.len() < MAX_COMPLAINTS {
                ignored.push(field.bad("a project can set only `[sandbox]` and `[mcp]`"));
            }
        }
        warnings.extend(ignored.iter().map(|problem| format!("ignored {problem}")));
        Ok(settings)
    }

    /// Lays a project's table over this one, and says whether anything was left out for lack of consent.
    fn merge(&mut self, project: Self, trusted: bool) -> bool {
        /// An unset quota depends on the machine, so no figure is known to be below it.
        fn quota<T: PartialOrd>(own: &mut Option<T>, project: Option<T>, trusted: bool) -> bool {
            let withheld = !trusted && project > *own;
            if !withheld && project.is_some() {
                *own = project;
            }
            withheld
        }
        let (own, theirs) = (&mut self.quotas, project.quotas);
        let withheld = quota(&mut own.memory_bytes, theirs.memory_bytes, trusted)
            | quota(&mut own.processes, theirs.processes, trusted)
            | quota(&mut own.cpu_time, theirs.cpu_time, trusted)
            | quota(&mut own.file_bytes, theirs.file_bytes, trusted)
            | quota(&mut own.disk_bytes, theirs.disk_bytes, trusted);
        self.hide.extend(project.hide);
        if !trusted {
            return withheld
                || project.substrate > self.substrate
                || !project.grants.is_empty()
                || !project.pass_env.is_empty();
        }
        self.substrate = self.substrate.max(project.substrate);
        self.grants.extend(project.grants);
        self.pass_env.extend(project.pass_env);
        false
    }
}

impl ProjectFile {
    /// What consent to this configuration lets commands do. A long file could bury that in comments.
    pub fn allowances(&self, warnings: &mut Vec<String>) -> Result<Vec<String>, ConfigError> {
        let servers: Vec<_> = self.servers(warnings)?.iter().map(McpServer::allowance).collect();
        if self.path.ends_with(PROJECT_MCP) {
            return Ok(servers);
        }
        let Settings { grants, pass_env, quotas, substrate, .. } = Settings::of_project(self, warnings)?;
        let variables = pass_env.iter().map(|name| format!("see the variable {name}"));
        let quotas = (quotas != Quotas::default()).then(|| "run under the file's quotas".to_owned());
        let substrate = (substrate > Substrate::Process).then(|| format!("run in a {substrate}"));
        let grants = grants.iter().map(Permission::to_string);
        Ok(grants.chain(variables).chain(quotas).chain(substrate).chain(servers).collect())
    }
}

impl Config {
    /// The rules for a workspace, which is a real path, and warnings for the person.
    pub fn rules(&self, workspace: &Path, env: &Env) -> Result<(Rules, Vec<String>), ConfigError> {
        let (mut settings, mut warnings) = (self.sandbox.clone(), Vec::new());
        match self.project_config(workspace) {
            Ok(Some(file)) => {
                let project = Settings::of_project(&file, &mut warnings)?;
                let change = if project.substrate > settings.substrate { "change" } else { "loosen" };
                if settings.merge(project, self.trusts(&file)) {
                    warnings.push(format!(
                        "{} would {change} the sandbox, and that part is ignored; {}",
                        file.path.display(),
                        self.how_to_trust("it")
                    ));
                }
            }
            Ok(None) => {}
            Err(error) => warnings.push(format!("{error}; it is ignored")),
        }

        let anchor = |path: &Path| anchor(path, workspace, env);
        let mut grants = Vec::new();
        for mut grant in settings.grants {
            if let Permission::Read(path) | Permission::Write(path) = &mut grant {
                *path = anchor(path)?;
                // Whoever can write the workspace could point such a link anywhere.
                let mut inside = path.ancestors().take_while(|above| above.starts_with(workspace));
                if inside.any(Path::is_symlink) {
                    warnings.push(format!(
                        "ignored the rule to {grant}, which passes through a link in the workspace; \
                         name the link's target"
                    ));
                    continue;
                }
            }
            grants.push(grant);
        }
        let key_variables = self.key_variables();
        settings.pass_env.retain(|name| !self.for_tenants || !key_variables.contains(name));
        let rules = Rules {
            grants,
            hide: settings.hide.iter().map(|path| anchor(path)).collect::<Result<_, _>>()?,
            pass_env: settings.pass_env,
            key_variables,
            quotas: settings.quotas,
            reserved_ports: self.loopback_ports(),
            substrate: settings.substrate,
            container: self.container.clone(),
            python_image: self.python_image.clone(),
            for_tenant: self.for_tenants,
        };
        Ok((rules, warnings.iter().map(|warning| one_line(warning, 600)).collect()))
    }

    /// In the home folder, `.rutter/config.toml` is the user's own file and not a project's.
    pub fn project_config(&self, workspace: &Path) -> Result<Option<ProjectFile>, ConfigError> {
        let theirs = workspace.join(PROJECT_CONFIG).canonicalize();
        if theirs.is_ok_and(|theirs| self.path().canonicalize().is_ok_and(|own| own == theirs)) {
            return Ok(None);
        }
        ProjectFile::read(workspace, PROJECT_CONFIG)
    }

    /// A preset's usual port counts even when the file moves it, since other programs look there too.
    fn loopback_ports(&self) -> Vec<u16> {
        let presets: Vec<_> = PRESETS.iter().map(Provider::from).collect();
        let providers = presets.iter().chain(&self.providers);
        let mut ports: Vec<_> = providers.filter_map(|provider| provider.base_url.loopback_port()).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }
}

/// A path as a table writes it, made absolute.
pub fn anchor(path: &Path, workspace: &Path, env: &Env) -> Result<PathBuf, ConfigError> {
    let home = env.get("HOME").map(Path::new).filter(|home| home.is_absolute());
    let whole = match path.strip_prefix("~") {
        Ok(rest) => home.ok_or(ConfigError::NoHome)?.join(rest),
        Err(_) => workspace.join(path),
    };
    let mut anchored = PathBuf::new();
    for component in whole.components() {
        if component == Component::ParentDir {
            anchored.pop();
        } else {
            anchored.push(component);
        }
    }
    Ok(anchored)
}
