//! Amounts of memory, as people write them.

/// Bytes, or a number with a unit: `4GiB`, `4G` and `4096MiB` are the same, and `4GB` is 4000000000.
pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let scale = match unit.as_bytes() {
        [] | b"b" => Some(1.0),
        [prefix, rest @ ..] => b"kmgt".iter().position(|own| own == prefix).and_then(|index| match rest {
            [] | b"ib" => Some(1024f64.powi(index as i32 + 1)),
            b"b" => Some(1000f64.powi(index as i32 + 1)),
            _ => None,
        }),
    };
    let bytes = number.parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale);
    bytes.map(|bytes| bytes as usize).ok_or("a size is a number and a unit, such as 512MiB or 4GiB")
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_have_binary_and_decimal_units() {
        let sizes = ["4GiB", "4g", "4096 MiB", "1.5kB", "77", " 77B\r"].map(|text| parse_size(text).ok());
        assert_eq!(sizes, [4 << 30, 4 << 30, 4 << 30, 1500, 77, 77].map(Some));
        assert!(["", "GiB", "-1", "4X", "4Gb/s", "1.2.3", "nan"].into_iter().all(|text| parse_size(text).is_err()));
    }
}
