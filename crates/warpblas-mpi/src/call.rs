//! One collective call, and how its ranks come to the same outcome.
//!
//! No rank may leave while another could still wait for it. So buffers for messages are allocated first, and the
//! ranks agree that all have them. After that, a rank that fails stops computing but goes on passing messages, whatever
//! they hold, until the next agreement. Only an agreement's error may be returned.

use std::cell::RefCell;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use mpi::traits::Communicator;
use warpblas::{Error, ErrorKind, Result};

use crate::team::Team;
use crate::{Grid, Progress};

pub struct Call<'g> {
    pub grid: &'g Grid,
    routine: &'static str,
    failure: RefCell<Option<Error>>,
}

impl<'g> Call<'g> {
    /// Starts a call, if every rank has described the same one and passed its `checks`.
    pub fn begin(grid: &'g Grid, routine: &'static str, arguments: impl Display, checks: Result<()>) -> Result<Self> {
        let call = Self { grid, routine, failure: RefCell::default() };
        agree(&grid.all, Some(routine), &format!("{routine}({arguments})"), checks).map(|()| call)
    }

    /// Work of this rank alone, which is left out once any has failed.
    pub fn local<R>(&self, work: impl FnOnce() -> Result<R>) -> Option<R> {
        if self.failure.borrow().is_some() {
            return None;
        }
        work().map_err(|error| *self.failure.borrow_mut() = Some(error)).ok()
    }

    /// Fails on every rank if any has failed.
    pub fn agree(&self) -> Result<()> {
        self.agreed(|| Ok(()))
    }

    /// The result of `work`, if it and all before it have succeeded on every rank.
    pub fn agreed<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let result = self.local(work).ok_or_else(|| self.failure.take().expect("only a failure gives no result"));
        agree(&self.grid.all, Some(self.routine), self.routine, result)
    }

    /// Runs `update` on the grid's second thread while this one passes messages, after which the ranks agree. A failure of
    /// the update shows in the agreement after that one.
    pub fn overlap(&self, update: impl FnOnce() -> Result<()> + Send, messages: impl FnOnce()) -> Result<()> {
        let (mut outcome, is_sound) = (Ok(()), self.failure.borrow().is_none());
        self.grid.updater.in_place_scope(|scope| {
            if is_sound {
                scope.spawn(|_| outcome = without_panic(ErrorKind::Device, "an update", update));
            }
            messages();
            self.agree()
        })?;
        self.local(|| outcome);
        Ok(())
    }

    /// Says that this share of the arithmetic is done.
    pub fn report(&self, fraction: f64) {
        if let Some(progress) = &self.grid.progress {
            self.local(|| {
                without_panic(ErrorKind::InvalidArgument, "the progress function", || {
                    progress(Progress { routine: self.routine, fraction });
                    Ok(())
                })
            });
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        // A fault of ours has taken this rank out of step, and the others would wait for it for ever.
        if std::thread::panicking() {
            self.grid.all.communicator.abort(101);
        }
    }
}

pub fn without_panic(kind: ErrorKind, what: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::new(kind, format_args!("{what} panicked"))))
}

pub fn require(holds: bool, kind: ErrorKind, otherwise: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(kind, otherwise)) }
}

/// Gives every rank the same error if their descriptions differ, or else the error of the first rank that has one,
/// under the name of the `routine`.
pub fn agree<R>(team: &Team, routine: Option<&str>, description: &str, outcome: Result<R>) -> Result<R> {
    const NOBODY: i64 = i64::MAX;
    let rank_if = |holds: bool| if holds { team.rank() as i64 } else { NOBODY };
    let text_of =
        |rank: i64, text: &str| String::from_utf8_lossy(&team.bytes_of(rank as usize, text.as_bytes())).into();
    let hash = i64::from(crc32fast::hash(description.as_bytes()));
    let [least_hash, negated_greatest, failed] = team.least([hash, -hash, rank_if(outcome.is_err())]);
    if least_hash != -negated_greatest {
        let first: String = text_of(0, description);
        let [rank] = team.least([rank_if(description != first)]);
        let text =
            format!("the ranks disagree: rank 0 called {first}, and rank {rank} called {}", text_of(rank, description));
        return Err(Error::new(ErrorKind::InvalidArgument, text));
    } else if failed == NOBODY {
        return outcome;
    }

    let own = outcome.err();
    let mut code = own.as_ref().map_or([0; 2], |error| encode(error.kind()));
    team.broadcast(failed as usize, &mut code).run();
    let error = Error::new(decode(code), text_of(failed, &own.as_ref().map(Error::to_string).unwrap_or_default()));
    let is_of_the_matrix = matches!(error.kind(), ErrorKind::NotPositiveDefinite { .. } | ErrorKind::Singular { .. });
    let is_everyones = team.least([i64::from(own.as_ref() == Some(&error))]) == [1];
    let error = if is_of_the_matrix || is_everyones { error } else { error.during(format_args!("on rank {failed}")) };
    Err(routine.into_iter().fold(error, Error::during))
}

/// The first stands in for any that is not listed.
fn kinds(column: usize) -> [ErrorKind; 14] {
    use ErrorKind::*;
    [
        Device,
        ShapeMismatch,
        OutOfBounds,
        Overlap,
        TooLarge,
        InvalidArgument,
        DeviceMismatch,
        Unavailable,
        Unsupported,
        OutOfMemory,
        Capture,
        Busy,
        NotPositiveDefinite { column },
        Singular { column },
    ]
}

fn encode(kind: ErrorKind) -> [usize; 2] {
    let column = match kind {
        ErrorKind::NotPositiveDefinite { column } | ErrorKind::Singular { column } => column,
        _ => 0,
    };
    [kinds(column).iter().position(|&listed| listed == kind).unwrap_or(0), column]
}

fn decode([index, column]: [usize; 2]) -> ErrorKind {
    kinds(column)[index]
}
