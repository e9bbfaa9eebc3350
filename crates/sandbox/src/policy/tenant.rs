//! The policy of someone who does not own the machine. It lists what can be read, and their approval opens nothing
//! of the machine or its network.

use std::fs::File;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use rutter_core::{Env, Permission};

use super::{Ground, Places, Policy, Verdict, folder, secrets, within};
use crate::proxy::{Loans, names_private};
use crate::{Rules, real_path};

#[rustfmt::skip]
const SOFTWARE: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt", "/nix/store", "/sys/devices/system/cpu",
    "/sys/kernel/mm",
];
/// Secrets are often mounted in /etc, and a package manager's settings there may hold one.
#[rustfmt::skip]
const IN_ETC: &[&str] = &[
    "alternatives", "passwd", "group", "nsswitch.conf", "hosts", "protocols", "services", "ld.so.cache",
    "localtime", "timezone", "os-release", "debian_version", "shells", "terminfo", "locale.alias", "mime.types",
    "magic", "fonts", "perl", "chromium.d", "maven/m2.conf", "ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf",
    "pki/tls/certs", "pki/ca-trust",
];
/// Their names in /etc go on with a version.
const VERSIONED: [&str; 2] = ["java-", "python3"];
const OUTSIDE: &str = "on a fleet, only the workspace, /tmp and installed software can be read";
pub(super) const UNWRITABLE: &str = "on a fleet, only the workspace, /tmp and $HOME can be written";
pub(crate) const GIT_IDENTITY: &str = "[user]\n\tname = Rutter\n\temail = rutter@localhost\n";

#[derive(Debug)]
pub(super) struct Tenancy {
    software: Vec<PathBuf>,
    /// Each is covered, and what may be read is put back.
    top_level: Vec<PathBuf>,
    /// The operator's grants, apart from those that a session adds.
    standing: Vec<Permission>,
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Ground {
    /// `env` is the operator's. Nothing in the workspace decides what is in view, since a tenant made all of that.
    pub(super) fn for_tenant(places: Places, cache: PathBuf, env: &Env, rules: &Rules) -> Self {
        let is_versioned = |path: &PathBuf| {
            VERSIONED.iter().any(|start| path.to_string_lossy().starts_with(&format!("/etc/{start}")))
        };
        let in_etc = IN_ETC.iter().map(|name| Path::new("/etc").join(name));
        let software =
            SOFTWARE.iter().map(PathBuf::from).chain(in_etc).chain(entries("/etc").filter(is_versioned));
        let software: Vec<_> = software.collect();
        let home = env.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let hidden = secrets::hidden(home.as_deref(), env).into_iter().chain(rules.hide.iter().cloned());
        let hidden = hidden.chain(home.filter(|home| !software.iter().any(|root| root.starts_with(home))));
        let temp = folder::temp(&places.session);
        Self {
            hidden: hidden.map(|path| real_path(&path).unwrap_or(path)).collect(),
            project: places.workspace.clone(),
            engine_variables: super::substrates::engine_variables(env),
            tenancy: Some(Tenancy {
                software,
                top_level: entries("/").collect(),
                standing: rules.grants.clone(),
            }),
            places,
            tmp: temp.join("tmp"),
            temp,
            cache,
            ..Self::default()
        }
    }
}

impl Policy {
    pub fn is_for_tenant(&self) -> bool {
        self.rules.for_tenant
    }

    /// This policy, under which git reaches these repositories with credentials that the proxy adds.
    pub fn lending(self, loans: Loans) -> Self {
        Self { loans: Some(loans), ..self }
    }

    pub(crate) fn loans(&self) -> Option<&Loans> {
        self.loans.as_ref()
    }

    /// A tenant's `HOME`. It lasts as the temp folders do.
    pub fn tenant_home(&self) -> Option<PathBuf> {
        self.is_for_tenant().then(|| self.ground.temp.join("home"))
    }

    /// Without a name, git makes no commit. A file that is there already is the tenant's own.
    pub(crate) fn furnish_home(&self) {
        if let Some(Ok(mut file)) = self.tenant_home().map(|home| File::create_new(home.join(".gitconfig"))) {
            let _ = file.write_all(GIT_IDENTITY.as_bytes());
        }
    }

    /// Whether a grant in a session's log counts. A tenant can write any log.
    pub(super) fn honours(&self, grant: &Permission) -> bool {
        match grant {
            _ if !self.is_for_tenant() => true,
            Permission::Write(path) => {
                within(path, self.workspace()) && path.components().all(|part| part != Component::ParentDir)
            }
            Permission::Host(_) | Permission::Tool(_) => true,
            _ => false,
        }
    }

    /// The verdict on what only the operator can allow, if `wanted` is that. It is no path.
    pub(super) fn operators_verdict(&self, wanted: &Permission) -> Option<Verdict> {
        let Tenancy { standing, .. } = self.ground.tenancy.as_ref()?;
        match wanted {
            Permission::Tool(_) => None,
            Permission::Host(host) if !names_private(host) => None,
            Permission::Host(_) | Permission::PrivateHost(_) if wanted.is_among(standing) => {
                Some(Verdict::Allow)
            }
            _ => Some(Verdict::Deny("only the fleet's operator can allow that")),
        }
    }

    /// Narrows the verdict on reading a path that is not the session's own.
    pub(super) fn narrow_read(&self, path: &Path, verdict: Verdict) -> Verdict {
        let Some(Tenancy { software, .. }) = &self.ground.tenancy else { return verdict };
        let mut readable =
            software.iter().map(PathBuf::as_path).chain([self.workspace()]).chain(self.opened());
        match verdict {
            Verdict::Allow if readable.any(|root| within(path, root)) => Verdict::Allow,
            _ => Verdict::Deny(OUTSIDE),
        }
    }

    /// The paths at which a tenant's view of the machine changes.
    pub(super) fn tenant_edges(&self) -> impl Iterator<Item = PathBuf> {
        let listed = self.ground.tenancy.iter().flat_map(|it| it.top_level.iter().chain(&it.software));
        listed.cloned().chain(self.tenant_home())
    }
}
