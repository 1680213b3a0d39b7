//! Matrices in NumPy's .npy format: a magic string, a version, the length of a Python dictionary, that
//! dictionary, and the elements.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use warpblas::Storable;

/// A file whose header has been read, and whose size agrees with it. Its elements lie row after row.
pub struct Npy {
    pub path: PathBuf,
    /// `f16` or `f32`, as [`Storable::NAME`] has them.
    pub element: &'static str,
    pub rows: usize,
    pub cols: usize,
    file: File,
}

impl Npy {
    pub fn open(path: &Path) -> Result<Self, String> {
        Self::read_header(path).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("{}: the file ends inside its header", path.display()),
            _ => format!("{}: {error}", path.display()),
        })
    }

    fn read_header(path: &Path) -> io::Result<Self> {
        let refuse = |text: &str| io::Error::other(text);
        let (mut file, mut start) = (File::open(path)?, [0; 8]);
        file.read_exact(&mut start)?;
        let mut len = [0; 4];
        match start.strip_prefix(b"\x93NUMPY") {
            Some([1, 0]) => file.read_exact(&mut len[..2])?,
            Some([2 | 3, 0]) => file.read_exact(&mut len)?,
            _ => return Err(refuse("this is not a .npy file")),
        }
        let (len, mut header) = (u32::from_le_bytes(len) as usize, Vec::new());
        if file.by_ref().take(len as u64).read_to_end(&mut header)? < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }

        // Such as {'descr': '<f4', 'fortran_order': False, 'shape': (1000, 384), }
        let header = String::from_utf8_lossy(&header).replace(' ', "").replace('"', "'");
        let between = |before: &str, after: char| {
            let value = header.split_once(before).and_then(|(_, rest)| rest.split_once(after));
            value.map(|(value, _)| value).ok_or_else(|| refuse("the header does not describe an array of numbers"))
        };
        let (element, element_bytes) = match between("'descr':'", '\'')? {
            "<f2" if cfg!(target_endian = "little") => ("f16", 2),
            "<f4" if cfg!(target_endian = "little") => ("f32", 4),
            other => return Err(refuse(&format!("the elements are {other}; save them as float32 or float16"))),
        };
        if !header.contains("'fortran_order':False") {
            return Err(refuse("the array is not in C order; save numpy.ascontiguousarray of it"));
        }
        let shape = between("'shape':(", ')')?;
        let sizes: Result<Vec<usize>, _> = shape.split_terminator(',').map(str::parse).collect();
        let Ok(&[rows, cols @ (1..)]) = sizes.as_deref() else {
            return Err(refuse(&format!("the shape is ({shape}); a matrix with an embedding in each row is needed")));
        };
        let held = file.metadata()?.len().saturating_sub(file.stream_position()?);
        if rows.checked_mul(cols).and_then(|len| len.checked_mul(element_bytes)) != Some(held as usize) {
            return Err(refuse(&format!("the header promises {rows}x{cols} of {element}, but {held} bytes follow it")));
        }
        Ok(Self { path: path.into(), element, rows, cols, file })
    }

    pub fn read<T: Storable>(&mut self) -> Result<Vec<T>, String> {
        let (path, len) = (self.path.display(), self.rows * self.cols);
        if self.element != T::NAME {
            return Err(format!("{path}: the elements are {}, and {} is needed", self.element, T::NAME));
        }
        let mut elements = bytemuck::try_zeroed_vec(len).map_err(|()| format!("{path}: it does not fit in memory"))?;
        self.file.read_exact(bytemuck::cast_slice_mut(&mut elements)).map_err(|error| format!("{path}: {error}"))?;
        Ok(elements)
    }
}
