use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use super::*;

fn prefixes(texts: &[&str]) -> Vec<Permission> {
    texts.iter().map(|text| Permission::Command(text.split(' ').map(str::to_owned).collect())).collect()
}

fn missing(script: &str) -> Vec<Permission> {
    missing_for_unconfined(script, &prefixes(&["git push", "allowed", "env", "sudo make install"]))
}

#[test]
fn a_prefix_covers_its_command_however_that_is_written() {
    for script in [
        "git push",
        "\n# why\n'git' \"push\" origin \\\n  \"$BRANCH\" ${x} *.rs ~/a 2>&1 # note\n",
        "git pu'sh' -o 'a `b` $(c)' >/dev/null 2> /dev/null",
        "allowed \"two\nlines\" '' 5 && (git push || ! allowed) | allowed &",
        "if allowed; then git push; else { allowed; }; fi",
        "timeout 5 nohup env git push $(allowed) <(allowed)",
        "allowed | xargs git push; bash -c 'git push'",
        "sudo make install",
    ] {
        assert_eq!(missing(script), [], "{script}");
    }
}

#[test]
fn every_command_is_seen() {
    for script in [
        "allowed && other go",
        "allowed\nother go now; other go again",
        "allowed | other go",
        "allowed $(other go)",
        "allowed \"a $(allowed \"$(other go)\")\"",
        "allowed >(other go)",
        "nohup other go",
        "env other go",
        "allowed | xargs other go",
        "sh -c 'allowed; other go'",
    ] {
        assert_eq!(missing(script), prefixes(&["other go"]), "{script}");
    }
    let narrow = ["git pull", "git -C sub push", "npm run build", "make"];
    assert_eq!(missing("git pull -q; git -C sub push; npm run build; make"), prefixes(&narrow));
}

#[test]
fn what_no_prefix_describes_needs_the_exact_script() {
    let (deep, long) =
        (format!("{}x{}", "allowed $(".repeat(2000), ")".repeat(2000)), "allowed;".repeat(5000));
    let lines = r#"A=1 nohup other
        A=1 allowed
        PATH=.; allowed
        export A=1; allowed
        env A=1 allowed
        env -S other
        ./env allowed
        xargs -I x allowed
        xargs git
        allowed > file
        allowed < file
        allowed >/dev/null/../file
        > file
        allowed <<< text
        $X push
        git $X
        git pus?
        g\it push
        allowed `other`
        allowed "`other`"
        allowed ${x:=y}
        allowed ${x@P}
        allowed $((x))
        allowed $'a'
        allowed 'a'#; other > file
        allowed() { other; }; allowed
        for PATH in .; do allowed; done
        [[ -v x ]]
        ((x))
        !allowed
        allowed "
        eval allowed
        bash
        bash script.sh
        sh -c "$X"
        /usr/bin/python3.12 setup
        sudo apt update
        rm -rf target
        # nothing"#;
    for script in lines.lines().map(str::trim).chain(["", "allowed\r#;other", "allowed\0", &deep, &long]) {
        let exact = [Permission::Script(script.into())];
        assert_eq!(missing(script), exact, "{script}");
        assert_eq!(missing_for_unconfined(script, &exact), []);
    }
}

/// Bash is the judge: a script that passes as covered runs nothing else, and writes no file.
#[test]
fn bash_agrees_with_the_grammar() {
    const PIECES: &[&str] = &[
        "ok",
        "ok ",
        "ok a",
        " ",
        " ",
        "no",
        " no",
        "\n",
        "\\\n",
        " \\\n",
        "\\",
        ";",
        "&",
        "&&",
        "|",
        "'",
        "\"",
        "'a'",
        "\"a\"",
        "''",
        "#",
        " #",
        "$",
        "$(",
        "$(ok)",
        "$a",
        "(",
        ")",
        "{ ",
        "}",
        "`",
        "<(",
        ">",
        "2>&1",
        ">/dev/null",
        "!",
        "=",
        "[",
        "]",
        "\t",
        "-",
    ];
    let [bin, work] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::write(bin.path().join("ok"), "#!/bin/sh\n").unwrap();
    fs::set_permissions(bin.path().join("ok"), fs::Permissions::from_mode(0o755)).unwrap();
    let (mut random, grants) = (fastrand::Rng::with_seed(4), prefixes(&["ok"]));
    let mut covered = std::collections::BTreeSet::new();
    for _ in 0..20_000 {
        let tail: String = (0..random.usize(1..8)).map(|_| *random.choice(PIECES).unwrap()).collect();
        let script = format!("ok {tail}");
        if script.contains("no") && missing_for_unconfined(&script, &grants).is_empty() {
            covered.insert(script);
        }
    }
    assert!(covered.len() > 100, "{}", covered.len());
    for script in covered {
        let output = Command::new("bash")
            .args(["-c", &format!("PATH={}\n{script}", bin.path().display())])
            .env("LC_ALL", "C")
            .current_dir(&work)
            .stdin(Stdio::null())
            .output()
            .unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("not found"), "{script:?}");
        assert_eq!(fs::read_dir(&work).unwrap().count(), 0, "{script:?}");
    }
}
