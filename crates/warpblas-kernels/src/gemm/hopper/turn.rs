//! Fills [`Planes`] that run along k from a general input that may run either way. Only 16-bit inputs can be
//! turned by wgmma itself.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Coefficient, DType};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::planes::{Planes, PlanesArg};
use crate::parts::Matrix;
use crate::variant::Family;

/// A block's rows, and the sectors of each. A thread gathers one sector.
const ROWS: u32 = 32;
const SECTORS: u32 = 8;
const SECTOR_BYTES: u32 = 32;
/// From one row to the next in shared memory. The padding spreads them over the banks.
const PITCH: u32 = SECTORS * SECTOR_BYTES + 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Turn {
    /// The size of an element, whose bits are copied.
    pub bytes: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    set: PlanesArg,
    /// Zero, or the address of an alpha of 32 bits.
    alpha: u64,
    /// The bits of which one is set in an alpha that is not zero.
    alpha_mask: u32,
    padding: u32,
}

impl Family for Turn {
    fn all() -> Vec<Self> {
        [1, 2, 4].map(|bytes| Self { bytes }).into()
    }

    fn name(self) -> String {
        format!("turn_{}_bits", 8 * self.bytes)
    }

    fn build(self) -> Kernel {
        let header = Header { resident_blocks: 4, ..Header::new(self.name(), Target::Sm90a, ROWS * SECTORS) };
        kernel(header, |args: Param<Args>| {
            await_previous_grid();
            release_next_grid();
            let (address, alpha) = (args.get(|args| &args.alpha), Var::<u32>::new(1));
            when(address.ne(0), || alpha.set(Global::at(address).load::<u32>() & args.get(|args| &args.alpha_mask)));
            when(alpha.get().ne(0), || self.fill(args.part(|args| &args.set)));
        })
    }
}

impl Turn {
    pub fn launch(self, planes: &Planes, alpha: Coefficient) -> Launch {
        let set = planes.arg();
        let alpha = if let Coefficient::Device { address, .. } = alpha { address } else { 0 };
        let alpha_mask = if planes.input.dtype.is_integer() { !0 } else { !0 >> 1 };
        let blocks = set.lines.div_ceil(ROWS) * set.length.div_ceil(self.block_depth()) * planes.matrices() as u32;
        Launch::new(blocks, &Args { set, alpha, alpha_mask, padding: 0 })
    }

    fn block_depth(self) -> u32 {
        SECTORS * SECTOR_BYTES / self.bytes
    }

    fn fill(self, set: Param<PlanesArg>) {
        let (lines, length) = (set.get(|set| &set.lines), set.get(|set| &set.length));
        let (down, across) = (lines.div_ceil(ROWS), length.div_ceil(self.block_depth()));
        let (strip, thread, runs_down) = (block_index() / down, thread_index(), set.get(|set| &set.runs_down).ne(0));
        let (top, left) = ((block_index() - strip * down) * ROWS, strip % across * self.block_depth());
        let (matrix, per_sector) = ((strip / across).cast::<i64>(), SECTOR_BYTES / self.bytes);
        let shared = Shared::allocate(ROWS * PITCH, 16);

        // Neighbouring lanes read neighbours in the input.
        let (row, sector) =
            (runs_down.select(thread % ROWS, thread / SECTORS), runs_down.select(thread / ROWS, thread % SECTORS));
        let (line, k) = (top + row, left + sector * per_sector);
        when(line.lt(lines) & k.lt(length), || {
            let input = Matrix::in_batch(set.part(|set| &set.input), DType::F32, matrix);
            let corner = [(0, line), (1, k)].map(|(axis, own)| set.get(|set| &set.corner[axis]) + own.cast::<i64>());
            let (first, last) = (input.at(corner[0], corner[1]), length - k - 1);
            // What stands beyond a line's end is never used, so it may be the last element again.
            let load = |index: u32| {
                let at = first.offset(last.min(index).cast::<i64>() * input.col_stride);
                match self.bytes {
                    1 => at.load_byte(),
                    2 => at.load::<u16>().cast(),
                    _ => at.load(),
                }
            };
            let elements: Vec<Val<u32>> = (0..per_sector).map(load).collect();
            let join = |word: &[Val<u32>]| {
                (1..).zip(&word[1..]).fold(word[0], |all, (i, &one)| all | (one << (8 * self.bytes * i)))
            };
            let words: Vec<_> = elements.chunks(4 / self.bytes as usize).map(join).collect();
            let to = shared.offset(row * PITCH + sector * SECTOR_BYTES);
            (0..).zip(words.chunks(4)).for_each(|(half, words)| to.offset(16 * half).store_vector(words));
        });
        sync_block();

        // And they write neighbours in the plane, 16 bytes each.
        let plane = Global::at(set.get(|set| &set.address)).offset(matrix * set.get(|set| &set.plane_bytes));
        let byte = thread % (2 * SECTORS) * 16;
        for row in [0, ROWS / 2].map(|half| thread / (2 * SECTORS) + half) {
            when((top + row).lt(lines) & (left + byte / self.bytes).lt(length), || {
                let to = plane.offset((top + row).cast::<i64>() * set.get(|set| &set.line_bytes));
                let words = shared.offset(row * PITCH + byte).load_vector::<u32>(4);
                to.offset((left * self.bytes + byte).cast::<i64>()).store_vector(&words);
            });
        }
    }
}
