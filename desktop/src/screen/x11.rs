//! Does an action on an X11 display, through its XTEST extension, and keeps off Rutter's own windows.

use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use rutter_protocol::Binary;
use x11rb::connection::{Connection, RequestConnection};
use x11rb::protocol::xproto::{
    AtomEnum, BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT, ConnectionExt as _, ImageFormat, ImageOrder,
    InputFocus, KEY_PRESS_EVENT, KEY_RELEASE_EVENT, KeyButMask, Keycode, MOTION_NOTIFY_EVENT,
    QueryPointerReply, Window,
};
use x11rb::protocol::xtest::{self, ConnectionExt as _};
use x11rb::rust_connection::RustConnection;
use x11rb::{CURRENT_TIME, NONE};

use super::chord::{Chord, is_function, keysym};
use super::keyboard::Keyboard;
use super::picture::Scale;
use super::{Action, Button, WINDOW_CLASS};
use crate::tools::Report;

pub(super) type Failure = Box<dyn std::error::Error>;

const KEY_GAP: Duration = Duration::from_millis(8);
/// For the window manager to move the focus, and the program to draw, before the next action looks.
const SETTLING_TIME: Duration = Duration::from_millis(200);
/// How deep in its frames a window manager may keep a program's window.
const MAX_FRAMES: u8 = 4;
const MAX_CLASS_WORDS: u32 = 64;
/// The bits of the keyboard's state that number its layout.
const LAYOUT_BITS: u16 = 0x6000;

/// Why the tools cannot work here, if so.
pub fn check() -> Result<(), String> {
    Display::open(&|| true).map(drop).map_err(|error| error.to_string())
}

/// It blocks. `is_wanted` is asked before each stroke.
pub fn perform(action: Action, is_wanted: &dyn Fn() -> bool) -> Result<Report, String> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    Display::open(is_wanted).and_then(|display| display.perform(action)).map_err(|error| error.to_string())
}

struct Display<'a> {
    server: RustConnection,
    root: Window,
    scale: Scale,
    is_wanted: &'a dyn Fn() -> bool,
}

impl<'a> Display<'a> {
    fn open(is_wanted: &'a dyn Fn() -> bool) -> Result<Self, Failure> {
        const WAYLAND: &str =
            "Wayland lets no program see or work the windows of another. Log in to an X11 session.";
        if std::env::var_os("WAYLAND_DISPLAY").is_some_and(|name| !name.is_empty()) {
            return Err(WAYLAND.into());
        }
        let (server, number) =
            x11rb::connect(None).map_err(|error| format!("There is no X11 display: {error}"))?;
        if server.extension_information("XWAYLAND")?.is_some() {
            return Err(WAYLAND.into());
        }
        server
            .extension_information(xtest::X11_EXTENSION_NAME)?
            .ok_or("The display lacks the XTEST extension.")?;
        let screen = server.setup().roots.get(number).ok_or("The display has no screen.")?;
        let (root, scale) = (screen.root, Scale::of((screen.width_in_pixels, screen.height_in_pixels)));
        Ok(Self { server, root, scale, is_wanted })
    }

    fn perform(&self, action: Action) -> Result<Report, Failure> {
        match action {
            Action::Screenshot {} => return self.screenshot(),
            Action::Click { x, y, button, count } => {
                self.click(x, y, button.unwrap_or(Button::Left) as u8, count.unwrap_or(1))?
            }
            Action::Scroll { x, y, direction, notches } => self.click(x, y, direction as u8, notches)?,
            Action::Type { text } => self.type_text(&text)?,
            Action::Key { key } => self.press(&key)?,
        }
        sleep(SETTLING_TIME);
        Ok("It was sent. A screenshot shows what it did.".to_owned().into())
    }

    fn screenshot(&self) -> Result<Report, Failure> {
        let (width, height) = self.scale.screen;
        let image = self.alone(|| {
            Ok(self
                .server
                .get_image(ImageFormat::Z_PIXMAP, self.root, 0, 0, width, height, u32::MAX)?
                .reply()?)
        })?;
        let is_usual = image.depth == 24 && self.server.setup().image_byte_order == ImageOrder::LSB_FIRST;
        let png = is_usual.then(|| self.scale.png(&image.data)).flatten();
        let images = vec![Binary(png.ok_or("only a screen with 24-bit colour can be read")?)];
        Ok(Report { text: "The whole screen. Give points in this image's pixels.".into(), images })
    }

    fn click(&self, x: u16, y: u16, button: u8, times: u8) -> Result<(), Failure> {
        let (x, y) = self.scale.on_screen(x, y)?;
        self.alone(|| {
            self.server
                .xtest_fake_input(MOTION_NOTIFY_EVENT, 0, CURRENT_TIME, self.root, x, y, 0)?
                .check()?;
            if self.holds_rutter(self.pointer()?.child, MAX_FRAMES)? {
                return Err("that point is on Rutter's own window, which only the user may work".into());
            }
            let mut events = (0..times).flat_map(|_| [BUTTON_PRESS_EVENT, BUTTON_RELEASE_EVENT]);
            events.try_for_each(|event| self.send(event, button))
        })
    }

    fn type_text(&self, text: &str) -> Result<(), Failure> {
        let mut keyboard = Keyboard::read(&self.server)?;
        let changing =
            KeyButMask::LOCK | KeyButMask::SHIFT | KeyButMask::CONTROL | KeyButMask::MOD1 | KeyButMask::MOD4;
        let mut type_one = |symbol| {
            if self.pointer()?.mask.intersects(changing) {
                return Err("CapsLock is on, or the user holds a modifier key".into());
            }
            self.strike(&[], &self.keys_for(&mut keyboard, symbol)?)
        };
        for (typed, character) in text.chars().enumerate() {
            type_one(keysym(character)).map_err(|why| format!("stopped after {typed} characters: {why}"))?;
            sleep(KEY_GAP);
        }
        Ok(())
    }

    fn press(&self, Chord { held, key }: &Chord) -> Result<(), Failure> {
        let mut keyboard = Keyboard::read(&self.server)?;
        if held.is_empty() {
            return self.strike(&[], &self.keys_for(&mut keyboard, *key)?);
        }
        // A shortcut keeps its place on the keyboard in every layout.
        let mut modifiers = Vec::new();
        for symbol in held {
            modifiers.extend(keyboard.keys_for(*symbol)?);
        }
        self.strike(&modifiers, &keyboard.keys_for(*key)?)
    }

    fn keys_for(&self, keyboard: &mut Keyboard, symbol: u32) -> Result<Vec<Keycode>, Failure> {
        let in_first_layout = u16::from(self.pointer()?.mask) & LAYOUT_BITS == 0;
        if in_first_layout || is_function(symbol) {
            keyboard.keys_for(symbol)
        } else {
            keyboard.borrow_for(symbol)
        }
    }

    fn strike(&self, held: &[Keycode], keys: &[Keycode]) -> Result<(), Failure> {
        self.alone(|| {
            if self.holds_rutter(self.focused()?, MAX_FRAMES)? {
                return Err("Rutter's own window has the keyboard, and only the user may work it. \
                            Click another window first."
                    .into());
            }
            held.iter().chain(keys).try_for_each(|key| self.send(KEY_PRESS_EVENT, *key))?;
            self.release(keys)
        })?;
        // After alt+Tab, a window manager must get to run before Alt comes up, or its switcher stays open.
        if !held.is_empty() {
            sleep(SETTLING_TIME);
        }
        self.release(held)
    }

    fn release(&self, keys: &[Keycode]) -> Result<(), Failure> {
        keys.iter().rev().try_for_each(|key| self.send(KEY_RELEASE_EVENT, *key))
    }

    fn send(&self, event: u8, detail: u8) -> Result<(), Failure> {
        Ok(self.server.xtest_fake_input(event, detail, CURRENT_TIME, NONE, 0, 0, 0)?.check()?)
    }

    /// The server hears no other program meanwhile, so no window moves between a check and its stroke.
    fn alone<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        if !(self.is_wanted)() {
            return Err("the call was cancelled, or the user turned computer use off".into());
        }
        self.server.grab_server()?;
        let result = work();
        self.server.ungrab_server()?.check()?;
        result
    }

    fn pointer(&self) -> Result<QueryPointerReply, Failure> {
        Ok(self.server.query_pointer(self.root)?.reply()?)
    }

    /// The outermost window around the one that a key would go to.
    fn focused(&self) -> Result<Window, Failure> {
        let mut window = self.server.get_input_focus()?.reply()?.focus;
        if window == self.root || window == Window::from(InputFocus::POINTER_ROOT) {
            return Ok(self.pointer()?.child);
        }
        while window != NONE {
            match self.server.query_tree(window)?.reply()?.parent {
                parent if parent == self.root => return Ok(window),
                parent => window = parent,
            }
        }
        Err("no window has the keyboard. Click one first.".into())
    }

    fn holds_rutter(&self, window: Window, depth: u8) -> Result<bool, Failure> {
        if window == NONE {
            return Ok(false);
        }
        let class =
            self.server.get_property(false, window, AtomEnum::WM_CLASS, AtomEnum::ANY, 0, MAX_CLASS_WORDS)?;
        if class.reply()?.value.split(|byte| *byte == 0).any(|name| name == WINDOW_CLASS.as_bytes()) {
            return Ok(true);
        }
        let Some(depth) = depth.checked_sub(1) else { return Ok(false) };
        for child in self.server.query_tree(window)?.reply()?.children {
            if self.holds_rutter(child, depth)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
