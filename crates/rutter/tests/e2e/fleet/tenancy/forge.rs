//! `git http-backend` behind TLS on loopback. All but the repositories named `…-public` demand a token.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs, thread};

use base64::prelude::*;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub const TOKEN: &str = "dummy-forge-pass";

pub struct Forge {
    pub address: String,
    pub certificate: PathBuf,
    root: PathBuf,
}

impl Forge {
    pub fn start(root: PathBuf) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let certificate = root.join("cert.pem");
        fs::write(&certificate, identity.cert.pem()).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls = ServerConfig::builder_with_provider(rutter_protocol::ciphers());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, served) = (listener.local_addr().unwrap().to_string(), root.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = serve(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream), &served);
            }
        });
        Self { address, certificate, root }
    }

    /// Makes one whose `main` has a README and an `.envrc`, and returns its URL.
    pub fn repository(&self, name: &str) -> String {
        self.shell(&format!(
            "git init -qb main seed && cd seed && echo {name} > README && touch .envrc && git add . &&
             git -c user.name=t -c user.email=t@example.com commit -qm first && cd .. &&
             git clone -q --bare seed {name}.git && rm -rf seed"
        ));
        format!("https://{}/{name}.git", self.address)
    }

    pub fn shell(&self, script: &str) -> String {
        let output = clean("sh", &self.root).args(["-c", script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

fn clean(program: &str, root: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root).env_clear().env("PATH", env::var_os("PATH").unwrap());
    command.env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

fn line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    stream.read_line(&mut line).map(|_| line.trim_end().to_owned())
}

fn serve(stream: StreamOwned<ServerConnection, TcpStream>, root: &Path) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let (start, mut headers) = (line(&mut stream)?, HashMap::new());
    let [method, target, _] = start.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
    while let Some((name, value)) = line(&mut stream)?.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let header = |name: &str| headers.get(name).map_or("", String::as_str);
    let mut body = Vec::new();
    stream.by_ref().take(header("content-length").parse().unwrap_or(0)).read_to_end(&mut body)?;
    while header("transfer-encoding") == "chunked" {
        let size = u64::from_str_radix(&line(&mut stream)?, 16).map_err(io::Error::other)?;
        stream.by_ref().take(size).read_to_end(&mut body)?;
        line(&mut stream)?;
        if size == 0 {
            break;
        }
    }

    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}")));
    let stream = stream.get_mut();
    if header("authorization") == expected || path.contains("-public") {
        fs::write(root.join("body"), body)?;
        let mut backend = clean("git", root);
        backend.arg("http-backend").stdin(fs::File::open(root.join("body"))?).env("GIT_PROJECT_ROOT", root);
        backend.envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "someone"),
            ("REQUEST_METHOD", method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ]);
        let page = backend.output()?.stdout;
        let status = if page.starts_with(b"Status: 404") { "404 Not Found" } else { "200 OK" };
        write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n")?;
        stream.write_all(&page)?;
    } else {
        let challenge =
            "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"git\"\r\nConnection: close";
        write!(stream, "{challenge}\r\nContent-Type: text/plain\r\n\r\nrefused {}", header("authorization"))?;
    }
    stream.conn.send_close_notify();
    stream.flush()
}
