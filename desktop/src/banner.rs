//! The grant of the screen: the dialog that gives it, and the banner that shows it and takes it back.
//!
//! Both are native, so the page can ask for the grant, but can neither give it nor hide it.

use std::cell::Cell;
use std::error::Error;
use std::rc::Rc;

use gtk::prelude::*;
use gtk::{ButtonsType, DialogFlags, MessageDialog, MessageType, Orientation, ResponseType, glib, pango};
use rutter_core::SessionId;
use tao::platform::unix::WindowExtUnix;
use tao::window::Window;
use tokio::sync::watch;

use crate::screen;

const STYLE: &[u8] = b"box { background: #ffb224; color: #1c1500; font-weight: bold; padding: 6px 12px; }";
const WARNING: &str = "Its model will see your whole screen, and will click and type as you, outside the sandbox \
    and without asking. It cannot work Rutter's desktop windows, but it can work a terminal or a browser, and \
    anything on the screen may mislead it.\n\nThis lasts until you turn it off or close this window.";

/// The only holder of the grant's sender.
#[derive(Clone)]
pub struct Banner {
    grant: watch::Sender<Option<SessionId>>,
    window: gtk::Window,
    bar: gtk::Box,
    label: gtk::Label,
    is_asking: Rc<Cell<bool>>,
}

impl Banner {
    /// It goes above whatever is put in the window later.
    pub fn new(window: &Window, grant: watch::Sender<Option<SessionId>>) -> Result<Self, Box<dyn Error>> {
        let label =
            gtk::Label::builder().xalign(0.0).ellipsize(pango::EllipsizeMode::End).visible(true).build();
        let off = gtk::Button::builder().label("Turn off").focus_on_click(false).visible(true).build();
        let bar =
            gtk::Box::builder().orientation(Orientation::Horizontal).spacing(12).no_show_all(true).build();
        bar.pack_start(&label, true, true, 0);
        bar.pack_end(&off, false, false, 0);
        let style = gtk::CssProvider::new();
        style.load_from_data(STYLE)?;
        bar.style_context().add_provider(&style, gtk::STYLE_PROVIDER_PRIORITY_APPLICATION);
        window.default_vbox().ok_or("the window has no room for a banner")?.pack_start(&bar, false, false, 0);

        let window = window.gtk_window().clone().upcast();
        let banner = Self { grant, window, bar, label, is_asking: Rc::default() };
        let this = banner.clone();
        off.connect_clicked(move |_| {
            this.grant.send_replace(None);
            this.bar.hide();
        });
        Ok(banner)
    }

    /// `name` is how the user knows the session.
    pub fn ask(&self, session: SessionId, name: String) {
        if self.is_asking.replace(true) {
            return;
        }
        let this = self.clone();
        glib::spawn_future_local(async move {
            let dialog = this.dialog(&name);
            if dialog.run_future().await == ResponseType::Accept {
                this.label.set_text(&format!(
                    "Computer use is on for {name}: it can see your screen, click and type"
                ));
                this.bar.show();
                this.grant.send_replace(Some(session));
            }
            dialog.close();
            this.is_asking.set(false);
        });
    }

    fn dialog(&self, name: &str) -> MessageDialog {
        let flags = DialogFlags::MODAL | DialogFlags::DESTROY_WITH_PARENT;
        let dialog = |kind, buttons, heading, text: &str| {
            let dialog = MessageDialog::new(Some(&self.window), flags, kind, buttons, heading);
            dialog.set_title("Computer use");
            dialog.set_secondary_text(Some(text));
            dialog
        };
        if let Err(why) = screen::check() {
            return dialog(MessageType::Error, ButtonsType::Close, "Computer use does not work here", &why);
        }
        let text = format!("For {name}.\n\n{WARNING}");
        let dialog =
            dialog(MessageType::Warning, ButtonsType::Cancel, "Let this session use your computer?", &text);
        dialog.add_button("Allow", ResponseType::Accept);
        // The page chooses when it appears, so a key that was meant for the page must refuse.
        dialog.set_default_response(ResponseType::Cancel);
        dialog
    }
}
