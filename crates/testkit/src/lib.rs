//! A scripted model for tests: a loopback server that speaks the four provider protocols and refuses
//! what their vendors refuse. It shares no code with Rutter's adapters, so it cannot share their mistakes.

mod http;
mod protocol;
mod request;
mod rules;
mod script;
mod server;
#[cfg(test)]
mod tests;

pub use protocol::Protocol;
pub use request::{Image, Part, Request, Tool};
pub use script::{Call, Ending, Failure, Gate, Reply, Step, Usage};
pub use server::ScriptedModel;
