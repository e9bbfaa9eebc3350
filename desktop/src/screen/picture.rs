//! The screen as the model sees it, and the way back from a point of that picture.

use gtk::gdk_pixbuf::{Colorspace, InterpType, Pixbuf};

// A larger picture may be shrunk again by a provider, which would move the points that its model names.
const MAX_SIDE: f64 = 1568.0;
const MAX_PIXELS: f64 = 1280.0 * 800.0;

/// Widths and heights.
pub struct Scale {
    pub screen: (u16, u16),
    pub picture: (u16, u16),
}

impl Scale {
    pub fn of(screen: (u16, u16)) -> Self {
        let (width, height) = (f64::from(screen.0), f64::from(screen.1));
        let factor = (MAX_SIDE / width.max(height)).min((MAX_PIXELS / (width * height)).sqrt()).min(1.0);
        let shrink = |side: f64| (side * factor).round().max(1.0) as u16;
        Self { screen, picture: (shrink(width), shrink(height)) }
    }

    /// The middle of what the picture's pixel covers.
    pub fn on_screen(&self, x: u16, y: u16) -> Result<(i16, i16), String> {
        let (width, height) = self.picture;
        if x >= width || y >= height {
            return Err(format!("({x}, {y}) lies outside the screenshot, which is {width}x{height}"));
        }
        let grow =
            |at: u16, from: u16, to: u16| ((f64::from(at) + 0.5) * f64::from(to) / f64::from(from)) as i16;
        Ok((grow(x, width, self.screen.0), grow(y, height, self.screen.1)))
    }

    /// Shrinks the screen's pixels, each of which is blue, green, red and a spare byte.
    pub fn png(&self, pixels: &[u8]) -> Option<Vec<u8>> {
        let (width, height) = (i32::from(self.screen.0), i32::from(self.screen.1));
        if pixels.len() != usize::from(self.screen.0) * usize::from(self.screen.1) * 4 {
            return None;
        }
        let rgb: Vec<u8> = pixels.as_chunks().0.iter().flat_map(|&[b, g, r, _]| [r, g, b]).collect();
        let whole = Pixbuf::from_mut_slice(rgb, Colorspace::Rgb, false, 8, width, height, width * 3);
        let small = whole.scale_simple(self.picture.0.into(), self.picture.1.into(), InterpType::Bilinear)?;
        small.save_to_bufferv("png", &[]).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::Scale;

    #[test]
    fn every_point_of_the_picture_is_on_the_screen() {
        for (screen, picture) in
            [((1024, 768), (1024, 768)), ((3840, 2160), (1349, 759)), ((5760, 1080), (1568, 294))]
        {
            let scale = Scale::of(screen);
            assert_eq!(scale.picture, picture);
            let (x, y) = scale.on_screen(picture.0 - 1, picture.1 - 1).unwrap();
            assert!([screen.0 - x as u16, screen.1 - y as u16].iter().all(|gap| (1..=2).contains(gap)));
            assert!(scale.on_screen(picture.0, 0).is_err() && scale.on_screen(0, picture.1).is_err());
        }
    }
}
