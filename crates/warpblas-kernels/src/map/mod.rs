//! Kernels that treat each stored element of an output on its own: copy, axpy, geam, rot, ger and their kin.
//!
//! A kernel is a [`Task`], which says what an element becomes, run over a [`Layout`], which deals
//! the elements out to threads.

mod slots;
mod tasks;
mod tiles;

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Coefficient, DType, Mirror, Operand};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Kernel, Target};

use crate::parts::{Access, CoefficientArg, Matrix, MatrixArg, Radix, batch_in_bytes, strides_in_bytes};
use crate::variant::Family;

/// Threads in a block.
pub(crate) const THREADS: usize = 256;

/// Those that are converted.
const TYPES: [DType; 10] = {
    use DType::*;
    [F16, BF16, F32, F64, C32, C64, I8, I32, E4M3, E5M2]
};

/// What becomes of an element. The operands are the output and two more, `x` and `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    /// A formula of `x` and `y`, which have the output's type.
    Combine,
    /// `x`, from another type.
    Convert,
    /// The output and `x` are two vectors, and both change.
    Rotate,
    /// The outer product of the columns `x` and `y` is added.
    Update,
    /// `x`, in a type of one byte.
    Copy,
}

/// How elements are dealt out. Each thread has a few slots, and loads them all before it stores any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Layout {
    /// One run without gaps, 16 bytes to a slot. It does the least before its first load.
    Vector,
    /// Columns without gaps, 16 bytes to a slot.
    Columns,
    /// Any strides, an element to a slot.
    Strided,
    /// A small general matrix with any strides, an element to a thread. It counts in 32 bits.
    Single,
    /// Square tiles, an element to a slot. Inputs that run along rows are turned in shared memory.
    Transposing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Elementwise {
    pub task: Task,
    pub layout: Layout,
    /// The output's.
    pub dtype: DType,
}

/// Which of its formulas a [`Task`] computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Copy,
    Scale,
    Sum,
    Multiply,
    ConvertFrom(DType),
    Swap,
    Plane,
    Modified([f64; 5]),
    ModifiedAt(u64),
    RankOne,
    RankTwo,
}

impl Mode {
    /// For an output of type `dtype`.
    pub fn task(self, dtype: DType) -> Task {
        match self {
            Self::Copy if dtype == DType::I8 => Task::Copy,
            Self::Copy | Self::Scale | Self::Sum | Self::Multiply => Task::Combine,
            Self::ConvertFrom(_) => Task::Convert,
            Self::Swap | Self::Plane | Self::Modified(_) | Self::ModifiedAt(_) => Task::Rotate,
            Self::RankOne | Self::RankTwo => Task::Update,
        }
    }

    /// Tells the modes of one task apart.
    fn code(self) -> u32 {
        match self {
            Self::Copy | Self::Swap | Self::RankOne => 0,
            Self::Scale | Self::Plane | Self::RankTwo => 1,
            Self::Sum | Self::Modified(_) => 2,
            Self::Multiply | Self::ModifiedAt(_) => 3,
            Self::ConvertFrom(source) => source as u32,
        }
    }
}

/// What one launch computes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub mode: Mode,
    /// The output, `x` and `y`. The output stands in for one that is never read.
    pub operands: [Operand; 3],
    /// Alpha and beta, or c and s.
    pub coefficients: [Coefficient; 2],
    pub count: usize,
}

/// How a launch covers its output with tiles, one to a block.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub(crate) struct Tiling {
    /// All the tiles.
    pub tiles: u64,
    /// The first tiles, which take the elements at the ends of columns that do not fill a wide slot.
    pub edge_tiles: u64,
    /// The slots of each thread that are in use. Only [`Layout::Vector`] uses fewer than it has.
    pub slots: u32,
    /// Whether a thread's slots go down a column, and not along a row.
    pub slots_go_down: u32,
    /// The other tiles, down and across a matrix.
    pub grid: [u64; 2],
    /// The base-2 logarithms of a tile's threads down and across a matrix. The rest go along the batch.
    pub thread_bits: [u32; 2],
    /// A column's wide slots are counted from a multiple of this many bytes.
    pub alignment: u64,
}

/// Where the elements of [`Layout::Single`] are.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Places {
    rows: Radix,
    cols: u32,
    /// For each operand, the bytes to the next row and to the next column.
    strides: [[i32; 2]; 3],
}

impl Places {
    fn new(operands: &[Operand; 3]) -> Self {
        let strides = operands.map(|operand| strides_in_bytes(&operand).map(|bytes| bytes as i32));
        Self { rows: Radix::new(operands[OUT].rows as u32), cols: operands[OUT].cols as u32, strides }
    }
}

/// All that [`Layout::Single`] and [`Layout::Vector`] read comes first, since each line of parameters costs a cache miss.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    addresses: [u64; 3],
    rows: i64,
    mode: u32,
    flags: u32,
    /// The tiling's edge tiles and slots, for a vector.
    vector: [u32; 2],
    coefficients: [CoefficientArg; 2],
    places: Places,
    tiling: Tiling,
    count: i64,
    /// In bytes.
    batch_strides: [i64; 3],
    operands: [MatrixArg; 3],
    /// rotm's parameters, or their address.
    modified: [f64; 5],
    modified_at: u64,
}

/// The indices of the operands.
const OUT: usize = 0;
const X: usize = 1;
const Y: usize = 2;

/// A bit of `Args::flags`.
#[derive(Clone, Copy)]
enum Flag {
    Conjugate(usize),
    RunsAlongRows(usize),
    Packed(usize),
    Hermitian,
}

impl Flag {
    fn bit(self) -> u32 {
        match self {
            Self::Conjugate(operand) => 1 << operand,
            Self::RunsAlongRows(operand) => 8 << operand,
            Self::Packed(operand) => 64 << operand,
            Self::Hermitian => 512,
        }
    }

    fn is_set(self, args: Param<Args>) -> Val<bool> {
        (args.get(|args| &args.flags) & self.bit()).ne(0)
    }
}

/// Whether reading `input` down its columns would waste most of each access. A repeated element wastes nothing.
pub(crate) fn runs_along_rows(input: &Operand) -> bool {
    !input.runs_down_columns() && (input.col_stride != 0 || input.is_packed())
}

impl Family for Elementwise {
    fn all() -> Vec<Self> {
        let tasks = [Task::Combine, Task::Convert, Task::Rotate, Task::Update, Task::Copy];
        let each = |task: Task| {
            let dtypes = TYPES.into_iter().filter(move |&dtype| match task {
                Task::Copy => dtype == DType::I8,
                Task::Convert => true,
                _ if !DType::ALL.contains(&dtype) => false,
                Task::Combine => true,
                // The 16-bit types are only swapped, which one kernel does for both.
                Task::Rotate => dtype != DType::BF16,
                Task::Update => !dtype.is_half(),
            });
            dtypes.flat_map(move |dtype| task.layouts().iter().map(move |&layout| Self { task, layout, dtype }))
        };
        tasks.into_iter().flat_map(each).collect()
    }

    fn name(self) -> String {
        format!("map_{:?}_{:?}_{}", self.task, self.layout, self.dtype).to_lowercase()
    }

    fn build(self) -> Kernel {
        let resident_blocks = match self.layout {
            Layout::Single => 6,
            Layout::Vector if !self.dtype.is_integer() => 4,
            _ => 3,
        };
        let header = self.header(Target::Sm75, THREADS as u32, resident_blocks);
        let run = if self.dtype.real() == DType::F64 { tasks::run::<f64> } else { tasks::run::<f32> };
        kernel(header, |args| {
            tiles::for_each_tile(self, args, &run);
            // A block may have found no element.
            when(val(self.waits_for_itself()), await_previous_grid);
        })
    }
}

impl Task {
    /// The layouts that it is compiled for.
    pub fn layouts(self) -> &'static [Layout] {
        match self {
            Self::Combine => &[Layout::Vector, Layout::Columns, Layout::Single, Layout::Strided, Layout::Transposing],
            Self::Convert => &[Layout::Vector, Layout::Strided, Layout::Transposing],
            Self::Rotate => &[Layout::Vector, Layout::Single, Layout::Strided],
            Self::Update => &[Layout::Columns, Layout::Strided],
            Self::Copy => &[Layout::Strided, Layout::Transposing],
        }
    }
}

impl Elementwise {
    /// Whether a slot is 16 aligned bytes of the output.
    pub fn is_wide(self) -> bool {
        matches!(self.layout, Layout::Vector | Layout::Columns)
    }

    /// Whether it reads its parameters while the kernel ahead is still running, which a short axpy notices.
    fn waits_for_itself(self) -> bool {
        self.task == Task::Combine && self.layout == Layout::Vector
    }

    /// Elements in a slot.
    pub fn width(self) -> usize {
        if self.is_wide() { Access::widest(self.dtype).len } else { 1 }
    }

    /// Slots in a thread: enough to cover the memory's latency, and few enough to stay in registers.
    pub fn slots(self) -> usize {
        match (self.layout, self.task) {
            (Layout::Single, _) => 1,
            (Layout::Transposing, _) => self.side().pow(2) / THREADS,
            // The source may be up to eight times as large.
            (Layout::Vector, Task::Convert) => self.dtype.bytes().min(4),
            // It has one matrix to hold, and shares each element of a factor among all its slots.
            (Layout::Columns, Task::Update) if !self.dtype.is_complex() => 8,
            (Layout::Vector | Layout::Columns, _) => 4,
            (Layout::Strided, Task::Combine | Task::Copy) => 64 / self.dtype.bytes().max(4),
            (Layout::Strided, _) => 32 / self.dtype.bytes().max(4),
        }
    }

    /// The side of a tile of [`Layout::Transposing`].
    pub fn side(self) -> usize {
        if self.dtype.bytes() <= 4 { 64 } else { 32 }
    }

    /// Matrix number `index` of an operand. The wide layouts never get a list, and do not pay to look for one.
    fn operand(self, args: Param<Args>, operand: usize, index: Val<i64>) -> Matrix {
        let arg = args.part(|args| &args.operands[operand]);
        if !self.is_wide() {
            return Matrix::in_batch(arg, self.dtype, index);
        }
        let first = Matrix::new(arg, self.dtype);
        Matrix { origin: first.origin.offset(index * args.get(|args| &args.batch_strides[operand])), ..first }
    }

    pub fn launch(self, job: &Job, tiling: Tiling) -> Launch {
        let out = &job.operands[OUT];
        let flags = job.operands.iter().enumerate().flat_map(|(index, operand)| {
            [
                (operand.conjugate, Flag::Conjugate(index)),
                (runs_along_rows(operand), Flag::RunsAlongRows(index)),
                (operand.is_packed(), Flag::Packed(index)),
            ]
        });
        let flags = flags.chain([(out.structure.mirror == Mirror::Hermitian, Flag::Hermitian)]);
        let args = Args {
            places: if self.layout == Layout::Single { Places::new(&job.operands) } else { Places::zeroed() },
            addresses: job.operands.map(|operand| operand.address),
            rows: out.rows as i64,
            mode: job.mode.code(),
            flags: flags.map(|(set, flag)| u32::from(set) * flag.bit()).sum(),
            vector: [tiling.edge_tiles as u32, tiling.slots],
            coefficients: job.coefficients.map(Into::into),
            tiling,
            count: job.count as i64,
            batch_strides: job.operands.map(|operand| batch_in_bytes(&operand).0),
            operands: job.operands.map(Into::into),
            modified: if let Mode::Modified(parameters) = job.mode { parameters } else { [0.0; 5] },
            modified_at: if let Mode::ModifiedAt(address) = job.mode { address } else { 0 },
        };
        Launch::new(tiling.tiles.min(i32::MAX as u64) as u32, &args)
    }
}
