//! The variables that a confined command gets: no secrets, and caches of its own.

use std::path::{Path, PathBuf};

use rutter_core::Env;

use super::Policy;
use super::secrets::is_secret_variable;

/// They lead to sockets and folders that are out of reach.
#[rustfmt::skip]
const DROPPED: &[&str] = &[
    "SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY",
    "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "DOCKER_HOST", "TMUX", "GIT_ASKPASS", "SSH_ASKPASS", "TMP", "TEMP",
    "NPM_CONFIG_CACHE",
];
/// These mean the same in a container. The rest describe this machine, and the image has its own.
const PORTABLE: [&str; 5] =
    ["TZ", "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
/// Each variable, and its folder in the cache.
const CACHES: [(&str, &str); 19] = [
    ("XDG_CACHE_HOME", "xdg"),
    ("CARGO_HOME", "cargo"),
    ("npm_config_cache", "npm"),
    ("npm_config_store_dir", "pnpm"),
    ("npm_config_devdir", "node-gyp"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("YARN_GLOBAL_FOLDER", "yarn-berry"),
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("DENO_DIR", "deno"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("POETRY_CACHE_DIR", "poetry"),
    ("GOPATH", "go"),
    ("GOMODCACHE", "go/pkg/mod"),
    ("GOCACHE", "go-build"),
    ("GRADLE_USER_HOME", "gradle"),
    ("NUGET_PACKAGES", "nuget"),
    ("CCACHE_DIR", "ccache"),
    ("COMPOSER_CACHE_DIR", "composer"),
];
#[rustfmt::skip]
const TOOLCHAINS: &[&str] = &[
    "PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CARGO_HOME", "RUSTUP_HOME", "GOROOT", "JAVA_HOME",
    "VIRTUAL_ENV", "CONDA_PREFIX", "SSL_CERT_FILE",
];

/// A shorter key is a local server's placeholder, which a harmless variable may equal or contain by chance.
const MIN_EQUAL_KEY: usize = 8;
const MIN_CONTAINED_KEY: usize = 20;

impl Policy {
    pub fn environment(&self, env: &Env) -> Env {
        let passed = |name: &str| self.rules.pass_env.iter().any(|passed| passed == name);
        let key_names: Vec<_> = self.rules.key_variables.iter().filter(|name| !passed(name)).collect();
        let keys: Vec<_> = key_names.iter().filter_map(|name| env.get(name)).map(str::trim).collect();
        let is_withheld = |name: &str, value: &str| {
            let holds = |key: &&str| match key.len() {
                ..MIN_EQUAL_KEY => false,
                MIN_EQUAL_KEY..MIN_CONTAINED_KEY => value.trim() == *key,
                _ => value.contains(key),
            };
            key_names.iter().any(|key| *key == name)
                || keys.iter().any(holds)
                || (self.is_confined() && (is_secret_variable(name, value) || DROPPED.contains(&name)))
        };
        let mut kept = env.clone();
        kept.0.retain(|name, value| {
            passed(name) || name.starts_with("GIT_CONFIG_KEY_") || !is_withheld(name, value)
        });
        // Git refuses to run if half of a numbered setting is missing, so a secret one gives way to an idle one.
        for (name, setting) in &env.0 {
            let Some(number) = name.strip_prefix("GIT_CONFIG_KEY_") else { continue };
            let twin = format!("GIT_CONFIG_VALUE_{number}");
            let is_header = self.is_confined() && setting.to_ascii_lowercase().ends_with(".extraheader");
            if !passed(&twin) && (is_header || is_withheld(setting, setting) || !kept.0.contains_key(&twin)) {
                kept.0.extend([(name.clone(), "rutter.withheld".into()), (twin, "true".into())]);
            }
        }
        if !self.is_confined() {
            return kept;
        }
        if self.image().is_some() {
            kept.0.retain(|name, _| passed(name) || PORTABLE.contains(&name.as_str()));
            kept.0.insert("HOME".into(), self.container_home().to_string_lossy().into_owned());
        } else if rustix::process::geteuid().is_root() {
            // Root's tar would give files to their owners in the archive, which nobody can do inside.
            let options = format!("--no-same-owner {}", kept.get("TAR_OPTIONS").unwrap_or_default());
            kept.0.insert("TAR_OPTIONS".into(), options);
        }
        if self.is_for_tenant() {
            // A program that cannot read these would trust nobody.
            kept.0.retain(|name, path| !name.starts_with("SSL_CERT_") || self.can_read(path.as_ref()));
        }
        self.loans().inspect(|loans| loans.announce(&mut kept));
        let tmp = Path::new("/tmp");
        let temp = if self.locate(tmp).is_some() { tmp } else { &self.ground.tmp };
        let unwritable =
            |folder: &str| folder.starts_with('/') && !self.command_may_write(folder.as_ref(), &[]);
        let target =
            env.get("CARGO_TARGET_DIR").filter(|it| unwritable(it)).map(|_| ("CARGO_TARGET_DIR", "target"));
        let caches =
            CACHES.into_iter().chain(target).map(|(name, folder)| (name, self.ground.cache.join(folder)));
        for (name, folder) in caches.chain([("TMPDIR", temp.into())]) {
            if !passed(name) || env.get(name).is_none() {
                kept.0.insert(name.into(), folder.to_string_lossy().into_owned());
            }
        }
        kept
    }
}

pub(super) fn toolchains(env: &Env) -> impl Iterator<Item = PathBuf> {
    let listed = TOOLCHAINS.iter().copied().filter_map(|name| env.get(name)).flat_map(std::env::split_paths);
    listed.filter(|path| path.is_absolute()).filter_map(|path| path.canonicalize().ok())
}

/// The user's settings and downloads that moving a cache would lose, each with its place in the cache.
pub(super) fn inherited(home: Option<&Path>, env: &Env, workspace: &Path) -> Vec<(&'static str, PathBuf)> {
    let own = |variable, usual| env.get(variable).map(PathBuf::from).or(home.map(|home| home.join(usual)));
    // Cargo also reads `.cargo` in every folder above, and would apply the same file twice.
    let cargo = own("CARGO_HOME", ".cargo")
        .filter(|cargo| !workspace.ancestors().any(|it| it.join(".cargo") == *cargo));
    let (gradle, xdg) = (own("GRADLE_USER_HOME", ".gradle"), own("XDG_CACHE_HOME", ".cache"));
    let links = [
        ("cargo/config.toml", &cargo),
        ("cargo/config", &cargo),
        ("gradle/gradle.properties", &gradle),
        ("gradle/init.gradle", &gradle),
        ("gradle/init.d", &gradle),
        ("xdg/ms-playwright", &xdg),
    ];
    let links = links
        .into_iter()
        .filter_map(|(name, folder)| Some((name, folder.as_ref()?.join(name.split_once('/')?.1))));
    links.filter(|(_, target)| target.exists()).collect()
}
