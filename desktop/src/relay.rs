//! Decides what becomes of each frame between the page and the Host, on one connection. It does no I/O.

use std::collections::VecDeque;

use rutter_core::{InputId, SessionId};
use rutter_protocol::{
    Capability, CapabilityNotice, Code, Frame, Method, OfferCapabilities, ResumeTurn, StartTurn, Submit,
    Subscribe, Unsubscribe, encode_request, encode_response,
};
use serde::Deserialize;
use serde_json::Value;

use crate::{screen, tools};

/// The id of the main process's own requests, whose replies the page is not shown.
const OWN_ID: &str = "desktop";
const CAPABILITY_METHODS: &str = "capability/";
const MAX_SESSIONS: usize = 128;

pub struct Relay {
    tools: Vec<Capability>,
    /// The one session that also has the screen's tools.
    granted: Option<SessionId>,
    /// Those that have the offer, least recently used first.
    sessions: VecDeque<Followed>,
}

struct Followed {
    session: SessionId,
    /// A turn that this window set going keeps its tools while the window shows another session.
    is_driven: bool,
}

#[derive(Debug)]
pub enum Inbound {
    ForPage(String),
    Call { ticket: u64, action: Result<Action, String> },
    Cancel { ticket: u64 },
    Own,
}

#[derive(Debug)]
pub enum Action {
    System(tools::Action),
    Screen(SessionId, screen::Action),
}

#[derive(Deserialize)]
struct Target {
    session: Option<SessionId>,
    id: Option<InputId>,
}

pub fn own_request<M: Method>(params: &M) -> Option<String> {
    encode_request(&OWN_ID.into(), params).ok()
}

impl Relay {
    pub fn new(tools: Vec<Capability>) -> Self {
        Self { tools, granted: None, sessions: VecDeque::new() }
    }

    /// The frames that move the screen's tools to this session, or take them away.
    pub fn grant(&mut self, session: Option<SessionId>) -> Vec<String> {
        let before = std::mem::replace(&mut self.granted, session.clone());
        let changed = before.into_iter().chain(session).filter(|session| self.position(session).is_some());
        changed.filter_map(|session| own_request(&self.offer(session))).collect()
    }

    /// The frames to send the Host for one of the page's, or else the refusal to send back.
    pub fn outbound(&mut self, text: String) -> Result<Vec<String>, String> {
        let refuse = |id: &Value, why: &str| {
            encode_response::<()>(id, &Err(Code::INVALID_REQUEST.because(why))).unwrap_or_default()
        };
        // On the Host's socket a line break would start another frame, which was not looked at.
        let frame = serde_json::from_str::<Frame>(&text).ok().filter(|_| !text.contains('\n'));
        let frame = frame.ok_or_else(|| refuse(&Value::Null, "a frame is one line of JSON"))?;
        let method = frame.method.as_deref().unwrap_or_default();
        if method.starts_with(CAPABILITY_METHODS) {
            return Err(refuse(&frame.id, "a page may not offer tools or answer their calls"));
        }
        let target = || {
            let Target { session, id } = serde_json::from_str(frame.params?.get()).ok()?;
            session.or(id.as_ref().map(SessionId::opened_by))
        };
        // The offer goes first, so that the turn's first step knows of it.
        let offers = match method {
            Subscribe::NAME => target().map(|session| self.follow(session, false)),
            Submit::NAME | StartTurn::NAME | ResumeTurn::NAME => {
                target().map(|session| self.follow(session, true))
            }
            Unsubscribe::NAME => target().map(|session| self.leave(session)),
            _ => None,
        };
        Ok(offers.iter().flatten().filter_map(own_request).chain([text]).collect())
    }

    pub fn inbound(&self, text: String) -> Inbound {
        let Ok(frame) = serde_json::from_str::<Frame>(&text) else { return Inbound::Own };
        if frame.id == OWN_ID {
            return Inbound::Own;
        }
        if !frame.method.is_some_and(|method| method.starts_with(CAPABILITY_METHODS)) {
            return Inbound::ForPage(text);
        }
        match serde_json::from_str(&text) {
            Ok(CapabilityNotice::Call { ticket, session, name, arguments }) => {
                let is_among = |tools: &[Capability]| {
                    self.position(&session).is_some() && tools.iter().any(|tool| tool.name == name)
                };
                let action = if is_among(&self.tools) {
                    tools::Action::of(&name, arguments).map(Action::System)
                } else if self.is_granted(&session) && is_among(&screen::offer()) {
                    screen::Action::of(&name, arguments).map(|action| Action::Screen(session, action))
                } else {
                    Err("not run: it is not offered".into())
                };
                Inbound::Call { ticket, action }
            }
            Ok(CapabilityNotice::Cancel { ticket }) => Inbound::Cancel { ticket },
            Err(_) => Inbound::Own,
        }
    }

    fn is_granted(&self, session: &SessionId) -> bool {
        self.granted.as_ref() == Some(session)
    }

    fn offer(&self, session: SessionId) -> OfferCapabilities {
        let screen = if self.is_granted(&session) { screen::offer() } else { Vec::new() };
        OfferCapabilities { session, tools: [self.tools.clone(), screen].concat() }
    }

    fn position(&self, session: &SessionId) -> Option<usize> {
        self.sessions.iter().position(|followed| followed.session == *session)
    }

    fn follow(&mut self, session: SessionId, drives: bool) -> Vec<OfferCapabilities> {
        let known = self.position(&session).and_then(|index| self.sessions.remove(index));
        let mut offers = Vec::new();
        if known.is_none() {
            let oldest = (self.sessions.len() == MAX_SESSIONS).then(|| self.sessions.pop_front()).flatten();
            offers.extend(oldest.map(withdrawal));
            offers.push(self.offer(session.clone()));
        }
        let is_driven = drives || known.is_some_and(|known| known.is_driven);
        self.sessions.push_back(Followed { session, is_driven });
        offers
    }

    fn leave(&mut self, session: SessionId) -> Vec<OfferCapabilities> {
        let index = self
            .position(&session)
            .filter(|&index| !self.sessions[index].is_driven && !self.is_granted(&session));
        index.and_then(|index| self.sessions.remove(index)).map(withdrawal).into_iter().collect()
    }
}

fn withdrawal(Followed { session, .. }: Followed) -> OfferCapabilities {
    OfferCapabilities { session, tools: Vec::new() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each session that the request changes the offer to, with the number of tools it then has.
    fn offers(relay: &mut Relay, method: &str, params: Value) -> Vec<(String, usize)> {
        let request = json!({"id": 1, "method": method, "params": params}).to_string();
        let mut frames = relay.outbound(request.clone()).unwrap();
        assert_eq!(frames.pop(), Some(request));
        let offer = |frame: &String| {
            let params = serde_json::from_str::<Frame>(frame).unwrap().params.unwrap();
            let offer: OfferCapabilities = serde_json::from_str(params.get()).unwrap();
            (offer.session.to_string(), offer.tools.len())
        };
        frames.iter().map(offer).collect()
    }

    #[test]
    fn the_offer_follows_the_window() {
        let mut relay = Relay::new(tools::offer(true));
        assert_eq!(offers(&mut relay, "session/subscribe", json!({"session": "a"})), [("a".into(), 5)]);
        assert_eq!(offers(&mut relay, "session/unsubscribe", json!({"session": "a"})), [("a".into(), 0)]);

        let new = SessionId::opened_by(&"first".parse().unwrap()).to_string();
        assert_eq!(offers(&mut relay, "message/submit", json!({"id": "first"})), [(new.clone(), 5)]);
        assert_eq!(offers(&mut relay, "session/subscribe", json!({"session": new})), []);
        assert_eq!(offers(&mut relay, "session/unsubscribe", json!({"session": new})), []);
        let mut follow =
            |n: usize| offers(&mut relay, "session/subscribe", json!({"session": n.to_string()}));
        assert!((1..MAX_SESSIONS).all(|n| follow(n).len() == 1));
        assert_eq!(follow(0), [(new, 0), ("0".into(), 5)]);
    }

    #[test]
    fn the_page_has_no_part_in_capabilities() {
        let mut relay = Relay::new(tools::offer(true));
        let frames = [
            r#"{"id":1,"method":"capability/offer"}"#,
            r#"{"method":"capability\/result"}"#,
            r#"{"method":"host/status","method":"capability/offer"}"#,
            "{\"method\":\"host/status\",\"params\":\n{\"method\":\"capability/offer\"}\n}",
        ];
        for frame in frames {
            assert!(relay.outbound(frame.into()).is_err(), "{frame}");
        }
        assert!(matches!(relay.inbound(r#"{"id":"desktop","result":null}"#.into()), Inbound::Own));
    }

    #[test]
    fn only_the_granted_session_has_the_screen() {
        let mut relay = Relay::new(tools::offer(true));
        let sees = |relay: &Relay, session: &str| {
            let params = json!({"ticket": 1, "session": session, "name": "screenshot", "arguments": {}});
            let call = json!({"method": "capability/call", "params": params});
            matches!(relay.inbound(call.to_string()), Inbound::Call { action: Ok(_), .. })
        };
        assert!(relay.grant("a".parse().ok()).is_empty());
        assert_eq!(offers(&mut relay, "session/subscribe", json!({"session": "a"})), [("a".into(), 10)]);
        assert_eq!(offers(&mut relay, "session/unsubscribe", json!({"session": "a"})), []);
        assert_eq!(offers(&mut relay, "session/subscribe", json!({"session": "b"})), [("b".into(), 5)]);
        assert!(sees(&relay, "a") && !sees(&relay, "b"));
        assert_eq!(relay.grant("b".parse().ok()).len(), 2);
        assert!(!sees(&relay, "a") && sees(&relay, "b"));
        assert_eq!(relay.grant(None).len(), 1);
        assert!(!sees(&relay, "b"));
    }

    #[test]
    fn a_host_can_call_only_what_it_was_offered() {
        let mut relay = Relay::new(tools::offer(false));
        offers(&mut relay, "session/subscribe", json!({"session": "a"}));
        let runs = |session: &str, name: &str, arguments: Value| {
            let params = json!({"ticket": 1, "session": session, "name": name, "arguments": arguments});
            let call = json!({"method": "capability/call", "params": params});
            matches!(relay.inbound(call.to_string()), Inbound::Call { action: Ok(_), .. })
        };
        assert!(runs("a", "read_clipboard", json!({})) && !runs("b", "read_clipboard", json!({})));
        let readme = concat!(env!("CARGO_MANIFEST_DIR"), "/../README.md");
        assert!(!runs("a", "open_file", json!({"path": readme})));
    }
}
