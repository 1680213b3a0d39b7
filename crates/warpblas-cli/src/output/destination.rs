//! Files that are replaced by a whole new one, or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use tempfile::NamedTempFile;

use crate::Result;

/// Where a file will be written. `-` is standard output.
pub struct Destination {
    name: PathBuf,
    place: Place,
}

enum Place {
    /// A regular file, or where one will be, with symbolic links followed.
    Path(PathBuf),
    /// A pipe, a device or a descriptor that we were started with, which must be written to and not replaced.
    Stream(File),
    Stdout,
}

impl Destination {
    /// Finds out now, before any work, whether `path` can be written.
    pub fn new(path: &Path) -> Result<Self> {
        let place = if path.as_os_str() == "-" { Ok(Place::Stdout) } else { Place::find(path) };
        let place = place.map_err(|error| cannot_write(path, &error))?;
        if matches!(place, Place::Stdout) && super::STDOUT_IS_TAKEN.swap(true, Ordering::Relaxed) {
            return Err("two outputs would be written to standard output".into());
        }
        Ok(Self { name: path.into(), place })
    }

    /// Refuses two outputs of which one would replace the other.
    pub fn require_apart_from(&self, other: &Self) -> Result<()> {
        match (&self.place, &other.place) {
            (Place::Path(own), Place::Path(others)) if own == others => {
                Err(format!("two outputs would be written to {}", self.name.display()).into())
            }
            _ => Ok(()),
        }
    }

    #[cfg(feature = "mpi")]
    pub fn is_regular_file(&self) -> bool {
        matches!(self.place, Place::Path(_))
    }

    /// Writes the pieces one after another.
    pub fn write(&self, pieces: &[&[u8]]) -> Result<()> {
        self.write_with(&|file| pieces.iter().try_for_each(|piece| file.write_all(piece)))
    }

    pub fn write_with(&self, contents: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let write_to = |file: &mut dyn Write| {
            let mut file = BufWriter::with_capacity(1 << 16, file);
            contents(&mut file).and_then(|()| file.flush())
        };
        let outcome = match &self.place {
            Place::Stdout => write_to(&mut io::stdout().lock()),
            Place::Stream(file) => write_to(&mut &*file),
            Place::Path(path) => draft_of(path).and_then(|mut draft| {
                write_to(draft.as_file_mut())?;
                if let Ok(old) = fs::metadata(path) {
                    draft.as_file().set_permissions(old.permissions())?;
                }
                draft.as_file().sync_all()?;
                draft.persist(path).map(drop).map_err(|error| error.error)
            }),
        };
        outcome.map_err(|error| cannot_write(&self.name, &error).into())
    }
}

impl Place {
    fn find(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        if let Some(descriptor) = descriptor_named_by(path) {
            return Self::inherited(descriptor);
        }
        let path = match File::options().write(true).open(path) {
            Ok(file) if file.metadata()?.is_file() => fs::canonicalize(path)?,
            Ok(file) => return Ok(Self::Stream(file)),
            Err(error) if error.kind() == ErrorKind::NotFound && names_a_file(path) => match fs::read_link(path) {
                Ok(target) => return Self::find(&path.with_file_name(target)),
                Err(_) => {
                    let path = std::path::absolute(path)?;
                    fs::canonicalize(path.parent().unwrap_or(&path))?.join(path.file_name().unwrap_or_default())
                }
            },
            Err(error) => return Err(error),
        };
        // The trial draft goes at once, so that a run that is killed leaves nothing behind.
        draft_of(&path)?;
        Ok(Self::Path(path))
    }

    /// Opening the descriptor's file again would lose its position, and that it appends.
    #[cfg(unix)]
    fn inherited(descriptor: std::os::fd::RawFd) -> io::Result<Self> {
        if descriptor == libc::STDOUT_FILENO {
            return Ok(Self::Stdout);
        }
        // SAFETY: the system has just listed it as open, and we close none that we were started with.
        let mut file = File::from(unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?);
        // This fails if it is open only for reading.
        file.write(&[]).map(|_| Self::Stream(file))
    }
}

/// The open descriptor that a path such as `/dev/stdout` or `/dev/fd/3` leads to.
#[cfg(unix)]
fn descriptor_named_by(path: &Path) -> Option<std::os::fd::RawFd> {
    const MOST_LINKS: usize = 40;
    let descriptors = fs::canonicalize("/dev/fd").ok()?;
    let follow = |path: &PathBuf| Some(path.with_file_name(fs::read_link(path).ok()?));
    let mut chain = std::iter::successors(std::path::absolute(path).ok(), follow).take(MOST_LINKS);
    let is_among_them =
        |path: &PathBuf| path.parent().and_then(|folder| folder.canonicalize().ok()).as_ref() == Some(&descriptors);
    chain.find(is_among_them).filter(|path| path.exists())?.file_name()?.to_str()?.parse().ok()
}

/// `Path` reads `results/` as a file named `results`, but the system does not.
fn names_a_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()))
}

/// A temporary file beside `path`, with the permissions that any new file gets.
fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".warpblas-").make_in(path.parent().unwrap_or(path), |path| {
        #[cfg(unix)]
        super::signals::remove_if_stopped(path);
        File::create_new(path)
    })
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    let name = if path.as_os_str() == "-" { Path::new("to standard output") } else { path };
    format!("cannot write {}: {error}", name.display())
}
