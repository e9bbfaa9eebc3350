//! The main thread: the window, and the bridge to its page.

use std::collections::HashMap;
use std::convert::Infallible;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use rutter_core::SessionId;
use rutter_core::text::one_line;
use serde_json::json;
use tao::dpi::LogicalSize;
use tao::event::{Event, WindowEvent};
use tao::event_loop::{ControlFlow, EventLoopBuilder, EventLoopProxy};
use tao::window::{Window, WindowBuilder};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot, watch};
use wry::{NewWindowResponse, PermissionResponse, WebContext, WebView, WebViewBuilder};

use crate::banner::Banner;
use crate::connection::{Connection, Dialer};
use crate::opening::WebAddress;
use crate::system::System;
use crate::tools::{Action, Outcome};
use crate::{complain, page};

const MAX_CONNECTIONS: usize = 64;
const MAX_UNSENT_FRAMES: usize = 4096;
const MAX_TITLE_CHARS: usize = 200;
const MAX_NAME_CHARS: usize = 60;

pub enum Message {
    /// As `bridge.js` writes it.
    FromPage(String),
    Frames {
        id: u64,
        frames: Vec<String>,
        taken: mpsc::Sender<()>,
    },
    Closed {
        id: u64,
        failure: Option<String>,
    },
    Act(Action, oneshot::Sender<Outcome>),
    /// The page tried to go there.
    Link(String),
    Title(String),
}

struct App {
    view: WebView,
    window: Window,
    proxy: EventLoopProxy<Message>,
    runtime: Runtime,
    dialer: Arc<Dialer>,
    system: System,
    banner: Banner,
    /// The session that may use the screen.
    grant: watch::Receiver<Option<SessionId>>,
    connections: HashMap<u64, mpsc::Sender<String>>,
    last_failure: Option<String>,
}

/// The page keeps its preferences in `storage`.
pub fn run(
    dialer: Dialer,
    runtime: Runtime,
    storage: PathBuf,
    address: &str,
) -> Result<Infallible, Box<dyn Error>> {
    // Left alone, the class of its windows would follow the name of the binary.
    #[cfg(not(target_os = "macos"))]
    gtk::glib::set_prgname(Some(crate::screen::WINDOW_CLASS));
    // tao would panic.
    #[cfg(not(target_os = "macos"))]
    gtk::init().map_err(|_| "there is no display; set DISPLAY or WAYLAND_DISPLAY, or use `rutter gui`")?;
    let events = EventLoopBuilder::with_user_event().build();
    let window = WindowBuilder::new()
        .with_title("Rutter")
        .with_inner_size(LogicalSize::new(1280, 800))
        .with_min_inner_size(LogicalSize::new(390, 480))
        .build(&events)?;
    let (proxy, mut context) = (events.create_proxy(), WebContext::new(Some(storage)));
    let (granter, grant) = watch::channel(None);
    let mut app = App {
        banner: Banner::new(&window, granter)?,
        grant,
        view: attach(view(&mut context, &proxy).with_url(address), &window)?,
        window,
        proxy,
        runtime,
        dialer: Arc::new(dialer),
        system: System::default(),
        connections: HashMap::new(),
        last_failure: None,
    };
    events.run(move |event, _, flow| {
        *flow = ControlFlow::Wait;
        match event {
            Event::UserEvent(message) => app.take(message),
            Event::WindowEvent { event: WindowEvent::CloseRequested, .. } => *flow = ControlFlow::Exit,
            _ => {}
        }
    })
}

fn view<'a>(context: &'a mut WebContext, proxy: &EventLoopProxy<Message>) -> WebViewBuilder<'a> {
    let teller = |message: fn(String) -> Message| {
        let proxy = proxy.clone();
        move |text| drop(proxy.send_event(message(text)))
    };
    let (from_page, link, popup) = (teller(Message::FromPage), teller(Message::Link), teller(Message::Link));
    WebViewBuilder::new_with_web_context(context)
        .with_custom_protocol(page::SCHEME.into(), |_, request| page::respond(request.uri().path()))
        .with_initialization_script_for_main_only(include_str!("bridge.js"), true)
        .with_ipc_handler(move |request| from_page(request.into_body()))
        .with_document_title_changed_handler(teller(Message::Title))
        .with_navigation_handler(move |address| {
            let stays = page::is_home(&address);
            if !stays {
                link(address);
            }
            stays
        })
        .with_new_window_req_handler(move |address, _| {
            popup(address);
            NewWindowResponse::Deny
        })
        .with_download_started_handler(|_, _| false)
        .with_permission_handler(|_| PermissionResponse::Deny)
        .with_devtools(false)
}

#[cfg(not(target_os = "macos"))]
fn attach(view: WebViewBuilder, window: &Window) -> Result<WebView, Box<dyn Error>> {
    use tao::platform::unix::WindowExtUnix;
    use wry::WebViewBuilderExtUnix;
    Ok(view.build_gtk(window.default_vbox().ok_or("the window has no room for a page")?)?)
}

#[cfg(target_os = "macos")]
fn attach(view: WebViewBuilder, window: &Window) -> Result<WebView, Box<dyn Error>> {
    Ok(view.build(window)?)
}

impl App {
    fn take(&mut self, message: Message) {
        match message {
            Message::FromPage(text) => self.bridge(&text),
            Message::Frames { id, frames, taken } => {
                let taken = move |_| _ = taken.try_send(());
                self.view.evaluate_script_with_callback(&delivery(id, &frames), taken).ok();
            }
            Message::Closed { id, failure } => {
                // The page tries again and again.
                if let Some(failure) = failure.filter(|failure| self.last_failure.as_ref() != Some(failure)) {
                    complain(self.last_failure.insert(failure));
                }
                self.connections.remove(&id);
                self.view.evaluate_script(&delivery(id, &[])).ok();
            }
            Message::Act(action, done) => {
                self.system.perform(action, move |outcome| drop(done.send(outcome)))
            }
            Message::Link(address) => {
                let report = |outcome: Outcome| outcome.map_or_else(complain, drop);
                match WebAddress::parse(&address) {
                    Ok(address) => self.system.perform(Action::OpenUrl(address), report),
                    Err(why) => complain(why),
                }
            }
            Message::Title(title) => self.window.set_title(&one_line(&title, MAX_TITLE_CHARS)),
        }
    }

    /// A connection ends when its sender is dropped, and the page is then told.
    fn bridge(&mut self, message: &str) {
        let mut parts = message.splitn(3, ' ');
        let (Some(verb), Some(Ok(id)), Some(frame)) =
            (parts.next(), parts.next().map(str::parse), parts.next())
        else {
            return;
        };
        match verb {
            "open" if self.connections.len() < MAX_CONNECTIONS => {
                let (sender, from_page) = mpsc::channel(MAX_UNSENT_FRAMES);
                self.connections.insert(id, sender);
                let (dialer, window) = (self.dialer.clone(), self.proxy.clone());
                let connection = Connection { id, dialer, window, grant: self.grant.clone() };
                self.runtime.spawn(connection.carry(from_page));
            }
            "open" => self.take(Message::Closed { id, failure: None }),
            "send" if self.connections.get(&id).is_some_and(|host| host.try_send(frame.into()).is_ok()) => {}
            "send" | "close" => drop(self.connections.remove(&id)),
            "reset" => self.connections.clear(),
            "screen" => {
                if let Some((session, title)) = frame.split_once(' ')
                    && let Ok(session) = session.parse::<SessionId>()
                {
                    // The page could give any title, so the id comes first.
                    let name = format!("session {session}, “{}”", one_line(title, MAX_NAME_CHARS));
                    self.banner.ask(session, name);
                }
            }
            _ => {}
        }
    }
}

/// JSON is also JavaScript, in which a string stays a string.
fn delivery(id: u64, frames: &[String]) -> String {
    format!("window.rutterReceive({id}, {})", json!(frames))
}
