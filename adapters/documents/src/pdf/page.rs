//! Collects the letters that one page draws, and tells a page of text from a scan.

use hayro_interpret::font::{Glyph, GlyphRun};
use hayro_interpret::hayro_cmap::BfString;
use hayro_interpret::hayro_syntax::object::Stream;
use hayro_interpret::hayro_syntax::page::Page;
use hayro_interpret::kurbo::{BezPath, Rect};
use hayro_interpret::{
    BlendMode, ClipPath, Context, Device, DrawMode, DrawProps, Image, ImageDrawProps,
    InterpreterCache, InterpreterSettings, SoftMask, TransformExt, interpret_page,
};

use super::layout::{Layout, UNITS_PER_EM};

/// A scanner may stamp its name or the date on a page, in up to this many letters.
const MAX_STAMP_LETTERS: usize = 30;

/// What a page has to read.
pub(super) enum PageText {
    Text(String),
    Blank,
    /// The page is an image, with at most a few words on it.
    Scanned {
        caption: String,
    },
    /// Most of the page's glyphs stand for no known letter.
    Garbled,
    /// The page's drawing instructions cannot be decompressed.
    Damaged,
}

/// Reads a page, with the values in its form fields.
pub(super) fn read<'a>(page: &Page<'a>, cache: &InterpreterCache<'a>) -> PageText {
    if let Some(contents) = page.raw().get::<Stream<'_>>(b"Contents")
        && !contents.raw_data().is_empty()
        && page.page_stream().is_none()
    {
        return PageText::Damaged;
    }

    let (width, height) = page.render_dimensions();
    let bounds = Rect::new(0.0, 0.0, width.into(), height.into());
    let mut context = Context::new(
        page.initial_transform(true).to_kurbo(),
        bounds,
        cache,
        page.xref(),
        InterpreterSettings::default(),
    );

    let mut collector = Collector::default();
    interpret_page(page, &mut context, &mut collector);
    collector.finish(bounds.area())
}

/// A device that draws nothing, and notes what it was asked to draw.
#[derive(Default)]
struct Collector {
    layout: Layout,
    letters: usize,
    unknown_glyphs: usize,
    image_area: f64,
    /// Text recognition puts such text over a scan.
    has_invisible_text: bool,
}

impl Collector {
    fn finish(self, page_area: f64) -> PageText {
        if self.unknown_glyphs > self.letters {
            return PageText::Garbled;
        }

        let text = self.layout.into_text();
        let is_mostly_image = self.image_area > page_area / 2.0;
        let has_only_stamp = self.letters <= MAX_STAMP_LETTERS && !self.has_invisible_text;
        let has_only_images = self.letters == 0 && self.image_area > 0.0;
        if has_only_images || (is_mostly_image && has_only_stamp) {
            PageText::Scanned { caption: text }
        } else if self.letters == 0 {
            PageText::Blank
        } else {
            PageText::Text(text)
        }
    }

    /// Returns the text that a glyph stands for, and counts it.
    fn spell(&mut self, glyph: &Glyph<'_>) -> String {
        let text = match glyph.as_unicode() {
            Some(BfString::Char(letter)) => letter.to_string(),
            Some(BfString::String(letters)) => letters,
            None => char::REPLACEMENT_CHARACTER.to_string(),
        };

        if text.chars().all(char::is_whitespace) {
            return " ".to_owned();
        }
        if text.contains(|letter: char| letter.is_control() || letter == '\u{FFFD}') {
            self.unknown_glyphs += 1;
            return char::REPLACEMENT_CHARACTER.to_string();
        }
        self.letters += 1;

        // A search for "office" has to find the word where it is set with a ligature.
        match text.as_str() {
            "\u{FB00}" => "ff".to_owned(),
            "\u{FB01}" => "fi".to_owned(),
            "\u{FB02}" => "fl".to_owned(),
            "\u{FB03}" => "ffi".to_owned(),
            "\u{FB04}" => "ffl".to_owned(),
            _ => text,
        }
    }
}

impl Device<'_> for Collector {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, '_>, props: DrawProps<'_>, mode: &DrawMode) {
        if matches!(mode, DrawMode::Invisible) {
            self.has_invisible_text = true;
        }

        for glyph in run.glyphs() {
            let advance = match &**glyph {
                Glyph::Outline(outline) => outline.advance_width(),
                Glyph::Type3(drawn) => drawn.advance_width(),
            };
            let advance = advance.map_or(UNITS_PER_EM / 2.0, f64::from);

            let text = self.spell(glyph);
            let transform = props.transform * glyph.transform();
            self.layout.add_glyph(&text, transform, advance);
        }
    }

    fn draw_image(&mut self, image: Image<'_, '_>, props: ImageDrawProps<'_>) {
        let pixels = f64::from(image.width()) * f64::from(image.height());
        self.image_area += pixels * props.transform.determinant().abs();
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'_>, _: &DrawMode) {}

    fn push_clip_path(&mut self, _: &ClipPath) {}

    fn pop_clip(&mut self) {}

    fn push_transparency_group(
        &mut self,
        _: f32,
        _: Option<SoftMask<'_>>,
        _: BlendMode,
        _: bool,
        _: bool,
    ) {
    }

    fn pop_transparency_group(&mut self) {}
}
