//! The GUI's three files, and the page for whoever has no token.

use std::path::PathBuf;

use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use parking_lot::Mutex;
use rutter_protocol::{Code, RpcError};

use super::front::{Response, plain, respond};
use super::tokens::random;

/// Files by name. There are none in a binary that was built without Node.
pub type Assets = &'static [(&'static str, &'static [u8])];

const HTML: &str = "text/html; charset=utf-8";
const INDEX: &str = "index.html";
const NOT_BUILT: &str = "the running Host was built without its GUI; `rutter host stop` ends it, and \
    `rutter gui` then starts another or says what to install";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src blob: data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) struct Pages {
    embedded: Assets,
    /// Takes their place, for someone who is working on the GUI.
    folder: Mutex<Option<PathBuf>>,
}

impl Pages {
    pub(super) fn new(embedded: Assets) -> Self {
        Self { embedded, folder: Mutex::default() }
    }

    pub(super) fn choose(&self, folder: Option<PathBuf>) -> Result<(), RpcError> {
        match &folder {
            None if self.embedded.is_empty() => return Err(Code::CONFIG.because(NOT_BUILT)),
            Some(folder) if !folder.join(INDEX).is_file() => {
                let folder = folder.display();
                return Err(
                    Code::CONFIG.because(format!("{folder} has no {INDEX}; correct or unset RUTTER_GUI_DIR"))
                );
            }
            _ => *self.folder.lock() = folder,
        }
        Ok(())
    }

    /// `token` is one that the Host issued, so it is safe in HTML.
    pub(super) async fn get(&self, path: &str, token: &str) -> Response {
        let (name, media_type) = match path {
            "/" => (INDEX, HTML),
            "/app.js" => ("app.js", "text/javascript; charset=utf-8"),
            "/app.css" => ("app.css", "text/css; charset=utf-8"),
            _ => return plain(StatusCode::NOT_FOUND, "There is no such page."),
        };
        let Some(mut body) = self.read(name).await else { return plain(StatusCode::NOT_FOUND, NOT_BUILT) };
        if name == INDEX {
            body = String::from_utf8_lossy(&body).replace("%TOKEN%", token).into();
        }
        let mut response = respond(StatusCode::OK, media_type, body);
        response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
        response
    }

    async fn read(&self, name: &str) -> Option<Bytes> {
        let folder = self.folder.lock().clone();
        match folder {
            Some(folder) => tokio::fs::read(folder.join(name)).await.ok().map(Bytes::from),
            None => self.embedded.iter().find(|file| file.0 == name).map(|file| Bytes::from_static(file.1)),
        }
    }
}

/// A reload carries no token, so this page tries once with the one that the GUI stored.
pub(super) fn sign_in() -> Response {
    let nonce = random();
    let page = include_str!("sign_in.html").replace("%NONCE%", &nonce);
    let mut response = respond(StatusCode::UNAUTHORIZED, HTML, page);
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src data:; \
        form-action 'self'; frame-ancestors 'none'"
    );
    response
        .headers_mut()
        .extend(policy.parse().ok().map(|policy: HeaderValue| (CONTENT_SECURITY_POLICY, policy)));
    response
}
