//! The lines of a Matrix Market file, and the numbers on them.

use std::borrow::Cow;

/// A byte-order mark decides the encoding. Bytes that are not UTF-8, as in an old comment, become U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Each line that is not blank, with its number from 1. A line ends in LF, CR LF or CR.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    let lines = text.lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines.map(str::trim)).filter(|(_, line)| !line.is_empty())
}

/// The line without its comment, unless nothing else is on it.
pub fn uncommented((number, line): (usize, &str)) -> Option<(usize, &str)> {
    let data = line.split_once('%').map_or(line, |(data, _)| data);
    (!data.is_empty()).then_some((number, data))
}

/// The `count` words of a line, which should hold `what`.
pub fn words<'a>(line: &'a str, count: usize, what: &str) -> Result<[&'a str; 4], String> {
    let (mut words, mut found) = ([""; 4], 0);
    for word in line.split_whitespace() {
        words[found.min(3)] = word;
        found += 1;
    }
    if found == count { Ok(words) } else { Err(format!("expected {what}, and found {:?}", line.trim_end())) }
}

/// As C, Python, MATLAB or Fortran writes it.
pub fn real(word: &str) -> Result<f64, String> {
    let respelled = || {
        let mut text = word.to_ascii_lowercase().replace('d', "e").replace('\u{2212}', "-");
        if let Some(at) = text.find("nan(").filter(|_| text.ends_with(')')) {
            text.truncate(at + "nan".len());
        } else if let Some(at) = text.rfind(['+', '-']).filter(|&at| at + 4 == text.len() && text[..at].contains('.')) {
            // Fortran drops the letter before an exponent of three digits.
            text.insert_str(at, if text.contains('e') { "" } else { "e" });
        }
        text.parse()
    };
    match word.parse::<f64>().or_else(|_| respelled()) {
        Ok(value) if value.is_infinite() && word.contains(|letter: char| letter.is_ascii_digit()) => {
            Err(format!("{word} is too large for f64"))
        }
        Ok(value) => Ok(value),
        Err(_) if word.contains(',') => {
            Err(format!("{word:?} is not a number; write a decimal point, and only spaces between numbers"))
        }
        Err(_) => Err(format!("{word:?} is not a number")),
    }
}

/// A whole number, which may be spelled as a real one.
pub fn integer(word: &str) -> Result<i128, String> {
    word.parse().or_else(|_| match real(word)? {
        value if value.fract() == 0.0 => Ok(value as i128),
        _ => Err(format!("{word} is not a whole number")),
    })
}
