use std::io::Cursor;

use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1252};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage};

use super::*;
use crate::{PictureError, fit_image};

#[tokio::test]
async fn text_reads_and_greps_the_same_however_it_was_saved() {
    let bench = Bench::new();
    for (bytes, text, note) in [
        (
            format!("\u{feff}{}", CHINESE.replace('\n', "\r\n")).into_bytes(),
            CHINESE,
            "\n[It has CRLF line endings, which Edit and Write keep.]",
        ),
        (utf16(CHINESE, u16::to_be_bytes), CHINESE, "\n[Not UTF-8: the encoding is UTF-16BE.]"),
        (GBK.encode(CHINESE).0.into(), CHINESE, "\n[Not UTF-8: the encoding is GBK.]"),
        (SHIFT_JIS.encode(JAPANESE).0.into(), JAPANESE, "\n[Not UTF-8: the encoding is Shift_JIS.]"),
        (WINDOWS_1252.encode(FRENCH).0.into(), FRENCH, "\n[Not UTF-8: the encoding is windows-1252.]"),
    ] {
        bench.put("f", bytes);
        let line = text.trim_end();
        assert_eq!(ok(read(&bench, "f").await), format!("1\t{line}{note}"));
        let pattern = format!("^{}$", line.replace('\\', "."));
        assert_eq!(ok(call(&bench, "Grep", json!({"pattern": pattern})).await), format!("f:1:{line}"));
    }
}

#[tokio::test]
async fn pages_join_up_to_the_whole_file() {
    let bench = Bench::new();
    let row = |number| format!("{number}{}", "汉".repeat(30));
    bench.put("f", (1..=1_500).map(|number| row(number) + "\n").collect::<String>());
    let (mut offset, mut lines) = (Some(1), Vec::new());
    while offset.is_some() {
        let page = ok(call(&bench, "Read", json!({"path": "f", "offset": offset})).await);
        offset = page.split_once("offset=").map(|(_, next)| next.trim_end_matches(".]").parse().unwrap());
        lines.extend(page.lines().filter(|line| !line.starts_with('[')).map(String::from));
    }
    assert_eq!(lines, (1..=1_500).map(|number| format!("{number}\t{}", row(number))).collect::<Vec<_>>());
    refused(call(&bench, "Read", json!({"path": "f", "offset": u64::MAX})).await, "it has 1500 lines");
    ok(write(&bench, "f", "").await);
    assert_eq!(ok(read(&bench, "f").await), "[The file is empty.]");
}

#[tokio::test]
async fn long_lines_are_cut_and_an_endless_one_is_not_followed() {
    let bench = Bench::new();
    let path = bench.put("f", format!("{}\nnext", "汉".repeat(100_000)));
    assert!(ok(read(&bench, "f").await).contains("汉…[cut]\n2\tnext\n[Lines are cut"));
    std::fs::File::options().write(true).open(path).unwrap().set_len(8 << 30).unwrap();
    let page = ok(read(&bench, "f").await);
    assert!(page.ends_with("offset=3.]") && !page.contains('\0'));
    refused(edit(&bench, "f", "next", "last").await, "at most 64 MiB");
    bench.context.cancel.cancel();
    refused(call(&bench, "Read", json!({"path": "f", "offset": 3})).await, "cancelled");
}

fn encoded(image: RgbImage, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    DynamicImage::from(image).write_to(Cursor::new(&mut bytes), format).unwrap();
    bytes
}

#[tokio::test]
async fn images_are_known_by_content_and_shrunk_on_entry() {
    let bench = Bench::new();
    for (format, media_type) in [
        (ImageFormat::Png, "image/png"),
        (ImageFormat::Jpeg, "image/jpeg"),
        (ImageFormat::Gif, "image/png"),
        (ImageFormat::WebP, "image/png"),
    ] {
        bench.put("shot.txt", encoded(RgbImage::new(4_000, 8), format));
        let output = read(&bench, "shot.txt").await;
        assert_eq!(output.text, "shot.txt: an image of 4000x8 px, shown at 2000x4");
        assert_eq!(output.images[0].media_type, media_type);
        let kept = image::load_from_memory(&bench.session.blobs.lock()[&output.images[0].blob]).unwrap();
        assert_eq!((kept.width(), kept.height()), (2_000, 4));
    }
}

#[test]
fn a_small_image_is_untouched_and_a_heavy_one_gets_lighter() {
    let small = encoded(RgbImage::new(9, 9), ImageFormat::Png);
    assert_eq!(fit_image(small.clone()).unwrap().bytes, small);

    let mut random = fastrand::Rng::with_seed(1);
    let noise = RgbImage::from_fn(850, 850, |_, _| Rgb([(); 3].map(|()| random.u8(..))));
    let picture = fit_image(encoded(noise, ImageFormat::Png)).unwrap();
    assert_eq!((picture.media_type, picture.size), ("image/jpeg", (850, 850)));
    assert!(picture.bytes.len() <= 2_000_000);
}

#[test]
fn a_photo_is_turned_upright() {
    let mut jpeg = Vec::new();
    let mut encoder = JpegEncoder::new(&mut jpeg);
    let quarter_turn = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    encoder.set_exif_metadata(quarter_turn.into()).unwrap();
    encoder.encode_image(&RgbImage::new(16, 8)).unwrap();
    let upright = image::load_from_memory(&fit_image(jpeg).unwrap().bytes).unwrap();
    assert_eq!((upright.width(), upright.height()), (8, 16));
}

#[test]
fn a_damaged_or_enormous_image_is_refused() {
    let png = encoded(RgbImage::new(64, 64), ImageFormat::Png);
    assert!(matches!(fit_image(png[..50].into()), Err(PictureError::Damaged(_))));
    assert!(matches!(fit_image(b"text".into()), Err(PictureError::Unsupported)));
    let mut gif = encoded(RgbImage::new(1, 1), ImageFormat::Gif);
    gif[6..10].fill(0xff);
    assert!(matches!(fit_image(gif), Err(PictureError::TooBig)));
}
