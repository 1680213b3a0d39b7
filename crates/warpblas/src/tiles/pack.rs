//! The host's copies between a matrix and a pinned buffer. From ordinary memory, their rate is the runtime's.

use std::ops::Range;

use warpblas_core::Operand;

/// Copies the stored elements of some columns on this thread alone, as each staging thread has a part of its own.
///
/// # Safety
///
/// Those elements are valid host memory at both ends, which do not overlap, and are free of races.
pub(super) unsafe fn copy_columns(from: &Operand, to: &Operand, cols: Range<usize>) {
    let size = from.dtype.bytes();
    let next_column = from.col_stride.wrapping_mul(size as isize);
    for col in cols {
        let rows = from.structure.rows_of(col, from.rows);
        let run = if from.row_stride == 1 && to.row_stride == 1 { rows.len().max(1) } else { 1 };
        for row in rows.step_by(run) {
            let [source, destination] = [from, to].map(|end| end.address_at(end.offset(row, col)) as *mut u8);
            // SAFETY: the caller's promise.
            unsafe { copy_run(source, destination, run * size, next_column) };
        }
    }
    // SAFETY: every x86-64 has SSE. It orders the stores of `copy_run` before whatever follows.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}

/// A column of a tile is too short for `memcpy` to treat as a stream: it would read the destination into the
/// cache first, and wait at the start of each page. This bypasses the cache, and fetches what lies `ahead`.
///
/// # Safety
///
/// That of `copy_nonoverlapping`, and a store fence follows before the destination is used.
#[cfg(target_arch = "x86_64")]
unsafe fn copy_run(source: *const u8, destination: *mut u8, bytes: usize, ahead: isize) {
    const LINE: usize = 64;
    let head = if bytes < 16 * LINE { bytes } else { destination.addr().wrapping_neg() % LINE };
    let end = bytes - (bytes - head) % LINE;
    // SAFETY: the three parts make up the run, the stores are aligned, and a prefetch cannot fault.
    unsafe {
        destination.copy_from_nonoverlapping(source, head);
        for at in (head..end).step_by(LINE) {
            std::arch::asm!(
                "prefetcht1 [{from} + {ahead}]",
                "movups {a}, [{from}]", "movups {b}, [{from} + 16]", "movups {c}, [{from} + 32]", "movups {d}, [{from} + 48]",
                "movntps [{to}], {a}", "movntps [{to} + 16], {b}", "movntps [{to} + 32], {c}", "movntps [{to} + 48], {d}",
                from = in(reg) source.wrapping_add(at), to = in(reg) destination.wrapping_add(at), ahead = in(reg) ahead,
                a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
                options(nostack, preserves_flags),
            );
        }
        destination.add(end).copy_from_nonoverlapping(source.add(end), bytes - end);
    }
}

/// # Safety
///
/// That of `copy_nonoverlapping`.
#[cfg(not(target_arch = "x86_64"))]
unsafe fn copy_run(source: *const u8, destination: *mut u8, bytes: usize, _ahead: isize) {
    // SAFETY: the caller's promise.
    unsafe { destination.copy_from_nonoverlapping(source, bytes) }
}
