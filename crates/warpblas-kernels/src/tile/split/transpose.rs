//! Fills [`Planes`] that run along k from a general input that may run either way. Only 16-bit inputs can be
//! transposed by wgmma itself.

use warpblas_core::{Coefficient, DType};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use super::Encoding;
use super::planes::{Args, Planes, PlanesArg};
use crate::parts::{CoefficientArg, Matrix};
use crate::variant::Family;

/// A block's rows, and the sectors of each. A thread gathers one sector.
const ROWS: u32 = 32;
const SECTORS: u32 = 8;
const SECTOR_BYTES: u32 = 32;
/// From one row to the next in shared memory. The padding spreads them over the banks.
const PITCH: u32 = SECTORS * SECTOR_BYTES + 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Transpose {
    /// The size of an element of a plane, whose bits are copied.
    bytes: u32,
    is_complex: bool,
}

impl Family for Transpose {
    fn all() -> Vec<Self> {
        [(1, false), (2, false), (4, false), (4, true)].map(|(bytes, is_complex)| Self { bytes, is_complex }).into()
    }

    fn name(self) -> String {
        format!("transpose_{}_bits{}", 8 * self.bytes, if self.is_complex { "_complex" } else { "" })
    }

    fn build(self) -> Kernel {
        let header = Header { resident_blocks: 4, ..Header::new(self.name(), Target::Sm90a, ROWS * SECTORS) };
        kernel(header, |args: Param<Args>| {
            await_previous_grid();
            release_next_grid();
            let shared = Shared::allocate(ROWS * PITCH, 16);
            when(self.is_wanted(args), || {
                Args::with_set(args, block_index(), |set, block| self.fill(set, block, shared));
            });
        })
    }
}

impl Transpose {
    pub fn new(encoding: Encoding) -> Self {
        Self { bytes: encoding.element_bytes(), is_complex: encoding.parts() == 2 }
    }

    /// One launch for one or two sets of planes.
    pub fn launch(self, sets: &[Planes], alpha: Coefficient) -> Launch {
        let args = Args::new(sets, [ROWS, self.block_depth()], alpha, 0);
        Launch::new(args.blocks, &args)
    }

    /// The type of alpha, unless the inputs are integers.
    fn scalar(self) -> DType {
        if self.is_complex { DType::C32 } else { DType::F32 }
    }

    /// Whether alpha is not zero.
    fn is_wanted(self, args: Param<Args>) -> Val<bool> {
        let alpha = args.part(|args| &args.alpha);
        let is_zero = CoefficientArg::is_zero(alpha, self.scalar());
        match self.bytes {
            1 => {
                args.get(|args| &args.has_integers).ne(0).select(!CoefficientArg::is_zero(alpha, DType::I32), !is_zero)
            }
            _ => !is_zero,
        }
    }

    fn block_depth(self) -> u32 {
        SECTORS * SECTOR_BYTES / self.bytes
    }

    fn fill(self, set: Param<PlanesArg>, block: Val<u32>, shared: Shared) {
        let (lines, length) = (set.get(|set| &set.lines), set.get(|set| &set.length));
        let (down, across) = (lines.div_ceil(ROWS), length.div_ceil(self.block_depth()));
        let (strip, thread, runs_down) = (block / down, thread_index(), set.get(|set| &set.runs_down).ne(0));
        let (top, left) = ((block - strip * down) * ROWS, strip % across * self.block_depth());
        let (matrix, per_sector) = ((strip / across).cast::<i64>(), SECTOR_BYTES / self.bytes);

        // Neighbouring lanes read neighbours in the input.
        let (row, sector) =
            (runs_down.select(thread % ROWS, thread / SECTORS), runs_down.select(thread / ROWS, thread % SECTORS));
        let (line, k) = (top + row, left + sector * per_sector);
        when(line.lt(lines) & k.lt(length), || {
            let input = Matrix::in_batch(set.part(|set| &set.input), self.scalar(), matrix);
            let elements = if self.is_complex {
                embedded(set, &input, [line, k])
            } else {
                let corner =
                    [(0, line), (1, k)].map(|(axis, own)| set.get(|set| &set.corner[axis]) + own.cast::<i64>());
                let (first, last) = (input.at(corner[0], corner[1]), length - k - 1);
                // What stands beyond a line's end is never used, so it may be the last element again.
                let load = |at: Global| match self.bytes {
                    1 => at.load_byte(),
                    2 => at.load::<u16>().cast(),
                    _ => at.load(),
                };
                (0..per_sector)
                    .map(|index| load(first.offset(last.min(index).cast::<i64>() * input.col_stride)))
                    .collect()
            };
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

/// The sector that starts at `k` in a line of the real matrix that stands for a complex `input`.
fn embedded(set: Param<PlanesArg>, input: &Matrix, [line, k]: [Val<u32>; 2]) -> Vec<Val<u32>> {
    let (row_shift, last) = (set.get(|set| &set.row_shift), (set.get(|set| &set.length) - k) / 2 - 1);
    let corner = [(0, line >> row_shift), (1, k / 2)];
    let [row, col] = corner.map(|(axis, own)| set.get(|set| &set.corner[axis]) + own.cast::<i64>());
    let (first, is_odd) = (input.at(row, col), (line & row_shift).ne(0));
    let sign = (input.conjugate ^ (row_shift.ne(0) & !is_odd)).select(val(1u32 << 31), 0);
    let pair = |index: u32| {
        let at = first.offset(last.min(index).cast::<i64>() * input.col_stride);
        let (re, im) = (at.load::<u32>(), at.offset(4).load::<u32>() ^ sign);
        [is_odd.select(im, re), is_odd.select(re, im)]
    };
    (0..SECTOR_BYTES / 8).flat_map(pair).collect()
}
