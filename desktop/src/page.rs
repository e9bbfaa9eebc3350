//! What the window may load, and where it may go.

use std::borrow::Cow;

use rutter_core::SessionId;
use wry::http::{Response, StatusCode, header};

pub const SCHEME: &str = "rutter";
const HOME: &str = "rutter://localhost/";

/// The page has no network at all: it talks through the bridge.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn address(session: Option<&SessionId>) -> String {
    session.map_or(HOME.into(), |session| format!("{HOME}#/session/{session}"))
}

/// Whether the address is the page itself, which routes by its fragment.
pub fn is_home(address: &str) -> bool {
    address.split('#').next() == Some(HOME)
}

pub fn respond(path: &str) -> Response<Cow<'static, [u8]>> {
    let (name, kind) = match path {
        "/" => ("index.html", "text/html"),
        "/app.js" => ("app.js", "text/javascript"),
        "/app.css" => ("app.css", "text/css"),
        _ => ("", "text/plain"),
    };
    let found = rutter_gui::ASSETS.iter().find(|(asset, _)| *asset == name).map(|(_, bytes)| *bytes);
    let body = match found {
        Some(html) if path == "/" => {
            String::from_utf8_lossy(html).replace("?token=%TOKEN%", "").into_bytes().into()
        }
        other => other.unwrap_or_default().into(),
    };
    Response::builder()
        .status(if found.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND })
        .header(header::CONTENT_TYPE, kind)
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::CACHE_CONTROL, "no-store")
        .body(body)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_page_itself_is_home() {
        assert!(super::is_home("rutter://localhost/") && super::is_home("rutter://localhost/#/session/a"));
        for other in ["rutter://localhost/app.js", "rutter://localhost.example/", "about:blank", "file:///"] {
            assert!(!super::is_home(other), "{other}");
        }
    }
}
