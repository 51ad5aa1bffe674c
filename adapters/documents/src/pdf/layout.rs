//! Arranges the glyphs of a page as lines of text.
//!
//! Lines follow the page, and not the order of drawing. A form draws its labels first and its
//! values later, and a table may be drawn column by column.

use hayro_interpret::kurbo::{Affine, Point, Vec2};

/// The size of the em square in a glyph's own coordinates.
pub(super) const UNITS_PER_EM: f64 = 1000.0;

// These distances are fractions of the font's size.
/// A wider gap is a space.
const WORD_GAP: f64 = 0.15;
/// A wider gap separates columns, and becomes a tab.
const COLUMN_GAP: f64 = 1.0;
/// Kerning moves a glyph back by less than this.
const MAX_OVERLAP: f64 = 0.3;
/// Baselines that are closer than this are one line.
const LINE_TOLERANCE: f64 = 0.4;

/// The text of one page, in pieces.
#[derive(Default)]
pub(super) struct Layout {
    pieces: Vec<Piece>,
}

/// Glyphs that were drawn one after another, side by side. Its coordinates are those of the page,
/// turned so that the text runs to the right.
struct Piece {
    text: String,
    /// The angle of the text on the page, in whole degrees from 0 to 359.
    angle: u16,
    left: f64,
    right: f64,
    baseline: f64,
    font_size: f64,
}

impl Layout {
    /// Adds a glyph. `transform` takes its own coordinates, which `advance` is in, to the page's.
    pub(super) fn add_glyph(&mut self, text: &str, transform: Affine, advance: f64) {
        let origin = transform * Point::ZERO;
        let along = transform * Point::new(1.0, 0.0) - origin;
        let up = transform * Point::new(0.0, 1.0) - origin;

        // The page is turned by the exact angle, or a slanted line would drift off its baseline.
        let direction = Vec2::from_angle(along.angle());
        let left = direction.dot(origin.to_vec2());
        let glyph = Piece {
            text: text.to_owned(),
            angle: along.angle().to_degrees().round().rem_euclid(360.0) as u16,
            left,
            right: left + advance * along.length(),
            baseline: direction.cross(origin.to_vec2()),
            font_size: up.length() * UNITS_PER_EM,
        };

        match self.pieces.last_mut() {
            Some(last) if last.is_continued_by(&glyph) => last.append(&glyph),
            _ => self.pieces.push(glyph),
        }
    }

    /// Returns the lines from top to bottom. Text that is turned comes after the upright text.
    pub(super) fn into_text(mut self) -> String {
        self.pieces.retain(|piece| !piece.text.trim().is_empty());
        self.pieces.sort_by(|first, second| {
            let by_angle = first.angle.cmp(&second.angle);
            by_angle.then(first.baseline.total_cmp(&second.baseline))
        });

        let mut lines: Vec<Vec<Piece>> = Vec::new();
        for piece in self.pieces {
            match lines.last_mut() {
                Some(line) if line[0].is_level_with(&piece) => line.push(piece),
                _ => lines.push(vec![piece]),
            }
        }

        let lines: Vec<_> = lines.into_iter().map(line_text).collect();
        lines.join("\n")
    }
}

impl Piece {
    fn is_level_with(&self, other: &Self) -> bool {
        let tolerance = LINE_TOLERANCE * self.font_size.min(other.font_size);
        self.angle == other.angle && (self.baseline - other.baseline).abs() <= tolerance
    }

    fn is_continued_by(&self, next: &Self) -> bool {
        self.is_level_with(next) && (-MAX_OVERLAP..COLUMN_GAP).contains(&self.gap_before(next))
    }

    /// Some writers make text bold by drawing it twice.
    fn is_repeated_by(&self, other: &Self) -> bool {
        self.text == other.text && (self.left - other.left).abs() < WORD_GAP * self.font_size
    }

    fn gap_before(&self, next: &Self) -> f64 {
        (next.left - self.right) / self.font_size
    }

    fn append(&mut self, next: &Self) {
        let has_space = self.text.ends_with(' ') || next.text.starts_with(' ');
        if self.gap_before(next) > WORD_GAP && !has_space {
            self.text.push(' ');
        }
        self.text += &next.text;
        self.right = next.right;
    }
}

fn line_text(mut pieces: Vec<Piece>) -> String {
    pieces.sort_by(|first, second| first.left.total_cmp(&second.left));
    pieces.dedup_by(|later, earlier| earlier.is_repeated_by(later));

    let mut cells: Vec<Piece> = Vec::new();
    for piece in pieces {
        match cells.last_mut() {
            Some(cell) if cell.is_continued_by(&piece) => cell.append(&piece),
            _ => cells.push(piece),
        }
    }

    let cells: Vec<_> = cells
        .iter()
        .map(|cell| in_reading_order(cell.text.trim()))
        .collect();
    cells.join("\t")
}

/// Reverses each stretch of Hebrew or Arabic, whose glyphs stand from right to left. The numbers
/// and Latin words between the stretches stay where they are.
fn in_reading_order(text: &str) -> String {
    let mut letters: Vec<char> = text.chars().collect();
    for stretch in letters.split_mut(|letter| *letter != ' ' && !is_right_to_left(letter)) {
        if let Some(first) = stretch.iter().position(is_right_to_left)
            && let Some(last) = stretch.iter().rposition(is_right_to_left)
        {
            stretch[first..=last].reverse();
        }
    }
    letters.into_iter().collect()
}

fn is_right_to_left(letter: &char) -> bool {
    let is_in_script = matches!(
        letter,
        '\u{0590}'..='\u{08FF}' | '\u{FB1D}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}'
    );
    is_in_script && letter.is_alphabetic()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Draws a text in a font of size 10, whose glyphs are 5 wide.
    fn draw(layout: &mut Layout, text: &str, x: f64, y: f64) {
        for (index, letter) in text.chars().enumerate() {
            let place = Affine::translate((x + 5.0 * index as f64, y));
            let transform = place * Affine::scale_non_uniform(0.01, -0.01);
            layout.add_glyph(&letter.to_string(), transform, 500.0);
        }
    }

    #[test]
    fn a_table_that_is_drawn_by_columns_is_read_by_rows() {
        let mut layout = Layout::default();
        draw(&mut layout, "Total", 0.0, 40.0);
        draw(&mut layout, "due", 28.0, 40.0);
        draw(&mut layout, "Net", 0.0, 20.0);
        draw(&mut layout, "10.00", 100.0, 21.0);
        draw(&mut layout, "11.90", 100.0, 39.0);
        draw(&mut layout, "11.90", 100.3, 39.0);

        assert_eq!(layout.into_text(), "Net\t10.00\nTotal due\t11.90");
    }

    #[test]
    fn hebrew_is_reversed_and_its_numbers_are_not() {
        assert_eq!(
            in_reading_order("120 \u{5D2} \u{5D1}\u{5D0}"),
            "120 \u{5D0}\u{5D1} \u{5D2}"
        );
    }
}
