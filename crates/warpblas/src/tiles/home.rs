//! Where a lent matrix lies, and how its tiles lie in a cache.

use warpblas_core::{DType, Operand, Structure};

use crate::memory::size_class;
use crate::view::{Source, View};
use crate::{Device, MemoryKind};

/// A tile of a [`Home`], as that stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct TileId {
    pub matrix: usize,
    pub row: usize,
    pub col: usize,
}

/// The kinds of memory that call for different ways of copying.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Place {
    Host,
    Pinned,
    Gpu(Device),
}

/// The user's memory for one matrix.
pub(super) struct Home {
    pub name: String,
    /// The stored elements, general or a triangle, turned so that they run down the columns.
    pub stored: Operand,
    /// Whether that took a transpose.
    pub is_turned: bool,
    pub place: Place,
    pub is_output: bool,
    /// Whether it is the scope's own, and not the user's.
    pub is_workspace: bool,
    /// What each of its tiles takes of a cache. Those at the edges take as much, so that slots can be reused.
    pub slot_bytes: usize,
    pub tile_size: usize,
}

impl Home {
    pub fn new(name: &str, view: View<'_>, is_output: bool, tile_size: usize) -> Self {
        let Structure { below, above, .. } = view.operand.structure;
        let structure = Structure { below, above, ..Structure::GENERAL };
        let stored = Operand { conjugate: false, structure, ..view.operand };
        let is_turned = !stored.runs_down_columns();
        let stored = if is_turned { stored.t() } else { stored };
        let place = match view.source {
            source if source.device().is_cpu() => Place::Host,
            Source::Buffer(buffer) if buffer.kind() == MemoryKind::Pinned => Place::Pinned,
            source => Place::Gpu(source.device().clone()),
        };
        let [rows, cols] = [stored.rows, stored.cols].map(|len| len.min(tile_size));
        let slot_bytes = size_class((pitch(rows, stored.dtype) * cols * stored.dtype.bytes()).max(1));
        Self { name: name.into(), stored, is_turned, place, is_output, is_workspace: false, slot_bytes, tile_size }
    }

    /// Host memory that comes as a plain slice may have been pinned by another library.
    /// `pinned_range` tells apart the pinned ranges that addresses lie in.
    pub fn find_out_if_pinned(&mut self, pinned_range: impl Fn(u64) -> Option<u64>) {
        let Self { stored, place, .. } = self;
        if *place != Place::Host || stored.is_empty() {
            return;
        }
        // The copy engine takes only strides that are positive, and with those these are the two ends.
        let [first, last] =
            [stored.address, stored.address_at(stored.offset(stored.rows - 1, stored.cols - 1))].map(pinned_range);
        if first.is_some() && first == last {
            *place = Place::Pinned;
        }
    }

    /// A tile where the user has it. One on the diagonal of a triangle is a triangle.
    pub fn tile(&self, tile: TileId) -> Operand {
        let range = |index: usize, len: usize| index * self.tile_size..len.min((index + 1) * self.tile_size);
        self.stored.block(range(tile.row, self.stored.rows), range(tile.col, self.stored.cols))
    }

    /// Whether `device` computes on this memory, so that no copy of it crosses a bus.
    pub fn is_on(&self, device: &Device) -> bool {
        match &self.place {
            Place::Gpu(own) => own == device,
            Place::Host | Place::Pinned => device.is_cpu(),
        }
    }
}

/// The layout of `tile` in a slot at `address`. It is the same in every cache, so that kernels give the same bits.
pub(super) fn in_slot(tile: &Operand, address: u64) -> Operand {
    let strides = [1, pitch(tile.rows, tile.dtype) as isize];
    Operand { structure: tile.structure, ..Operand::strided(address, tile.dtype, [tile.rows, tile.cols], strides) }
}

/// The fastest kernels need columns that start at multiples of 16 bytes. Short columns would not get those anyway.
fn pitch(rows: usize, dtype: DType) -> usize {
    if rows < 64 { rows } else { rows.next_multiple_of(16 / dtype.bytes()) }
}

/// The bytes of a general operand of this shape.
pub(super) fn bytes_of(operand: &Operand) -> usize {
    operand.rows * operand.cols * operand.dtype.bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_is_pinned_only_if_one_pinned_range_holds_all_of_it() {
        let operand = Operand::strided(1000, DType::F32, [4, 3], [1, 10]);
        let is_pinned = |operand: Operand, ranges: &[[u64; 2]]| {
            let mut home = Home::new("a", View { operand, source: Source::Host }, false, 2);
            home.find_out_if_pinned(|at| ranges.iter().find(|[from, to]| (*from..*to).contains(&at)).map(|it| it[0]));
            home.place == Place::Pinned
        };
        for operand in [operand, operand.t()] {
            assert!(is_pinned(operand, &[[1000, 1096]]));
            for ranges in [&[][..], &[[1000, 1092]], &[[1004, 1096]], &[[1000, 1016], [1080, 1096]]] {
                assert!(!is_pinned(operand, ranges), "{ranges:?}");
            }
        }
    }
}
