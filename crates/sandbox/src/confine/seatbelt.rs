//! The same plan as a Seatbelt profile, in which the last rule that matches wins.

use std::ffi::OsStr;

use super::Plan;
use crate::policy::Layer;

/// No Unix socket, no launchd job and no service but the few that looking up a user or a certificate needs.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm file-read*)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.trustd.agent"))
(deny file-read-data (regex #"^/dev/(r?disk|ttys)"))
(allow file-write-data file-ioctl (regex #"^/dev/(null|zero|tty|ptmx|dtracehelper|fd/[0-9]+)$"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys") (extension "com.apple.sandbox.pty")))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"#;

fn profile(plan: &Plan) -> String {
    let mut profile = BASE.to_owned();
    for port in &plan.reserved_ports {
        profile +=
            &format!("(deny network* (local ip \"localhost:{port}\") (remote ip \"localhost:{port}\"))\n");
    }
    for (path, layer) in &plan.layers {
        let path = format!("(subpath {})", quoted(path));
        profile += &match layer {
            Layer::Write => format!("(allow file-read* file-write* {path})\n"),
            Layer::Read | Layer::Guard => format!("(allow file-read* {path})\n(deny file-write* {path})\n"),
            // Its metadata stays readable, or no path through it to a deeper layer could be resolved.
            Layer::Hidden | Layer::Substitute(_) | Layer::Temp(_) => {
                format!("(deny file-read* file-write* {path})\n(allow file-read-metadata {path})\n")
            }
        };
    }
    let roots = plan.layers.iter().filter(|(_, layer)| *layer == Layer::Write).map(|(path, _)| path);
    for pin in roots.chain(&plan.pins) {
        profile += &format!("(deny file-write-unlink (literal {}))\n", quoted(pin));
    }
    profile
}

fn quoted(path: &OsStr) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', r"\\").replace('"', "\\\""))
}

#[cfg(target_os = "macos")]
pub(crate) fn describe() -> String {
    "Seatbelt".into()
}

#[cfg(target_os = "macos")]
pub(super) fn confine(plan: &Plan) -> std::io::Result<()> {
    use std::ffi::{CStr, CString, c_char, c_int};

    unsafe extern "C" {
        fn sandbox_init(profile: *const c_char, flags: u64, error: *mut *mut c_char) -> c_int;
    }
    let (profile, mut error) = (CString::new(profile(plan))?, std::ptr::null_mut());
    // SAFETY: the profile outlives the call, and `error` is either left null or set to a string.
    let cause = unsafe {
        if sandbox_init(profile.as_ptr(), 0, &mut error) == 0 {
            return Ok(());
        }
        if error.is_null() { "no reason given".into() } else { CStr::from_ptr(error).to_string_lossy() }
    };
    Err(std::io::Error::other(format!(
        "there is no sandbox, because Seatbelt refused: {cause}; sandboxes do not nest, so start Rutter outside any other"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_follows_the_layers() {
        let layers = [
            ("/Users/u/.ssh", Layer::Hidden),
            ("/Users/u/.ssh/known_hosts", Layer::Read),
            (r#"/Users/u/a "b\"#, Layer::Write),
            (r#"/Users/u/a "b\/.git/hooks"#, Layer::Guard),
        ];
        let plan = Plan {
            layers: layers.map(|(path, layer)| (path.into(), layer)).into(),
            pins: vec![r#"/Users/u/a "b\/.git"#.into()],
            reserved_ports: vec![7000],
            ..Plan::default()
        };
        let expected = r#"(deny network* (local ip "localhost:7000") (remote ip "localhost:7000"))
(deny file-read* file-write* (subpath "/Users/u/.ssh"))
(allow file-read-metadata (subpath "/Users/u/.ssh"))
(allow file-read* (subpath "/Users/u/.ssh/known_hosts"))
(deny file-write* (subpath "/Users/u/.ssh/known_hosts"))
(allow file-read* file-write* (subpath "/Users/u/a \"b\\"))
(allow file-read* (subpath "/Users/u/a \"b\\/.git/hooks"))
(deny file-write* (subpath "/Users/u/a \"b\\/.git/hooks"))
(deny file-write-unlink (literal "/Users/u/a \"b\\"))
(deny file-write-unlink (literal "/Users/u/a \"b\\/.git"))
"#;
        assert_eq!(profile(&plan).strip_prefix(BASE), Some(expected));
    }
}
