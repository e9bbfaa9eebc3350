//! What a client and the Host say to each other.

use bytes::BytesMut;
use rutter_protocol::{
    CapabilityNotice, Frame, Method, MethodVisitor, Notification, codec, each_method, encode_response,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::Decoder;

/// Lines on the socket. One with a `method` and a `result` is also read as that method's reply.
pub fn frames(input: &[u8]) {
    let (mut lines, mut bytes) = (codec(), BytesMut::from(input));
    while let Ok(Some(line)) = lines.decode_eof(&mut bytes) {
        let Ok(frame) = serde_json::from_str::<Frame>(&line) else { continue };
        let response = encode_response(&frame.id, &frame.error.clone().map_or(Ok(()), Err));
        let response = response.expect("a frame can be answered");
        assert!(!response.contains('\n'), "a response is one line");
        assert_eq!(serde_json::from_str::<Frame>(&response).expect("a response can be read").id, frame.id);

        assert_stable::<Notification>(&line);
        assert_stable::<CapabilityNotice>(&line);
        each_method(&mut Reader(frame));
    }
}

struct Reader<'a>(Frame<'a>);

impl MethodVisitor for Reader<'_> {
    fn method<M: Method>(&mut self) {
        if self.0.method.as_deref() == Some(M::NAME) {
            self.0.params.inspect(|params| assert_stable::<M>(params.get()));
            self.0.result.inspect(|result| assert_stable::<M::Reply>(result.get()));
        }
    }
}

/// What is accepted means the same after it has been passed on, as a gateway does.
fn assert_stable<T: Serialize + DeserializeOwned>(json: &str) {
    let rewritten = |json: &str| serde_json::to_string(&serde_json::from_str::<T>(json)?);
    if let Ok(once) = rewritten(json) {
        assert_eq!(rewritten(&once).expect("what we write can be read"), once);
    }
}
