//! The entries of the lists in `[sandbox]`.

use std::path::PathBuf;

use rutter_core::Permission;
use rutter_sandbox::normal_host;
use url::Host;

use crate::fields::looks_like_a_secret;

type Parsed<T> = Result<T, &'static str>;

const MAX_PATH_BYTES: usize = 4096;

pub(super) fn grant_parser(key: &str) -> Option<fn(&str) -> Parsed<Permission>> {
    Some(match key {
        "allow_hosts" => |text| host(text).map(Permission::Host),
        "allow_private_hosts" => |text| host(text).map(Permission::PrivateHost),
        "allow_read" => |text| path(text).map(Permission::Read),
        "allow_write" => |text| path(text).map(Permission::Write),
        "allow_commands" => |text| command(text).map(Permission::Command),
        "allow_tools" => |text| tool(text).map(Permission::Tool),
        _ => return None,
    })
}

pub(crate) fn check_entry(list: &str, entry: &str) -> Parsed<()> {
    match list {
        "hide" => path(entry).map(drop),
        "pass_env" => variable(entry).map(drop),
        _ => grant_parser(list).ok_or("`[sandbox]` has no such list")?(entry).map(drop),
    }
}

/// The key and the entry that read back as exactly this grant.
pub(crate) fn entry_for(grant: &Permission) -> Option<(&'static str, String)> {
    let (key, entry) = match grant {
        Permission::Host(host) => ("allow_hosts", host.clone()),
        Permission::PrivateHost(host) => ("allow_private_hosts", host.clone()),
        Permission::Read(path) => ("allow_read", path.to_str()?.into()),
        Permission::Write(path) => ("allow_write", path.to_str()?.into()),
        Permission::Command(words) => ("allow_commands", words.join(" ")),
        Permission::Tool(name) => ("allow_tools", name.clone()),
        Permission::Script(_) => return None,
    };
    (grant_parser(key)?(entry.trim()).as_ref() == Ok(grant)).then_some((key, entry))
}

fn tool(name: &str) -> Parsed<String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !plain || !(name.starts_with("mcp__") || name.starts_with(rutter_core::CLIENT_TOOL_PREFIX)) {
        return Err("expected the whole name of a tool, such as mcp__github__get_issue");
    }
    Ok(name.into())
}

fn host(text: &str) -> Parsed<String> {
    const EXPECTED: &str =
        "expected a host, such as example.com, *.example.com, example.com:8080 or [::1]:8080";
    let text = text.to_lowercase();
    let (address, usual_port) = match text.split_once("://") {
        Some(("http", address)) => (address, Some(80)),
        Some(("https", address)) => (address, Some(443)),
        Some(_) => return Err(EXPECTED),
        None => (text.as_str(), None),
    };
    let address = address.trim_end_matches('/');
    if address.contains('/') {
        return Err("a rule allows one whole host; leave out the slash and what follows it");
    }
    let (name, port) = match address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((name, port)) => (name, Some(port.parse().ok().filter(|&port: &u16| port > 0).ok_or(EXPECTED)?)),
        None => (address, usual_port),
    };
    let name = match name.strip_prefix("*.").map(normal_host) {
        Some(Some(Host::Domain(suffix))) => format!("*.{suffix}"),
        Some(_) => return Err(EXPECTED),
        None => normal_host(name).ok_or(EXPECTED)?.to_string(),
    };
    Ok(port.map_or_else(|| name.clone(), |port| format!("{name}:{port}")))
}

/// What a shell would expand is refused: taken as it stands, it would silently match nothing.
pub(super) fn path(text: &str) -> Parsed<PathBuf> {
    if text.is_empty() || text.len() > MAX_PATH_BYTES || text.contains(char::is_control) {
        Err("expected a path of up to 4,096 bytes, on one line")
    } else if text.contains(['*', '?']) {
        Err("a path cannot be a pattern; name a file, or a folder to mean all that is in it")
    } else if text.starts_with('$') || (text.starts_with('~') && text != "~" && !text.starts_with("~/")) {
        Err("only `~/` is expanded; write the path out")
    } else if text.contains('\\') {
        Err("write a path with forward slashes, and no escapes")
    } else {
        Ok(text.into())
    }
}

fn command(text: &str) -> Parsed<Vec<String>> {
    if text.is_empty() || text.contains(|c: char| c.is_control() || "'\"`\\$;&|<>()*".contains(c)) {
        return Err(
            "expected the plain first words of one command, such as \"git push\"; any more may follow them",
        );
    }
    Ok(text.split_whitespace().map(str::to_owned).collect())
}

pub(super) fn variable(name: &str) -> Parsed<String> {
    let fits = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if name.is_empty() || !fits || looks_like_a_secret(name) {
        return Err("expected the name of a variable, such as NPM_TOKEN");
    }
    Ok(name.into())
}
