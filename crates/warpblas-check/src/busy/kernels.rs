//! The neighbours' kernels, and the one that compares results. All but the last neighbour are small enough to share a
//! multiprocessor with the kernel under test.

use bytemuck::{Pod, Zeroable};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

const THREADS: u32 = 128;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Hog {
    pub memory: u64,
    /// The size of that memory: a power of two.
    pub words: u32,
    pub turns: u32,
}

fn hog(name: &str, body: impl FnOnce(Param<Hog>, Val<u32>) -> Val<u32>) -> Kernel {
    let header = Header { resident_blocks: 16, ..Header::new(format!("neighbour_{name}"), Target::Sm75, THREADS) };
    kernel(header, |args: Param<Hog>| {
        let turns = args.get(|args| &args.turns);
        let result = body(args, turns);
        // It never holds, but the compiler cannot know that, and so keeps the work.
        when(result.eq(1) & turns.eq(0), || Global::at(args.get(|args| &args.memory)).store(result));
    })
}

/// Every load is a 32-way bank conflict, so other warps' loads from shared memory queue for long.
pub(super) fn shared_traffic() -> Kernel {
    hog("shared_traffic", |_, turns| {
        let (tile, sum) = (Shared::allocate(32 * 128, 128), Var::<u32>::new(0));
        for_range(thread_index() * 4, val(32 * 128), THREADS * 4, |at| tile.offset(at).store(at));
        sync_block();
        for_range(0, turns, 1, |turn| {
            let load = |bank: u32| tile.offset(lane_index() * 128 + (turn + bank) % 32 * 4).load::<u32>();
            sum.set((0..24).map(load).fold(sum.get(), |sum, word| sum + word));
        });
        sum.get()
    })
}

/// Each lane reads and writes a line of its own, all over more memory than the L2 cache holds.
pub(super) fn memory_traffic() -> Kernel {
    hog("memory_traffic", |args, turns| {
        let (memory, words) = (Global::at(args.get(|args| &args.memory)), args.get(|args| &args.words));
        let (thread, threads) = (block_index() * THREADS + thread_index(), block_count() * THREADS);
        for_range(0, turns, 1, |turn| {
            // An odd factor keeps the words apart, until they wrap round.
            let word = |step: u32| (((turn * 4 + step) * threads + thread) * 8221) & (words - 1);
            let places = [0, 1, 2, 3].map(|step| memory.offset(word(step).cast::<i64>() * 4));
            let values = places.map(|at| at.load::<u32>());
            places.into_iter().zip(values).for_each(|(at, value)| at.store(value + 1));
        });
        val(0)
    })
}

/// Each block holds all the shared memory of a multiprocessor, and some for eight times as long as others. So a kernel
/// beside it starts on a few multiprocessors, and its blocks run far out of step.
pub(super) fn occupation(shared_bytes: u32) -> Kernel {
    hog("occupation", |_, turns| {
        Shared::allocate(shared_bytes, 4);
        let state = Var::new(thread_index());
        for_range(0, turns * (block_index() % 8 + 1), 1, |turn| state.set(state.get() * state.get() + turn));
        state.get()
    })
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Comparison {
    pub buffers: [u64; 2],
    pub bytes: i64,
    pub flag: u64,
    pub bit: u32,
    pub padding: u32,
}

impl Comparison {
    pub fn launch(&self) -> Launch {
        Launch::new((self.bytes / i64::from(64 * THREADS)).clamp(1, 2048) as u32, self)
    }
}

pub(super) fn comparison() -> Kernel {
    kernel(Header::new("compare_bits", Target::Sm75, THREADS), |args: Param<Comparison>| {
        let buffers = [0, 1].map(|side| Global::at(args.get(|args| &args.buffers[side])));
        let (bytes, difference) = (args.get(|args| &args.bytes), Var::<u32>::new(0));
        let thread = (block_index() * THREADS + thread_index()).cast::<i64>();
        let (threads, whole) = ((block_count() * THREADS).cast::<i64>(), bytes & -16);
        for_range(thread * 16, whole, threads * 16, |at| {
            let [a, b] = buffers.map(|buffer| buffer.offset(at).load_vector::<u32>(4));
            difference.set(a.into_iter().zip(b).fold(difference.get(), |all, (a, b)| all | (a ^ b)));
        });
        when((whole + thread).lt(bytes), || {
            let [a, b] = buffers.map(|buffer| buffer.offset(whole + thread).load_byte());
            difference.set(difference.get() | (a ^ b));
        });
        when(difference.get().ne(0), || Global::at(args.get(|args| &args.flag)).atomic_or(args.get(|args| &args.bit)));
    })
}
