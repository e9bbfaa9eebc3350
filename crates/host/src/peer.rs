//! Who is at the other end of a connection, and what that lets its requests say.

use std::path::{Path, PathBuf};

use rutter_core::Env;
use rutter_protocol::{Access, Caller, Code, Method, RpcError};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use crate::errors::blocking;
use crate::host::Host;
use crate::prepare::identify;

#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) access: Access,
    /// Once it fires, nothing more is read from the peer or sent to it.
    pub(crate) dismissed: CancellationToken,
}

impl Peer {
    pub(crate) fn local() -> Self {
        Self { access: Access::Local, dismissed: CancellationToken::new() }
    }

    /// The request, if this peer may make it. Only a local peer brings its own environment.
    pub(crate) fn request<M: Method>(&self, host: &Host, params: Option<&RawValue>) -> Result<M, RpcError> {
        if M::ACCESS > self.access {
            return Err(Code::FORBIDDEN.because(match M::ACCESS {
                Access::Local => format!("{} works only on the Host's own machine", M::NAME),
                _ => format!("this token may only watch, and {} needs one that controls", M::NAME),
            }));
        }
        let (params, invalid) =
            (params.map_or("{}", RawValue::get), |error| Code::INVALID_PARAMS.because(error));
        if self.access == Access::Local {
            return serde_json::from_str(params).map_err(invalid);
        }
        let mut params: Map<String, Value> = serde_json::from_str(params).map_err(invalid)?;
        if host.reception().is_some() {
            // A worker supplies its own, and nothing of the gateway's leaves it.
            params.entry("caller").and_modify(|caller| *caller = json!({}));
        } else if let Some(caller) = params.get_mut("caller") {
            let Caller { directory, .. } = serde_json::from_value(caller.take()).map_err(invalid)?;
            let env = host.own_env();
            *caller = json!({"directory": from_home(&directory, &env), "env": env});
        }
        serde_json::from_value(params.into()).map_err(invalid)
    }
}

impl Host {
    pub(crate) async fn find_directory(&self, path: PathBuf) -> Result<PathBuf, RpcError> {
        let path = from_home(&path, &self.own_env());
        blocking(move || {
            identify(&path).map(|(real, _)| real).map_err(|why| {
                Code::NOT_FOUND.because(format!("cannot work in {} on the Host: {why}", path.display()))
            })
        })
        .await
    }
}

pub(crate) fn from_home(path: &Path, env: &Env) -> PathBuf {
    Path::new(env.get("HOME").unwrap_or("/")).join(path.strip_prefix("~").unwrap_or(path))
}
