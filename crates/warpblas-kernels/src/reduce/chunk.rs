//! Reads a warp's chunk of a vector. Each thread gets the same elements however they lie in memory.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{DType, Operand};
use warpblas_ptx::build::*;

use crate::parts::{Access, Pack, PackVar, WIDE_BYTES, clamped, strides_in_bytes};

/// An [`Operand`] of one column as a kernel parameter.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct VectorArg {
    address: u64,
    /// In bytes.
    stride: i64,
    conjugate: u64,
}

impl VectorArg {
    /// Asks the L2 cache for element `index`, which also brings these parameters into their cache.
    pub fn prefetch(arg: Param<Self>, index: Val<i64>) {
        Global::at(arg.get(|arg| &arg.address)).offset(index * arg.get(|arg| &arg.stride)).prefetch();
    }
}

impl From<Operand> for VectorArg {
    fn from(vector: Operand) -> Self {
        Self { address: vector.address, stride: strides_in_bytes(&vector)[0], conjugate: vector.conjugate.into() }
    }
}

/// Rounds of 32 packs of 16 bytes, one to a lane.
pub(super) struct Chunk {
    pub dtype: DType,
    /// Rounds, and so packs in a thread.
    pub packs: usize,
    /// The index of its first element.
    pub start: Val<i64>,
    /// The length of the whole vector.
    pub len: Val<i64>,
}

impl Chunk {
    fn width(&self) -> usize {
        Access::widest(self.dtype).len
    }

    /// The index of this thread's first element.
    pub fn first(&self) -> Val<i64> {
        self.start + (lane_index() * self.width() as u32).cast::<i64>()
    }

    /// How far an element of one of the thread's packs lies from its first.
    pub fn distance(&self, pack: usize, element: usize) -> u32 {
        (pack * 32 * self.width() + element) as u32
    }

    /// This thread's packs of each vector, with `padding` for what lies beyond their end.
    pub fn read(&self, vectors: &[Param<VectorArg>], padding: &Pack) -> Vec<Vec<Pack>> {
        let loading: Vec<_> = vectors.iter().map(|&vector| self.fetch(vector, padding)).collect();
        let values = |(packs, vector): (&Vec<PackVar>, &Param<VectorArg>)| {
            packs.iter().map(|pack| pack.get().conj_if(vector.get(|vector| &vector.conjugate).ne(0))).collect()
        };
        loading.iter().zip(vectors).map(values).collect()
    }

    fn fetch(&self, vector: Param<VectorArg>, padding: &Pack) -> Vec<PackVar> {
        let (dtype, width) = (self.dtype, self.width());
        let packs: Vec<_> = (0..self.packs).map(|_| PackVar::zeros(dtype, width)).collect();
        let (address, stride) = (vector.get(|vector| &vector.address), vector.get(|vector| &vector.stride));
        let (size, excess) = (dtype.bytes() as i64, address & (WIDE_BYTES as u64 - 1));
        let beyond = self.len - self.start - i64::from(self.distance(self.packs, 0));
        let aligned = excess.eq(0);
        // Aligned loads around a chunk that is not aligned reach past both its ends, but must stay in the vector.
        let wide = stride.eq(size) & aligned.select(beyond.ge(0), beyond.ge(width as i64) & self.start.gt(0));
        let load_wide = |pack: usize, extra: i64| {
            let at = Global::at(address - excess).offset(self.first() * size);
            Access::widest(dtype).load(at.offset(i64::from(self.distance(pack, 0)) * size + extra))
        };
        let straight = || packs.iter().enumerate().for_each(|(index, pack)| pack.set(&load_wide(index, 0)));
        let shifted = || {
            // The second of a pair is the next lane's first, so it costs no more memory traffic.
            let pairs: Vec<_> =
                (0..self.packs).map(|pack| [0, WIDE_BYTES as i64].map(|at| load_wide(pack, at))).collect();
            packs.iter().zip(&pairs).for_each(|(pack, pair)| pack.set(&window(pair, excess.cast())));
        };
        branch(wide, || branch(aligned, straight, shifted), || self.gather(address, stride, padding, &packs));
        packs
    }

    /// Reads an element at a time.
    fn gather(&self, address: Val<u64>, stride: Val<i64>, padding: &Pack, packs: &[PackVar]) {
        let (dtype, first) = (self.dtype, self.first());
        let left = clamped(self.len - first, u32::MAX);
        let mut at = Global::at(address).offset(first * stride);
        let mut elements = Vec::new();
        for pack in 0..self.packs {
            for index in 0..self.width() {
                let element = PackVar::new(padding);
                when(left.gt(self.distance(pack, index)), || element.set(&Access::single(dtype).load(at)));
                elements.push(element.get());
                at = at.offset(stride);
            }
            at = at.offset(stride * (31 * self.width() as i64));
        }
        packs.iter().zip(elements.chunks(self.width())).for_each(|(pack, elements)| pack.set(&Pack::gather(elements)));
    }
}

/// The 16 bytes that start `skip` bytes into two packs.
fn window([low, high]: &[Pack; 2], skip: Val<u32>) -> Pack {
    let mut words = [low.words.as_slice(), &high.words].concat();
    for bytes in [8, 4, 2].into_iter().filter(|&bytes| bytes >= Access::single(low.dtype).alignment) {
        let moves = (skip & bytes as u32).ne(0);
        let next = |span: &[Val<u32>]| match *span {
            [first, second] if bytes == 2 => Val::join(first.split::<u16>()[1], second.split::<u16>()[0]),
            _ => span[bytes / 4],
        };
        words = words.windows(bytes.div_ceil(4) + 1).map(|span| moves.select(next(span), span[0])).collect();
    }
    Pack { words: words[..low.words.len()].to_vec(), ..*low }
}
