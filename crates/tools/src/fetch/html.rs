//! HTML to Markdown, at a bounded cost whatever the page holds.

use std::time::{Duration, Instant};

use htmd::HtmlToMarkdown;
use htmd::options::{BulletListMarker, Options};
use html5ever::tendril::TendrilSink;
use html5ever::{ParseOpts, parse_document};
use markup5ever_rcdom::{Handle, NodeData, RcDom};
use reqwest::Url;
use rutter_core::text::head;
use tokio_util::sync::CancellationToken;

use super::FetchError;

const MAX_DEPTH: usize = 256;
const MAX_NODES: usize = 1_000_000;
const MAX_LINK_BYTES: usize = 16 << 20;
const MAX_PARSE_TIME: Duration = Duration::from_secs(20);
const CHUNK_BYTES: usize = 1024;
const CHECK_EVERY: Duration = Duration::from_millis(200);
const UNSEEN: [&str; 7] = ["script", "style", "template", "svg", "iframe", "noscript", "canvas"];

pub fn to_markdown(html: &str, url: &Url, cancel: &CancellationToken) -> Result<String, FetchError> {
    let document = parse(html, cancel)?;
    make_links_absolute(&nodes(&document)?, url)?;
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        pad_table_cells: false,
        bare_pre_as_code_block: true,
        ..Options::default()
    };
    let converter = HtmlToMarkdown::builder().options(options).skip_tags(UNSEEN.into()).build();
    converter.convert(&document).map_err(|_| FetchError::Intricate)
}

/// The parser's time and memory can grow with the square of a page's nesting, so it is watched as it goes.
fn parse(mut html: &str, cancel: &CancellationToken) -> Result<Handle, FetchError> {
    let dom = RcDom::default();
    let document = dom.document.clone();
    let mut parser = parse_document(dom, ParseOpts::default());
    let (start, mut checked) = (Instant::now(), Instant::now());
    while !html.is_empty() {
        let chunk;
        (chunk, html) = html.split_at(head(html, CHUNK_BYTES).len());
        parser.process(chunk.into());
        if cancel.is_cancelled() {
            return Err(FetchError::Cancelled);
        }
        if start.elapsed() > MAX_PARSE_TIME {
            return Err(FetchError::Intricate);
        }
        if checked.elapsed() > CHECK_EVERY {
            nodes(&document)?;
            checked = Instant::now();
        }
    }
    Ok(parser.finish().document)
}

/// Every node in the page's order, unless they are too many or too deep.
fn nodes(document: &Handle) -> Result<Vec<Handle>, FetchError> {
    let (mut found, mut pending) = (Vec::new(), vec![(document.clone(), 0)]);
    while let Some((node, depth)) = pending.pop() {
        if depth > MAX_DEPTH || found.len() == MAX_NODES {
            return Err(FetchError::Intricate);
        }
        pending.extend(node.children.borrow().iter().rev().map(|child| (child.clone(), depth + 1)));
        if let NodeData::Element { template_contents, .. } = &node.data {
            pending.extend(template_contents.borrow().clone().map(|contents| (contents, depth + 1)));
        }
        found.push(node);
    }
    Ok(found)
}

/// Links that cannot be followed, such as images written out as `data:`, are dropped.
fn make_links_absolute(nodes: &[Handle], url: &Url) -> Result<(), FetchError> {
    let (mut base, mut bytes) = (None, 0);
    for node in nodes {
        let NodeData::Element { name, attrs, .. } = &node.data else { continue };
        attrs.borrow_mut().retain_mut(|attribute| {
            if !matches!((&*name.local, &*attribute.name.local), ("a" | "base", "href") | ("img", "src")) {
                return true;
            }
            let from = base.as_ref().unwrap_or(url);
            bytes += from.as_str().len();
            let link = from.join(&attribute.value).ok();
            let Some(link) = link.filter(|link| !matches!(link.scheme(), "data" | "javascript")) else {
                return false;
            };
            attribute.value = link.as_str().into();
            if &*name.local == "base" {
                base.get_or_insert(link);
            }
            true
        });
        if bytes > MAX_LINK_BYTES {
            return Err(FetchError::Intricate);
        }
    }
    Ok(())
}
