//! The host's direct access to a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::{Buffer, Claim, Claimant};
use crate::{Error, ErrorKind, MemoryKind, Result};

/// The elements of a pinned, unified or CPU buffer as a slice. No queued work writes them while it exists.
pub struct HostRef<'a, T> {
    lent: Lent<'a>,
    marker: PhantomData<&'a [T]>,
}

/// The elements of a pinned, unified or CPU buffer as a mutable slice. No queued work uses them while it exists.
pub struct HostMut<'a, T> {
    lent: Lent<'a>,
    marker: PhantomData<&'a mut [T]>,
}

/// It holds no slice. A reference in a function's argument must stay valid until the function returns, but a guard
/// may be dropped before that, and a graph may then write the elements.
struct Lent<'a> {
    address: u64,
    len: usize,
    _claim: Claim<'a>,
}

impl Buffer {
    /// # Safety
    ///
    /// The buffer holds `len` elements, and its owner is borrowed for as long as the result.
    pub(crate) unsafe fn read_on_host<T: Pod>(&self, len: usize) -> Result<HostRef<'_, T>> {
        Ok(HostRef { lent: self.lend(len, false)?, marker: PhantomData })
    }

    /// # Safety
    ///
    /// The buffer holds `len` elements, and its owner is borrowed mutably for as long as the result.
    pub(crate) unsafe fn write_on_host<T: Pod>(&self, len: usize) -> Result<HostMut<'_, T>> {
        Ok(HostMut { lent: self.lend(len, true)?, marker: PhantomData })
    }

    fn lend(&self, len: usize, writes: bool) -> Result<Lent<'_>> {
        if self.kind() == MemoryKind::Device && !self.device().is_cpu() {
            let text = format!(
                "the host cannot reach {}'s own memory; download it, or use pinned or unified memory",
                self.device()
            );
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        Ok(Lent { address: self.address(), len, _claim: self.claim(Claimant::Borrower, writes)? })
    }
}

impl<T> Deref for HostRef<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is the host's to read, and the borrow and the claim keep writers away.
        unsafe { std::slice::from_raw_parts(self.lent.address as *const T, self.lent.len) }
    }
}

impl<T> Deref for HostMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is the host's to read, and the borrow and the claim keep writers away.
        unsafe { std::slice::from_raw_parts(self.lent.address as *const T, self.lent.len) }
    }
}

impl<T> DerefMut for HostMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the memory is the host's to write, and the borrow and the claim keep all others away.
        unsafe { std::slice::from_raw_parts_mut(self.lent.address as *mut T, self.lent.len) }
    }
}

impl<T: fmt::Debug> fmt::Debug for HostRef<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: fmt::Debug> fmt::Debug for HostMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
