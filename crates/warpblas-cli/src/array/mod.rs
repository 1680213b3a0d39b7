//! Arrays in files. Files are mapped, and all that a header claims is checked before it is used.

mod format;
mod market;
mod names;
mod npy;
mod save;
mod tensors;

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::sync::OnceLock;

use memmap2::Mmap;
use warpblas::Element;
pub use warpblas_npy::shape_text;

pub use self::format::{Dtype, Format, are_finite};
pub use self::save::Output;
use crate::{Result, memory};

/// What a file says about an array.
pub struct Header {
    /// Or else the name of a type that we do not compute with.
    pub format: Result<Format, String>,
    pub shape: Vec<usize>,
    big_endian: bool,
    column_major: bool,
    storage: Storage,
}

#[derive(Clone, Copy)]
enum Storage {
    /// Within `len` bytes from `offset` on, in the file itself or in one of its members.
    Binary {
        member: Option<usize>,
        offset: usize,
        len: usize,
    },
    MatrixMarket,
}

/// An array's name, and its header or what is wrong with that.
pub type Entry = (String, Result<Header>);

enum Contents {
    One(Header),
    Named(Vec<Entry>),
}

/// An array whose header has passed every check. Elements that must be unpacked are, when they are first needed.
pub struct Array {
    /// The operand, for errors.
    name: String,
    header: Header,
    format: Format,
    file: Mmap,
    bytes: usize,
    /// In words, so that elements of any type are aligned.
    unpacked: OnceLock<Vec<u64>>,
}

impl Array {
    /// Opens `FILE`, or `FILE:NAME` if the file's arrays have names.
    pub fn open(operand: &OsStr) -> Result<Self> {
        let (path, name) = names::split(operand);
        let find = || -> Result<_> {
            let (file, contents) = read(path)?;
            Ok((file, names::pick(contents, name.as_deref())?))
        };
        let (file, (_, header)) = find().map_err(|error| format!("{}: {error}", path.display()))?;
        let name = operand.display().to_string();
        header.and_then(|header| Self::new(&name, file, header)).map_err(|error| format!("{name}: {error}").into())
    }

    fn new(name: &str, file: Mmap, header: Header) -> Result<Self> {
        let format =
            header.format.clone().map_err(|what| format!("the array holds {what}, which cannot be multiplied"))?;
        let bytes = header.bytes(format)?;
        let array = Self { name: name.into(), header, format, file, bytes, unpacked: OnceLock::new() };
        memory::require(&format!("a dense {} of {format}", shape_text(array.shape())), array.held_bytes() as u128)?;
        Ok(array)
    }

    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    pub fn format(&self) -> Format {
        self.format
    }

    pub fn is_column_major(&self) -> bool {
        self.header.column_major
    }

    /// The memory that it takes when it is unpacked, which is none if it is read where it lies.
    pub fn held_bytes(&self) -> usize {
        if matches!(self.header.storage, Storage::Binary { member: None, .. }) { 0 } else { self.bytes }
    }

    /// The memory that it takes with its [elements](Self::elements) as `dtype`.
    pub fn held_bytes_as(&self, dtype: Dtype) -> u128 {
        let converted = if self.format == Format::Float(dtype) { 0 } else { self.bytes / self.format.bytes() };
        self.held_bytes() as u128 + converted as u128 * dtype.bytes() as u128
    }

    /// The elements as the file has them. After it has succeeded once, nothing more can be wrong with the file.
    pub fn unpack(&self) -> Result<&[u8]> {
        if let Storage::Binary { member: None, offset, .. } = self.header.storage {
            return Ok(&self.file[offset..][..self.bytes]);
        }
        let words = match self.unpacked.get() {
            Some(words) => words,
            None => {
                let words = self.read_words().map_err(|error| format!("{}: {error}", self.name))?;
                self.unpacked.get_or_init(|| words)
            }
        };
        Ok(&bytemuck::cast_slice(words)[..self.bytes])
    }

    fn read_words(&self) -> Result<Vec<u64>> {
        let mut words = memory::zeros(self.bytes.div_ceil(size_of::<u64>()))?;
        if let Storage::Binary { member: Some(index), offset, .. } = self.header.storage {
            npy::unpack(&self.file, index, offset, &mut bytemuck::cast_slice_mut(&mut words)[..self.bytes])?;
        } else {
            market::read(&self.file, &mut words)?;
        }
        Ok(words)
    }

    /// The elements in the file's order, and whether any became infinite. Those that are `T` already are not copied.
    pub fn elements<T: Element>(&self) -> Result<(Cow<'_, [T]>, bool)> {
        let (bytes, format, big_endian) = (self.unpack()?, self.format, self.header.big_endian);
        let is_native = format == Format::Float(Dtype::of::<T>()) && big_endian == cfg!(target_endian = "big");
        if is_native && let Ok(elements) = bytemuck::try_cast_slice(bytes) {
            return Ok((Cow::Borrowed(elements), false));
        }
        let mut elements = memory::zeros(bytes.len() / format.bytes())?;
        let overflowed = format.convert(bytes, big_endian, &mut elements);
        Ok((Cow::Owned(elements), overflowed))
    }

    /// As [`Self::elements`], for as many as `run` holds from the element `first` on. No others are converted.
    #[cfg(feature = "mpi")]
    pub fn read_run<T: Element>(&self, first: usize, run: &mut [T]) -> Result<bool> {
        let bytes = &self.unpack()?[first * self.format.bytes()..][..run.len() * self.format.bytes()];
        Ok(self.format.convert(bytes, self.header.big_endian, run))
    }
}

impl Header {
    /// The size of its elements, if they can exist and the file has room for them.
    pub fn bytes(&self, format: Format) -> Result<usize> {
        let shape = shape_text(&self.shape);
        let bytes = byte_count(&self.shape, format.bytes())
            .ok_or_else(|| format!("the shape {shape} is too large for any array"))?;
        match self.storage {
            Storage::Binary { len, .. } if bytes > len => {
                Err(format!("the file is cut short: {shape} {format} needs {bytes} bytes, and it has {len}").into())
            }
            _ => Ok(bytes),
        }
    }
}

/// Every array in `FILE`, or the one that `FILE:NAME` names. An array without a name goes by its file's.
pub fn list(operand: &OsStr) -> Result<Vec<Entry>> {
    let (path, name) = names::split(operand);
    let entries = read(path).and_then(|(_, contents)| match (contents, name) {
        (Contents::One(header), None) => {
            header.format.as_ref().map_or(Ok(0), |&format| header.bytes(format))?;
            Ok(vec![(path.display().to_string(), Ok(header))])
        }
        (Contents::Named(entries), None) => Ok(names::sorted(entries)),
        (contents, name) => Ok(vec![names::pick(contents, name.as_deref())?]),
    });
    entries.map_err(|error| format!("{}: {error}", path.display()).into())
}

/// Maps a file, and reads its headers in the format that its first bytes show.
fn read(path: &Path) -> Result<(Mmap, Contents)> {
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
    let contents = match &file[..] {
        file if npy::recognises(file) => Contents::One(npy::read_header(file)?),
        file if tensors::recognises(path, file) => tensors::read_headers(file)?,
        file if npy::recognises_archive(file) => npy::read_archive(file)?,
        file if market::recognises(file) => Contents::One(market::read_header(file)?),
        [0x1f, 0x8b, ..] => return Err(unknown("compressed with gzip, so unpack it first")),
        _ if extension(path) == "mtx" => return Err(unknown("a .mtx file that does not start with %%MatrixMarket")),
        _ => return Err(unknown("a file of another format")),
    };
    Ok((file, contents))
}

fn unknown(what: &str) -> Box<dyn std::error::Error> {
    format!("this is {what}; warpblas reads .npy, .npz, .safetensors and Matrix Market (.mtx) files").into()
}

/// In lower case, and empty if there is none.
fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// The size of an array, if it can exist. As in NumPy, an empty one's other sizes must be addressable too.
pub fn byte_count(shape: &[usize], element_bytes: usize) -> Option<usize> {
    let bytes = shape.iter().try_fold(element_bytes, |bytes, &size| bytes.checked_mul(size.max(1)))?;
    isize::try_from(bytes).is_ok().then_some(if shape.contains(&0) { 0 } else { bytes })
}
