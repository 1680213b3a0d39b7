//! The Matrix Market format: a banner, comments, a line of sizes, and a line for each entry.
//!
//! Every file is read into a dense column-major matrix. The crates for this format each lack some of its kinds, or
//! refuse what common writers put out.

#[cfg(test)]
mod tests;
mod text;

use std::io::{self, Write};

use warpblas::Element;

use super::{Dtype, Format, Header, Storage};
use crate::{Result, memory};

/// Sizes are looked for in this much of a file, so that one of many gigabytes is shown or refused at once.
const MOST_HEADER_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Real,
    Complex,
    Integer,
    /// SciPy's addition to the format.
    Unsigned,
    /// Entries have no value, and stand for ones.
    Pattern,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
    Hermitian,
}

/// What the banner and the line of sizes say.
#[derive(Clone, Copy)]
struct Preamble {
    field: Field,
    symmetry: Symmetry,
    rows: usize,
    cols: usize,
    /// How many entries a coordinate file lists. An array has every one.
    entries: Option<usize>,
}

pub fn recognises(file: &[u8]) -> bool {
    text::lines(&text::decode(&file[..file.len().min(1 << 12)])).next().is_some_and(|(_, line)| banner(line).is_some())
}

/// What follows `%%MatrixMarket`, in lower case. A `printf` of that leaves one percent sign.
fn banner(line: &str) -> Option<String> {
    let words = line.strip_prefix('%')?.trim_start_matches('%').trim_start().to_ascii_lowercase();
    words.strip_prefix("matrixmarket").map(String::from)
}

pub fn read_header(file: &[u8]) -> Result<Header> {
    let start = text::decode(&file[..file.len().min(MOST_HEADER_BYTES)]);
    let end = start.rfind(['\n', '\r']).filter(|_| file.len() > MOST_HEADER_BYTES).unwrap_or(start.len());
    let Preamble { field, rows, cols, .. } = Preamble::read(&mut text::lines(&start[..end]))?;
    let format = Ok(match field {
        Field::Real | Field::Pattern => Format::Float(Dtype::F64),
        Field::Complex => Format::Float(Dtype::C64),
        Field::Integer => Format::Signed(8),
        Field::Unsigned => Format::Unsigned(8),
    });
    let big_endian = cfg!(target_endian = "big");
    Ok(Header { format, big_endian, column_major: true, shape: vec![rows, cols], storage: Storage::MatrixMarket })
}

/// Fills `words`, which are zero and have the size that [`read_header`] gives.
pub fn read(file: &[u8], words: &mut [u64]) -> Result<()> {
    let text = text::decode(file);
    let mut lines = text::lines(&text);
    let matrix = Preamble::read(&mut lines)?;
    let lines = lines.filter_map(text::uncommented);
    match matrix.entries {
        Some(entries) => matrix.read_coordinates(lines, entries, words),
        None => matrix.read_array(lines, words),
    }
}

fn on_line(number: usize) -> impl Fn(String) -> String {
    move |error| format!("line {number}: {error}")
}

/// Gives `read` each of the lines, of which there must be `count`.
fn read_entries<'a>(
    mut lines: impl Iterator<Item = (usize, &'a str)>,
    count: usize,
    mut read: impl FnMut(&str) -> Result<(), String>,
) -> Result<()> {
    for found in 0..count {
        let missing = || format!("the file is cut short: its sizes call for {count} entries, and it has {found}");
        let (number, line) = lines.next().ok_or_else(missing)?;
        read(line).map_err(on_line(number))?;
    }
    let excess = |(number, _)| on_line(number)(format!("the file's sizes call for {count} entries, and it has more"));
    lines.next().map_or(Ok(()), |line| Err(excess(line).into()))
}

/// The meaning of the banner's next word, which gives its `what`.
fn keyword<T: Copy>(word: Option<&str>, what: &str, known: &[(&str, T)]) -> Result<T, String> {
    known.iter().find(|(name, _)| Some(*name) == word).map(|&(_, meaning)| meaning).ok_or_else(|| {
        let found = word.map_or("is missing".into(), |word| format!("is {word:?}"));
        let names = Vec::from_iter(known.iter().map(|&(name, _)| name)).join(", ");
        format!("the banner's {what} {found}; it must be one of: {names}")
    })
}

impl Preamble {
    fn read<'a>(lines: &mut impl Iterator<Item = (usize, &'a str)>) -> Result<Self> {
        let (number, line) = lines.next().unwrap_or_default();
        let kind = Self::read_banner(&banner(line).unwrap_or_default()).map_err(on_line(number))?;
        let (number, line) =
            lines.find_map(text::uncommented).ok_or("the file is cut short: it has no line of sizes")?;
        Ok(kind.with_sizes(line).map_err(on_line(number))?)
    }

    fn read_banner(banner: &str) -> Result<Self, String> {
        use {Field::*, Symmetry::*};
        let mut words = banner.split_whitespace();
        keyword(words.next(), "object", &[("matrix", ())])?;
        let entries = keyword(words.next(), "format", &[("array", None), ("coordinate", Some(0))])?;
        let fields = [
            ("real", Real),
            ("double", Real),
            ("complex", Complex),
            ("integer", Integer),
            ("unsigned-integer", Unsigned),
            ("pattern", Pattern),
        ];
        let field = keyword(words.next(), "field", &fields)?;
        let symmetries =
            [("general", General), ("symmetric", Symmetric), ("skew-symmetric", Skew), ("hermitian", Hermitian)];
        let symmetry = keyword(words.next(), "symmetry", &symmetries)?;
        if field == Pattern && entries.is_none() {
            return Err("a pattern must be in coordinate format".into());
        }
        Ok(Self { field, symmetry, rows: 0, cols: 0, entries })
    }

    fn with_sizes(self, line: &str) -> Result<Self, String> {
        let words = match self.entries {
            Some(_) => text::words(line, 3, "the numbers of rows, columns and entries")?,
            None => text::words(line, 2, "the numbers of rows and columns")?,
        };
        let size = |word| usize::try_from(text::integer(word)?).map_err(|_| format!("{word} is not a possible size"));
        let (rows, cols, entries) =
            (size(words[0])?, size(words[1])?, self.entries.map(|_| size(words[2])).transpose()?);
        if self.symmetry != Symmetry::General && rows != cols {
            return Err(format!("a matrix with a symmetry must be square, and this is {rows}x{cols}"));
        }
        Ok(Self { rows, cols, entries, ..self })
    }

    /// Column after column, and with a symmetry from the diagonal down.
    fn read_array<'a>(&self, lines: impl Iterator<Item = (usize, &'a str)> + Clone, words: &mut [u64]) -> Result<()> {
        let (Self { rows, cols, .. }, triangle) = (*self, || self.rows * (self.rows + 1) / 2);
        let (count, below) = match self.symmetry {
            Symmetry::General => (rows * cols, None),
            // The format leaves out this diagonal, and MATLAB's `mmwrite` does not.
            Symmetry::Skew if lines.clone().count() != triangle() => (triangle() - rows, Some(1)),
            _ => (triangle(), Some(0)),
        };
        let top = |col: usize| below.map_or(0, |below| col + below);
        let mut places = (0..cols).flat_map(|col| (top(col)..rows).map(move |row| [row, col]));
        let (parts, what) = match self.field {
            Field::Complex => (2, "a real and an imaginary part"),
            _ => (1, "one number on each line"),
        };
        read_entries(lines, count, |line| {
            let place = places.next().expect("each entry has a place");
            self.add(place, &text::words(line, parts, what)?[..parts], words)
        })
    }

    /// In any order. As in SciPy and MATLAB, entries at one place are summed.
    fn read_coordinates<'a>(
        &self,
        lines: impl Iterator<Item = (usize, &'a str)>,
        count: usize,
        words: &mut [u64],
    ) -> Result<()> {
        let (parts, what) = match self.field {
            Field::Pattern => (0, "a row and a column"),
            Field::Complex => (2, "a row, a column, a real and an imaginary part"),
            _ => (1, "a row, a column and a value"),
        };
        let index = |word: &str, what: &str, size: usize| match usize::try_from(text::integer(word)?) {
            Ok(index) if (1..=size).contains(&index) => Ok(index - 1),
            _ => Err(format!("{what} {word} is outside the matrix, whose {what}s are 1 to {size}")),
        };
        // A bit for each place. A file that lists both triangles would otherwise be read as twice its matrix.
        let is_mirrored = self.symmetry != Symmetry::General;
        let mut listed = memory::zeros::<u8>(if is_mirrored { (self.rows * self.cols).div_ceil(8) } else { 0 })?;
        read_entries(lines, count, |line| {
            let entry = text::words(line, 2 + parts, what)?;
            let [row, col] = [index(entry[0], "row", self.rows)?, index(entry[1], "column", self.cols)?];
            if is_mirrored && row != col {
                let [own, mirror] = [col * self.rows + row, row * self.rows + col];
                listed[own / 8] |= 1 << (own % 8);
                if listed[mirror / 8] & 1 << (mirror % 8) != 0 {
                    let [row, col] = [row + 1, col + 1];
                    return Err(format!(
                        "both ({row}, {col}) and ({col}, {row}) are listed; list one triangle, or call the matrix general"
                    ));
                }
            }
            self.add([row, col], &entry[2..][..parts], words)
        })
    }

    /// Adds the value that `parts` spell to the element there, and its image to the one across the diagonal.
    fn add(&self, [row, col]: [usize; 2], parts: &[&str], words: &mut [u64]) -> Result<(), String> {
        // For each, whether its real part and its imaginary part are negated.
        let image = match self.symmetry {
            Symmetry::General => None,
            Symmetry::Symmetric => Some([false, false]),
            Symmetry::Skew => Some([true, true]),
            Symmetry::Hermitian => Some([false, true]),
        };
        let image = image.filter(|_| row != col).map(|negated| (row * self.rows + col, negated));
        let places = || [(col * self.rows + row, [false; 2])].into_iter().chain(image);
        let parts = if self.field == Field::Pattern { &["1"] } else { parts };
        for (part, word) in parts.iter().enumerate() {
            let places = places().map(|(index, negated)| (index * parts.len() + part, negated[part]));
            if let Field::Integer | Field::Unsigned = self.field {
                let value = text::integer(word)?;
                for (index, negated) in places {
                    words[index] = self.sum(words[index], value, negated).ok_or_else(|| {
                        format!("{word} makes an element that is out of range for the field's 64 bits")
                    })?;
                }
            } else {
                let value = text::real(word)?;
                for (index, negated) in places {
                    let (old, value) = (words[index], if negated { -value } else { value });
                    // Adding to zero would lose the sign of -0.
                    words[index] = (if old == 0 { value } else { f64::from_bits(old) + value }).to_bits();
                }
            }
        }
        Ok(())
    }

    fn sum(&self, old: u64, value: i128, negated: bool) -> Option<u64> {
        let add = |old: i128| if negated { old.checked_sub(value) } else { old.checked_add(value) };
        match self.field {
            Field::Unsigned => u64::try_from(add(old.into())?).ok(),
            _ => i64::try_from(add(old.cast_signed().into())?).ok().map(i64::cast_unsigned),
        }
    }
}

/// Writes row-major elements as a general array. A vector becomes one column. Read as f64, every value is exact.
pub fn write<T: Element>(file: &mut dyn Write, shape: &[usize], elements: &[T]) -> io::Result<()> {
    let [rows, cols] = [0, 1].map(|axis| shape.get(axis).copied().unwrap_or(1));
    let is_complex = Dtype::of::<T>().is_complex();
    let field = if is_complex { "complex" } else { "real" };
    writeln!(file, "%%MatrixMarket matrix array {field} general\n{rows} {cols}")?;
    (0..elements.len()).try_for_each(|index| {
        let (re, im) = elements[index % rows * cols + index / rows].to_re_im();
        if is_complex { writeln!(file, "{re:?} {im:?}") } else { writeln!(file, "{re:?}") }
    })
}
