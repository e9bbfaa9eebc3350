//! From a request's name to the code that answers it.

use std::pin::Pin;

use rutter_protocol::RpcError;

/// The encoded response. `None`: the method is none of these.
pub(crate) type Routed = Option<Result<String, RpcError>>;

/// Unoptimised, a function has room on its stack for every future that it makes. This one is made elsewhere.
pub(crate) fn on_heap<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}

/// Parses the parameters of whichever method the frame names, if the peer may call it, and encodes what its arm gives.
macro_rules! route {
    ($host:expr, $peer:expr, $frame:expr, $($method:ident($params:pat) => $reply:expr,)+) => {
        match $frame.method.as_deref() {
            $(Some(<$method as rutter_protocol::Method>::NAME) => {
                let reply = $crate::routes::on_heap(|| async {
                    let $params: $method = $peer.request(&$host, $frame.params)?;
                    $reply
                });
                let response = rutter_protocol::encode_response::<<$method as rutter_protocol::Method>::Reply>(
                    &$frame.id,
                    &reply.await,
                );
                Some(response.map_err(|error| rutter_protocol::Code::INTERNAL.because(error)))
            })+
            _ => None,
        }
    };
}
pub(crate) use route;
