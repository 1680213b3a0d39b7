//! Writing to the terminal and to files, without panics and without leaving half a file.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
pub use warpblas_bench::units::{duration, rate};

use crate::Result;

/// Prints a line. Unlike `println!`, it makes a closed pipe an error.
pub fn say(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}").map_err(|error| format!("cannot write to standard output: {error}").into())
}

/// Prints a message to standard error. Text from a file can neither break the line nor steer the terminal.
pub fn tell(label: &str, message: impl Display) {
    let mut line = format!("{label}: ");
    for letter in message.to_string().chars() {
        if letter.is_control() { line.extend(letter.escape_default()) } else { line.push(letter) }
    }
    writeln!(io::stderr(), "{line}").ok();
}

/// A file that will be replaced by a whole new one, or not at all.
pub struct Destination {
    name: PathBuf,
    place: Place,
}

enum Place {
    /// A regular file, or where one will be, with symbolic links followed.
    Path(PathBuf),
    /// A pipe or a device, which must be written to and not replaced.
    Stream(File),
}

impl Destination {
    /// Finds out now, before any work, whether `path` can be written.
    pub fn new(path: &Path) -> Result<Self> {
        let place = Place::find(path).map_err(|error| cannot_write(path, &error))?;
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

    /// Writes the pieces one after another.
    pub fn write(self, pieces: &[&[u8]]) -> Result<()> {
        let write_to = |mut file: &File| pieces.iter().try_for_each(|piece| file.write_all(piece));
        let outcome = match &self.place {
            Place::Stream(file) => write_to(file),
            Place::Path(path) => draft_of(path).and_then(|draft| {
                write_to(draft.as_file())?;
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
        // The trial draft goes at once, so that an interrupted run leaves nothing behind.
        draft_of(&path)?;
        Ok(Self::Path(path))
    }
}

/// `Path` reads `results/` as a file named `results`, but the system does not.
fn names_a_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| path.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes()))
}

/// A temporary file beside `path`, with the permissions that any new file gets.
fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    tempfile::Builder::new().prefix(".warpblas-").make_in(folder, |path| File::create_new(path))
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}
