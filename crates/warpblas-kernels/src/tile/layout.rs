//! How a step of an input lies in shared memory, for loads, `ldmatrix`, TMA and wgmma alike; and which thread copies
//! which part of it.
//!
//! Pairs are `[rows, k]`, where the rows of b are its columns. All sizes are powers of two.

use std::ops::{BitAnd, BitXor};

use warpblas_core::Operand;
use warpblas_ptx::build::*;

/// The length of a swizzled line.
pub(crate) const LINE_BYTES: u32 = 128;
/// The rows of a warpgroup, and the 16-bit elements in a line.
pub(crate) const CHUNK: u32 = 64;
pub(crate) const CHUNK_BYTES: u32 = CHUNK * LINE_BYTES;

/// The direction in which an input is contiguous. Its number is that of the axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Major {
    /// Along m for a, and along n for b.
    MN,
    K,
}

impl Major {
    /// Each way in which a and b can run.
    pub const PAIRS: [[Self; 2]; 4] = [[Self::K; 2], [Self::K, Self::MN], [Self::MN, Self::K], [Self::MN; 2]];

    /// The way that `input` runs, whose columns are k.
    pub fn of(input: Operand) -> Self {
        if input.runs_down_columns() { Self::MN } else { Self::K }
    }

    pub fn letter(self, across: char) -> char {
        if self == Self::K { 'k' } else { across }
    }
}

/// TMA's swizzle: the bits of a line's number under `mask` permute its 16-byte pieces.
fn swizzle<T: BitAnd<u32, Output = T> + BitXor<Output = T>>(piece: T, line: T, mask: u32) -> T {
    piece ^ (line & mask)
}

/// Where the 16 bytes numbered `piece` of line `line` lie in a swizzled box.
pub(crate) fn swizzled([line, piece]: [Val<u32>; 2]) -> Val<u32> {
    line * LINE_BYTES + swizzle(piece, line, 7) * 16
}

/// wgmma's descriptors of the four slices, 32 bytes deep, of the tile at `tile`. Its swizzled lines run along k, one
/// for each row; or, for 16-bit inputs only, across it, in chunks of 64 x 64. A tile that `repeats` has only eight rows.
pub(crate) fn descriptors(major: Major, tile: Shared, repeats: Val<bool>) -> [Val<u64>; 4] {
    const SWIZZLE_128: u32 = 1 << 30;
    // Offsets count 16 bytes. The leading one steps between chunks of an MN-major tile; the other, over 8 lines.
    let (leading, slice_bytes) = if major == Major::K { (16, 32) } else { (CHUNK_BYTES, 16 * LINE_BYTES) };
    let low = ((tile.address() >> 4) & 0x3fff) | ((leading / 16) << 16);
    let high = repeats.select(val(SWIZZLE_128), SWIZZLE_128 | (8 * LINE_BYTES / 16));
    [0, 1, 2, 3].map(|slice| Val::join(low + slice * slice_bytes / 16, high))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arrangement {
    /// Whole lines, an odd multiple of 16 bytes apart. Elements are copied one by one, and so can be transposed.
    Padded(Major),
    /// Lines of 128 bytes, with their 16-byte chunks permuted as TMA does it. A wide copy is only fast if it fills
    /// a line that is aligned, so padding would not do.
    Swizzled(Major),
    /// The same in squares, which run the way the input does. Both ways put a square in the same place, so one
    /// kernel reads both.
    Squares,
}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub arrangement: Arrangement,
    /// Elements in a step.
    pub extent: [u32; 2],
    pub element_bytes: u32,
    pub threads: u32,
}

/// A thread's own element of a step in shared memory, from which it reaches others.
#[derive(Clone, Copy)]
pub(crate) struct Anchor {
    pub layout: Layout,
    pub own: Shared,
    /// All ones if the step lies along its rows, and otherwise zero. The compiler makes poor code of a choice
    /// between addresses.
    pub runs_down: Val<u32>,
}

impl Anchor {
    /// The element that is `apart` from the thread's own. Their indices must have no bit in common.
    pub fn at(self, apart: [u32; 2]) -> Shared {
        let offsets =
            [Major::MN, Major::K].map(|major| self.layout.offset(self.layout.major().unwrap_or(major), apart));
        let part = |mask: u32| match offsets.map(|offset| offset & mask) {
            [down, along] if down == along => val(down),
            [down, along] => self.runs_down & (down ^ along) ^ along,
        };
        if let Arrangement::Padded(_) = self.layout.arrangement {
            return self.own.offset(part(!0));
        }
        // What is left after the offset that both ways share, which becomes part of the instruction.
        let shared = offsets[0] & offsets[1] & !(LINE_BYTES - 1);
        Shared::at(self.own.address() ^ part(LINE_BYTES - 1)).offset(part(!(shared | (LINE_BYTES - 1)))).offset(shared)
    }
}

impl Layout {
    /// The way it runs, unless that depends on the input.
    pub fn major(self) -> Option<Major> {
        match self.arrangement {
            Arrangement::Padded(major) | Arrangement::Swizzled(major) => Some(major),
            Arrangement::Squares => None,
        }
    }

    /// Elements in a swizzled line, and so along each side of a square.
    pub fn side(self) -> u32 {
        LINE_BYTES / self.element_bytes
    }

    pub fn bytes(self) -> u32 {
        let padding = match self.arrangement {
            Arrangement::Padded(major) => 16 * self.extent[usize::from(major == Major::MN)],
            _ => 0,
        };
        self.extent[0] * self.extent[1] * self.element_bytes + padding
    }

    /// An element's offset, as a sum of terms `index / divisor % count * bytes` for the row and for k; and the bits
    /// of that from the seventh on which the swizzle takes.
    fn terms(self, major: Major) -> (Vec<(usize, [u32; 3])>, u32) {
        let ([rows, depth], element, side) = (self.extent, self.element_bytes, self.side());
        if let Arrangement::Padded(_) = self.arrangement {
            let [row, k] =
                if major == Major::MN { [element, rows * element + 16] } else { [depth * element + 16, element] };
            return (vec![(0, [1, rows, row]), (1, [1, depth, k])], 0);
        }
        let chunk = depth.min(side);
        let chunks = (1, [chunk, depth / chunk, rows * chunk * element]);
        match major {
            Major::K => {
                (vec![chunks, (0, [1, rows, chunk * element]), (1, [1, chunk, element])], chunk * element / 16 - 1)
            }
            Major::MN => {
                let lines = [(0, [side, rows / side, chunk * LINE_BYTES]), (1, [1, chunk, LINE_BYTES])];
                (vec![chunks, lines[0], lines[1], (0, [1, side, element])], 7)
            }
        }
    }

    fn offset(self, major: Major, at: [u32; 2]) -> u32 {
        let (terms, mask) = self.terms(major);
        let plain: u32 = terms.iter().map(|&(axis, [divisor, count, bytes])| at[axis] / divisor % count * bytes).sum();
        swizzle(plain, plain / LINE_BYTES * 16, mask * 16)
    }

    /// The bytes to an element that differs from thread to thread, in a step that `runs_down` if it has the choice.
    pub fn own_offset(self, at: [Val<u32>; 2], runs_down: Val<bool>) -> Val<u32> {
        let offset = |major| {
            let (terms, mask) = self.terms(major);
            let terms = terms.into_iter().filter(|(_, [_, count, _])| *count > 1);
            let plain =
                terms.fold(val(0), |sum, (axis, [divisor, count, bytes])| at[axis] / divisor % count * bytes + sum);
            if mask == 0 { plain } else { swizzle(plain, plain / LINE_BYTES * 16, mask * 16) }
        };
        self.major().map_or_else(|| runs_down.select(offset(Major::MN), offset(Major::K)), offset)
    }

    /// The axis along which one copy takes 16 bytes of elements, if it takes more than one.
    pub fn wide_axis(self) -> Option<usize> {
        if let Arrangement::Swizzled(major) = self.arrangement { Some(major as usize) } else { None }
    }

    /// What one copy moves.
    pub fn piece_bytes(self) -> u32 {
        if self.wide_axis().is_some() { 16 } else { self.element_bytes }
    }

    /// Elements in a piece.
    fn span(self) -> [u32; 2] {
        [0, 1].map(|axis| if self.wide_axis() == Some(axis) { 16 / self.element_bytes } else { 1 })
    }

    /// The pieces that the block copies with one instruction. It is the same whichever way the input runs, so that
    /// a thread's later copies are at fixed distances from its first.
    fn patch(self) -> [u32; 2] {
        let [rows, depth] = [0, 1].map(|axis| self.extent[axis] / self.span()[axis]);
        let rows = rows.min(LINE_BYTES / self.piece_bytes());
        let depth = depth.min((self.threads / rows).max(8));
        [self.threads / depth, depth]
    }

    /// Elements from one copy of a thread to its next.
    pub fn gaps(self) -> [u32; 2] {
        [0, 1].map(|axis| self.patch()[axis] * self.span()[axis])
    }

    /// A thread's copies in a step.
    pub fn copies(self) -> [u32; 2] {
        assert!([0, 1].iter().all(|&axis| self.extent[axis] >= self.gaps()[axis]), "every thread has a copy");
        [0, 1].map(|axis| self.extent[axis] / self.gaps()[axis])
    }

    /// The first element of a thread's first copy. Neighbouring threads read neighbours in an input that `runs_down`
    /// its rows or else along k, and write to different banks.
    pub fn first_copy(self, thread: Val<u32>, runs_down: Val<bool>) -> [Val<u32>; 2] {
        let along = |axis: usize| {
            let (length, other) = (self.patch()[axis], self.patch()[1 - axis]);
            let place = match self.arrangement {
                // Eight lines have different banks, and 16 bytes of each make one write.
                Arrangement::Padded(major) if major as usize != axis => {
                    let (beside, rest) = (16 / self.element_bytes, thread / self.side());
                    [thread % 8 + rest % (length / 8) * 8, (thread / 8 % beside + rest / (length / 8) * beside) % other]
                }
                _ => [thread % length, thread / length],
            };
            [0, 1].map(|to| place[to ^ axis] * self.span()[to])
        };
        let either = || {
            let [down, across] = [0, 1].map(along);
            [0, 1].map(|axis| runs_down.select(down[axis], across[axis]))
        };
        self.wide_axis().map_or_else(either, along)
    }
}
