//! Links a release on Linux so that each process touches less of the binary. A session has three or more.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // Not every linker knows these, so whoever chooses one gets neither.
    let has_own_linker = !(variable("RUSTC_LINKER") + &variable("MOLD_PATH")).is_empty()
        || variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    let is_native = [variable("HOST"), variable("TARGET")] == ["x86_64-unknown-linux-gnu"; 2];
    if variable("PROFILE") != "release" || !is_native || has_own_linker {
        return;
    }
    println!("cargo::rustc-link-arg-bin=rutter=-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
    if glibc_minor().is_some_and(|minor| minor >= 36) {
        // Otherwise every process reads 3 MB of relocations as it starts. An older glibc cannot load these.
        println!("cargo::rustc-link-arg-bin=rutter=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_minor() -> Option<u32> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    str::from_utf8(&answer.stdout).ok()?.trim().split('.').nth(1)?.parse().ok()
}
