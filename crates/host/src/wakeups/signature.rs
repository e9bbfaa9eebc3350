//! A webhook's secret, and the two ways in which a call may be signed with it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use ring::hmac::{self, HMAC_SHA256, Key};
use rutter_core::{Digest, InputId, Millis, SessionId, WakeupId};

const TOLERANCE_SECONDS: u64 = 5 * 60;
const MAX_SIGNATURES: usize = 4;

/// It is derived, so that no log holds it.
pub(super) struct Secret {
    bytes: hmac::Tag,
    wakeup: WakeupId,
}

impl Secret {
    pub(super) fn derive(key: &[u8], session: &SessionId, wakeup: &WakeupId) -> Self {
        let name = format!("webhook/{session}/{wakeup}");
        Self { bytes: hmac::sign(&Key::new(HMAC_SHA256, key), name.as_bytes()), wakeup: wakeup.clone() }
    }

    pub(super) fn text(&self) -> String {
        format!("whsec_{}", BASE64_STANDARD.encode(self.bytes))
    }

    /// If the signature is good, the call's id. It is made only of what is signed, so a replay has the same.
    pub(super) fn check(&self, headers: &HeaderMap, body: &[u8], now: Millis) -> Option<InputId> {
        self.check_standard(headers, body, now).or_else(|| self.check_github(headers, body))
    }

    fn check_standard(&self, headers: &HeaderMap, body: &[u8], now: Millis) -> Option<InputId> {
        let (id, time) = (header(headers, "webhook-id")?, header(headers, "webhook-timestamp")?);
        // With a dot in the id, the same signed bytes could be split into another id, time and body.
        if id.contains('.') || time.parse::<u64>().ok()?.abs_diff(now / 1000) > TOLERANCE_SECONDS {
            return None;
        }
        let key = Key::new(HMAC_SHA256, self.bytes.as_ref());
        let signed = [format!("{id}.{time}.").as_bytes(), body].concat();
        let offered =
            header(headers, "webhook-signature")?.split(' ').filter_map(|it| it.strip_prefix("v1,"));
        let mut tags = offered.take(MAX_SIGNATURES).filter_map(|tag| BASE64_STANDARD.decode(tag).ok());
        let is_good = tags.any(|tag| hmac::verify(&key, &signed, &tag).is_ok());
        is_good.then(|| self.wakeup.firing(format!("id {id}").as_bytes()))
    }

    /// GitHub signs the body alone, with the secret as it is written.
    fn check_github(&self, headers: &HeaderMap, body: &[u8]) -> Option<InputId> {
        let hex = header(headers, "x-hub-signature-256")?.strip_prefix("sha256=")?;
        let Digest(tag) = hex.to_owned().try_into().ok()?;
        hmac::verify(&Key::new(HMAC_SHA256, self.text().as_bytes()), body, &tag).ok()?;
        Some(self.wakeup.firing(format!("body {}", Digest::of(body)).as_bytes()))
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
