//! NumPy's .npy format, and .npz, which is a zip archive of such files.

use std::io::{self, Cursor, Read, Write};

use warpblas::{Element, bf16};
use warpblas_npy::MAGIC;
use zip::ZipArchive;

use super::{Contents, Dtype, Format, Header, Storage};
use crate::Result;

pub fn recognises(file: &[u8]) -> bool {
    file.starts_with(MAGIC) || MAGIC.starts_with(file)
}

/// Whether it starts as a zip archive does: with a member, or with the end of an empty one.
pub fn recognises_archive(file: &[u8]) -> bool {
    file.starts_with(b"PK\x03\x04") || file.starts_with(b"PK\x05\x06")
}

pub fn read_header(file: &[u8]) -> Result<Header> {
    Ok(translate(warpblas_npy::Header::read(file)?, file.len(), None))
}

/// The header of each member. One that is bad keeps nobody from the others.
pub fn read_archive(file: &[u8]) -> Result<Contents> {
    let (mut archive, mut arrays) = (open(file)?, Vec::new());
    let names = Vec::from_iter(archive.file_names().map(|name| name.strip_suffix(".npy").map(String::from)));
    for (index, name) in names.into_iter().enumerate().filter_map(|(index, name)| Some((index, name?))) {
        let header = archive.by_index(index).map_err(Into::into).and_then(|mut member| {
            Ok(translate(warpblas_npy::Header::read(&mut member)?, member.size().try_into()?, Some(index)))
        });
        arrays.push((name, header));
    }
    if arrays.is_empty() && !archive.is_empty() {
        return Err(super::unknown("a zip archive with no .npy file in it, as PyTorch's .pt is"));
    }
    Ok(Contents::Named(arrays))
}

/// Fills `elements` from a member, after the `offset` bytes of its header.
pub fn unpack(file: &[u8], index: usize, offset: usize, elements: &mut [u8]) -> Result<()> {
    let mut archive = open(file)?;
    let mut member = archive.by_index(index)?;
    let mut read = || {
        io::copy(&mut member.by_ref().take(offset as u64), &mut io::sink())?;
        member.read_exact(elements)?;
        // The checksum is compared at the member's end.
        io::copy(&mut member, &mut io::sink())
    };
    read().map(drop).map_err(|error| format!("the archive is damaged: {error}").into())
}

fn open(file: &[u8]) -> Result<ZipArchive<Cursor<&[u8]>>> {
    ZipArchive::new(Cursor::new(file)).map_err(|error| format!("the archive is cut short or damaged: {error}").into())
}

/// The header of a .npy file of `len` bytes, which may be a `member` of an archive.
fn translate(header: warpblas_npy::Header, len: usize, member: Option<usize>) -> Header {
    let other = |what: &str| Err(format!("{what} ({})", header.descr));
    let format = match header.element() {
        Some(('b', 1)) => Ok(Format::Bool),
        Some(('i', bytes @ (1 | 2 | 4 | 8))) => Ok(Format::Signed(bytes)),
        Some(('u', bytes @ (1 | 2 | 4 | 8))) => Ok(Format::Unsigned(bytes)),
        Some(('f', 2)) => Ok(Format::Float(Dtype::F16)),
        Some(('f', 4)) => Ok(Format::Float(Dtype::F32)),
        Some(('f', 8)) => Ok(Format::Float(Dtype::F64)),
        Some(('c', 8)) => Ok(Format::Float(Dtype::C32)),
        Some(('c', 16)) => Ok(Format::Float(Dtype::C64)),
        Some(('f', 12 | 16) | ('c', 24 | 32)) => other("long doubles"),
        Some(('O', _)) => other("pickled Python objects"),
        Some(('S' | 'U', _)) => other("strings"),
        Some(('M' | 'm', _)) => other("dates or times"),
        Some(('V', _)) => other("raw bytes"),
        _ => other("an unknown type"),
    };
    let (big_endian, warpblas_npy::Header { column_major, shape, offset, .. }) = (header.is_big_endian(), header);
    let storage = Storage::Binary { member, offset, len: len.saturating_sub(offset) };
    Header { format, big_endian, column_major, shape, storage }
}

/// Writes row-major elements. NumPy has no bf16, so that is widened to f32.
pub fn write<T: Element>(file: &mut dyn Write, shape: &[usize], elements: &[T]) -> io::Result<()> {
    let dtype = Dtype::of::<T>();
    if dtype == Dtype::Bf16 {
        file.write_all(&warpblas_npy::header(('f', size_of::<f32>()), shape))?;
        return bytemuck::cast_slice::<T, bf16>(elements).chunks(1 << 16).try_for_each(|chunk| {
            file.write_all(bytemuck::cast_slice(&Vec::from_iter(chunk.iter().map(|element| element.to_f32()))))
        });
    }
    file.write_all(&warpblas_npy::header((if dtype.is_complex() { 'c' } else { 'f' }, dtype.bytes()), shape))?;
    file.write_all(bytemuck::cast_slice(elements))
}
