//! Thumbnails that move. They are GIFs, which every client plays, and are made one frame at a time.

use std::io::Cursor;

use image::{
    AnimationDecoder, DynamicImage, Frame, Frames, ImageDecoder, ImageFormat, Limits,
    codecs::{
        gif::{GifDecoder, GifEncoder, Repeat},
        png::PngDecoder,
        webp::WebPDecoder,
    },
    metadata::{LoopCount, Orientation},
};

use crate::picture::{Size, dimensions, fit};

const MAX_FRAMES: usize = 1000;
/// All frames together may have as many pixels as this many of the largest still images.
const IMAGES_READ: u64 = 4;
/// Choosing a frame's colours costs far more than decoding it.
const MAX_PIXELS_WRITTEN: u64 = 16_000_000;
/// From 1, which chooses colours best, to 30.
const SPEED: i32 = 20;

fn playing<'a>(decoder: impl AnimationDecoder<'a>) -> (LoopCount, Frames<'a>) {
    (decoder.loop_count(), decoder.into_frames())
}

fn open(bytes: &[u8], pixels: u64) -> Option<((LoopCount, Frames<'_>), Orientation)> {
    let source = Cursor::new(bytes);
    match image::guess_format(bytes).ok()? {
        ImageFormat::Gif => {
            let mut decoder = GifDecoder::new(source).ok()?;
            // A frame can be larger than the canvas, by which the cost is counted. This is room for three canvases.
            let mut limits = Limits::default();
            limits.max_alloc = Some(3 * 4 * pixels);
            decoder.set_limits(limits).ok()?;
            Some((playing(decoder), Orientation::NoTransforms))
        }
        ImageFormat::Png => {
            let mut decoder = PngDecoder::with_limits(source, Limits::default()).ok()?;
            let orientation = decoder.orientation().ok()?;
            // The frames of a PNG with 16 bits to a channel can't be read.
            let is_plain = decoder.color_type().bytes_per_pixel() == decoder.color_type().channel_count();
            (is_plain && decoder.is_apng().ok()?).then_some(())?;
            Some((playing(decoder.apng().ok()?), orientation))
        }
        ImageFormat::WebP => {
            let mut decoder = WebPDecoder::new(source).ok().filter(WebPDecoder::has_animation)?;
            let orientation = decoder.orientation().ok()?;
            Some((playing(decoder), orientation))
        }
        _ => None,
    }
}

/// `None` if the image does not move, is damaged, or would cost too much. A still thumbnail serves then.
pub(crate) fn shrink(bytes: &[u8], size: Size, max_pixels: u64) -> Option<(Vec<u8>, &'static str)> {
    let (width, height) = dimensions(bytes)?;
    let pixels = Some(u64::from(width) * u64::from(height)).filter(|pixels| (1..=max_pixels).contains(pixels))?;
    let ((loops, frames), orientation) = open(bytes, pixels)?;
    let (mut encoded, mut count, mut written) = (Vec::new(), 0, 0);
    let mut encoder = GifEncoder::new_with_speed(&mut encoded, SPEED);
    let repeat = match loops {
        LoopCount::Infinite => Repeat::Infinite,
        LoopCount::Finite(times) => Repeat::Finite(times.get().try_into().unwrap_or(u16::MAX)),
    };
    encoder.set_repeat(repeat).ok()?;
    for frame in frames {
        let frame = frame.ok()?;
        let (delay, mut image) = (frame.delay(), DynamicImage::from(frame.into_buffer()));
        image.apply_orientation(orientation);
        let mut small = fit(image, size).into_rgba8();
        count += 1;
        written += u64::from(small.width()) * u64::from(small.height());
        if count > MAX_FRAMES || count as u64 * pixels > IMAGES_READ * max_pixels || written > MAX_PIXELS_WRITTEN {
            return None;
        }
        // A GIF's pixel is either clear or solid.
        for pixel in small.pixels_mut() {
            pixel.0 = if pixel[3] < 128 { [0; 4] } else { [pixel[0], pixel[1], pixel[2], u8::MAX] };
        }
        encoder.encode_frame(Frame::from_parts(small, 0, 0, delay)).ok()?;
    }
    drop(encoder);
    (count > 1).then(|| (encoded, ImageFormat::Gif.to_mime_type()))
}
