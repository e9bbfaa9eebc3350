//! `rutter man`: one page, with every command on it.

use std::io::{self, Write};

use clap::{Arg, Command, CommandFactory};
use clap_mangen::Man;

use crate::cli::Cli;
use crate::failure::Failure;
use crate::output;

/// The page, with a `@NAME@` for each part that comes from the command line's definition.
const PAGE: &str = include_str!("manual.roff");

type Section = fn(&Man, &mut dyn Write) -> io::Result<()>;

pub fn print() -> Result<(), Failure> {
    output::bytes(page().map_err(Failure::failed)?.as_bytes())
}

fn page() -> io::Result<String> {
    let mut rutter = Cli::command().disable_help_subcommand(true);
    rutter.build();
    Ok(PAGE
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace(
            "@OPTIONS@\n",
            &body(&Man::new(rutter.clone().mut_args(values_in_line)), Man::render_options_section)?,
        )
        .replace("@COMMANDS@\n", &commands(&rutter)?))
}

fn commands(parent: &Command) -> io::Result<String> {
    let mut text = String::new();
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        // The synopsis that clap_mangen derives shows options without their values.
        let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
        let man =
            Man::new(command.clone().override_usage(usage).mut_args(hide_common).mut_args(values_in_line));
        text += &format!(
            ".SS {}\n{}.PP\n{}{}{}",
            command.get_bin_name().unwrap_or_default().replace('-', "\\-"),
            body(&man, Man::render_synopsis_section)?,
            body(&man, Man::render_description_section)?,
            body(&man, Man::render_options_section)?,
            commands(command)?,
        );
    }
    Ok(text)
}

/// What every command takes is said once, under OPTIONS.
fn hide_common(arg: Arg) -> Arg {
    if arg.is_global_set() || arg.get_id() == "help" { arg.hide(true) } else { arg }
}

/// Bare words need no list with a paragraph for each.
fn values_in_line(arg: Arg) -> Arg {
    let values = arg.get_possible_values();
    if values.is_empty() || values.iter().any(|value| value.get_help().is_some()) {
        return arg;
    }
    let names: Vec<_> = values.iter().map(|value| value.get_name()).collect();
    let help = arg.get_help().map(|help| format!("{help} ")).unwrap_or_default();
    arg.help(format!("{help}[one of: {}]", names.join(", "))).hide_possible_values(true)
}

/// A section without the preamble and the headings, which suit only a page of its own.
fn body(man: &Man, section: Section) -> io::Result<String> {
    let mut roff = Vec::new();
    section(man, &mut roff)?;
    let is_frame = |line: &str| [".ie ", ".el ", ".SH "].iter().any(|request| line.starts_with(request));
    Ok(String::from_utf8_lossy(&roff).split_inclusive('\n').filter(|line| !is_frame(line)).collect())
}
