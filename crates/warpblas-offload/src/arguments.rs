//! A call's arguments, read in order from where the System V convention has put them.

use warpblas::{Field, Side, Triangle};
use warpblas_classic::{Diag, Diagonal, Int, Order, Sided, Trans, Transpose, Uplo};

use crate::symbols::Symbol;

/// What a symbol has saved of its registers, and what lies above that on the stack.
#[repr(C)]
pub struct Frame {
    integers: [u64; 6],
    floats: [u64; 2],
    padding: u64,
    /// Where the call returns to.
    pub caller: usize,
    others: [u64; 0],
}

#[derive(Clone, Copy)]
pub struct Arguments {
    pub symbol: &'static Symbol,
    frame: *const Frame,
    /// How many of each have been read.
    words: usize,
    floats: usize,
}

/// Integers that a routine reads or writes, of the symbol's width.
#[derive(Clone, Copy)]
pub struct Integers {
    start: *mut u8,
    are_wide: bool,
}

impl Integers {
    #[inline]
    pub unsafe fn get(self, index: usize) -> Int {
        // SAFETY: the caller's promise.
        unsafe {
            match self.are_wide {
                true => self.start.cast::<i64>().add(index).read_unaligned(),
                false => self.start.cast::<i32>().add(index).read_unaligned().into(),
            }
        }
    }

    pub unsafe fn set(self, index: usize, value: Int) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.are_wide {
                true => self.start.cast::<i64>().add(index).write_unaligned(value),
                false => self.start.cast::<i32>().add(index).write_unaligned(value as i32),
            }
        }
    }
}

impl Arguments {
    #[inline]
    pub fn new(symbol: &'static Symbol, frame: *const Frame) -> Self {
        Self { symbol, frame, words: 0, floats: 0 }
    }

    /// About how many multiply-adds the call has at most, from its sizes alone.
    #[inline]
    pub unsafe fn volume(mut self) -> u64 {
        let routine = self.symbol.routine;
        self.words = usize::from(self.symbol.is_cblas) + routine.flags.len();
        let (mut product, mut largest) = (1u64, 0);
        for index in 0..3 {
            // SAFETY: the caller's promise, and the sizes follow the flags.
            let size = if index < routine.sizes { unsafe { self.int() }.max(0) as u64 } else { largest };
            (product, largest) = (product.saturating_mul(size), largest.max(size));
        }
        product
    }

    #[inline]
    unsafe fn word(&mut self) -> u64 {
        let index = self.words;
        self.words += 1;
        // SAFETY: the caller promises that there is such an argument.
        unsafe {
            match index.checked_sub(6) {
                None => (*self.frame).integers[index],
                Some(index) => (&raw const (*self.frame).others).cast::<u64>().add(index).read(),
            }
        }
    }

    #[inline]
    pub unsafe fn pointer<T>(&mut self) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe { self.word() as *mut T }
    }

    #[inline]
    pub unsafe fn integers(&mut self) -> Integers {
        // SAFETY: the caller's promise.
        Integers { start: unsafe { self.pointer() }, are_wide: self.symbol.is_wide }
    }

    #[inline]
    pub unsafe fn int(&mut self) -> Int {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.symbol.is_cblas, self.symbol.is_wide) {
                (false, _) => self.integers().get(0),
                (true, true) => self.word() as Int,
                (true, false) => (self.word() as i32).into(),
            }
        }
    }

    /// CBLAS passes real numbers by value.
    pub unsafe fn scalar<T: Field>(&mut self) -> T {
        // SAFETY: the caller's promise. No routine has more than two, and an `f32` is the low half of its register.
        unsafe {
            if !self.symbol.is_cblas || T::DTYPE.is_complex() {
                return self.pointer::<T>().read_unaligned();
            }
            self.floats += 1;
            (&raw const (*self.frame).floats[self.floats - 1]).cast::<T>().read()
        }
    }

    /// One of `flags`, by Fortran's letters or by CBLAS's numbers, which count from `first`.
    unsafe fn flag<F: Copy>(&mut self, letters: &[u8], first: i32, flags: &[F]) -> Option<F> {
        // SAFETY: the caller's promise.
        let index = unsafe {
            if self.symbol.is_cblas {
                (self.word() as i32).wrapping_sub(first) as usize
            } else {
                let letter = self.pointer::<u8>().read().to_ascii_uppercase();
                letters.iter().position(|&known| known == letter)?
            }
        };
        flags.get(index).copied()
    }

    pub unsafe fn order(&mut self) -> Option<Order> {
        match self.symbol.is_cblas {
            // SAFETY: the caller's promise.
            true => unsafe { self.flag(b"", 101, &[Order::RowMajor, Order::ColumnMajor]) },
            false => Some(Order::ColumnMajor),
        }
    }

    pub unsafe fn trans(&mut self) -> Trans {
        // SAFETY: the caller's promise.
        unsafe { self.flag(b"NTC", 111, &[Transpose::No, Transpose::Yes, Transpose::Conjugate]) }
    }

    pub unsafe fn uplo(&mut self) -> Uplo {
        // SAFETY: the caller's promise.
        unsafe { self.flag(b"UL", 121, &[Triangle::Upper, Triangle::Lower]) }
    }

    pub unsafe fn diag(&mut self) -> Diag {
        // SAFETY: the caller's promise.
        unsafe { self.flag(b"NU", 131, &[Diagonal::Stored, Diagonal::Unit]) }
    }

    pub unsafe fn side(&mut self) -> Sided {
        // SAFETY: the caller's promise.
        unsafe { self.flag(b"LR", 141, &[Side::Left, Side::Right]) }
    }

    /// Writes LAPACK's `info`, if the routine has one.
    pub unsafe fn set_info(self, value: Int) {
        if let Some(position) = self.symbol.routine.info {
            // SAFETY: the caller's promise.
            unsafe { Self { words: position - 1, ..self }.integers().set(0, value) };
        }
    }
}
