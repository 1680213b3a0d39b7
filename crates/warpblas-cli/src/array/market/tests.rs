use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use warpblas::Complex;

use super::*;

/// The shape, and the elements by columns.
fn matrix(file: &[u8]) -> Result<(Vec<usize>, Vec<Complex<f64>>), String> {
    let read = || -> Result<_> {
        let header = read_header(file)?;
        let format = header.format.clone()?;
        let bytes = Some(header.bytes(format)?).filter(|&bytes| bytes < 1 << 20).ok_or("too large for a test")?;
        let (mut words, mut elements) = (vec![0; bytes / 8], vec![Complex::default(); bytes / format.bytes()]);
        read(file, &mut words)?;
        format.convert(bytemuck::cast_slice(&words), header.big_endian, &mut elements);
        Ok((header.shape, elements))
    };
    read().map_err(|error| error.to_string())
}

fn reals(text: &str) -> Result<Vec<f64>, String> {
    Ok(matrix(format!("%%MatrixMarket matrix {text}").as_bytes())?.1.iter().map(|value| value.re).collect())
}

prop_compose! {
    /// A file of any kind, as lines of words, with its shape and its elements.
    fn files()(
        is_array in any::<bool>(),
        field in select(vec!["real", "integer", "complex", "pattern"]),
        symmetry in select(vec!["general", "symmetric", "skew-symmetric", "hermitian"]),
        [rows, cols] in [0..5usize, 0..5usize],
        drawn in vec((-99..99, -99..99, any::<[bool; 2]>()), 16),
    ) -> (Vec<Vec<String>>, Vec<usize>, Vec<Complex<f64>>) {
        let (is_array, cols) = (is_array && field != "pattern", if symmetry == "general" { cols } else { rows });
        let (mut elements, mut entries) = (vec![Complex::default(); rows * cols], Vec::new());
        for ([row, col], (re, im, [is_listed, is_upper])) in (0..rows * cols).map(|at| [at % rows, at / rows]).zip(drawn) {
            let is_stored = symmetry == "general" || row > col || (row == col && symmetry != "skew-symmetric");
            if !is_stored || !(is_array || is_listed) {
                continue;
            }
            let (re, im, parts) = match field {
                "pattern" => (1, 0, 0),
                "complex" => (re, if row == col && symmetry == "hermitian" { 0 } else { im }, 2),
                _ => (re, 0, 1),
            };
            let value = Complex::new(f64::from(re), f64::from(im));
            let [row, col] = if is_upper && !is_array && symmetry != "general" { [col, row] } else { [row, col] };
            match symmetry {
                "symmetric" => elements[row * rows + col] = value,
                "skew-symmetric" => elements[row * rows + col] = -value,
                "hermitian" => elements[row * rows + col] = value.conj(),
                _ => {}
            }
            elements[col * rows + row] = value;
            let numbers = [row as i32 + 1, col as i32 + 1, re, im];
            entries.push(Vec::from_iter(numbers[if is_array { 2 } else { 0 }..2 + parts].iter().map(i32::to_string)));
        }
        let banner = ["%%MatrixMarket", "matrix", if is_array { "array" } else { "coordinate" }, field, symmetry];
        let sizes = [rows, cols, entries.len()].map(|size| size.to_string());
        let preamble = [banner.map(String::from).to_vec(), sizes[..if is_array { 2 } else { 3 }].to_vec()];
        ([&preamble[..], &entries].concat(), vec![rows, cols], elements)
    }
}

fn plain(lines: &[Vec<String>]) -> String {
    lines.iter().map(|words| words.join(" ") + "\n").collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_kind_is_read_however_it_is_typed(
        (lines, shape, elements) in files(),
        end in select(vec!["\n", "\r\n", "\r", " \n\n", "\t\r\n% a comment, café\r\n", " % 3\n"]),
        gap in select(vec![" ", "\t", "   ", "\u{a0}"]),
        start in select(vec!["", "\u{feff}", "\n  "]),
        suffix in select(vec!["", ".", ".000", "e0", "0E-01", ".0D+00"]),
        [is_upper_case, has_plus, has_last_end, is_utf16] in any::<[bool; 4]>(),
    ) {
        let spelled = |word: &String| match word.parse::<i32>() {
            Ok(number) if has_plus => format!("{number:+03}{suffix}"),
            Ok(number) => format!("{number}{suffix}"),
            Err(_) if is_upper_case => word.to_uppercase(),
            Err(_) => word.to_lowercase(),
        };
        let lines = Vec::from_iter(lines.iter().map(|words| Vec::from_iter(words.iter().map(spelled)).join(gap)));
        let text = format!("{start}{}{}", lines.join(end), if has_last_end { end } else { "" });
        let utf16 = || [0xfeff].into_iter().chain(text.trim_start_matches('\u{feff}').encode_utf16());
        let file = if is_utf16 { utf16().flat_map(u16::to_le_bytes).collect() } else { text.clone().into_bytes() };
        prop_assert!(recognises(&file));
        prop_assert_eq!(matrix(&file), Ok((shape, elements)));
    }

    #[test]
    fn a_file_without_its_last_line_is_cut_short((lines, ..) in files()) {
        prop_assert!(matrix(plain(&lines[..lines.len() - 1]).as_bytes()).is_err_and(|error| error.contains("cut short")));
    }

    #[test]
    fn a_damaged_file_is_refused_or_has_its_shape(
        (lines, ..) in files(),
        damage in vec((any::<Index>(), prop_oneof![any::<u8>(), select(b"0129-e. \n%".to_vec())]), 1..4),
    ) {
        let mut file = plain(&lines).into_bytes();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file) = byte);
        prop_assert!(matrix(&file).ok().is_none_or(|(shape, elements)| elements.len() == shape[0] * shape[1]));
    }

    #[test]
    fn what_is_written_is_read_back_exactly([rows, cols] in [0..5usize, 0..5usize], bits in vec(any::<u64>(), 32)) {
        fn round_trip<T: Element>([rows, cols]: [usize; 2], bits: &[u64]) {
            let special = [-0.0, f64::INFINITY, f64::NAN, f64::MAX, 5e-324].map(|value| T::from_re_im(value, -value));
            let (drawn, mut file) = (bytemuck::cast_slice::<_, T>(bits), Vec::new());
            let elements = Vec::from_iter(special.iter().chain(drawn).copied().take(rows * cols));
            write(&mut file, &[rows, cols], &elements).unwrap();
            let by_columns = (0..rows * cols).map(|at| elements[at % rows * cols + at / rows].to_c64());
            // As text, so that a NaN equals itself and a zero has its sign.
            let expected: Result<_, String> = Ok((vec![rows, cols], Vec::from_iter(by_columns)));
            assert_eq!(format!("{:?}", matrix(&file)), format!("{expected:?}"));
        }
        round_trip::<warpblas::bf16>([rows, cols], &bits);
        round_trip::<f32>([rows, cols], &bits);
        round_trip::<f64>([rows, cols], &bits);
        round_trip::<Complex<f64>>([rows, cols], &bits);
    }
}

#[test]
fn reads_what_other_writers_put_out() {
    for (text, elements) in [
        ("array real skew-symmetric\n2 2\n3\n", &[0.0, 3.0, -3.0, 0.0][..]),
        ("array real skew-symmetric\n%\n2 2\n 0\n 3\n 0\n", &[0.0, 3.0, -3.0, 0.0]),
        ("coordinate double general\n1 2 3\n1 2 .5\n1 1 -Inf\n1 2 2.5E-1\n", &[f64::NEG_INFINITY, 0.75]),
        ("coordinate integer symmetric\n2 2 3\n2 1 4\n2 1 -1\n2 2 5\n", &[0.0, 3.0, 3.0, 5.0]),
        ("array unsigned-integer general\n1 1\n18446744073709551615\n", &[u64::MAX as f64]),
        ("array real general\n0 1000000000000\n", &[]),
    ] {
        assert_eq!(reals(text).as_deref(), Ok(elements), "{text}");
    }
    assert!(recognises(b"%MatrixMarket matrix array real general") && !recognises(b"1 2\n%%MatrixMarket"));
}

#[test]
fn an_error_names_its_line_and_its_cause() {
    for (text, words) in [
        ("sparse real general\n", r#"line 1: the banner's format is "sparse"; it must be one of: array, coordinate"#),
        ("array real\n1 1\n1\n", "line 1: the banner's symmetry is missing"),
        ("array pattern general\n1 1\n", "line 1: a pattern must be in coordinate format"),
        ("array real general\n% only this\n", "no line of sizes"),
        ("coordinate real general\n%\n\n2 2\n", "line 4: expected the numbers of rows, columns and entries"),
        ("array real general\n-1 2\n", "line 2: -1 is not a possible size"),
        ("array real general\n1e30 2\n", "line 2: 1e30 is not a possible size"),
        ("array real symmetric\n2 3\n", "line 2: a matrix with a symmetry must be square"),
        ("array real general\n2 2\n1 2\n3 4\n", r#"line 3: expected one number on each line, and found "1 2""#),
        ("array real general\r\n1 2\r\n1\r\n1,5\r\n", r#"line 4: "1,5" is not a number; write a decimal point"#),
        ("array real general\r1 1\r\r1e999\r", "line 4: 1e999 is too large for f64"),
        ("array real general\n1 1\n1\n2\n", "line 4: the file's sizes call for 1 entries, and it has more"),
        ("array complex general\n1 1\n1\n", "line 3: expected a real and an imaginary part"),
        ("array integer general\n1 1\n1.5\n", "line 3: 1.5 is not a whole number"),
        ("array integer general\n1 1\nnan\n", "line 3: nan is not a whole number"),
        ("array integer general\n1 1\n9223372036854775808\n", "line 3: 9223372036854775808 makes an element"),
        ("coordinate real general\n2 3 1\n0 1 1\n", "line 3: row 0 is outside the matrix, whose rows are 1 to 2"),
        ("coordinate real general\n2 3 1\n1 4 1\n", "line 3: column 4 is outside the matrix"),
        ("coordinate real general\n2 3 1\n1 1 1 0\n", "line 3: expected a row, a column and a value"),
        ("coordinate real general\n2 3 9999999999999\n1 1 1\n", "call for 9999999999999 entries, and it has 1"),
        ("coordinate pattern symmetric\n2 2 2\n2 1\n1 2\n", "line 4: both (1, 2) and (2, 1) are listed"),
    ] {
        assert!(reals(text).is_err_and(|error| error.contains(words)), "{text}: {:?}", reals(text));
    }
}

#[test]
fn fortrans_long_exponents_and_cs_tagged_nans_are_numbers() {
    assert_eq!(
        ["0.1-100", "-0.25+101", "1.5D-100"].map(super::text::real),
        [Ok(0.1e-100), Ok(-0.25e101), Ok(1.5e-100)]
    );
    assert!(super::text::real("-nan(ind)").unwrap().is_nan());
    assert!(["1-100", "1.0-10", "2026-123"].into_iter().all(|word| super::text::real(word).is_err()));
}
