//! The IR: structured control flow over PTX-level instructions.
//!
//! Registers have a width and no type, so that reinterpreting bits is free; each instruction says
//! how it reads them. A register may be assigned many times. There are no jumps, which lets the
//! emulator run a warp at a time with a stack of masks.

use std::panic::Location;

pub use crate::target::{Capability, Target};

/// A whole kernel.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Its name and launch shape.
    pub header: Header,
    /// Size of the parameter struct.
    pub param_bytes: u32,
    /// Tensor maps that each launch must supply.
    pub tensor_maps: u32,
    /// Shared memory for each block.
    pub shared_bytes: u32,
    /// Whether it holds [`Instr::AwaitPreviousGrid`], and so has work to do before the kernel ahead of it ends.
    pub starts_early: bool,
    /// The width of each [`Reg`].
    pub registers: Vec<Width>,
    /// What every thread runs.
    pub body: Vec<Stmt>,
}

/// What is fixed about a kernel before its body is built.
#[derive(Clone, Debug)]
pub struct Header {
    /// A PTX identifier.
    pub name: String,
    /// The oldest architecture that has its instructions.
    pub target: Target,
    /// Threads in a block; a multiple of 32.
    pub threads: u32,
    /// Blocks in a cluster: up to 8, or up to 16 on a GPU that has room for those.
    pub cluster: u32,
    /// Blocks that must fit on a multiprocessor, which caps the registers of a thread.
    pub resident_blocks: u32,
}

impl Header {
    /// A kernel with no clusters and the fewest limits on registers.
    pub fn new(name: impl Into<String>, target: Target, threads: u32) -> Self {
        Self { name: name.into(), target, threads, cluster: 1, resident_blocks: 1 }
    }
}

/// A statement, and the line of Rust that made it.
#[derive(Clone, Debug)]
pub struct Stmt {
    /// What it does.
    pub kind: StmtKind,
    /// Where the kernel's source asked for it.
    pub source: &'static Location<'static>,
}

/// The statements. Threads of a warp that part ways in one meet again at its end.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum StmtKind {
    /// One instruction.
    Instr(Instr),
    /// Runs `then` in the threads where `condition` holds, and `otherwise` in the rest.
    If { condition: Operand, then: Vec<Stmt>, otherwise: Vec<Stmt> },
    /// Runs `test`, leaves unless `condition` holds, runs `body`, and starts again.
    While { test: Vec<Stmt>, condition: Operand, body: Vec<Stmt> },
}

/// An index into [`Kernel::registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg(pub u32);

/// An instruction's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A register.
    Reg(Reg),
    /// The bits of a constant, zero-extended. A predicate is 0 or 1.
    Imm(u64),
}

/// The size of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are PTX's")]
pub enum Width {
    Pred,
    B16,
    B32,
    B64,
}

/// How an instruction reads its registers. `U16`, `F16` and `BF16` are only moved and converted, but for `Fma`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are PTX's")]
pub enum Ty {
    Pred,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    BF16,
    F32,
    F64,
}

impl Ty {
    /// The register that holds one.
    pub const fn width(self) -> Width {
        match self {
            Self::Pred => Width::Pred,
            Self::U16 | Self::F16 | Self::BF16 => Width::B16,
            Self::U32 | Self::S32 | Self::F32 => Width::B32,
            Self::U64 | Self::S64 | Self::F64 => Width::B64,
        }
    }

    /// Whether it is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}

impl Width {
    /// Its size in memory. Predicates are never stored.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::Pred => 0,
            Self::B16 => 2,
            Self::B32 => 4,
            Self::B64 => 8,
        }
    }
}

/// Operations on one value. `Not` is for predicates and integers, `Sqrt` for floats, and those after it for `F32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are PTX's")]
pub enum UnaryOp {
    Neg,
    Abs,
    Not,
    Sqrt,
    /// 2 to the power, within 2 ulp of the rounded value. Subnormal results are zero.
    Exp2Approx,
    /// The reciprocal, within 1 ulp. Subnormal inputs and results are zero.
    RecipApprox,
    /// The hyperbolic tangent, with a relative error of at most 2^-11.
    TanhApprox,
    /// The nearest value with 10 fraction bits; ties go to the even one.
    RoundToTf32,
}

/// Operations on two values.
///
/// Integers wrap. Floats round to nearest even, keep subnormals and are never fused. `Min` and `Max`
/// prefer a number to a NaN. A shift's count is a `U32`, and counts beyond the width are clamped to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are PTX's")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

/// Comparisons, with Rust's meaning: only `Ne` holds of a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are PTX's")]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// A `U32` that the hardware supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    /// The thread's index in its block.
    Thread,
    /// The block's index in the grid. A cluster's blocks are consecutive.
    Block,
    /// Blocks in the grid.
    Blocks,
    /// The block's index in its cluster.
    ClusterRank,
    /// The address of the block's shared memory, a multiple of 1024 that need not be zero.
    SharedBase,
}

/// Global addresses are 64 bits wide, shared ones 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are PTX's")]
pub enum Space {
    Global,
    Shared,
}

/// Which lane a shuffle reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShuffleMode {
    /// The lane named, modulo 32.
    Index,
    /// The reader's own lane XOR the value named.
    Butterfly,
}

/// The atomic operations that give no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are PTX's")]
pub enum AtomicOp {
    Max,
    Or,
}

/// What the tensor cores multiply, `f64` aside. Sums are `F32`, except for those of `I8`, which are a wrapping `S32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are PTX's")]
pub enum TensorInput {
    F16,
    BF16,
    /// An `f32` whose low 13 bits are ignored.
    TF32,
    E4M3,
    E5M2,
    I8,
}

impl TensorInput {
    /// The size of an element.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::TF32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::E4M3 | Self::E5M2 | Self::I8 => 1,
        }
    }

    /// The k of one instruction, which always takes 32 bytes of it.
    pub const fn depth(self) -> u32 {
        32 / self.bytes()
    }

    /// Whether it is one of the two 8-bit floating-point types.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }
}

/// A warpgroup's asynchronous `D = A B` or `D += A B`: 64 x `2 * accumulator.len()` x 32 bytes of k.
#[derive(Clone, Debug)]
pub struct Wgmma {
    /// The types of A and B, which are the same unless both are FP8.
    pub inputs: [TensorInput; 2],
    /// Register `i` of lane `l` in warp `w` holds row `16 w + l / 4 + 8 (i / 2 % 2)`,
    /// column `8 (i / 4) + 2 (l % 4) + i % 2`.
    pub accumulator: Vec<Reg>,
    /// Where A is.
    pub a: WgmmaInput,
    /// The 64-bit shared-memory descriptor of B.
    pub b: Operand,
    /// A predicate: whether to add to D. If not, D is not read.
    pub accumulate: Operand,
    /// Whether A is contiguous along m rather than k. Only 16-bit inputs can be.
    pub a_transposed: bool,
    /// Whether B is contiguous along n rather than k.
    pub b_transposed: bool,
}

/// The A of a [`Wgmma`].
#[derive(Clone, Debug)]
pub enum WgmmaInput {
    /// In shared memory, with this descriptor.
    Shared(Operand),
    /// Each warp's 16 rows, as [`Instr::Mma`] takes them. They are written before the fence, and not again until the wait.
    Registers([Reg; 4]),
}

/// The instructions. Each is one PTX instruction, or a loop around one where it says that it waits.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Instr {
    /// `dst = src`.
    Move { dst: Reg, src: Operand },
    /// `dst = op a`.
    Unary { op: UnaryOp, ty: Ty, dst: Reg, a: Operand },
    /// `dst = a op b`.
    Binary { op: BinaryOp, ty: Ty, dst: Reg, a: Operand, b: Operand },
    /// `dst = a b + c` on floats, rounded once. Those of 16 bits go in pairs, and need registers.
    Fma { ty: Ty, dst: Reg, a: Operand, b: Operand, c: Operand },
    /// The predicate `dst = a op b`.
    Compare { op: Comparison, ty: Ty, dst: Reg, a: Operand, b: Operand },
    /// `dst = if condition { a } else { b }`; not for predicates.
    Select { dst: Reg, condition: Operand, a: Operand, b: Operand },
    /// Rust's `as` between two integer types, from an integer to `F32` or `F64`, between those two,
    /// between `F32` and `F16`, or from `F32` to `BF16` or `S32`.
    Convert { to: Ty, from: Ty, dst: Reg, src: Reg },
    /// Rounds two `F32` to `to` (`F16` or `BF16`) and joins them in 32 bits.
    ConvertPair { to: Ty, dst: Reg, low: Reg, high: Reg },
    /// Joins two registers into one of twice the width.
    Join { dst: Reg, low: Reg, high: Reg },
    /// Splits a register into two of half the width.
    Split { low: Reg, high: Reg, src: Reg },
    /// Byte `i` of `dst` is the one of the eight of `a` and `b` that the low three bits of the selector's nibble `i`
    /// name; or, if the nibble's top bit is set, eight copies of that byte's sign.
    PermuteBytes { dst: Reg, a: Operand, b: Operand, selector: Operand },
    /// Reads a special register.
    Special { dst: Reg, which: Special },
    /// Reads the parameter struct at byte `offset`.
    LoadParam { dst: Reg, offset: u32 },
    /// Reads 1, 2 or 4 registers of one width, 16 bytes at most, from an address aligned to their total size.
    Load { space: Space, dst: Vec<Reg>, address: Reg },
    /// Writes as `Load` reads.
    Store { space: Space, address: Reg, src: Vec<Reg> },
    /// Reads one byte, and extends it with zeros to 32 bits.
    LoadByte { space: Space, dst: Reg, address: Reg },
    /// Writes the low byte of 32 bits.
    StoreByte { space: Space, address: Reg, src: Reg },
    /// Asks the L2 cache for the line at a global address. It is no access, so nothing needs to order it.
    Prefetch { address: Reg },
    /// `cp.async`: starts a copy of 4, 8 or 16 `bytes` from global to shared memory, both aligned to that size. With
    /// `src_bytes`, it reads only that many and fills the rest with zeros; if it reads none, `src` may be anything.
    CopyAsync { dst: Reg, src: Reg, bytes: u32, src_bytes: Option<Operand> },
    /// Closes each thread's group of `CopyAsync`s. The whole warp takes part.
    CopyCommit,
    /// Waits until at most `pending` of each thread's groups are unfinished. The others then count as that thread's
    /// own stores, which another thread sees only after a barrier. The whole warp takes part.
    CopyWait { pending: u32 },
    /// Combines `value` into a global `U32` atomically. It orders no other access.
    Atomic { op: AtomicOp, address: Reg, value: Operand },
    /// Adds to a global `U32` and gives its old value, with acquire and release order across the GPU.
    AtomicAdd { dst: Reg, address: Reg, value: Operand },
    /// Waits, with acquire order, until a global `U32` is at least `value`. Only a block that has
    /// started can be waited for.
    AwaitCounter { address: Reg, value: Operand },
    /// Exchanges 32 bits between lanes. The whole warp takes part.
    Shuffle { mode: ShuffleMode, dst: Reg, src: Reg, lane: Operand },
    /// Gives every lane the largest of the warp's `U32`s. The whole warp takes part. Before Ampere it is five shuffles.
    WarpMax { dst: Reg, src: Reg },
    /// Sets the predicate `dst` in one lane, the same each time. The whole warp takes part.
    Elect { dst: Reg },
    /// Orders the memory accesses of a whole warp.
    SyncWarp,
    /// Waits until `threads` threads, in whole warps, reach barrier `id` (under 16), and orders their accesses.
    /// If it is `aligned`, they all wait at this very instruction.
    Barrier { id: Operand, threads: u32, aligned: bool },
    /// The same for every thread of the cluster.
    /// If `relaxed`, it orders only what [`Self::FenceBarrierInit`] publishes.
    SyncCluster { relaxed: bool },
    /// Makes the 8 shared bytes at `barrier` an mbarrier whose phases end after `arrivals` arrivals.
    BarrierInit { barrier: Reg, arrivals: u32 },
    /// Publishes this thread's `BarrierInit`s to the cluster and the copy engine, at the next `SyncCluster`.
    FenceBarrierInit,
    /// Arrives once for each active thread, with release order: in this block, or at the same address
    /// in the cluster's block `rank`.
    BarrierArrive { barrier: Reg, rank: Option<Operand> },
    /// Arrives once for each active thread, when its earlier `CopyAsync`s have finished. It publishes only those.
    BarrierArriveAfterCopies { barrier: Reg },
    /// Arrives, and holds the phase open until copies have delivered `bytes` more.
    BarrierExpect { barrier: Reg, bytes: Operand },
    /// Waits, with acquire order, while the phase in progress has this `parity` (0 or 1).
    BarrierWait { barrier: Reg, parity: Operand },
    /// `st.async`: starts a store of 4 to 16 bytes at `address` in the cluster's block `rank`, counted on `barrier`
    /// there. Whoever waits for that phase sees the bytes, and comes after the sender's earlier uses of shared memory.
    StoreRemote { address: Reg, src: Vec<Reg>, barrier: Reg, rank: Reg },
    /// Starts a TMA copy of the box at `coordinates` (`S32`) to shared memory, counted on `barrier`.
    /// With `multicast`, a bit for each rank, the box and the count go to those addresses in each of those blocks.
    /// `streaming` hints that the L2 cache should evict the box first.
    TensorLoad { map: u32, coordinates: [Reg; 3], dst: Reg, barrier: Reg, multicast: Option<u16>, streaming: bool },
    /// Starts a TMA copy from shared memory to the box at `coordinates`.
    TensorStore { map: u32, coordinates: [Reg; 3], src: Reg },
    /// Closes this thread's group of `TensorStore`s.
    TensorStoreCommit,
    /// Waits until at most `pending` of this thread's groups have yet to finish or, with
    /// `source_only`, to read their source.
    TensorStoreWait { pending: u32, source_only: bool },
    /// Hints that a tensor map is about to be used.
    PrefetchTensorMap { map: u32 },
    /// Orders this thread's earlier loads and stores of shared memory before later uses of it by TMA and wgmma.
    FenceAsyncProxy,
    /// `stmatrix.x4`: stores four 8x8 matrices of 16-bit elements. Lane `l` gives the address of row
    /// `l % 8` of matrix `l / 8`, and its `src[i]` holds row `l / 4`, columns `2 (l % 4)..`, of matrix `i`.
    /// If `transposed`, it holds column `l / 4` of rows `2 (l % 4)..` instead.
    StoreMatrices { address: Reg, src: [Reg; 4], transposed: bool },
    /// `ldmatrix.x4`: loads as `StoreMatrices` stores.
    LoadMatrices { dst: [Reg; 4], address: Reg, transposed: bool },
    /// A warp's `dst = a b + c`: 16 x 8 x 32 bytes of k, on any input but FP8. With `g = lane / 4` and
    /// `t = lane % 4`, `a[i]` is bytes `16 (i / 2) + 4 t..` of row `g + 8 (i % 2)`, `b[i]` is bytes `16 i + 4 t..` of
    /// column `g`, and `c[i]` and `dst[i]` are element `(g + 8 (i / 2), 2 t + i % 2)`.
    Mma { input: TensorInput, dst: [Reg; 4], a: [Reg; 4], b: [Reg; 2], c: [Reg; 4] },
    /// A warp's `dst = a b + c` on `F64`, as fused multiply-adds in the order of k: `4 c.len()` x 8 x `4 b.len()`,
    /// which is 8 x 8 x 4 or, on Hopper, 16 x 8 x 4, 8 or 16. With `h = c.len() / 2`, `a[i]` is element
    /// `(g + 8 (i % h), t + 4 (i / h))`, `b[i]` is `(t + 4 i, g)`, and the sums lie as those of `Mma`.
    MmaF64 { dst: Vec<Reg>, a: Vec<Reg>, b: Vec<Reg>, c: Vec<Reg> },
    /// Orders earlier accesses to accumulator registers before later `Wgmma`s.
    WgmmaFence,
    /// Starts a tensor-core product.
    Wgmma(Box<Wgmma>),
    /// Closes the group of `Wgmma`s.
    WgmmaCommit,
    /// Waits until at most `pending` groups are unfinished. It speaks for this warp's 16 rows only.
    WgmmaWait { pending: u32 },
    /// Changes the registers of each thread in the warpgroup to `count`, a multiple of 8.
    SetRegisterLimit { count: u32, increase: bool },
    /// Waits for the kernel ahead in the stream. A kernel that has one touches no global memory before it.
    AwaitPreviousGrid,
    /// Lets the next kernel in the stream start, as far as its `AwaitPreviousGrid`. It must follow this kernel's own.
    ReleaseNextGrid,
}
