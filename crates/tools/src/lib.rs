//! Built-in tools and resource authorities.

mod authority;
mod bash;
mod browser;
mod catalog;
mod exec;
mod fetch;
mod files;
mod graph;
mod history;
mod job;
mod person;
mod python;
pub(crate) mod script;
mod service;
#[cfg(test)]
mod testing;
mod tool;

pub use authority::*;
pub use bash::bash_tool;
pub use browser::browser_tools;
pub use catalog::*;
pub use exec::exec_tool;
pub use fetch::fetch_tool;
pub use files::{Picture, PictureError, decode_text, file_tools, fit_image, probe_file, remove_staged};
pub use graph::{graph_tools, task_id};
pub use history::history_tool;
pub use job::job_tool;
pub use person::person_tools;
pub use python::python_tool;
pub use tool::*;
