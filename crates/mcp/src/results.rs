//! From a server's content blocks to what a model or a script is given.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rutter_core::Output;
use rutter_tools::{Context, Done, Halted, Picture, fit_image};
use serde_json::Value;

use crate::listing::{list, text};

const MAX_IMAGES: usize = 8;

pub(crate) fn words(block: &Value) -> String {
    let block = block.get("resource").unwrap_or(block);
    if let Some(text) = block["text"].as_str() {
        return text.into();
    }
    let about = ["name", "uri", "mimeType", "description"].map(|key| text(&block[key]));
    let about = about.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ");
    if block["type"] == "resource_link" {
        format!("[resource: {about}]")
    } else {
        format!("[not shown: {about}]")
    }
}

fn encoded_image(block: &Value) -> Option<&str> {
    let block = block.get("resource").unwrap_or(block);
    block["data"]
        .as_str()
        .or(block["blob"].as_str())
        .filter(|_| text(&block["mimeType"]).starts_with("image/"))
}

async fn picture(encoded: String) -> Result<Picture, String> {
    let fit = move || {
        let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| "it is not base64")?;
        fit_image(bytes).map_err(|error| error.to_string())
    };
    tokio::task::spawn_blocking(fit).await.map_err(|error| error.to_string())?
}

/// Whether the text says all that `data` does. Some servers wrap a plain value or a list as `{"result": …}`.
pub(crate) fn is_repeated(data: &Value, parts: &[String]) -> bool {
    let says = |part: &String, value: &Value| {
        value == part || serde_json::from_str::<Value>(part).is_ok_and(|parsed| parsed == *value)
    };
    let is_said = |value: &Value| {
        let is_listed = |items: &Vec<Value>| {
            !items.is_empty()
                && items.len() == parts.len()
                && parts.iter().zip(items).all(|(part, item)| says(part, item))
        };
        parts.iter().any(|part| says(part, value)) || value.as_array().is_some_and(is_listed)
    };
    let wrapped = data.as_object().filter(|fields| fields.len() == 1).and_then(|it| it.values().next());
    is_said(data) || wrapped.is_some_and(is_said)
}

pub(crate) async fn done(result: &Value, context: &Context) -> Result<Done, Halted> {
    let (mut parts, mut images) = (Vec::new(), Vec::new());
    for block in list(&result["content"]) {
        let Some(encoded) = encoded_image(block).filter(|_| images.len() < MAX_IMAGES) else {
            parts.push(words(block));
            continue;
        };
        match picture(encoded.into()).await {
            Ok(picture) => {
                parts.push(format!("[{picture}]"));
                images.push(picture.keep(context).await?);
            }
            Err(why) => parts.push(format!("[an image is not shown: {why}]")),
        }
    }
    let structured = result.get("structuredContent").filter(|data| !data.is_null());
    let mut text = parts.join("\n");
    let data = context.is_nested().then(|| {
        structured
            .cloned()
            .or_else(|| serde_json::from_str(&text).ok())
            .unwrap_or_else(|| text.clone().into())
    });
    if let Some(data) = structured.filter(|data| !is_repeated(data, &parts)) {
        text = format!("{text}\n{data}").trim_start().into();
    }
    if text.trim().is_empty() {
        text = "(no output)".into();
    }
    if result["isError"] == true {
        return Ok(Output::error(text.strip_prefix("Error: ").unwrap_or(&text)).into());
    }
    Ok(Done { output: Output { images, ..Output::ok(text) }, seen: None, data })
}
