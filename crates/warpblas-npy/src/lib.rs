//! The header of NumPy's .npy format, for the command and for `warpblas-mpi`. Internal to warpblas.
//!
//! A file has a magic string, a version, the length of a Python dictionary, that dictionary, and then the elements.

use std::ffi::c_long;
use std::io::Read;

use py_literal::Value;

/// What every file starts with.
pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy pads a header to a multiple of this.
const ALIGNMENT: usize = 64;
/// The header of an array of numbers has some hundred bytes and two brackets. These limits bound the
/// parser's time, which grows exponentially with nesting.
const MOST_HEADER_BYTES: usize = 1 << 20;
const MOST_BRACKETS: usize = 6;

const CUT_SHORT: &str = "the file is cut short in its header";
const MALFORMED: &str = "the header is not a dictionary of descr, fortran_order and shape";

/// NumPy's letters and names for its numeric types, under the kind and the bytes of each.
const NAMES: [(char, usize, &str); 19] = [
    ('b', 1, "? bool bool_"),
    ('i', 1, "b int8 byte"),
    ('i', 2, "h int16 short"),
    ('i', 4, "i int32 intc"),
    ('i', 8, "q int64 longlong p n intp int int_"),
    ('i', size_of::<c_long>(), "l long"),
    ('u', 1, "B uint8 ubyte"),
    ('u', 2, "H uint16 ushort"),
    ('u', 4, "I uint32 uintc"),
    ('u', 8, "Q uint64 ulonglong P N uintp uint"),
    ('u', size_of::<c_long>(), "L ulong"),
    ('f', 2, "e float16 half"),
    ('f', 4, "f float32 single"),
    ('f', 8, "d float64 double float"),
    ('f', 16, "g float128 longdouble"),
    ('c', 8, "F complex64 csingle"),
    ('c', 16, "D complex128 cdouble complex"),
    ('c', 32, "G complex256 clongdouble"),
    ('O', 8, "O object"),
];

/// What a file says about its array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The type as the file spells it, such as `<f4` or `float32`.
    pub descr: String,
    /// Whether the first index runs fastest.
    pub column_major: bool,
    /// The size along each axis.
    pub shape: Vec<usize>,
    /// Where the elements start.
    pub offset: usize,
}

impl Header {
    /// Reads no further than the header's end.
    ///
    /// # Errors
    ///
    /// A line for the user that says what is wrong.
    pub fn read(mut file: impl Read) -> Result<Self, String> {
        let mut next = |len: usize| {
            let mut bytes = Vec::new();
            file.by_ref().take(len as u64).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
            if bytes.len() == len { Ok(bytes) } else { Err(CUT_SHORT.to_string()) }
        };
        let width = match next(MAGIC.len() + 2)?.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => return Err(format!("version {major}.{minor} of the .npy format is unknown")),
            _ => return Err("this is not a .npy file".into()),
        };
        let len = next(width)?.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
        let text = next(len.min(MOST_HEADER_BYTES))?;
        if len > MOST_HEADER_BYTES {
            return Err(format!("a header of {len} bytes is too long for an array of numbers"));
        }
        let dictionary = parse(&String::from_utf8_lossy(&text))?;
        let entry = |key: &str| {
            let entry = dictionary.iter().find(|(name, _)| name.as_string().is_some_and(|name| name == key));
            entry.map(|(_, value)| value).ok_or(MALFORMED)
        };
        let size = |size: &Value| {
            let fitting = size.as_integer().and_then(|size| usize::try_from(size).ok());
            fitting.ok_or_else(|| format!("the shape holds {size}, which is not a possible size"))
        };
        Ok(Self {
            descr: entry("descr")?.as_string().ok_or(MALFORMED)?.clone(),
            column_major: entry("fortran_order")?.as_boolean().ok_or(MALFORMED)?,
            shape: entry("shape")?.as_tuple().ok_or(MALFORMED)?.iter().map(size).collect::<Result<_, _>>()?,
            offset: MAGIC.len() + 2 + width + len,
        })
    }

    /// NumPy's letter for the kind of element, such as `f`, and the number after it, which for a numeric kind is its bytes.
    pub fn element(&self) -> Option<(char, usize)> {
        let code = self.descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(&self.descr);
        let named = NAMES.iter().find(|(.., names)| names.split(' ').any(|name| name == code));
        named.map(|&(kind, bytes, _)| (kind, bytes)).or_else(|| {
            let kind = code.chars().next()?;
            // Dates and times end in their unit.
            Some((kind, code[kind.len_utf8()..].split('[').next()?.parse().ok()?))
        })
    }

    /// Whether an element's highest byte is its first.
    pub fn is_big_endian(&self) -> bool {
        self.descr.starts_with('>') || (!self.descr.starts_with('<') && cfg!(target_endian = "big"))
    }
}

fn parse(text: &str) -> Result<Vec<(Value, Value)>, &'static str> {
    // Python 2 wrote a long integer as `3L`, and a Unicode string as `u'descr'`.
    let mut last = ' ';
    let mut text = text.trim().replace("u'", "'").replace("u\"", "\"");
    text.retain(|letter| !(std::mem::replace(&mut last, letter).is_ascii_digit() && letter == 'L'));
    if text.split_once("descr").is_some_and(|(_, rest)| rest.trim_start_matches(['\'', '"', ':', ' ']).starts_with('['))
    {
        return Err("this is a structured array; save the field that holds the numbers");
    }
    match (text.matches(['(', '[', '{']).count() <= MOST_BRACKETS).then(|| text.parse()) {
        Some(Ok(Value::Dict(entries))) => Ok(entries),
        _ => Err(MALFORMED),
    }
}

/// NumPy's usual spelling of a type in this machine's byte order, such as `<f8`.
pub fn descr((kind, bytes): (char, usize)) -> String {
    format!("{}{kind}{bytes}", if cfg!(target_endian = "big") { '>' } else { '<' })
}

/// A shape as Python writes it.
pub fn shape_text(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", sizes.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// All that comes before row-major elements of this kind and size, in this machine's byte order.
pub fn header(element: (char, usize), shape: &[usize]) -> Vec<u8> {
    let (descr, shape) = (descr(element), shape_text(shape));
    let dictionary = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}");
    let (version, width) = if dictionary.len() + ALIGNMENT < 1 << 16 { (1, 2) } else { (2, 4) };
    let start = MAGIC.len() + 2 + width;
    let len = (start + dictionary.len() + 1).next_multiple_of(ALIGNMENT) - start;
    let text = format!("{dictionary}{}\n", " ".repeat(len - 1 - dictionary.len()));
    [MAGIC, &[version, 0], &len.to_le_bytes()[..width], text.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What a header means: its element, byte order, element order and shape.
    type Meaning = ((char, usize), bool, bool, Vec<usize>);

    fn meaning(file: &[u8]) -> Option<(Meaning, usize)> {
        let header = Header::read(file).ok()?;
        Some(((header.element()?, header.is_big_endian(), header.column_major, header.shape), header.offset))
    }

    prop_compose! {
        /// In any of the ways that NumPy's versions and other writers spell one.
        fn headers()(
            (code, element) in select(vec![
                ("b1", ('b', 1)),
                ("?", ('b', 1)),
                ("b", ('i', 1)),
                ("i2", ('i', 2)),
                ("u8", ('u', 8)),
                ("L", ('u', size_of::<c_long>())),
                ("f", ('f', 4)),
                ("f2", ('f', 2)),
                ("d", ('f', 8)),
                ("c8", ('c', 8)),
                ("D", ('c', 16)),
            ]),
            [big_endian, column_major, is_python_2] in any::<[bool; 3]>(),
            shape in proptest::collection::vec(prop_oneof![0..9usize, any::<usize>()], 0..4),
            keys in Just(vec![0, 1, 2]).prop_shuffle(),
            (quote, gap, last) in (select(vec!["'", "\""]), select(vec!["", " ", "\t"]), select(vec!["", ","])),
            (version, padding) in (1..=3u8, 0..70usize),
        ) -> (Vec<u8>, Meaning) {
            let (long, unicode) = if is_python_2 { ("L", "u") } else { ("", "") };
            let sizes: String = shape.iter().map(|size| format!("{size}{long}{gap},{gap}")).collect();
            let entries = [
                format!("{unicode}'descr':{gap}{unicode}'{}{code}'", if big_endian { '>' } else { '<' }),
                format!("{unicode}'fortran_order':{gap}{}", if column_major { "True" } else { "False" }),
                format!("{unicode}'shape':{gap}({sizes})"),
            ];
            let entries = Vec::from_iter(keys.into_iter().map(|key| entries[key].replace('\'', quote)));
            let text = format!("{{{}{last}{gap}}}{:padding$}\n", entries.join(&format!(",{gap}")), "");
            let len = &(text.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
            ([MAGIC, &[version, 0], len, text.as_bytes()].concat(), (element, big_endian, column_major, shape))
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_spelling_means_the_same((file, expected) in headers()) {
            prop_assert_eq!(meaning(&file), Some((expected, file.len())));
        }

        #[test]
        fn a_header_that_is_cut_short_says_so((file, _) in headers(), cut in any::<Index>()) {
            prop_assert_eq!(Header::read(&file[..cut.index(file.len())]), Err(CUT_SHORT.into()));
        }

        #[test]
        fn a_damaged_header_is_refused_or_ends_within_its_file(
            (mut file, _) in headers(),
            damage in proptest::collection::vec((any::<Index>(), any::<u8>()), 1..4),
        ) {
            damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file) = byte);
            prop_assert!(meaning(&file).is_none_or(|(_, offset)| offset <= file.len()));
        }

        #[test]
        fn what_is_written_is_read_back_aligned(shape in proptest::collection::vec(0..4usize, 0..24)) {
            let file = header(('f', 8), &shape);
            prop_assert_eq!(file.len() % ALIGNMENT, 0);
            prop_assert_eq!(meaning(&file), Some(((('f', 8), cfg!(target_endian = "big"), false, shape), file.len())));
        }
    }
}
