//! Builds a copy of `web/` in `OUT_DIR`. A machine that cannot build it still gets the rest of Rutter.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

const FILES: [&str; 3] = ["index.html", "app.js", "app.css"];
const SOURCES: [&str; 7] =
    [".npmrc", "package.json", "package-lock.json", "tsconfig.json", "vite.config.ts", "public", "src"];
const REMEDY: &str = "Install Node.js 20.19+ or 22.12+ with npm, see that npm reaches its registry, \
                      then build Rutter again with RUTTER_WEB=require.";

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    println!("cargo::rerun-if-env-changed=RUTTER_WEB");
    let why_missing = match env::var("RUTTER_WEB").as_deref() {
        Ok("skip") => "RUTTER_WEB=skip was set. Build Rutter again without it.".into(),
        wish => match build(&out.join("web")) {
            Ok(()) => String::new(),
            Err(error) if wish == Ok("require") => {
                println!("cargo::error=The GUI cannot be built: {error}");
                String::new()
            }
            Err(error) => {
                println!("cargo::warning=The GUI is left out: {error}. {REMEDY}");
                format!("{error}. {REMEDY}")
            }
        },
    };
    let entries = FILES
        .iter()
        .filter(|_| why_missing.is_empty())
        .map(|name| format!(r#"("{name}", include_bytes!(concat!(env!("OUT_DIR"), "/web/dist/{name}"))),"#));
    fs::write(out.join("assets.rs"), format!("&[{}]", entries.collect::<String>()))?;
    fs::write(out.join("why-missing.txt"), why_missing)
}

fn build(copy: &Path) -> io::Result<()> {
    let web = Path::new("../../web");
    for name in SOURCES {
        println!("cargo::rerun-if-changed={}", web.join(name).display());
    }
    fs::create_dir_all(copy)?;
    for name in SOURCES {
        mirror(&web.join(name), &copy.join(name))?;
    }
    let lockfile = fs::read(copy.join("package-lock.json"))?;
    let installed = copy.join("node_modules/.installed-from");
    if !fs::read(&installed).is_ok_and(|before| before == lockfile) {
        // With no network, npm's own patience would hold the build for minutes.
        let limits = ["--fetch-retries=1", "--fetch-retry-mintimeout=1000", "--fetch-timeout=60000"];
        npm(copy, &[&["ci", "--omit=dev", "--prefer-offline"], &limits[..]].concat())?;
        fs::write(installed, lockfile)?;
    }
    npm(copy, &["run", "build"])
}

fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        // Not `fs::copy`, which would carry over the mode of a read-only checkout.
        return fs::write(to, fs::read(from)?);
    }
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        mirror(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

fn npm(folder: &Path, arguments: &[&str]) -> io::Result<()> {
    let output = Command::new("npm").args(arguments).current_dir(folder).stdin(Stdio::null()).output();
    let output = output.map_err(|error| io::Error::other(format!("npm could not be run: {error}")))?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    eprint!("{said}");
    let lines = said.lines().map(|line| line.trim_start_matches("npm error").trim());
    let start: Vec<_> = lines.filter(|line| !line.is_empty()).take(4).collect();
    Err(io::Error::other(format!("`npm {}` failed: {:.400}", arguments[0], start.join("; "))))
}
