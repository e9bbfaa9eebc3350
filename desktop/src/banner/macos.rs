//! On macOS the screen is never granted, and a notification says so.

use std::error::Error;

use rutter_core::SessionId;
use tao::window::Window;
use tokio::sync::watch;

use crate::system::System;
use crate::tools::Action;

pub struct Banner;

impl Banner {
    pub fn new(_: &Window, _: watch::Sender<Option<SessionId>>) -> Result<Self, Box<dyn Error>> {
        Ok(Self)
    }

    pub fn ask(&self, _: SessionId, _: String) {
        let (title, body) = ("Computer use does not work on macOS".into(), "It needs Linux with X11.".into());
        System::default().perform(Action::Notify { title, body }, drop);
    }
}
