//! Printing.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use crate::{Handle, Matrix, MatrixRef, Result, Storable, Vector, VectorRef};

/// Of more than `2 * EDGE + 2` rows or columns, only this many at each end are printed.
const EDGE: usize = 4;
const GAP: &str = "...";

/// The runs of a dimension that are printed; a gap stands between two.
fn shown(len: usize, whole: bool) -> Vec<Range<usize>> {
    if whole || len <= 2 * EDGE + 2 { std::iter::once(0..len).collect() } else { vec![0..EDGE, len - EDGE..len] }
}

/// The text of each printed element, row by row. A gap between rows is a row of nothing.
fn cells<T: Storable>(a: MatrixRef<'_, T>, f: &Formatter<'_>) -> Result<Vec<Vec<String>>> {
    let blas = Handle::default_for(a.device())?;
    let text = |value: &T| f.precision().map_or_else(|| value.to_string(), |digits| format!("{value:.digits$}"));
    let mut lines = Vec::new();
    for rows in shown(a.rows(), f.alternate()) {
        lines.extend((rows.start > 0).then(Vec::new));
        let first = lines.len();
        lines.resize(first + rows.len(), Vec::new());
        for cols in shown(a.cols(), f.alternate()) {
            let corner = a.block(rows.clone(), cols.clone())?.to_row_major(&blas)?;
            for (line, values) in lines[first..].iter_mut().zip(corner.chunks(cols.len())) {
                line.extend((cols.start > 0).then(|| GAP.into()).into_iter().chain(values.iter().map(text)));
            }
        }
    }
    Ok(lines)
}

/// Writes the rows of `a` between two `brackets`.
fn write<T: Storable>(a: MatrixRef<'_, T>, [open, close]: [&str; 2], f: &mut Formatter<'_>) -> fmt::Result {
    if a.view.operand.is_empty() {
        return write!(f, "{open}[]{close}");
    }
    // `fmt::Error` is for a writer's failures, and makes `to_string` panic.
    let lines = match cells(a, f) {
        Ok(lines) => lines,
        Err(error) => return write!(f, "<{error}>"),
    };
    let widest = |col: usize| lines.iter().filter_map(|line| Some(line.get(col)?.len())).chain(f.width()).max();
    let widths: Vec<usize> = (0..lines[0].len()).filter_map(widest).collect();
    let line = |cells: &Vec<String>| {
        let padded: Vec<_> = cells.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}")).collect();
        if cells.is_empty() { GAP.into() } else { format!("[{}]", padded.join(", ")) }
    };
    write!(f, "{open}{}{close}", lines.iter().map(line).collect::<Vec<_>>().join(",\n "))
}

/// The rows in aligned columns, with the format's precision and width. Of more than ten rows or columns
/// it downloads and prints four at each end, or with `{:#}` all. If the download fails, it prints the error.
impl<T: Storable> Display for MatrixRef<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write(*self, ["[", "]"], f)
    }
}

/// As one row of a [`MatrixRef`].
impl<T: Storable> Display for VectorRef<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write(MatrixRef::from(*self).t(), ["", ""], f)
    }
}

/// As its [view](MatrixRef).
impl<T: Storable> Display for Matrix<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.view(), f)
    }
}

/// As its [view](VectorRef).
impl<T: Storable> Display for Vector<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.view(), f)
    }
}
