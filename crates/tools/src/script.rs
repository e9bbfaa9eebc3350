//! Which grants a script needs to run outside the sandbox.

mod syntax;
#[cfg(test)]
mod tests;

use rutter_core::Permission;

use self::syntax::Simple;

/// Of `sh -c` within `sh -c`.
const MAX_SHELL_DEPTH: usize = 3;
/// A person would sooner read the script than more prefixes, or longer ones.
const MAX_PREFIXES: usize = 8;
const MAX_PREFIX_WORDS: usize = 12;

/// They run their arguments or change what later commands mean, so no prefix covers them.
const OPAQUE: &str = "\
    . source eval exec command builtin alias trap set shopt enable hash read readarray mapfile getopts let \
    export declare typeset local readonly unset printf test wait jobs compgen complete bind fc history \
    time coproc function select if then elif else fi for while until do done case esac \
    env nohup nice timeout xargs setsid stdbuf ionice chrt taskset flock watch parallel script strace ltrace \
    unshare nsenter chroot setpriv busybox caffeinate xcrun arch";

/// Any prefix of these is too wide to offer, but a user may write one in `allow_commands`.
const NEVER_OFFERED: &str = "\
    sh bash dash zsh ksh ash fish csh tcsh pwsh nu python pypy node nodejs deno bun ruby perl php lua luajit \
    tclsh rscript java osascript awk gawk mawk sed find npx bunx uvx ssh sudo doas su pkexec runuser \
    rm dd shred";

/// What these subcommands do is in the words after them.
const RUNNERS: &str = "run exec x dlx";

/// Empty if `grants` allow the script to run unconfined. Otherwise the narrowest grants that would.
pub fn missing_for_unconfined(script: &str, grants: &[Permission]) -> Vec<Permission> {
    let exact = Permission::Script(script.into());
    if exact.is_among(grants) {
        return Vec::new();
    }
    missing_prefixes(script, grants).unwrap_or_else(|| vec![exact])
}

/// `None` when prefixes cannot describe the script.
fn missing_prefixes(script: &str, grants: &[Permission]) -> Option<Vec<Permission>> {
    let mut missing = Vec::new();
    for command in commands(script, 0)? {
        let wanted = Permission::Command(command.leading.clone());
        if !wanted.is_among(grants) && !wanted.is_among(&missing) {
            missing.push(Permission::Command(prefix(command)?));
        }
        if missing.len() > MAX_PREFIXES {
            return None;
        }
    }
    Some(missing)
}

/// Every command that the script would run, without its wrappers.
fn commands(script: &str, depth: usize) -> Option<Vec<Simple>> {
    let mut all = Vec::new();
    for Simple { leading, mut open } in syntax::simple_commands(script)? {
        let words: Vec<_> = leading.iter().map(String::as_str).collect();
        let mut words = words.as_slice();
        loop {
            words = match words {
                ["env" | "nohup" | "nice" | "time" | "command" | "exec", rest @ ..] => rest,
                ["timeout", time, rest @ ..] if time.starts_with(|c: char| c.is_ascii_digit()) => rest,
                ["xargs", rest @ ..] => {
                    open = true;
                    rest
                }
                _ => break,
            };
        }
        match words {
            ["sh" | "bash", "-c", inner] if !open && depth < MAX_SHELL_DEPTH => {
                all.extend(commands(inner, depth + 1)?);
            }
            // A wrapper's option or assignment is left where the program should be.
            [program, ..] if !program.starts_with('-') && !program.contains('=') && is_plain(program) => {
                if is_listed(OPAQUE, program) {
                    return None;
                }
                all.push(Simple { leading: words.iter().map(|&word| word.into()).collect(), open });
            }
            _ => return None,
        }
    }
    Some(all).filter(|all| !all.is_empty())
}

/// The program and its subcommand, or else all the words: `git` alone would allow `git -c alias.x=!sh x`.
fn prefix(Simple { leading: mut words, open }: Simple) -> Option<Vec<String>> {
    let is_subcommand = |word: &String| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
            && !is_listed(RUNNERS, word)
    };
    if words.get(1).is_some_and(is_subcommand) {
        words.truncate(2);
    } else if open || words.len() > MAX_PREFIX_WORDS {
        return None;
    }
    let offered = !is_listed(NEVER_OFFERED, words.first()?) && words.iter().all(|word| is_plain(word));
    offered.then_some(words)
}

/// It reads the same in a prompt and in `config.toml` as in the script.
fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=@+,".contains(c))
}

/// `/usr/bin/Python3.12` counts as `python`.
fn is_listed(list: &str, program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program).to_lowercase();
    let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    list.split(' ').any(|listed| listed == name || listed == unversioned)
}
