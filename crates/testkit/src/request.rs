//! A request as a test sees it, whichever protocol carried it.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use image::{ImageFormat, ImageReader, ImageResult, RgbImage};
use serde_json::Value;

use crate::rules::{Verdict, require};
use crate::{Call, Protocol};

#[derive(Clone, Debug)]
pub struct Request {
    /// When its last byte had come.
    pub received: Instant,
    pub protocol: Protocol,
    pub path: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub json: Value,
    pub model: String,
    pub system: String,
    pub tools: Vec<Tool>,
    /// The conversation, without the boundaries between messages.
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    User(String),
    Image(Image),
    /// `signature` is empty where the protocol has none, and `text` where it signs a call.
    Reasoning {
        text: String,
        signature: String,
    },
    Assistant(String),
    /// A Gemini call that has no id goes by its name.
    Call(Call),
    Result {
        id: String,
        text: String,
        images: Vec<Image>,
    },
    /// A tool that the provider's deferred loading shows from here on.
    Loaded(Tool),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub media_type: String,
    pub width: u32,
    pub height: u32,
}

const MAX_IMAGE_BASE64: usize = 5 * 1024 * 1024;
const MAX_IMAGE_SIDE: u32 = 2000;

impl Image {
    /// A picture for a test to put in a file.
    pub fn png(width: u32, height: u32) -> ImageResult<Vec<u8>> {
        let mut file = Cursor::new(Vec::new());
        RgbImage::new(width, height).write_to(&mut file, ImageFormat::Png)?;
        Ok(file.into_inner())
    }

    pub(crate) fn from_url(url: &str) -> Verdict<Self> {
        let pieces = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
        let (media_type, data) = pieces.ok_or("an image must be a base64 data URL")?;
        Self::from_base64(media_type, data)
    }

    pub(crate) fn from_base64(media_type: &str, data: &str) -> Verdict<Self> {
        require!(data.len() <= MAX_IMAGE_BASE64, "image exceeds 5 MB");
        let bytes = BASE64_STANDARD.decode(data).map_err(|error| format!("image is not base64: {error}"))?;
        let format = ImageFormat::from_mime_type(media_type).ok_or("image has an unknown media type")?;
        let (width, height) = ImageReader::with_format(Cursor::new(bytes), format)
            .into_dimensions()
            .map_err(|error| format!("image is not {media_type}: {error}"))?;
        require!(width.max(height) <= MAX_IMAGE_SIDE, "image exceeds {MAX_IMAGE_SIDE} pixels a side");
        Ok(Self { media_type: media_type.to_owned(), width, height })
    }
}

macro_rules! select {
    ($name:ident -> $item:ty: $part:pat => $value:expr) => {
        pub fn $name(&self) -> Vec<$item> {
            self.parts.iter().filter_map(|part| if let $part = part { Some($value) } else { None }).collect()
        }
    };
}

impl Request {
    select!(user_texts -> &str: Part::User(text) => text.as_str());
    select!(assistant_texts -> &str: Part::Assistant(text) => text.as_str());
    select!(reasoning -> &str: Part::Reasoning { text, .. } => text.as_str());
    select!(calls -> &Call: Part::Call(call) => call);
    select!(results -> &str: Part::Result { text, .. } => text.as_str());
    select!(loaded -> &Tool: Part::Loaded(tool) => tool);

    /// The tools that the model can see, however they were sent.
    pub fn visible_tools(&self) -> Vec<&Tool> {
        self.tools.iter().chain(self.loaded()).collect()
    }

    pub fn images(&self) -> Vec<&Image> {
        let images = self.parts.iter().flat_map(|part| match part {
            Part::Image(image) => std::slice::from_ref(image),
            Part::Result { images, .. } => images,
            _ => &[],
        });
        images.collect()
    }

    /// Whether `earlier` is a prefix of this request, as a provider's cache needs it to be.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.system == earlier.system && self.tools == earlier.tools && self.parts.starts_with(&earlier.parts)
    }
}
