//! PDF, page by page. A PDF has only placed glyphs, so spaces and lines come from their gaps.

use hayro_interpret::font::{Glyph, GlyphRun};
use hayro_interpret::hayro_cmap::BfString;
use hayro_interpret::hayro_syntax::{LoadPdfError, Pdf};
use hayro_interpret::kurbo::{Affine, BezPath, Point, Rect, Vec2};
use hayro_interpret::{
    BlendMode, ClipPath, Context, Device, DrawMode, DrawProps, Image, ImageDrawProps,
    InterpreterCache, InterpreterSettings, SoftMask, interpret_page,
};

use super::Loaded;
use crate::section::{Layout, Section};
use crate::{MAX_FILE_BYTES, SkipCause};

/// Glyphs are measured in thousandths of the font size.
const EM: f64 = 1000.0;
/// The gaps, in font sizes, that make a new word, a new line and a new paragraph.
const WORD_GAP: f64 = 0.15;
const LINE_GAP: f64 = 0.6;
const PARAGRAPH_GAP: f64 = 1.7;

pub(super) fn sections(bytes: &[u8]) -> Loaded {
    let pdf = Pdf::new(bytes.to_vec()).map_err(|error| {
        SkipCause::Malformed(match error {
            LoadPdfError::Decryption(_) => "it needs a password".into(),
            LoadPdfError::Invalid => "it is damaged, or not a PDF".into(),
        })
    })?;
    let cache = InterpreterCache::new();
    let (mut sections, mut size) = (Vec::new(), 0);
    for (page, number) in pdf.pages().iter().zip(1..) {
        let (width, height) = page.render_dimensions();
        let area = Rect::new(0.0, 0.0, width.into(), height.into());
        let settings = InterpreterSettings::default();
        let mut context = Context::new(Affine::IDENTITY, area, &cache, pdf.xref(), settings);
        let mut reader = PageReader::default();
        interpret_page(page, &mut context, &mut reader);
        size += reader.text.len();
        if size > MAX_FILE_BYTES {
            return Err(SkipCause::TooLarge);
        }
        let (text, places) = (reader.text, vec![(0, number)]);
        sections.push(Section { text, places, paged: true, ..Section::empty(Layout::Prose) });
    }
    Ok(sections)
}

#[derive(Default)]
struct PageReader {
    text: String,
    /// Where the last glyph started, and where it ended.
    last: Option<(Point, Point)>,
}

impl PageReader {
    /// Adds what the gap before a glyph stands for. `em` points along the line.
    fn separate(&mut self, gap: Vec2, em: Vec2, next: &str) {
        let (along, across) = (gap.dot(em) / em.hypot2(), gap.cross(em).abs() / em.hypot2());
        if across > PARAGRAPH_GAP {
            self.text.push_str("\n\n");
        } else if across > LINE_GAP {
            let stem =
                self.text.strip_suffix('-').filter(|stem| stem.ends_with(char::is_lowercase));
            match stem {
                Some(stem) if next.starts_with(char::is_lowercase) => {
                    self.text.truncate(stem.len())
                }
                _ => self.text.push('\n'),
            }
        } else if !(-2.0..=WORD_GAP).contains(&along) && !self.text.ends_with(' ') && next != " " {
            self.text.push(' ');
        }
    }
}

impl Device<'_> for PageReader {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, '_>, props: DrawProps<'_>, _: &DrawMode) {
        // Outlined text is drawn twice: filled, then stroked.
        let last = run.glyphs().last().map(|last| props.transform * last.transform() * Point::ZERO);
        if last == self.last.map(|(start, _)| start) {
            return;
        }
        for glyph in run.glyphs() {
            let transform = props.transform * glyph.transform();
            let start = transform * Point::ZERO;
            let mut text = match glyph.as_unicode() {
                Some(BfString::Char(c)) => c.to_string(),
                Some(BfString::String(text)) => text,
                None => String::new(),
            };
            text.retain(|c| c != char::REPLACEMENT_CHARACTER && (c == '\t' || !c.is_control()));
            if let Some((_, end)) = self.last {
                self.separate(start - end, transform * Point::new(EM, 0.0) - start, &text);
            }
            self.text.push_str(&text);
            let width = match &**glyph {
                Glyph::Outline(glyph) => glyph.advance_width(),
                Glyph::Type3(glyph) => glyph.advance_width(),
            };
            self.last =
                Some((start, transform * Point::new(width.map_or(EM / 2.0, f64::from), 0.0)));
        }
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'_>, _: &DrawMode) {}
    fn draw_image(&mut self, _: Image<'_, '_>, _: ImageDrawProps<'_>) {}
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
