//! Through GTK and GIO, which the window has loaded anyway.

use std::collections::HashMap;

use gtk::gio::{self, AppInfo, AppLaunchContext, BusType, DBusCallFlags};
use gtk::glib::{self, Variant};
use gtk::prelude::*;
use gtk::{Clipboard, gdk};

use super::{COPIED, NOTIFIED, OPENED, clipboard_text};
use crate::tools::{Action, Outcome};

const NOTIFIER: &str = "org.freedesktop.Notifications";
const NOTIFIER_PATH: &str = "/org/freedesktop/Notifications";
const NOTIFIER_TIMEOUT_MS: i32 = 10_000;

pub fn perform(action: Action, done: impl FnOnce(Outcome) + 'static) {
    let clipboard = || Clipboard::get(&gdk::SELECTION_CLIPBOARD);
    match action {
        Action::Notify { title, body } => {
            glib::spawn_future_local(async move {
                let sent = notify(&title, &body).await.map(|_| NOTIFIED.into());
                done(sent.map_err(|error| format!("the desktop's notifier failed: {error}")));
            });
        }
        Action::ReadClipboard => {
            clipboard().request_text(|_, text| done(clipboard_text(text.unwrap_or_default())))
        }
        Action::WriteClipboard(text) => {
            clipboard().set_text(&text);
            done(Ok(COPIED.into()));
        }
        Action::OpenUrl(address) => {
            let url = address.url();
            done(launch(&format!("x-scheme-handler/{}", url.scheme()), url.as_str()));
        }
        Action::OpenFile(document) => {
            done(launch(document.media_type(), &gio::File::for_path(document.path()).uri()));
        }
    }
}

/// Not `xdg-open`: it looks into the file to choose a program, and may choose to run it.
fn launch(media_type: &str, uri: &str) -> Outcome {
    let viewer = AppInfo::default_for_type(media_type, false);
    let viewer = viewer.ok_or_else(|| format!("the user has no default application for {media_type}"))?;
    let launched = viewer.launch_uris(&[uri], AppLaunchContext::NONE);
    launched.map(|()| OPENED.into()).map_err(|error| format!("cannot start {}: {error}", viewer.name()))
}

async fn notify(title: &str, body: &str) -> Result<Variant, glib::Error> {
    // A notifier reads the body as markup, which can load a picture.
    let body = glib::markup_escape_text(body);
    let (replaces, icon, actions, expiry) = (0u32, "", Vec::<String>::new(), -1i32);
    let hints = HashMap::<String, Variant>::new();
    let arguments = ("Rutter", replaces, icon, title, body.as_str(), actions, hints, expiry).to_variant();
    let (bus, flags) = (gio::bus_get_future(BusType::Session).await?, DBusCallFlags::NONE);
    bus.call_future(
        Some(NOTIFIER),
        NOTIFIER_PATH,
        NOTIFIER,
        "Notify",
        Some(&arguments),
        None,
        flags,
        NOTIFIER_TIMEOUT_MS,
    )
    .await
}
