//! Writing to the terminal and to files, without panics and without leaving half a file.

mod destination;
#[cfg(unix)]
pub mod signals;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

pub use warpblas_bench::units::{duration, rate};

pub use self::destination::Destination;
use crate::Result;

/// Whether a file's bytes go to standard output, which must then hold nothing else.
static STDOUT_IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Prints a line to standard output, or to standard error if a file goes there. Unlike `println!`, it makes a closed
/// pipe an error.
pub fn say(line: impl Display) -> Result<()> {
    let (outcome, stream) = match STDOUT_IS_TAKEN.load(Ordering::Relaxed) {
        true => (writeln!(io::stderr(), "{line}"), "error"),
        false => (writeln!(io::stdout(), "{line}"), "output"),
    };
    outcome.map_err(|error| format!("cannot write to standard {stream}: {error}").into())
}

/// Prints lines that are a command's whole work, so a reader such as `head` may stop when it has enough.
pub fn list(lines: impl IntoIterator<Item: Display>) -> Result<()> {
    match lines.into_iter().try_for_each(|line| writeln!(io::stdout(), "{line}")) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Prints a message to standard error.
pub fn tell(label: &str, message: impl Display) {
    writeln!(io::stderr(), "{label}: {}", printable(message)).ok();
}

/// The text on one line of bounded length. What comes from a file can neither break the line nor steer the terminal.
pub fn printable(text: impl Display) -> String {
    const ENDS: usize = 1000;
    let (text, mut line) = (text.to_string(), String::new());
    let left_out = ENDS..text.chars().count().saturating_sub(ENDS);
    for (index, letter) in text.chars().enumerate() {
        match left_out.contains(&index) {
            true => line.extend((index == ENDS).then_some('…')),
            false if letter.is_control() => line.extend(letter.escape_default()),
            false => line.push(letter),
        }
    }
    line
}
