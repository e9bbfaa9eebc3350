//! The `[container]` and `[python]` tables. They are the user's alone: an engine runs outside the sandbox.

use std::path::{Component, PathBuf};

use rutter_sandbox::Container;

use crate::ConfigError;
use crate::fields::Field;

const MAX_IMAGE_BYTES: usize = 512;

pub(crate) fn read(table: &Field) -> Result<Container, ConfigError> {
    let mut container = Container::default();
    for field in table.fields()? {
        match field.name {
            "engine" => container.engine = Some(engine(&field)?),
            "image" => container.image = Some(image_name(&field)?),
            "arguments" => container.arguments = field.exact_list(|argument| Ok(argument.to_owned()))?,
            "workspace" => container.workspace = Some(second_path(&field)?),
            _ => return Err(field.unknown("engine, image, arguments, workspace")),
        }
    }
    Ok(container)
}

pub(crate) fn python_image(table: &Field) -> Result<Option<String>, ConfigError> {
    let read =
        |field: &Field| if field.name == "image" { image_name(field) } else { Err(field.unknown("image")) };
    Ok(table.fields()?.iter().map(read).collect::<Result<Vec<_>, _>>()?.pop())
}

fn engine(field: &Field) -> Result<String, ConfigError> {
    let engine = field.text()?;
    let is_path = engine.starts_with('/') && (engine.ends_with("/podman") || engine.ends_with("/docker"));
    if is_path || ["podman", "docker"].contains(&engine) {
        return Ok(engine.into());
    }
    Err(field.bad("expected podman or docker, or the absolute path of either"))
}

pub fn image_name(field: &Field) -> Result<String, ConfigError> {
    let image = field.text()?;
    let is_name = image.starts_with(|first: char| first.is_ascii_alphanumeric())
        && image.chars().all(|it| it.is_ascii_alphanumeric() || "._-/:@".contains(it));
    if is_name && image.len() <= MAX_IMAGE_BYTES {
        return Ok(image.into());
    }
    Err(field.bad("expected an image's name, such as docker.io/library/debian:12"))
}

fn second_path(field: &Field) -> Result<PathBuf, ConfigError> {
    let path = PathBuf::from(field.text()?);
    let is_plain = path.components().all(|part| part != Component::ParentDir);
    if path.is_absolute() && path.file_name().is_some() && is_plain {
        return Ok(path.components().collect());
    }
    Err(field.bad("expected the absolute path of a folder in the container, such as /app"))
}
