//! Copies of the 8-bit types.

use warpblas_core::{Formula, Map, Result};

use crate::batch::member;
use crate::line::address_of;
use crate::map::for_lines;
use crate::number::{load, store};
use crate::pool::Threads;

pub unsafe fn copy(map: &Map) -> Result<()> {
    let Formula::Copy { x } = map.formula else { unreachable!("bytes are only copied") };
    (0..map.count).try_for_each(|index| {
        // SAFETY: the caller's promise covers each matrix of the batch.
        let (out, x) = unsafe { (member(map.out, index), member(x, index)) };
        for_lines([&out, &x, &x], Threads::Pool, &|[out, x, _], rows, col| {
            let (to, from) = (address_of(out, rows.start, col), address_of(x, rows.start, col));
            let nth = |first: u64, stride: isize, index: usize| first.wrapping_add_signed(stride as i64 * index as i64);
            // SAFETY: these rows are stored in both, evenly spaced.
            unsafe {
                match (out.row_stride, x.row_stride) {
                    (1, 1) => std::ptr::copy(from as *const u8, to as *mut u8, rows.len()),
                    (1, 0) => std::ptr::write_bytes(to as *mut u8, load(from), rows.len()),
                    (down, step) => {
                        (0..rows.len()).for_each(|i| store::<u8>(nth(to, down, i), load(nth(from, step, i))))
                    }
                }
            }
        })
    })
}
