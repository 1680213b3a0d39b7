//! NumPy's .npy format: a magic string, a version, the length of a Python dictionary, that dictionary, the elements.

use py_literal::Value;
use warpblas::{Element, bf16};

use super::{Dtype, Format, Header, shape_text};
use crate::Result;
use crate::output::Destination;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy pads a header to a multiple of this.
const ALIGNMENT: usize = 64;
/// The header of an array of numbers has some hundred bytes and two brackets. These limits bound the
/// parser's time, which grows exponentially with nesting.
const MOST_HEADER_BYTES: usize = 1 << 20;
const MOST_BRACKETS: usize = 6;

const CUT_SHORT: &str = "the file is cut short in its header";
const MALFORMED: &str = "the header is not a dictionary of descr, fortran_order and shape";

pub(super) fn recognises(file: &[u8]) -> bool {
    file.starts_with(MAGIC) || MAGIC.starts_with(file)
}

pub(super) fn read_header(file: &[u8]) -> Result<Header> {
    let (start, len) = match file.get(MAGIC.len()..).unwrap_or_default() {
        &[1, 0, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
        &[2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        [1..=3, 0, ..] | [] | [_] => return Err(CUT_SHORT.into()),
        [major, minor, ..] => return Err(format!("version {major}.{minor} of the .npy format is unknown").into()),
    };
    let text = file[start..].get(..len).ok_or(CUT_SHORT)?;
    if len > MOST_HEADER_BYTES {
        return Err(format!("a header of {len} bytes is too long for an array of numbers").into());
    }
    let dictionary = parse(&String::from_utf8_lossy(text))?;
    let entry = |key: &str| {
        let entry = dictionary.iter().find(|(name, _)| name.as_string().is_some_and(|name| name == key));
        entry.map(|(_, value)| value).ok_or(MALFORMED)
    };
    let size = |size: &Value| {
        let fitting = size.as_integer().and_then(|size| usize::try_from(size).ok());
        fitting.ok_or_else(|| format!("the shape holds {size}, which is not a possible size"))
    };
    let (format, big_endian) = read_type(entry("descr")?.as_string().ok_or(MALFORMED)?)?;
    Ok(Header {
        format,
        big_endian,
        column_major: entry("fortran_order")?.as_boolean().ok_or(MALFORMED)?,
        shape: entry("shape")?.as_tuple().ok_or(MALFORMED)?.iter().map(size).collect::<Result<_, _>>()?,
        offset: start + len,
    })
}

fn parse(text: &str) -> Result<Vec<(Value, Value)>> {
    // Python 2 wrote a long integer as `3L`.
    let text = text.trim().replace("L,", ",").replace("L)", ")");
    if text.split_once("descr").is_some_and(|(_, rest)| rest.trim_start_matches(['\'', '"', ':', ' ']).starts_with('['))
    {
        return Err("this is a structured array; save the field that holds the numbers".into());
    }
    match (text.matches(['(', '[', '{']).count() <= MOST_BRACKETS).then(|| text.parse()) {
        Some(Ok(Value::Dict(entries))) => Ok(entries),
        _ => Err(MALFORMED.into()),
    }
}

/// The format that a type string such as `<f4` names, and whether it is big-endian.
fn read_type(descr: &str) -> Result<(Format, bool)> {
    let big_endian = descr.starts_with('>') || (!descr.starts_with('<') && cfg!(target_endian = "big"));
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let refusal = |what: &str| Err(format!("the array holds {what} ({descr}), which cannot be multiplied").into());
    let format = match code.split_at_checked(1).map(|(kind, size)| (kind, size.parse::<usize>())) {
        Some(("b", Ok(1))) => Format::Bool,
        Some(("i", Ok(bytes @ (1 | 2 | 4 | 8)))) => Format::Signed(bytes),
        Some(("u", Ok(bytes @ (1 | 2 | 4 | 8)))) => Format::Unsigned(bytes),
        Some(("f", Ok(2))) => Format::Float(Dtype::F16),
        Some(("f", Ok(4))) => Format::Float(Dtype::F32),
        Some(("f", Ok(8))) => Format::Float(Dtype::F64),
        Some(("c", Ok(8))) => Format::Float(Dtype::C32),
        Some(("c", Ok(16))) => Format::Float(Dtype::C64),
        Some(("f", Ok(12 | 16)) | ("c", Ok(24 | 32))) => return refusal("long doubles"),
        Some(("O", _)) => return refusal("pickled Python objects"),
        Some(("S" | "U", _)) => return refusal("strings"),
        Some(("M" | "m", _)) => return refusal("dates or times"),
        Some(("V", _)) => return refusal("raw bytes"),
        _ => return refusal("an unknown type"),
    };
    Ok((format, big_endian))
}

/// Saves row-major elements. NumPy has no bf16, so that is widened to f32.
pub fn save<T: Element>(destination: Destination, shape: &[usize], elements: &[T]) -> Result<()> {
    let dtype = Dtype::of::<T>();
    if dtype == Dtype::Bf16 {
        let mut widened = crate::memory::zeros::<f32>(elements.len())?;
        (widened.iter_mut().zip(bytemuck::cast_slice::<T, bf16>(elements))).for_each(|(to, from)| *to = from.to_f32());
        return save(destination, shape, &widened);
    }
    let (order, kind) =
        (if cfg!(target_endian = "big") { '>' } else { '<' }, if dtype.is_complex() { 'c' } else { 'f' });
    let (bytes, shape) = (dtype.bytes(), shape_text(shape));
    let dictionary = format!("{{'descr': '{order}{kind}{bytes}', 'fortran_order': False, 'shape': {shape}, }}");
    let start = MAGIC.len() + 4;
    let len = (start + dictionary.len() + 1).next_multiple_of(ALIGNMENT) - start;
    let text = format!("{dictionary:<0$}\n", len - 1);
    let header = [MAGIC, &[1, 0], &u16::try_from(len)?.to_le_bytes(), text.as_bytes()].concat();
    destination.write(&[&header, bytemuck::cast_slice(elements)])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What a header means: its format, byte order, element order and shape.
    type Meaning = (Format, bool, bool, Vec<usize>);

    fn meaning(file: &[u8]) -> Option<(Meaning, usize)> {
        let Header { format, big_endian, column_major, shape, offset } = read_header(file).ok()?;
        Some(((format, big_endian, column_major, shape), offset))
    }

    prop_compose! {
        /// In any of the ways that NumPy's versions and other writers spell one.
        fn headers()(
            (code, format) in select(vec![
                ("b1", Format::Bool),
                ("i2", Format::Signed(2)),
                ("u8", Format::Unsigned(8)),
                ("f2", Format::Float(Dtype::F16)),
                ("f8", Format::Float(Dtype::F64)),
                ("c8", Format::Float(Dtype::C32)),
            ]),
            [big_endian, column_major, is_python_2] in any::<[bool; 3]>(),
            shape in proptest::collection::vec(prop_oneof![0..9usize, any::<usize>()], 0..4),
            keys in Just(vec![0, 1, 2]).prop_shuffle(),
            (quote, gap, last) in (select(vec!["'", "\""]), select(vec!["", " ", "\t"]), select(vec!["", ","])),
            (version, padding) in (1..=3u8, 0..70usize),
        ) -> (Vec<u8>, Meaning) {
            let sizes: String = shape.iter().map(|size| format!("{size}{},{gap}", if is_python_2 { "L" } else { "" })).collect();
            let entries = [
                format!("'descr':{gap}'{}{code}'", if big_endian { '>' } else { '<' }),
                format!("'fortran_order':{gap}{}", if column_major { "True" } else { "False" }),
                format!("'shape':{gap}({sizes})"),
            ];
            let entries = Vec::from_iter(keys.into_iter().map(|key| entries[key].replace('\'', quote)));
            let text = format!("{{{}{last}{gap}}}{:padding$}\n", entries.join(&format!(",{gap}")), "");
            let len = &(text.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
            ([MAGIC, &[version, 0], len, text.as_bytes()].concat(), (format, big_endian, column_major, shape))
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
            let error = read_header(&file[..cut.index(file.len())]).err().map(|error| error.to_string());
            prop_assert_eq!(error.as_deref(), Some(CUT_SHORT));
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
        fn what_is_saved_is_read_back_aligned(shape in proptest::collection::vec(0..4usize, 0..24)) {
            let (folder, shape) = (tempfile::tempdir().unwrap(), [&shape[..], &[0]].concat());
            let path = folder.path().join("c.npy");
            save::<f64>(Destination::new(&path).unwrap(), &shape, &[]).unwrap();
            let (read, offset) = meaning(&std::fs::read(path).unwrap()).unwrap();
            prop_assert_eq!((read, offset % ALIGNMENT), ((Format::Float(Dtype::F64), cfg!(target_endian = "big"), false, shape), 0));
        }
    }
}
