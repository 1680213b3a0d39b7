//! The host's direct access to a buffer.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::{Buffer, Claim, Claimant};
use crate::{Error, ErrorKind, MemoryKind, Result};

/// The elements of a pinned, unified or CPU buffer as a slice. No queued work writes them while it exists.
pub struct HostRef<'a, T> {
    elements: &'a [T],
    _claim: Claim<'a>,
}

/// The elements of a pinned, unified or CPU buffer as a mutable slice. No queued work uses them while it exists.
pub struct HostMut<'a, T> {
    elements: &'a mut [T],
    _claim: Claim<'a>,
}

impl Buffer {
    /// # Safety
    ///
    /// The buffer holds `len` elements, and its owner is borrowed for as long as the result.
    pub(crate) unsafe fn read_on_host<T: Pod>(&self, len: usize) -> Result<HostRef<'_, T>> {
        let _claim = self.claim_for_host(false)?;
        // SAFETY: the memory is the host's to read, and the borrow and the claim keep writers away.
        Ok(HostRef { elements: unsafe { std::slice::from_raw_parts(self.address() as *const T, len) }, _claim })
    }

    /// # Safety
    ///
    /// The buffer holds `len` elements, and its owner is borrowed mutably for as long as the result.
    pub(crate) unsafe fn write_on_host<T: Pod>(&self, len: usize) -> Result<HostMut<'_, T>> {
        let _claim = self.claim_for_host(true)?;
        // SAFETY: the memory is the host's to write, and the borrow and the claim keep all others away.
        Ok(HostMut { elements: unsafe { std::slice::from_raw_parts_mut(self.address() as *mut T, len) }, _claim })
    }

    fn claim_for_host(&self, writes: bool) -> Result<Claim<'_>> {
        if self.kind() == MemoryKind::Device && !self.device().is_cpu() {
            let text = format!(
                "the host cannot reach {}'s own memory; download it, or use pinned or unified memory",
                self.device()
            );
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        self.claim(Claimant::Borrower, writes)
    }
}

impl<T> Deref for HostRef<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements
    }
}

impl<T> Deref for HostMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.elements
    }
}

impl<T> DerefMut for HostMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        self.elements
    }
}

impl<T: fmt::Debug> fmt::Debug for HostRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elements.fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for HostMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.elements.fmt(f)
    }
}
