//! Finding the array that `FILE:NAME` names.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ffi::OsStr;
use std::path::Path;

use super::{Contents, Entry};
use crate::Result;

/// An error lists all of a file's names if it has no more than this, and otherwise a few.
const MOST_LISTED: usize = 20;
const FEW: usize = 3;

/// Paths and names may both hold colons, so the file is the longest part before one that exists.
pub fn split(operand: &OsStr) -> (&Path, Option<Cow<'_, str>>) {
    let bytes = operand.as_encoded_bytes();
    let splits = (0..bytes.len()).rev().filter(|&index| bytes[index] == b':').map(|colon| {
        // SAFETY: an `OsStr` may be cut just before an ASCII character.
        let path = Path::new(unsafe { OsStr::from_encoded_bytes_unchecked(&bytes[..colon]) });
        (path, Some(String::from_utf8_lossy(&bytes[colon + 1..])))
    });
    let whole = (Path::new(operand), None);
    let mut readings = [whole.clone()].into_iter().chain(splits);
    let existing = readings.clone().find(|(path, _)| path.is_file());
    let has_names = |path: &Path| ["safetensors", "npz"].contains(&&*super::extension(path));
    existing.or_else(|| readings.find(|(path, _)| has_names(path))).unwrap_or(whole)
}

pub fn pick(contents: Contents, name: Option<&str>) -> Result<Entry> {
    let mut entries = match (contents, name) {
        (Contents::One(header), None) => return Ok((String::new(), Ok(header))),
        (Contents::One(_), Some(name)) => return Err(format!("the file holds one array; leave out `:{name}`").into()),
        (Contents::Named(entries), _) => entries,
    };
    // As in NumPy, an array of an archive also goes by its member's name.
    let mut spellings = name.into_iter().chain(name.and_then(|name| name.strip_suffix(".npy")));
    if let Some(index) = spellings.find_map(|name| entries.iter().rposition(|(own, _)| own == name)) {
        return Ok(entries.swap_remove(index));
    }

    let mut names = Vec::from_iter(sorted(entries).into_iter().map(|(name, _)| name));
    let problem = name.map_or("name a tensor, as in FILE:NAME".into(), |name| format!("no tensor is named {name:?}"));
    let known = match (names.len(), name) {
        (0, _) => "the file has no tensors".into(),
        (..=MOST_LISTED, _) => format!("the file has {}", names.join(", ")),
        (count, None) => {
            format!("the file has {}, and so on; `warpblas show` lists all {count}", names[..FEW].join(", "))
        }
        (count, Some(name)) => {
            // A name that only lacks its prefix, such as `model.`, is as near as one with a slip in it.
            let distance = |own: &String| if own.contains(name) { 1 } else { strsim::osa_distance(own, name) };
            names.sort_by_cached_key(|own| (distance(own), Reverse(own.ends_with(name))));
            format!("the nearest are {}; `warpblas show` lists all {count}", names[..FEW].join(", "))
        }
    };
    Err(format!("{problem}; {known}").into())
}

/// By name, with numbers in it by their value, so that layer 2 comes before layer 10.
pub fn sorted(mut entries: Vec<Entry>) -> Vec<Entry> {
    entries.sort_by_cached_key(|(name, _)| {
        let runs = name.as_bytes().chunk_by(|left, right| left.is_ascii_digit() && right.is_ascii_digit());
        Vec::from_iter(runs.map(|run| (if run[0].is_ascii_digit() { b'0' } else { run[0] }, run.len(), run.to_vec())))
    });
    entries
}
