//! Decoding and shrinking images. This is CPU-bound, and takes bytes that anyone may have made.

use std::io::Cursor;

use image::{
    DynamicImage, ImageDecoder, ImageEncoder, ImageError, ImageFormat, ImageReader, ImageResult, Limits,
    codecs::{jpeg::JpegEncoder, png::PngEncoder},
    metadata::Orientation,
};
use ruma::api::error::ErrorCode;
use weft_store::{Error, Result, key_as};

/// The size that a thumbnail is asked for in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
pub struct Size {
    pub width: u32,
    pub height: u32,
    /// Whether to fill the box and cut off the rest, or to fit inside it.
    pub crop: bool,
    /// Whether an image that moves is to go on moving.
    pub animated: bool,
}

key_as!(
    Size,
    ((u32, u32), u32),
    |size| ((size.width, size.height), u32::from(size.crop) | u32::from(size.animated) << 1),
    |((width, height), flags)| Size { width, height, crop: flags & 1 != 0, animated: flags & 2 != 0 }
);

/// A larger colour profile is left out, as it would dwarf the thumbnail.
const MAX_PROFILE_BYTES: usize = 1 << 20;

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
    let profile = decoder.icc_profile().ok().flatten();
    let mut image = DynamicImage::from_decoder(decoder).map_err(|_| not_an_image())?;
    image.apply_orientation(orientation);
    let (image, mut encoded) = (fit(image, size), Vec::new());
    let (outcome, format) = if image::guess_format(bytes).is_ok_and(|format| format == ImageFormat::Jpeg) {
        (encode(&image, profile, JpegEncoder::new(&mut encoded)), ImageFormat::Jpeg)
    } else {
        (encode(&image, profile, PngEncoder::new(&mut encoded)), ImageFormat::Png)
    };
    outcome.map(|()| (encoded, format.to_mime_type())).map_err(|_| not_an_image())
}

fn encode(image: &DynamicImage, profile: Option<Vec<u8>>, mut encoder: impl ImageEncoder) -> ImageResult<()> {
    // A profile's header names its colour space. That of a CMYK photo no longer fits, since the decoder has made RGB of it.
    let space: &[u8] = if image.color().has_color() { b"RGB " } else { b"GRAY" };
    if let Some(profile) = profile.filter(|it| it.len() <= MAX_PROFILE_BYTES && it.get(16..20) == Some(space)) {
        encoder.set_icc_profile(profile).map_err(ImageError::Unsupported)?;
    }
    image.write_with_encoder(encoder)
}

/// Crops and shrinks `image` to `size`.
pub(crate) fn fit(mut image: DynamicImage, size: Size) -> DynamicImage {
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
    image
}

#[cfg(test)]
mod tests {
    use image::{GenericImageView, Rgb, RgbImage};

    use super::*;

    fn png(width: u32, height: u32) -> Vec<u8> {
        let mut bytes = Cursor::new(Vec::new());
        RgbImage::new(width, height).write_to(&mut bytes, ImageFormat::Png).unwrap();
        bytes.into_inner()
    }

    fn thumbnail(bytes: &[u8], width: u32, height: u32, crop: bool) -> Result<DynamicImage> {
        shrink(bytes, Size { width, height, crop, animated: false }, 1_000_000)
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

    #[test]
    fn a_colour_profile_is_kept_if_it_fits_the_pixels() {
        for (space, is_kept) in [(b"RGB ", true), (b"CMYK", false), (b"GRAY", false)] {
            let profile = [&[7; 16][..], space, &[7; 200]].concat();
            let (mut photo, mut drawing) = (Vec::new(), Vec::new());
            let (mut jpeg, mut png) = (JpegEncoder::new(&mut photo), PngEncoder::new(&mut drawing));
            jpeg.set_icc_profile(profile.clone()).and(png.set_icc_profile(profile.clone())).unwrap();
            RgbImage::new(40, 40).write_with_encoder(jpeg).and(RgbImage::new(40, 40).write_with_encoder(png)).unwrap();
            for bytes in [photo, drawing] {
                let (small, _) =
                    shrink(&bytes, Size { width: 8, height: 8, crop: true, animated: false }, 9999).unwrap();
                let found = decoder(&small, Limits::default()).unwrap().icc_profile().unwrap();
                assert_eq!(found, is_kept.then(|| profile.clone()));
            }
        }
    }
}
