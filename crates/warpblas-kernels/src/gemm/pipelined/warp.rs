//! One warp's part of a tile: its sums, and the reads of shared memory that feed them.

use warpblas_ptx::build::*;

use super::output::Share;
use super::producer::Producer;
use super::units::{Multiplier, Strip};
use super::{Pipelined, Shape};
use crate::parts::{NumberVar, Variables, variables, warp_index};
use crate::tile::layout::Anchor;

pub(super) struct Warp<'a, M: Multiplier> {
    tile: Shape,
    reads_ahead: bool,
    unit: &'a M,
    /// Its first row and column in the tile, and which share of each step's k it has.
    place: [Val<u32>; 3],
    /// One band of its rows, and all its columns.
    strips: [Strip; 2],
    /// For each band.
    sums: Vec<Vec<NumberVar<M::Sum>>>,
}

/// A warp on its way along k.
///
/// Where reads are one band ahead of the sums, a step's last band is multiplied in the next turn of the loop. There
/// the compiler cannot move it above the barrier, and it covers the wait for that turn's first reads.
pub(super) struct Summation<'a, M: Multiplier> {
    warp: &'a Warp<'a, M>,
    producer: &'a Producer,
    /// For each input, the lane's first element in a step that runs down its rows, and in one that runs along k.
    first_reads: [[Val<u32>; 2]; 2],
    /// What has been read and not yet multiplied.
    held: [Vec<Var<M::Word>>; 2],
}

impl<'a, M: Multiplier> Warp<'a, M> {
    pub fn new(kernel: Pipelined, unit: &'a M) -> Self {
        let tile @ Shape { size, warps: [down, across, layers], bands, .. } = kernel.tile;
        let [row, col, layer] = [(1, down), (down, across), (down * across, layers)]
            .map(|(every, count)| if count == 1 { val(0) } else { warp_index() / every % count });
        let rows = [size[0] / down / bands, size[1] / across];

        Self {
            tile,
            reads_ahead: kernel.reads_ahead(),
            unit,
            place: [row * (rows[0] * bands), col * rows[1], layer],
            strips: [0, 1].map(|side| Strip { side, rows: rows[side], layout: kernel.layout(side) }),
            sums: (0..bands).map(|_| NumberVar::zeros(kernel.dtype, rows[0] * rows[1] / 32)).collect(),
        }
    }

    pub fn start(&'a self, producer: &'a Producer) -> Summation<'a, M> {
        let first_reads = self.strips.map(|strip| {
            let [row, k] = self.unit.first_read(strip);
            let first = [self.place[strip.side] + row, self.place[2] * (self.tile.depth / self.tile.warps[2]) + k];
            [true, false].map(|runs_down| strip.layout.own_offset(first, val(runs_down)))
        });
        let held = self.strips.map(|strip| variables(self.unit.words(strip), M::Word::default()));
        Summation { warp: self, producer, first_reads, held }
    }

    /// This thread's sums, which run down its columns.
    pub fn sums(&self) -> Vec<NumberVar<M::Sum>> {
        let [rows, cols] = self.strips.map(|strip| self.unit.own_rows(strip).1.len());
        let column = |col: usize| self.sums.iter().flat_map(move |band| &band[col * rows..][..rows]);
        (0..cols).flat_map(column).copied().collect()
    }

    /// Their values, and their places.
    pub fn share(&self) -> Share<M::Part> {
        let ([top, left, layer], band_rows) = (self.place, self.strips[0].rows);
        let [(row, rows), (col, cols)] = self.strips.map(|strip| self.unit.own_rows(strip));
        let all_rows = (0..self.tile.bands).flat_map(|band| rows.iter().map(move |row| band * band_rows + row));
        Share {
            sums: self.sums().into_iter().map(|sum| sum.get().map(Val::cast)).collect(),
            rows: (top + row, all_rows.collect()),
            cols: (left + col, cols),
            layer,
        }
    }
}

impl<M: Multiplier> Summation<'_, M> {
    /// The times that a step reads and multiplies.
    pub fn turns(&self) -> u32 {
        let Shape { depth, bands, warps: [.., layers], .. } = self.warp.tile;
        depth / layers / self.warp.unit.depth() * bands
    }

    /// Where the lane reads the step at `k` in `stage`.
    fn anchors(&self, k: Val<i32>, stage: Val<u32>) -> [Anchor; 2] {
        self.warp.strips.map(|Strip { side, layout, .. }| {
            let (runs_down, [down, along]) = (self.producer.loaders[side].runs_down(k), self.first_reads[side]);
            let own = if layout.major().is_some() { down } else { runs_down & (down ^ along) ^ along };
            Anchor { layout, own: self.producer.panel(stage, val(side as u32)).offset(own), runs_down }
        })
    }

    /// Reads the step at `k` from `stage`, and gives `meanwhile` each turn between its reads and its sums.
    pub fn step(&self, k: Val<i32>, stage: Val<u32>, meanwhile: impl Fn(u32)) {
        let Warp { tile: Shape { depth, bands, .. }, unit, strips, .. } = *self.warp;
        let anchors = self.anchors(k, stage);
        let read = |strip: Strip, band: u32, slice: u32| {
            unit.read(strip, anchors[strip.side], [band * strip.rows, slice * unit.depth()])
        };
        let mut words = self.held_words();
        for turn in 0..self.turns() {
            let (slice, band) = (turn / bands, turn % bands);
            let b = if band == 0 { read(strips[1], 0, slice) } else { words[1].clone() };
            let ready = std::mem::replace(&mut words, [read(strips[0], band, slice), b]);
            meanwhile(turn);
            match self.warp.reads_ahead {
                true => self.multiply(&ready, (band + bands - 1) % bands, if turn == 0 { k - depth as i32 } else { k }),
                false => self.multiply(&words, band, k),
            }
        }
        self.held.concat().assign(words.concat());
    }

    /// Adds what is left of the last step before `end`.
    pub fn finish(self, end: Val<i32>) {
        let Shape { depth, bands, .. } = self.warp.tile;
        if self.warp.reads_ahead {
            self.multiply(&self.held_words(), bands - 1, (end - 1) & -(depth as i32));
        }
    }

    fn held_words(&self) -> [Vec<Val<M::Word>>; 2] {
        self.held.each_ref().map(|words| words.values())
    }

    fn multiply(&self, [a, b]: &[Vec<Val<M::Word>>; 2], band: u32, k: Val<i32>) {
        let sums = &self.warp.sums[band as usize];
        let mut totals = sums.values();
        self.warp.unit.multiply([a, b], self.producer.loaders.map(|loader| loader.conjugates(k)), &mut totals);
        sums.assign(totals);
    }
}
