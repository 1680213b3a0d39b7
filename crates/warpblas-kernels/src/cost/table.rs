//! The file that holds the costs of one model of GPU.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::LazyLock;

use super::{QUANTITIES, Row, TERMS};

const HEADING: &str = "warpblas cost table, version";
/// It goes up when the file's form changes, or the meaning of a quantity.
const VERSION: &str = "3";

static BUILT_IN: LazyLock<CostTable> =
    LazyLock::new(|| CostTable::indexed(include_str!("../../costs/h100.txt").into()));

/// A [`Row`] for each kernel. Rows stay text until they are asked for, so that a first call does not wait for them all.
pub struct CostTable {
    text: Cow<'static, str>,
    rows: BTreeMap<String, Range<usize>>,
}

impl CostTable {
    /// That of an H100.
    pub fn built_in() -> &'static Self {
        &BUILT_IN
    }

    /// What serves a model of GPU that has no table of its own: the H100's. But the H800 and the H20 have a sixtieth of
    /// its rate in `f64`, so there the kernels that widen `f32` cost that much more.
    pub fn built_in_for(model: &str) -> &'static Self {
        static SLOW_TO_WIDEN: LazyLock<CostTable> = LazyLock::new(|| {
            let priced = |name: &str| {
                let widens = ["gemm_dmma", "gemm_unstaged"].iter().any(|family| name.starts_with(family))
                    && (name.contains("_f32") || name.contains("_c32"));
                let factor = if widens { 60.0 } else { 1.0 };
                Some((name.to_owned(), Row(BUILT_IN.row(name)?.0.map(|term| term.map(|price| factor * price)))))
            };
            CostTable::new(BUILT_IN.gpu(), &BUILT_IN.names().filter_map(priced).collect())
        });
        if model.split([' ', '-']).any(|word| matches!(word, "H800" | "H20")) { &SLOW_TO_WIDEN } else { &BUILT_IN }
    }

    /// The table for the GPU with this name. Prices keep four digits.
    pub fn new(gpu: &str, rows: &BTreeMap<String, Row>) -> Self {
        let mut text = format!("{HEADING} {VERSION}\ngpu {gpu}\n");
        for (name, Row(terms)) in rows {
            let price = |price: f64| if price == 0.0 { "0".into() } else { format!("{price:.3e}") };
            let terms = terms.map(|prices| prices.map(price).join(" "));
            writeln!(text, "{name}: {}", terms.join(" | ")).expect("a string takes any text");
        }
        Self::indexed(format!("{text}checksum {}\n", checksum(&text)).into())
    }

    /// Reads a saved table, or says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let heading = text.lines().next().and_then(|line| line.strip_prefix(HEADING));
        match heading.ok_or("it is not a cost table")?.trim() {
            VERSION => {}
            version => return Err(format!("it has version {version}, and this warpblas reads version {VERSION}")),
        }
        let is_whole = text.rsplit_once("checksum").is_some_and(|(body, sum)| sum.trim() == checksum(body));
        let table = Self::indexed(text.to_owned().into());
        if !is_whole || table.names().any(|name| table.row(name).is_none()) {
            return Err("it is damaged".into());
        }
        if !table.names().eq(Self::built_in().names()) {
            return Err("it is for the kernels of another version of warpblas".into());
        }
        Ok(table)
    }

    fn indexed(text: Cow<'static, str>) -> Self {
        let (mut rows, mut end) = (BTreeMap::new(), 0);
        for (number, line) in text.split_inclusive('\n').enumerate() {
            end += line.len();
            if let (2.., Some((name, prices))) = (number, line.split_once(':')) {
                rows.insert(name.trim().to_owned(), end - prices.len()..end);
            }
        }
        Self { text, rows }
    }

    /// The model of GPU that was measured.
    pub fn gpu(&self) -> &str {
        self.text.lines().nth(1).and_then(|line| line.strip_prefix("gpu")).unwrap_or_default().trim()
    }

    /// Those of its rows, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rows.keys().map(String::as_str)
    }

    /// The row of this name.
    pub fn row(&self, name: &str) -> Option<Row> {
        let mut words = self.text[self.rows.get(name)?.clone()].split_whitespace().filter(|&word| word != "|");
        let mut row = Row([[0.0; QUANTITIES]; TERMS]);
        for price in row.0.as_flattened_mut() {
            *price = words.next()?.parse().ok().filter(|price| (0.0..f64::INFINITY).contains(price))?;
        }
        words.next().is_none().then_some(row)
    }
}

/// It leaves out white space, which editors and version control change.
fn checksum(text: &str) -> String {
    format!("{:08x}", crc32fast::hash(Vec::from_iter(text.split_whitespace()).join(" ").as_bytes()))
}

/// The file's text.
impl fmt::Display for CostTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for CostTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the costs of {}", self.gpu())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(table: &CostTable) -> BTreeMap<String, Row> {
        table.names().map(|name| (name.to_owned(), table.row(name).unwrap())).collect()
    }

    #[test]
    fn a_table_is_read_as_it_was_written_or_as_an_editor_saves_it() {
        let text = CostTable::new("NVIDIA A100: PCIe", &rows(CostTable::built_in())).to_string();
        for text in [format!("\u{feff}{}", text.replace('\n', " \r\n")), text.trim_end().to_owned(), text] {
            let table = CostTable::parse(&text).unwrap();
            assert_eq!((table.gpu(), rows(&table)), ("NVIDIA A100: PCIe", rows(CostTable::built_in())));
        }
    }

    #[test]
    fn any_other_text_is_refused_with_its_cause() {
        let (whole, mut fewer) = (CostTable::built_in().to_string(), rows(CostTable::built_in()));
        fewer.pop_last();
        for (text, cause) in [
            (String::new(), "not a cost table"),
            (whole.replacen(&format!("version {VERSION}"), "version 1", 1), "version 1"),
            (whole[..whole.len() / 2].to_owned(), "damaged"),
            (whole.replacen("e2", "e3", 1), "damaged"),
            (CostTable::new("H100", &fewer).to_string(), "kernels of another version"),
        ] {
            assert!(CostTable::parse(&text).unwrap_err().contains(cause), "{cause}");
        }
    }
}
