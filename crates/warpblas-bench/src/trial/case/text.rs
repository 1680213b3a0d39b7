//! A case as text: the routine, the type, BLAS's letters, the sizes, and then any options.

use std::fmt;
use std::str::FromStr;

use warpblas::MathMode;
use warpblas_core::DType;

use super::{Case, Form, Layer, ROUTINES, Storage};

pub const MATH_MODES: [(&str, MathMode); 3] =
    [("default", MathMode::Default), ("pedantic", MathMode::Pedantic), ("fast", MathMode::Fast)];
const LISTS: [&str; 4] = ["band", "pad", "inc", "offset"];
/// No memory holds more, and indices below it are far from overflow.
const MOST_ELEMENTS: usize = 1 << 40;

/// Parses the name of a math mode.
pub fn math_mode(name: &str) -> Result<MathMode, String> {
    let mode = MATH_MODES.iter().find(|(known, _)| *known == name).map(|(_, mode)| *mode);
    mode.ok_or_else(|| "the math modes are default, pedantic and fast".into())
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split_whitespace();
        let mut next = || words.next().unwrap_or_default();
        let name = next();
        let routine = *ROUTINES.iter().find(|routine| routine.name == name).ok_or_else(|| {
            format!("a case starts with a routine: {}", joined(ROUTINES.iter().map(|routine| routine.name), ", "))
        })?;
        let dtype = next();
        let dtype = (routine.types.iter().find(|known| known.to_string() == dtype))
            .ok_or_else(|| format!("{name} must be followed by a type: {}", joined(routine.types, ", ")))?;
        let mut case = Self::new(routine, *dtype, Vec::new());

        let (flags, sizes) = routine.form.arguments();
        let letters = if flags.is_empty() { "" } else { next() };
        let allowed = flags.iter().map(|&flag| routine.letters(flag));
        if letters.len() != flags.len() || !allowed.clone().zip(letters.chars()).all(|(set, one)| set.contains(one)) {
            let pattern = joined(allowed.map(|set| format!("[{set}]")), "");
            return Err(format!("{name}'s type must be followed by BLAS's letters, {pattern}"));
        }
        flags.iter().zip(letters.chars()).for_each(|(&flag, letter)| case.letters[flag as usize] = letter);
        case.sizes = (numbers(next(), 'x', 1).filter(|numbers| numbers.len() == sizes.len()))
            .ok_or_else(|| format!("{name} needs its sizes as {}, each from 1 to 2^40", joined(sizes.chars(), "x")))?;

        words.try_for_each(|option| case.set(option))?;
        let bare = Self { letters: case.letters, layer: case.layer, ..Self::new(routine, *dtype, case.sizes.clone()) };
        if case.layer.is_some() && case != bare {
            return Err("a layer takes no other option".into());
        }
        if routine.storage == Storage::Band && case.band.is_empty() {
            return Err(format!("{name} needs its number of diagonals beside the main one, such as band=4"));
        }
        if case.band.iter().zip(case.sizes.iter().cycle()).any(|(diagonals, size)| diagonals >= size) {
            return Err("the band must be narrower than the matrix".into());
        }
        if case.places().iter().any(|place| place.len() > MOST_ELEMENTS) {
            return Err("an operand is larger than any memory".into());
        }
        Ok(case)
    }
}

impl Case {
    fn set(&mut self, option: &str) -> Result<(), String> {
        let ((key, value), form) = (option.split_once('=').unwrap_or((option, "")), self.routine.form);
        let list = LISTS.into_iter().zip(self.list_lengths()).position(|(name, most)| name == key && most > 0);
        let may_be_layer = form == Form::Gemm && self.dtype == DType::BF16;
        match (key, list) {
            (_, Some(index)) => {
                let (least, most) = (usize::from(key == "inc"), self.list_lengths()[index]);
                let numbers = numbers(value, ',', least).filter(|numbers| numbers.len() <= most);
                *[&mut self.band, &mut self.pad, &mut self.inc, &mut self.offset][index] = numbers
                    .ok_or_else(|| format!("{key} takes whole numbers from {least}, and here at most {most}"))?;
            }
            ("batch", _) if form == Form::Gemm => {
                self.batch = number(value, 1).ok_or("batch takes a whole number from 1")?;
            }
            ("beta", _) if form.has_beta() => {
                // Repeated calls must not overflow, and every type of scalar must hold it.
                let beta = value.parse::<f32>().ok().filter(|beta| beta.abs() <= 1.0);
                self.beta = beta.ok_or("beta takes a number from -1 to 1")?.into();
            }
            ("math", _) if form.is_level3() => self.math = math_mode(value)?,
            ("layer", _) if may_be_layer => {
                let layer = Layer::ALL.iter().find(|(name, _)| *name == value).map(|(_, layer)| *layer);
                let names = || joined(Layer::ALL.map(|(name, _)| name), ", ");
                self.layer = Some(layer.ok_or_else(|| format!("layer takes one of {}", names()))?);
            }
            _ => {
                let lists = LISTS.into_iter().zip(self.list_lengths().map(|most| most > 0));
                let others = [("batch", form == Form::Gemm), ("beta", form.has_beta()), ("math", form.is_level3())];
                let known = lists
                    .chain(others)
                    .chain([("layer", may_be_layer)])
                    .filter(|(_, applies)| *applies)
                    .map(|(key, _)| format!("{key}="));
                return Err(format!("{} has no option {key}; it has {}", self.routine.name, joined(known, ", ")));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters: String = self.routine.form.arguments().0.iter().map(|&flag| self.letter(flag)).collect();
        let mut words = vec![self.routine.name.into(), self.dtype.to_string(), letters, joined(&self.sizes, "x")];
        words.extend((self.batch > 1).then(|| format!("batch={}", self.batch)));
        for (key, list) in LISTS.into_iter().zip([&self.band, &self.pad, &self.inc, &self.offset]) {
            words.extend((!list.is_empty()).then(|| format!("{key}={}", joined(list, ","))));
        }
        words.extend((self.beta != 0.0).then(|| format!("beta={}", self.beta as f32)));
        let math = MATH_MODES[1..].iter().find(|(_, mode)| *mode == self.math);
        words.extend(math.map(|(name, _)| format!("math={name}")));
        let layer = Layer::ALL.iter().find(|(_, layer)| Some(*layer) == self.layer);
        words.extend(layer.map(|(name, _)| format!("layer={name}")));
        f.write_str(&joined(words.iter().filter(|word| !word.is_empty()), " "))
    }
}

fn number(text: &str, least: usize) -> Option<usize> {
    text.parse().ok().filter(|number| (least..=MOST_ELEMENTS).contains(number))
}

fn numbers(text: &str, separator: char, least: usize) -> Option<Vec<usize>> {
    text.split(separator).map(|part| number(part, least)).collect()
}

fn joined(parts: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_faulty_case_is_told_what_to_change() {
        for (text, complaint) in [
            ("", "starts with a routine"),
            ("herk f32 LN 4x4", "a type: c32, c64"),
            ("herk c32 LT 4x4", "[LU][NC]"),
            ("gemm f32 4x4x4", "[NTC][NTC]"),
            ("gemm f32 NN 4x4", "mxnxk"),
            ("gemm f32 TN 4x4x4 layer=bias", "no option layer"),
            ("gemm bf16 TN 4x4x4 layer=gelu", "plain, bias, bias+relu, bias+gelu"),
            ("gemm bf16 TN 4x4x4 layer=bias beta=1", "no other option"),
            ("gemm f32 NN 4x0x4", "from 1"),
            ("gemm f32 NN 1099511627776x1099511627776x9 batch=1099511627776", "larger than any memory"),
            ("gemm f32 NN 4x4x4 inc=2", "it has pad=, offset=, batch=, beta=, math="),
            ("gemm f32 NN 4x4x4 pad=1,2,3,4", "at most 3"),
            ("gemm f32 NN 4x4x4 beta=nan", "from -1 to 1"),
            ("gemm f32 NN 4x4x4 math=quick", "pedantic"),
            ("dot f64 9 inc=0", "from 1"),
            ("gbmv f64 N 9x9", "band=4"),
            ("tbsv f64 LNN 9 band=9", "narrower"),
        ] {
            let error = text.parse::<Case>().unwrap_err();
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }

    #[test]
    fn work_is_counted_as_is_usual() {
        let work = |text: &str| text.parse::<Case>().map(|case| (case.flops(), case.bytes())).unwrap();
        assert_eq!(
            work("gemm c32 TN 2x3x5 batch=7 beta=1 pad=9"),
            (8.0 * 30.0 * 7.0, 8.0 * 7.0 * (10.0 + 15.0 + 12.0))
        );
        assert_eq!(work("trsm f32 RUTN 3x4"), (48.0, 4.0 * (10.0 + 24.0)));
        assert_eq!(work("rot f64 10 inc=3"), (0.0, 320.0));
    }
}
