//! `rutter host service`: the file that has systemd or launchd run the Host.

use std::io;
use std::path::{Path, PathBuf};

use rutter_protocol::replace_file;

use crate::failure::Failure;
use crate::host::ListenArgs;
use crate::output;
use crate::surroundings::Surroundings;

const UNIT: &str = "rutter.service";
const LABEL: &str = "rutter.host";
const LAUNCHD: bool = cfg!(target_os = "macos");

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a systemd user unit or a launchd agent, and say how to start it
    Install(ListenArgs),
    /// Remove it
    Uninstall,
}

struct Service {
    command: Vec<String>,
    /// No key is among these: the file is not for secrets.
    env: Vec<(&'static str, String)>,
}

pub fn run(command: Command, here: &Surroundings) -> Result<(), Failure> {
    let file = file(here)?;
    match command {
        Command::Install(listen) => install(&Service::describe(&listen, here)?, &file),
        Command::Uninstall => uninstall(&file),
    }
}

fn file(here: &Surroundings) -> Result<PathBuf, Failure> {
    let home = Path::new(here.env.get("HOME").ok_or_else(|| Failure::usage("HOME is not set; set it"))?);
    if LAUNCHD {
        return Ok(home.join(format!("Library/LaunchAgents/{LABEL}.plist")));
    }
    let config = here.env.get("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
    Ok(config.join("systemd/user").join(UNIT))
}

fn install(service: &Service, file: &Path) -> Result<(), Failure> {
    let text = if LAUNCHD { service.plist() } else { service.unit() };
    let written =
        file.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| replace_file(file, text));
    written.map_err(|error| Failure::failed(format!("cannot write {}: {error}", file.display())))?;
    output::line(file.display())?;
    output::note(if LAUNCHD {
        format!(
            "To start it, now and at each login:\n  launchctl bootstrap gui/$UID ~/Library/LaunchAgents/{LABEL}.plist"
        )
    } else {
        "To start it, now and at each login:\n  \
        systemctl --user daemon-reload && systemctl --user enable rutter && systemctl --user restart rutter\n\
        To keep it running while you are logged out:\n  loginctl enable-linger"
            .to_owned()
    });
    Ok(())
}

fn uninstall(file: &Path) -> Result<(), Failure> {
    match std::fs::remove_file(file) {
        Ok(()) => {
            // What `systemctl enable` made.
            std::fs::remove_file(file.with_file_name("default.target.wants").join(UNIT)).ok();
            let stop = if LAUNCHD {
                format!("launchctl bootout gui/$UID/{LABEL}")
            } else {
                "systemctl --user stop rutter; systemctl --user daemon-reload".to_owned()
            };
            output::note(format_args!("Removed {}. If it is running:\n  {stop}", file.display()));
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => output::note("no service is installed"),
        Err(error) => return Err(Failure::failed(format!("cannot remove {}: {error}", file.display()))),
    }
    Ok(())
}

impl Service {
    fn describe(listen: &ListenArgs, here: &Surroundings) -> Result<Self, Failure> {
        let mut command = vec![absolute(&std::env::current_exe().map_err(Failure::failed)?)?];
        command.extend(["host", "serve", "--service"].map(String::from));
        if let Some(listen) = listen.checked()? {
            command.push(format!("--listen={}", listen.address));
            command.extend(listen.names.iter().map(|name| format!("--name={name}")));
            if let Some(tls) = &listen.tls {
                command.push(format!("--tls-cert={}", absolute(&tls.chain)?));
                command.push(format!("--tls-key={}", absolute(&tls.key)?));
            }
        }
        let mut env = vec![("RUTTER_HOME", absolute(here.root.path())?)];
        env.extend(
            ["PATH", "LANG"].into_iter().filter_map(|name| Some((name, here.env.get(name)?.to_owned()))),
        );
        let mut texts = command.iter().chain(env.iter().map(|(_, value)| value));
        match texts.find(|text| text.contains(char::is_control)) {
            Some(text) => {
                Err(Failure::usage(format!("a service cannot hold the control character in {text:?}")))
            }
            None => Ok(Self { command, env }),
        }
    }

    fn unit(&self) -> String {
        let quoted =
            |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"));
        let command = self.command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
        let env = self
            .env
            .iter()
            .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))));
        let env: String = env.collect();
        // The colon keeps `$` as it is. `mixed` lets the Host end its own commands, in good order.
        format!(
            "[Unit]\nDescription=Rutter Host\n\n\
            [Service]\nExecStart=:{command}\n{env}KillMode=mixed\nRestart=on-failure\nRestartSec=2\n\n\
            [Install]\nWantedBy=default.target\n"
        )
    }

    fn plist(&self) -> String {
        let string = |text: &str| {
            format!(
                "<string>{}</string>",
                text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
            )
        };
        let command: String = self.command.iter().map(|word| format!("    {}\n", string(word))).collect();
        let env = self.env.iter().map(|(name, value)| format!("    <key>{name}</key>{}\n", string(value)));
        let env: String = env.collect();
        format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array>
{command}  </array>
  <key>EnvironmentVariables</key>
  <dict>
{env}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
</dict>
</plist>
"#
        )
    }
}

fn absolute(path: &Path) -> Result<String, Failure> {
    let text = std::path::absolute(path).ok().and_then(|path| path.into_os_string().into_string().ok());
    text.ok_or_else(|| {
        Failure::usage(format!("a service needs a UTF-8 path, which {} is not", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn awkward() -> Service {
        let command = ["/opt/my tools/100%/rutter", "host", "serve", r#"--tls-key=/k/$HOME "a" \n <&>.pem"#];
        Service {
            command: command.map(String::from).into(),
            env: vec![("RUTTER_HOME", "/home/李/%h $x".into())],
        }
    }

    #[test]
    fn the_unit_keeps_every_word_as_it_is() {
        insta::assert_snapshot!(awkward().unit(), @r#"
        [Unit]
        Description=Rutter Host

        [Service]
        ExecStart=:"/opt/my tools/100%%/rutter" "host" "serve" "--tls-key=/k/$HOME \"a\" \\n <&>.pem"
        Environment="RUTTER_HOME=/home/李/%%h $x"
        KillMode=mixed
        Restart=on-failure
        RestartSec=2

        [Install]
        WantedBy=default.target
        "#);
    }

    #[test]
    fn the_plist_keeps_every_word_as_it_is() {
        insta::assert_snapshot!(awkward().plist(), @r#"
        <?xml version="1.0" encoding="UTF-8"?>
        <plist version="1.0">
        <dict>
          <key>Label</key><string>rutter.host</string>
          <key>ProgramArguments</key>
          <array>
            <string>/opt/my tools/100%/rutter</string>
            <string>host</string>
            <string>serve</string>
            <string>--tls-key=/k/$HOME "a" \n &lt;&amp;&gt;.pem</string>
          </array>
          <key>EnvironmentVariables</key>
          <dict>
            <key>RUTTER_HOME</key><string>/home/李/%h $x</string>
          </dict>
          <key>RunAtLoad</key><true/>
          <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
        </dict>
        </plist>
        "#);
    }
}
