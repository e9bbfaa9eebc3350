//! Which keys give a symbol. One that the layout lacks borrows an unused key for a while.

use std::thread::sleep;
use std::time::Duration;

use x11rb::connection::Connection;
use x11rb::protocol::xproto::{ConnectionExt, Keycode};
use x11rb::rust_connection::RustConnection;

use super::chord::{Keysym, SHIFT};
use super::x11::Failure;

const NO_SYMBOL: Keysym = 0;
/// A program looks a key up when it gets round to it, so a borrowed key must keep its meaning for a while.
const READING_TIME: Duration = Duration::from_millis(500);

pub struct Keyboard<'a> {
    server: &'a RustConnection,
    /// Each key's symbols. The first two are those of the first layout, without Shift and with it.
    keys: Vec<(Keycode, Vec<Keysym>)>,
    borrowed: Vec<(Keycode, Keysym)>,
}

impl<'a> Keyboard<'a> {
    pub fn read(server: &'a RustConnection) -> Result<Self, Failure> {
        let (first, last) = (server.setup().min_keycode, server.setup().max_keycode);
        let map =
            server.get_keyboard_mapping(first, last.saturating_sub(first).saturating_add(1))?.reply()?;
        let symbols = map.keysyms.chunks(map.keysyms_per_keycode.max(1).into()).map(<[_]>::to_vec);
        // Toolkits drop the lowest code.
        Ok(Self { server, keys: (first..=last).zip(symbols).skip(1).collect(), borrowed: Vec::new() })
    }

    /// The keys to hold down, in order.
    pub fn keys_for(&mut self, symbol: Keysym) -> Result<Vec<Keycode>, Failure> {
        let find = |symbol, level: usize| {
            self.keys.iter().find(|(_, symbols)| symbols.get(level) == Some(&symbol)).map(|(code, _)| *code)
        };
        match (find(symbol, 0), find(SHIFT, 0).zip(find(symbol, 1))) {
            (Some(key), _) => Ok(vec![key]),
            (None, Some((shift, key))) => Ok(vec![shift, key]),
            (None, None) => self.borrow_for(symbol),
        }
    }

    /// A key that gives the symbol whichever layout is in use.
    pub fn borrow_for(&mut self, symbol: Keysym) -> Result<Vec<Keycode>, Failure> {
        if let Some((code, _)) = self.borrowed.iter().find(|(_, given)| *given == symbol) {
            return Ok(vec![*code]);
        }
        if self.unused().is_none() {
            self.give_back()?;
        }
        let code =
            self.unused().ok_or("the keyboard has no unused key for a character outside its layout")?;
        self.bind(code, symbol)?;
        self.borrowed.push((code, symbol));
        Ok(vec![code])
    }

    fn unused(&self) -> Option<Keycode> {
        let blank = self.keys.iter().filter(|(_, symbols)| symbols.iter().all(|symbol| *symbol == NO_SYMBOL));
        blank.map(|(code, _)| *code).nth(self.borrowed.len())
    }

    fn bind(&self, code: Keycode, symbol: Keysym) -> Result<(), Failure> {
        // Given once, a capital letter would be taken as its small form.
        Ok(self.server.change_keyboard_mapping(1, code, 2, &[symbol, symbol])?.check()?)
    }

    fn give_back(&mut self) -> Result<(), Failure> {
        if !self.borrowed.is_empty() {
            sleep(READING_TIME);
        }
        std::mem::take(&mut self.borrowed).into_iter().try_for_each(|(code, _)| self.bind(code, NO_SYMBOL))
    }
}

impl Drop for Keyboard<'_> {
    fn drop(&mut self) {
        self.give_back().ok();
    }
}
