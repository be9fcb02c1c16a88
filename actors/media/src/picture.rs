//! Decoding and shrinking images. This is CPU-bound, and takes bytes that anyone may have made.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, metadata::Orientation};
use ruma::api::error::ErrorCode;
use weft_store::{Error, Result, key_as};

/// The size that a thumbnail is asked for in.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
pub struct Size {
    pub width: u32,
    pub height: u32,
    /// Whether to fill the box and cut off the rest, or to fit inside it.
    pub crop: bool,
}

key_as!(Size, ((u32, u32), u32), |size| ((size.width, size.height), size.crop.into()), |((width, height), crop)| {
    Size { width, height, crop: crop != 0 }
});

pub(crate) fn not_an_image() -> Error {
    Error::bad_request(ErrorCode::Unknown, "No thumbnail can be made of this file.")
}

fn decoder(bytes: &[u8], limits: Limits) -> ImageResult<impl ImageDecoder> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    reader.limits(limits);
    reader.into_decoder()
}

/// The width and height, from the image's header alone.
pub(crate) fn dimensions(bytes: &[u8]) -> Option<(u32, u32)> {
    decoder(bytes, Limits::default()).ok().map(|decoder| decoder.dimensions())
}

/// An upright, still thumbnail and its type. It is never larger than the image.
pub(crate) fn shrink(bytes: &[u8], size: Size, max_pixels: u64) -> Result<(Vec<u8>, &'static str)> {
    let mut decoder = decoder(bytes, Limits::default()).map_err(|_| not_an_image())?;
    let (width, height) = decoder.dimensions();
    match u64::from(width) * u64::from(height) {
        0 => return Err(not_an_image()),
        pixels if pixels > max_pixels => return Err(Error::too_large("The image has too many pixels to thumbnail.")),
        _ => {}
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder).map_err(|_| not_an_image())?;
    image.apply_orientation(orientation);
    if size.crop {
        let (width, height) = (image.width(), image.height());
        let scaled = |side: u32, by: u32, over: u32, most: u32| {
            u32::try_from(u64::from(side) * u64::from(by) / u64::from(over)).unwrap_or(most).clamp(1, most)
        };
        let kept = (scaled(height, size.width, size.height, width), scaled(width, size.height, size.width, height));
        image = image.crop_imm((width - kept.0) / 2, (height - kept.1) / 2, kept.0, kept.1);
    }
    if image.width() > size.width || image.height() > size.height {
        image = if size.crop {
            image.thumbnail_exact(size.width.min(image.width()), size.height.min(image.height()))
        } else {
            image.thumbnail(size.width, size.height)
        };
    }
    let photo = image::guess_format(bytes).is_ok_and(|format| format == ImageFormat::Jpeg);
    let (format, mut encoded) = (if photo { ImageFormat::Jpeg } else { ImageFormat::Png }, Cursor::new(Vec::new()));
    image.write_to(&mut encoded, format).map_err(|_| not_an_image())?;
    Ok((encoded.into_inner(), format.to_mime_type()))
}
