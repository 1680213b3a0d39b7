//! Arrays in .npy and .safetensors files. Files are mapped, and all that a header claims is checked before it is used.

mod format;
pub mod npy;
mod tensors;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;

use memmap2::Mmap;
use warpblas::Element;

pub use self::format::{Dtype, Format};
use crate::Result;

/// What a file says about an array.
struct Header {
    format: Format,
    big_endian: bool,
    column_major: bool,
    shape: Vec<usize>,
    /// Where in the file the elements start.
    offset: usize,
}

/// An array that lies whole in its file.
pub struct Array {
    header: Header,
    file: Mmap,
    bytes: usize,
}

impl Array {
    /// Opens `FILE.npy` or `FILE.safetensors:NAME`.
    pub fn open(operand: &OsStr) -> Result<Self> {
        let (path, name) = split_name(operand);
        Self::read(path, name.as_deref()).map_err(|error| format!("{}: {error}", path.display()).into())
    }

    fn read(path: &Path, name: Option<&str>) -> Result<Self> {
        // Opening a pipe could wait for ever, so the kind of file is looked up first.
        match fs::metadata(path)? {
            about if about.is_dir() => return Err("this is a directory".into()),
            about if !about.is_file() => return Err("this is not a regular file".into()),
            about if about.len() == 0 => return Err("the file is empty".into()),
            _ => {}
        }
        // SAFETY: the map is only read. As with any mapped file, nobody may change the file meanwhile;
        // our own output replaces a file and does not write into it.
        let file = unsafe { Mmap::map(&File::open(path)?) }?;
        let header = match (npy::recognises(&file), name) {
            (true, None) => npy::read_header(&file)?,
            (true, Some(name)) => return Err(format!("a .npy file holds one array; leave out `:{name}`").into()),
            _ if tensors::recognises(path, &file) => tensors::read_header(&file, name)?,
            _ if file.starts_with(b"PK\x03\x04") => {
                return Err("this is a zip archive, such as .npz or .pt; save the array as .npy".into());
            }
            _ => return Err("this is neither a .npy nor a .safetensors file".into()),
        };
        let (shape, format) = (shape_text(&header.shape), header.format);
        let bytes = byte_count(&header.shape, format.bytes())
            .ok_or_else(|| format!("the shape {shape} is too large for any array"))?;
        let present = file.len().saturating_sub(header.offset);
        if bytes > present {
            return Err(
                format!("the file is cut short: {shape} {format} needs {bytes} bytes, and it has {present}").into()
            );
        }
        Ok(Self { header, file, bytes })
    }

    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    pub fn format(&self) -> Format {
        self.header.format
    }

    pub fn is_column_major(&self) -> bool {
        self.header.column_major
    }

    /// The elements in the file's order, and whether any became infinite. Those that are `T` already are not copied.
    pub fn elements<T: Element>(&self) -> Result<(Cow<'_, [T]>, bool)> {
        let Header { format, big_endian, offset, .. } = self.header;
        let bytes = &self.file[offset..][..self.bytes];
        let is_native = format == Format::Float(Dtype::of::<T>()) && big_endian == cfg!(target_endian = "big");
        if is_native && let Ok(elements) = bytemuck::try_cast_slice(bytes) {
            return Ok((Cow::Borrowed(elements), false));
        }
        let mut elements = crate::memory::zeros(bytes.len() / format.bytes())?;
        let overflowed = format.convert(bytes, big_endian, &mut elements);
        Ok((Cow::Owned(elements), overflowed))
    }

    /// As [`Self::elements`], for as many as `run` holds from the element `first` on. No others are touched.
    #[cfg(feature = "mpi")]
    pub fn read_run<T: Element>(&self, first: usize, run: &mut [T]) -> bool {
        let Header { format, big_endian, offset, .. } = self.header;
        format.convert(&self.file[offset + first * format.bytes()..][..run.len() * format.bytes()], big_endian, run)
    }
}

/// The size of an array, if it can exist. As in NumPy, an empty one's other sizes must be addressable too.
pub fn byte_count(shape: &[usize], element_bytes: usize) -> Option<usize> {
    let bytes = shape.iter().try_fold(element_bytes, |bytes, &size| bytes.checked_mul(size.max(1)))?;
    isize::try_from(bytes).is_ok().then_some(if shape.contains(&0) { 0 } else { bytes })
}

/// A shape as Python writes it.
pub fn shape_text(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", sizes.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// Paths and names may both hold colons, so the file is the longest part before one that exists.
fn split_name(operand: &OsStr) -> (&Path, Option<Cow<'_, str>>) {
    let bytes = operand.as_encoded_bytes();
    let splits = (0..bytes.len()).rev().filter(|&index| bytes[index] == b':').map(|colon| {
        // SAFETY: an `OsStr` may be cut just before an ASCII character.
        let path = Path::new(unsafe { OsStr::from_encoded_bytes_unchecked(&bytes[..colon]) });
        (path, Some(String::from_utf8_lossy(&bytes[colon + 1..])))
    });
    let whole = (Path::new(operand), None);
    let readings = [whole.clone()].into_iter().chain(splits);
    let existing = readings.clone().find(|(path, _)| path.is_file());
    existing.or_else(|| readings.into_iter().find(|(path, _)| tensors::has_extension(path))).unwrap_or(whole)
}
