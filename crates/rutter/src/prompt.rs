//! The message that `rutter run` sends: its words, piped input and pictures.

use std::io::IsTerminal;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use rutter_core::{Image, MAX_MESSAGE_BYTES, Refusal};
use rutter_protocol::{Binary, Client, PutImage};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::failure::Failure;
use crate::output;

const MAX_IMAGE_FILE_BYTES: usize = 64 << 20;

pub async fn text(words: &[String]) -> Result<String, Failure> {
    let prompt = if words == ["-"] { String::new() } else { words.join(" ") };
    let piped = if std::io::stdin().is_terminal() { String::new() } else { piped().await? };
    match (prompt.trim().is_empty(), piped.trim().is_empty()) {
        (true, true) => {
            Err(Failure::usage("there is no prompt; give one, as in: rutter run \"fix the failing test\""))
        }
        (false, true) => Ok(prompt),
        (true, false) => Ok(piped.trim_end().to_owned()),
        (false, false) => Ok(format!("{prompt}\n\n<stdin>\n{}\n</stdin>", piped.trim_end())),
    }
}

async fn piped() -> Result<String, Failure> {
    let mut read = pin!(read_at_most(tokio::io::stdin(), MAX_MESSAGE_BYTES));
    let bytes = match tokio::time::timeout(Duration::from_secs(2), &mut read).await {
        Ok(bytes) => bytes,
        Err(_) => {
            output::note("waiting for stdin to end (add </dev/null if there is no input)");
            read.await
        }
    };
    let bytes = bytes.map_err(|error| Failure::usage(format!("cannot read stdin: {error}")))?;
    let bytes = bytes.ok_or_else(|| Failure::usage(format!("stdin is too long: {}", Refusal::TooLarge)))?;
    rutter_tools::decode_text(&bytes)
        .ok_or_else(|| Failure::usage("stdin is not text; attach a picture with --image"))
}

pub async fn image(client: &mut Client, path: &Path) -> Result<Image, Failure> {
    let unusable =
        |why: &dyn std::fmt::Display| Failure::usage(format!("cannot attach {}: {why}", path.display()));
    let read = async { read_at_most(tokio::fs::File::open(path).await?, MAX_IMAGE_FILE_BYTES).await };
    let bytes =
        read.await.map_err(|error| unusable(&error))?.ok_or_else(|| unusable(&"it is over 64 MiB"))?;
    client.call(&PutImage { bytes: Binary(bytes) }).await.map_err(|error| unusable(&error))
}

async fn read_at_most(source: impl AsyncRead + Unpin, limit: usize) -> std::io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    Ok(Some(bytes).filter(|bytes| bytes.len() <= limit))
}
