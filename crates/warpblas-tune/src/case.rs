//! A call that is timed, in the few numbers that make it again.

use serde::{Deserialize, Serialize};
use warpblas_core::{
    Activation, Batch, Broadcast, Coefficient, DType, Grouped, MathMode, Matmul, Mirror, Op, Operand, Product,
    Structure, Triangle, Triangular,
};
use warpblas_kernels::cost::is_cold;
use warpblas_kernels::{Candidate, Gpu, candidates};

/// With an `n` of one, those with a structured or general a are their matrix-vector kin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Routine {
    Gemm,
    Grouped,
    Syrk,
    Syr2k,
    Symm,
    Trmm,
}

/// Those of the inputs, and of the output if it has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Types {
    F16,
    Bf16,
    F32,
    F64,
    C32,
    C64,
    Bf16F32,
    I8I32,
    E4m3Bf16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Math {
    Default,
    Pedantic,
    Fast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Epilogue {
    None,
    Beta,
    Bias,
    BiasGelu,
    Scales,
}

/// A product of `m` x `k` by `k` x `n`, `count` times or in so many groups. Its arrays are for a, b and c.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub(crate) routine: Routine,
    pub(crate) types: Types,
    pub(crate) math: Math,
    pub(crate) epilogue: Epilogue,
    pub(crate) sizes: [usize; 3],
    pub(crate) count: usize,
    pub(crate) by_rows: [bool; 3],
    /// Elements between the end of a line and the start of the next, and before the first.
    pub(crate) pads: [usize; 3],
    pub(crate) offsets: [usize; 3],
    pub(crate) is_upper: bool,
    /// The diagonals beside the main one in each stored half of a, or zero if it is no band.
    pub(crate) band: usize,
    pub(crate) is_packed: bool,
    /// Whether it is planned as for compute capability 8.0, whose users get the table of a later GPU.
    pub(crate) as_sm80: bool,
}

/// Where a case's memory starts.
#[derive(Clone, Copy)]
pub(crate) struct Places {
    pub operands: [u64; 3],
    /// Values for a bias or a scale.
    pub values: u64,
    pub ends: u64,
}

impl Types {
    /// The inputs' and the output's.
    pub fn dtypes(self) -> [DType; 2] {
        match self {
            Self::F16 => [DType::F16; 2],
            Self::Bf16 => [DType::BF16; 2],
            Self::F32 => [DType::F32; 2],
            Self::F64 => [DType::F64; 2],
            Self::C32 => [DType::C32; 2],
            Self::C64 => [DType::C64; 2],
            Self::Bf16F32 => [DType::BF16, DType::F32],
            Self::I8I32 => [DType::I8, DType::I32],
            Self::E4m3Bf16 => [DType::E4M3, DType::BF16],
        }
    }
}

impl Case {
    /// The fields, as the first line of a file of timings names them.
    pub(crate) const FIELDS: &str = "routine,types,math,epilogue,m,n,k,count,a_by_rows,b_by_rows,c_by_rows,a_pad,b_pad,c_pad,\
                                     a_offset,b_offset,c_offset,is_upper,band,is_packed,as_sm80";

    /// One shape in five is kept from the fitter, to judge it by.
    pub fn is_held_out(&self) -> bool {
        let [m, n, k] = self.sizes;
        crc32fast::hash(format!("{m} {n} {k} {}", self.count).as_bytes()).is_multiple_of(5)
    }

    /// All that the planner could choose for it.
    pub fn candidates(&self, gpu: Gpu) -> Vec<Candidate> {
        candidates(
            &self.op(Places { operands: [1, 2, 3].map(|number| number << 40), values: 4 << 40, ends: 5 << 40 }),
            gpu,
        )
    }

    /// An operand at `address`, and the bytes that its batch spans.
    fn operand(&self, index: usize, address: u64) -> (Operand, usize) {
        let ([m, n, k], dtype) = (self.sizes, self.types.dtypes()[index / 2]);
        let [rows, cols] = [[m, k], [k, n], [m, n]][index];
        let [line, lines] = if self.by_rows[index] { [cols, rows] } else { [rows, cols] };
        let is_triangle = match self.routine {
            Routine::Symm | Routine::Trmm => index == 0,
            Routine::Syrk | Routine::Syr2k => index == 2,
            Routine::Gemm | Routine::Grouped => false,
        };
        let (band, triangle) =
            (if index == 0 { self.band } else { 0 }, if self.is_upper { Triangle::Upper } else { Triangle::Lower });
        let mut structure =
            if band > 0 { Structure { below: band, above: band, ..Structure::GENERAL } } else { Structure::GENERAL };
        if is_triangle {
            structure = structure.restricted_to(triangle);
        }
        let pitch = if band > 0 { structure.below + structure.above } else { line } + self.pads[index];
        let mut operand = Operand { structure, ..Operand::strided(0, dtype, [line, lines], [1, pitch as isize]) };
        let mut span = pitch * lines + if band > 0 { line } else { 0 };
        if index == 0 && self.is_packed {
            (operand, span) = (Operand::packed(0, dtype, m, triangle), m * (m + 1) / 2);
        }
        if is_triangle && self.routine != Routine::Trmm {
            operand = operand.mirrored(Mirror::Hermitian);
        }
        let count = if self.routine == Routine::Grouped && index != 1 { 1 } else { self.count };
        operand.batch = Batch::Strided(if count > 1 { span as isize } else { 0 });
        operand.address = address + (self.offsets[index] * dtype.bytes()) as u64;
        let bytes = span.saturating_mul(count).saturating_add(self.offsets[index]).saturating_mul(dtype.bytes());
        (if self.by_rows[index] { operand.t() } else { operand }, bytes.saturating_add(255) & !255)
    }

    /// The memory that each operand takes, in multiples of 256 bytes.
    pub(crate) fn spans(&self) -> [usize; 3] {
        [0, 1, 2].map(|index| self.operand(index, 0).1)
    }

    pub(crate) fn op(&self, Places { operands, values, ends }: Places) -> Op {
        let [a, b, c] = [0, 1, 2].map(|index| self.operand(index, operands[index]).0);
        // Results stay finite however often a call is repeated. Split `f32` would be slow over any that did not.
        let scalar = |value: f32| Coefficient::real(if c.dtype.is_integer() { 1.0 } else { value.into() });
        let depth = self.sizes[2] as f32;
        let alpha = scalar(if self.routine == Routine::Trmm { 0.5 / depth } else { depth.sqrt().recip() });
        let beta = if self.epilogue == Epilogue::Beta { scalar(-0.5) } else { Coefficient::ZERO };
        let math = [MathMode::Default, MathMode::Pedantic, MathMode::Fast][self.math as usize];
        let product = Product { alpha, a, b, beta, c, symmetrized: false, count: self.count, math };
        let bias = Some(Broadcast { address: values, dtype: c.dtype, row_stride: 1, col_stride: 0 });
        let scale = Some(Broadcast { address: values, dtype: DType::F32, row_stride: 0, col_stride: 0 });
        match (self.routine, self.epilogue) {
            (Routine::Grouped, _) => Op::Grouped(Grouped { matmul: product.into(), ends }),
            (Routine::Trmm, _) => Op::TriangularProduct(Triangular { alpha, a, b: c, count: 1, math }),
            (Routine::Syrk, _) => Op::Product(Product { b: a.t().conj(), ..product }),
            (Routine::Syr2k, _) => Op::Product(Product { b: b.conj(), symmetrized: true, ..product }),
            (_, Epilogue::Bias) => Op::Matmul(Matmul { bias, ..product.into() }),
            (_, Epilogue::BiasGelu) => Op::Matmul(Matmul { bias, activation: Activation::Gelu, ..product.into() }),
            (_, Epilogue::Scales) => Op::Matmul(Matmul { scales: [scale; 2], ..product.into() }),
            _ => Op::Matmul(product.into()),
        }
    }

    /// Whether its operands are taken not to wait in the L2 cache.
    pub(crate) fn is_cold(&self) -> bool {
        let (bytes, along_k) = (self.spans().map(|span| span as f64), self.by_rows[0] && !self.by_rows[1]);
        is_cold(self.types.dtypes()[0], self.multiply_adds(), bytes, along_k)
    }

    /// Whether it is like a model's linear layer. The tokens of one have just been written, and so are in the cache. It runs
    /// in its program's graph, where no launch starts early.
    pub(crate) fn is_layer(&self) -> bool {
        let is_linear = self.routine == Routine::Gemm && self.count == 1 && self.by_rows == [true, false, false];
        is_linear && self.types.dtypes()[0].is_half() && self.is_cold()
    }

    /// The real ones.
    fn multiply_adds(&self) -> f64 {
        let [m, n, k] = self.sizes.map(|size| size as f64);
        let depth = if self.band > 0 { 2.0 * self.band as f64 } else { k };
        let count = if self.routine == Routine::Grouped { 1.0 } else { self.count as f64 };
        m * n * depth * count * if self.types.dtypes()[0].is_complex() { 4.0 } else { 1.0 }
    }

    /// About what an H100 needs for its arithmetic or for its memory, in nanoseconds.
    pub(crate) fn least_time(&self) -> f64 {
        let rate = match self.types {
            _ if self.math == Math::Pedantic => 15e3,
            Types::F64 | Types::C64 => 25e3,
            Types::F32 | Types::C32 | Types::E4m3Bf16 if self.as_sm80 => 25e3,
            Types::F32 | Types::C32 => 100e3,
            Types::F16 | Types::Bf16 | Types::Bf16F32 => 350e3,
            Types::I8I32 | Types::E4m3Bf16 => 700e3,
        };
        let bytes = self.spans().iter().map(|&span| span as f64 - 255.0).sum::<f64>();
        (self.multiply_adds() / rate).max(bytes / 3000.0)
    }
}
