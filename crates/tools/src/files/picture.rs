//! Making an image acceptable to every provider, once, as it enters a session.

use std::fmt;
use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use rutter_core::Image;

use super::charset::is_binary;
use crate::{Context, Halted};

const MAX_SIDE: u32 = 2_000;
/// About 2.7 MB in base64.
const MAX_BYTES: usize = 2_000_000;
const MAX_DECODED_BYTES: u64 = 512 << 20;
const JPEG_QUALITY: u8 = 85;

/// A PNG or JPEG that is upright and within every provider's limits.
#[derive(Debug)]
pub struct Picture {
    pub bytes: Vec<u8>,
    pub media_type: &'static str,
    /// Width and height.
    pub size: (u32, u32),
    pub original_size: (u32, u32),
}

#[derive(Debug, thiserror::Error)]
pub enum PictureError {
    #[error("it is not a PNG, JPEG, GIF or WebP image. Convert it to one of those.")]
    Unsupported,
    #[error("the image needs over {} MiB once decoded. Scale it down first.", MAX_DECODED_BYTES >> 20)]
    TooBig,
    #[error("the image is damaged ({0}). Export it again.")]
    Damaged(ImageError),
}

impl From<ImageError> for PictureError {
    fn from(error: ImageError) -> Self {
        if matches!(error, ImageError::Limits(_)) { Self::TooBig } else { Self::Damaged(error) }
    }
}

impl Picture {
    /// Stores it with the session, for a call's output to show.
    pub async fn keep(self, context: &Context) -> Result<Image, Halted> {
        let (media_type, bytes) = (self.media_type.into(), self.bytes.len() as u64);
        Ok(Image { blob: context.session.keep(self.bytes).await?, media_type, bytes })
    }
}

impl fmt::Display for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, height) = self.original_size;
        write!(f, "an image of {width}x{height} px")?;
        if self.size != self.original_size {
            write!(f, ", shown at {}x{}", self.size.0, self.size.1)?;
        }
        Ok(())
    }
}

fn format_of(start: &[u8]) -> Option<ImageFormat> {
    use ImageFormat::{Gif, Jpeg, Png, WebP};
    // Text can start with `GIF89a` or `RIFF` too.
    image::guess_format(start)
        .ok()
        .filter(|format| matches!(format, Jpeg | Png) || (matches!(format, Gif | WebP) && is_binary(start)))
}

pub(super) fn is_picture(start: &[u8]) -> bool {
    format_of(start).is_some()
}

/// Turns the content of an image file into a [`Picture`]. A big one takes a while: call it off the runtime.
pub fn fit_image(bytes: Vec<u8>) -> Result<Picture, PictureError> {
    let format = format_of(&bytes).ok_or(PictureError::Unsupported)?;
    // Even a small image is decoded: a provider would refuse a damaged one in every later request.
    let (mut image, orientation) = decode(&bytes, format)?;
    image.apply_orientation(orientation);
    let original_size = (image.width(), image.height());
    let picture = |bytes, format: ImageFormat, image: &DynamicImage| Picture {
        bytes,
        media_type: format.to_mime_type(),
        size: (image.width(), image.height()),
        original_size,
    };
    let longest = |image: &DynamicImage| image.width().max(image.height());

    // Not every provider takes GIF or WebP, and none needs more than a first frame.
    let portable = matches!(format, ImageFormat::Png | ImageFormat::Jpeg);
    if longest(&image) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
    } else if portable && orientation == Orientation::NoTransforms && bytes.len() <= MAX_BYTES {
        return Ok(picture(bytes, format, &image));
    }
    // PNG keeps the text in a screenshot sharp.
    if format != ImageFormat::Jpeg {
        let mut png = Vec::new();
        image.write_to(Cursor::new(&mut png), ImageFormat::Png)?;
        if png.len() <= MAX_BYTES {
            return Ok(picture(png, ImageFormat::Png, &image));
        }
    }
    loop {
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY).encode_image(&on_white(&image))?;
        if jpeg.len() <= MAX_BYTES {
            return Ok(picture(jpeg, ImageFormat::Jpeg, &image));
        }
        let side = longest(&image) * 3 / 4;
        image = image.thumbnail(side, side);
    }
}

fn decode(bytes: &[u8], format: ImageFormat) -> Result<(DynamicImage, Orientation), PictureError> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    if decoder.total_bytes() > MAX_DECODED_BYTES {
        return Err(PictureError::TooBig);
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((DynamicImage::from_decoder(decoder)?, orientation))
}

/// JPEG has no transparency, and what lies under a transparent pixel is often black.
fn on_white(image: &DynamicImage) -> RgbImage {
    let source = image.to_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = source.get_pixel(x, y).0;
        Rgb([red, green, blue].map(|value| 255 - (u16::from(255 - value) * u16::from(alpha) / 255) as u8))
    })
}
