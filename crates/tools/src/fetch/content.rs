//! What a reply's body is, and its text if it has any.

use encoding_rs::Encoding;
use rutter_core::text::one_line;
use tokio_util::sync::CancellationToken;

use super::request::Reply;
use super::{FetchError, html};
use crate::{Picture, decode_text, fit_image};

/// How far into a page its own word on its charset is looked for.
const PRESCAN_BYTES: usize = 2048;

pub enum Content {
    Text(String),
    Picture(Picture),
    /// Its type and size.
    Other(String),
}

pub fn content_of(reply: Reply, raw: bool, cancel: &CancellationToken) -> Result<Content, FetchError> {
    let Reply { url, content_type, body, .. } = reply;
    let kind = content_type.split(';').next().unwrap_or_default().trim();
    if matches!(kind, "image/png" | "image/jpeg" | "image/jpg" | "image/gif" | "image/webp") {
        return Ok(Content::Picture(fit_image(body)?));
    }
    let start = String::from_utf8_lossy(body.get(..PRESCAN_BYTES).unwrap_or(&body)).to_ascii_lowercase();
    let is_html = matches!(kind, "text/html" | "application/xhtml+xml")
        || (kind.is_empty()
            && ["<!doctype html", "<html"].iter().any(|tag| start.trim_start().starts_with(tag)));
    let in_page =
        start.split("<meta").skip(1).filter(|_| is_html).find_map(|tag| charset_in(tag.split('>').next()?));
    let text = match charset_in(&content_type).or(in_page.map(Encoding::output_encoding)) {
        _ if kind == "application/pdf" => None,
        // Some servers give every file a charset.
        Some(encoding) => Some(encoding.decode(&body).0.into_owned()).filter(|text| !text.contains('\0')),
        None => decode_text(&body),
    };
    Ok(match text {
        Some(text) if is_html && !raw => Content::Text(html::to_markdown(&text, &url, cancel)?),
        Some(text) => Content::Text(text),
        None if kind.is_empty() => Content::Other(format!("{} bytes", body.len())),
        None => Content::Other(format!("{} bytes of {}", body.len(), one_line(kind, 100))),
    })
}

fn charset_in(text: &str) -> Option<&'static Encoding> {
    let value = text.split_once("charset")?.1.trim_start_matches([' ', '=', '"', '\'']);
    Encoding::for_label_no_replacement(value.split([' ', ';', '"', '\'', '/']).next()?.as_bytes())
}
