//! Decoding and shrinking images. This is CPU-bound, and takes bytes that anyone may have made.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, metadata::Orientation};
use ruma::api::error::ErrorCode;
use weft_store::{Error, Result, key_as};

/// The size that a thumbnail is asked for in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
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

#[cfg(test)]
mod tests {
    use image::{GenericImageView, ImageEncoder, Rgb, RgbImage, codecs::jpeg::JpegEncoder};

    use super::*;

    fn png(width: u32, height: u32) -> Vec<u8> {
        let mut bytes = Cursor::new(Vec::new());
        RgbImage::new(width, height).write_to(&mut bytes, ImageFormat::Png).unwrap();
        bytes.into_inner()
    }

    fn thumbnail(bytes: &[u8], width: u32, height: u32, crop: bool) -> Result<DynamicImage> {
        shrink(bytes, Size { width, height, crop }, 1_000_000)
            .map(|(bytes, _)| image::load_from_memory(&bytes).unwrap())
    }

    #[test]
    fn a_thumbnail_fits_or_fills_its_box_and_never_grows() {
        for (width, height, crop, expected) in [
            (100, 100, false, (100, 50)),
            (100, 100, true, (100, 100)),
            (800, 600, false, (400, 200)),
            (u32::MAX, 1, true, (400, 1)),
        ] {
            assert_eq!(thumbnail(&png(400, 200), width, height, crop).unwrap().dimensions(), expected);
        }
    }

    #[test]
    fn an_image_that_breaks_off_is_refused() {
        let Err(Error::Refused(refusal)) = thumbnail(&png(90, 90)[..60], 9, 9, true) else {
            panic!("it is not refused")
        };
        assert_eq!((refusal.status.as_u16(), refusal.code.as_str()), (400, "M_UNKNOWN"));
    }

    #[test]
    fn the_thumbnail_of_a_photo_with_an_exif_rotation_is_upright() {
        let (photo, mut bytes) = (RgbImage::from_fn(80, 40, |x, _| Rgb([if x < 40 { 255 } else { 0 }; 3])), Vec::new());
        let mut encoder = JpegEncoder::new(&mut bytes);
        // The one entry is orientation 6, which rotates by 90 degrees clockwise.
        encoder.set_exif_metadata(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0".to_vec()).unwrap();
        photo.write_with_encoder(encoder).unwrap();
        let upright = thumbnail(&bytes, 40, 40, false).unwrap();
        assert_eq!(upright.dimensions(), (20, 40));
        assert!(upright.get_pixel(10, 5)[0] > 200 && upright.get_pixel(10, 35)[0] < 50, "the left side is now on top");
    }
}
