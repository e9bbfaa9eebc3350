//! What only looks at a page: its outline and its picture.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::act::LOAD_TIME;
use super::driver::Driver;
use super::error::BrowserError;
use super::outline::{Line, lines, quoted, text};
use super::tabs::VIEWPORT;
use crate::{Picture, fit_image};

const MAX_FRAMES: usize = 16;
const MAX_PICTURE_HEIGHT: f64 = 4_000.0;

impl Driver<'_> {
    /// Brings the current tab to the front once it has loaded, and returns its session.
    pub async fn front(&mut self) -> Result<String, BrowserError> {
        if self.current()?.is_loading {
            self.settle(Instant::now() + LOAD_TIME).await?;
        }
        let session = self.current()?.session.clone();
        self.call(&session, "Page.bringToFront", json!({})).await?;
        Ok(session)
    }

    /// The outline after its first `offset` lines, in about `room` bytes.
    pub async fn snapshot(&mut self, offset: usize, room: usize) -> Result<String, BrowserError> {
        let session = self.front().await?;
        let (title, mut outline) = self.outline(&session, json!({}), 0).await?;
        let (mut place, mut frames) = (0, 0);
        while let Some((line, shown)) = outline.get_mut(place) {
            place += 1;
            if !line.is_frame {
                continue;
            }
            frames += 1;
            let inside = if frames <= MAX_FRAMES { self.frame(&session, line).await? } else { None };
            match inside {
                Some(inside) => drop(outline.splice(place..place, inside)),
                None => *shown = format!("{} (its content is left out)\n", shown.trim_end()),
            }
        }

        let mut page = format!("{} {title}\n", self.heading(&session));
        let others = self.browser.tabs.open.iter().filter(|tab| tab.session != session);
        page.extend(others.map(|tab| format!("Also open: tab {} {}\n", tab.number, tab.url)));
        for (number, (_, shown)) in outline.iter().enumerate().skip(offset) {
            if number > offset && page.len() + shown.len() > room {
                let rest = outline.len() - number;
                return Ok(format!("{page}[{rest} more lines: BrowserSnapshot with offset {number}]"));
            }
            page += shown;
        }
        if offset >= outline.len() {
            page += &format!("[The page has {} lines]", outline.len());
        }
        Ok(page.trim_end().into())
    }

    /// A frame's title and lines. They get their references before any later event is applied.
    async fn outline(
        &mut self,
        session: &str,
        frame: Value,
        depth: usize,
    ) -> Result<(String, Vec<(Line, String)>), BrowserError> {
        let tree = self.call(session, "Accessibility.getFullAXTree", frame).await?;
        let nodes = tree["nodes"].as_array().map_or(&[][..], Vec::as_slice);
        let show = |line: Line| {
            let shown = line.show(line.node.and_then(|node| self.browser.tabs.reference(session, node)));
            (line, shown)
        };
        let title = quoted(text(&tree["nodes"][0]["name"]["value"]), 200);
        Ok((title, lines(nodes, depth).into_iter().map(show).collect()))
    }

    async fn frame(
        &mut self,
        session: &str,
        line: &Line,
    ) -> Result<Option<Vec<(Line, String)>>, BrowserError> {
        let inside = async {
            let holder = self.call(session, "DOM.describeNode", json!({"backendNodeId": line.node})).await?;
            self.outline(session, json!({"frameId": text(&holder["node"]["frameId"])}), line.depth + 1).await
        };
        match inside.await {
            Err(BrowserError::Refused(_)) => Ok(None),
            inside => Ok(Some(inside?.1)),
        }
    }

    pub async fn screenshot(&mut self, full_page: bool) -> Result<(String, Picture), BrowserError> {
        let session = self.front().await?;
        let mut wanted = json!({"format": "png"});
        if full_page {
            let layout = self.call(&session, "Page.getLayoutMetrics", json!({})).await?;
            let height = layout["cssContentSize"]["height"].as_f64().unwrap_or(VIEWPORT.1.into());
            if height > MAX_PICTURE_HEIGHT {
                self.browser.tabs.note(format!("These are the first {MAX_PICTURE_HEIGHT} of {height} px"));
            }
            let height = height.min(MAX_PICTURE_HEIGHT);
            wanted["clip"] = json!({"x": 0, "y": 0, "width": VIEWPORT.0, "height": height, "scale": 1});
            wanted["captureBeyondViewport"] = true.into();
        }
        let taken = self.call(&session, "Page.captureScreenshot", wanted).await?;
        let fit = move || fit_image(BASE64_STANDARD.decode(text(&taken["data"])).ok()?).ok();
        let picture = tokio::task::spawn_blocking(fit).await.ok().flatten();
        let picture = picture.ok_or_else(|| BrowserError::Refused("it gave no usable picture".into()))?;
        Ok((format!("{}: {picture}", self.heading(&session)), picture))
    }

    fn heading(&mut self, session: &str) -> String {
        self.browser
            .tabs
            .get(session)
            .map(|tab| format!("Tab {} {}", tab.number, tab.url))
            .unwrap_or_default()
    }
}
