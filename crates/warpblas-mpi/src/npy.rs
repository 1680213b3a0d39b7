//! NumPy's .npy files, on a file system that all ranks share. Each rank reads or writes only its own elements.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use warpblas::{Error, ErrorKind, Field, Layout, MatrixMut, Result};

use crate::call::{Call, require};
use crate::exchange::zeros;
use crate::team::take;
use crate::{DistMatrix, DistRef, Distribution, Grid};

/// About how many elements come off a GPU at a time.
const SLAB: usize = 1 << 20;

#[derive(Debug, PartialEq)]
struct Header {
    size: [usize; 2],
    is_column_major: bool,
    /// Where the elements start.
    offset: u64,
}

/// # Files
impl Grid {
    /// Reads a matrix into host memory, in square blocks with `block` rows and columns. A vector becomes one column.
    ///
    /// # Errors
    ///
    /// `Unavailable` if any rank cannot read the file. `InvalidArgument` unless it is a whole .npy file of one or two dimensions,
    /// with `T`s in this machine's byte order. Also [those of every call](Self#errors).
    pub fn read_npy<T: Field>(&self, path: impl AsRef<Path>, block: usize) -> Result<DistMatrix<'_, T>> {
        let path = path.as_ref();
        let call = Call::begin(self, "read_npy", format_args!("{}, {}, {block}", T::NAME, path.display()), Ok(()))?;
        let about = |error: Error| error.during(path.display());
        let (mut file, Header { size: [rows, cols], is_column_major, offset }) =
            call.agreed(|| open::<T>(path).map_err(about))?;
        let mut a = DistMatrix::zeros(self, Distribution::new(rows, cols, block))?;
        let stored = if is_column_major { a.view_mut() } else { a.view_mut().t() };
        let along = stored.place.axes[0];
        let mut read = |line: usize, mut elements: &mut [T]| {
            along.held().try_for_each(|run| {
                file.seek(position::<T>(offset, line * along.len + run.start))?;
                file.read_exact(bytemuck::cast_slice_mut(take(&mut elements, run.len())))
            })
        };
        call.agreed(|| {
            self.fill_columns(stored, |line, elements| read(line, elements).map_err(unavailable)).map_err(about)
        })?;
        Ok(a)
    }

    /// Writes a matrix, row after row. The file is replaced by a whole new one, or not at all.
    ///
    /// # Errors
    ///
    /// `Unavailable` if any rank cannot write there, or if the path names something other than a regular file. Also
    /// [those of every call](Self#errors).
    pub fn write_npy<'a, T: Field>(&self, path: impl AsRef<Path>, a: impl Into<DistRef<'a, T>>) -> Result<()> {
        let a = a.into();
        self.write_npy_as(path.as_ref(), a, &[a.rows(), a.cols()], &|_| ())
    }

    /// For the command, whose results may be vectors: `shape` has as many elements as `a`. On rank 0, `announce` is
    /// told the temporary file's path just before that is made. It promises nothing.
    #[doc(hidden)]
    pub fn write_npy_as<T: Field>(
        &self,
        path: &Path,
        a: DistRef<'_, T>,
        shape: &[usize],
        announce: &dyn Fn(&Path),
    ) -> Result<()> {
        let call =
            Call::begin(self, "write_npy", format_args!("{}, {a}", path.display()), a.place.require_on(self, "a"))?;
        let about = |error: io::Error| unavailable(error).during(format_args!("cannot write {}", path.display()));
        let header = warpblas_npy::header(element::<T>(), shape);
        let draft =
            call.agreed(|| (self.rank() == 0).then(|| Draft::new(path, &header, announce)).transpose().map_err(about))?;
        let name = draft.as_ref().and_then(|draft| draft.file.path().file_name()).unwrap_or_default();
        let name = String::from_utf8_lossy(&self.all.bytes_of(0, name.as_encoded_bytes())).into_owned();

        call.agreed(|| {
            let (stored, [along, lines]) = (a.local.t(), [a.place.axes[1], a.place.axes[0]]);
            if stored.rows() == 0 || stored.cols() == 0 {
                return Ok(());
            }
            let open = |path: PathBuf| File::options().write(true).open(path.with_file_name(name));
            let mut file = resolved(path).and_then(open).map_err(about)?;
            let width = (SLAB / stored.rows()).clamp(1, stored.cols());
            let mut slab = zeros::<T>(stored.rows() * width)?;
            for first in (0..stored.cols()).step_by(width) {
                let end = stored.cols().min(first + width);
                let layout = Layout::col_major(stored.rows(), end - first);
                self.worker.copy(stored.block(.., first..end)?, MatrixMut::from_slice(&mut slab, layout)?)?;
                let mut elements = &mut slab[..];
                for (line, run) in (first..end).flat_map(|line| along.held().map(move |run| (lines.global(line), run)))
                {
                    file.seek(position::<T>(header.len() as u64, line * along.len + run.start)).map_err(about)?;
                    file.write_all(bytemuck::cast_slice(take(&mut elements, run.len()))).map_err(about)?;
                }
            }
            file.sync_all().map_err(about)
        })?;
        call.agreed(|| draft.map_or(Ok(()), Draft::publish).map_err(about))
    }
}

/// A temporary file that takes the place of `target` once it is whole.
struct Draft {
    file: NamedTempFile,
    target: PathBuf,
}

impl Draft {
    fn new(path: &Path, header: &[u8], announce: &dyn Fn(&Path)) -> io::Result<Self> {
        let target = resolved(path)?;
        let folder = target.parent().unwrap_or(&target);
        let mut file = tempfile::Builder::new().prefix(".warpblas-").make_in(folder, |path| {
            announce(path);
            File::create_new(path)
        })?;
        file.write_all(header)?;
        file.as_file().sync_all()?;
        Ok(Self { file, target })
    }

    fn publish(self) -> io::Result<()> {
        if let Ok(old) = fs::metadata(&self.target) {
            self.file.as_file().set_permissions(old.permissions())?;
        }
        self.file.persist(self.target).map(drop).map_err(|error| error.error)
    }
}

/// The regular file that `path` leads to, or where one will be.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    match fs::metadata(path) {
        Ok(about) if about.is_file() => fs::canonicalize(path),
        Ok(_) => Err(io::Error::other("this is not a regular file")),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        // A link may lead to a file that is yet to be made.
        Err(_) => {
            fs::read_link(path).map_or_else(|_| std::path::absolute(path), |to| resolved(&path.with_file_name(to)))
        }
    }
}

fn position<T>(offset: u64, index: usize) -> SeekFrom {
    SeekFrom::Start(offset + (index * size_of::<T>()) as u64)
}

fn unavailable(error: io::Error) -> Error {
    Error::new(ErrorKind::Unavailable, error)
}

/// NumPy's letter for the type's kind, and its bytes.
fn element<T: Field>() -> (char, usize) {
    (if size_of::<T>() > size_of::<T::Real>() { 'c' } else { 'f' }, size_of::<T>())
}

fn open<T: Field>(path: &Path) -> Result<(File, Header)> {
    // Opening a pipe could wait for ever, so the kind of file is looked up first.
    let mut file = resolved(path).and_then(File::open).map_err(unavailable)?;
    let (len, header) = (file.metadata().map_err(unavailable)?.len(), read_header::<T>(&mut file)?);
    let [rows, cols] = header.size;
    let bytes = (rows as u128 * cols as u128).saturating_mul(size_of::<T>() as u128);
    let text = format_args!("the file is cut short: {rows}x{cols} {} needs {bytes} bytes", T::NAME);
    require(bytes <= (len - header.offset).into(), ErrorKind::InvalidArgument, text)?;
    Ok((file, header))
}

fn read_header<T: Field>(file: &mut File) -> Result<Header> {
    let header = warpblas_npy::Header::read(file).map_err(|error| Error::new(ErrorKind::InvalidArgument, error))?;
    let is_native = header.element() == Some(element::<T>()) && header.is_big_endian() == cfg!(target_endian = "big");
    let warpblas_npy::Header { descr, column_major, shape, offset } = header;
    let text = format_args!("the file holds {descr}, and {} is {}", T::NAME, warpblas_npy::descr(element::<T>()));
    require(is_native, ErrorKind::InvalidArgument, text)?;
    let size = match shape[..] {
        [len] => [len, 1],
        [rows, cols] => [rows, cols],
        _ => {
            let text = format_args!("the array is {}-D; a matrix or a vector is needed", shape.len());
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
    };
    Ok(Header { size, is_column_major: column_major || size[1] == 1, offset: offset as u64 })
}
