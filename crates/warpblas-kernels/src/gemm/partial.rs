//! Ends a product whose k was cut into parts: adds their sums in a fixed order, and updates c.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, DType, Operand, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use crate::parts::{CoefficientArg, Matrix, MatrixArg, Number, NumberVar, Precision};
use crate::variant::Family;

const THREADS: u32 = 256;
/// Loads that a thread has in flight.
const BURST: u32 = 8;
/// With more threads to an element, a warp's loads would no longer fill a sector.
const MOST_SHARERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PartialSums {
    /// The type of the sums. With `f32`, c may have 16 bits.
    pub dtype: DType,
    /// Whether it waits for the kernel ahead on the GPU, which only Hopper can.
    pub starts_early: bool,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    /// It runs down its columns, as the sums do.
    c: MatrixArg,
    alpha: CoefficientArg,
    beta: CoefficientArg,
    sums: u64,
    /// Elements from one column of the sums to the next, and in a whole part.
    pitch: u32,
    part_elements: u32,
    parts: u32,
    /// The logarithm of the elements that a block finishes. Its other threads share their parts.
    width_shift: u32,
    blocks_per_matrix: u32,
    c_type: u32,
}

impl Family for PartialSums {
    fn all() -> Vec<Self> {
        let portable = [DType::F32, DType::F64, DType::C32, DType::C64].map(|dtype| Self::new(dtype, false));
        portable.into_iter().chain([Self::new(DType::F32, true)]).collect()
    }

    fn name(self) -> String {
        format!("sum_parts_{}{}", self.dtype, if self.starts_early { "_early" } else { "" })
    }

    fn build(self) -> Kernel {
        let target = if self.starts_early { Target::Sm90a } else { Target::Sm75 };
        kernel(Header::new(self.name(), target, THREADS), |args| {
            if self.starts_early {
                release_next_grid();
                await_previous_grid();
            }
            if self.dtype.real() == DType::F64 { self.body::<f64>(args) } else { self.body::<f32>(args) }
        })
    }
}

impl PartialSums {
    pub fn new(c_type: DType, on_hopper: bool) -> Self {
        Self { dtype: c_type.scalar(), starts_early: on_hopper && c_type.scalar() == DType::F32 }
    }

    /// The batch at `address` that holds part `p` of product `i` as its matrix `i * parts + p`. Its matrices have
    /// c's shape and stored elements, run the way c does, and have lines that start on multiples of 16 bytes.
    pub fn layout(c: &Operand, address: u64) -> Operand {
        let upright = if c.runs_down_columns() { *c } else { c.t() };
        let pitch = upright.rows.next_multiple_of(4) as isize;
        let sums = Operand {
            structure: upright.structure,
            batch: Batch::Strided(pitch * upright.cols as isize),
            ..Operand::strided(address, c.dtype.scalar(), [upright.rows, upright.cols], [1, pitch])
        };
        if c.runs_down_columns() { sums } else { sums.t() }
    }

    /// The elements of one matrix of the [layout](Self::layout), padding included.
    pub fn part_elements(c: &Operand) -> usize {
        let [length, lines] = if c.runs_down_columns() { [c.rows, c.cols] } else { [c.cols, c.rows] };
        length.next_multiple_of(4) * lines
    }

    /// Only small outputs are worth cutting, so 32 bits count their elements.
    pub fn launch(self, product: &Product, parts: usize, address: u64) -> Launch {
        let c = if product.c.runs_down_columns() { product.c } else { product.c.t() };
        let sharers = parts.div_ceil(BURST as usize).next_power_of_two().min(MOST_SHARERS);
        let (width, part_elements) = (THREADS / sharers as u32, Self::part_elements(&product.c) as u32);
        let args = Args {
            c: c.into(),
            alpha: product.alpha.into(),
            beta: product.beta.into(),
            sums: address,
            pitch: c.rows.next_multiple_of(4) as u32,
            part_elements,
            parts: parts as u32,
            width_shift: width.ilog2(),
            blocks_per_matrix: part_elements.div_ceil(width),
            c_type: c.dtype as u32,
        };
        Launch::new(args.blocks_per_matrix * product.count as u32, &args)
    }

    fn body<F: Precision>(self, args: Param<Args>) {
        let (dtype, bytes) = (self.dtype, self.dtype.bytes() as u32);
        let (shift, per_matrix) = (args.get(|args| &args.width_shift), args.get(|args| &args.blocks_per_matrix));
        let (width, sharer, matrix) = (val(1u32) << shift, thread_index() >> shift, block_index() / per_matrix);
        let element = ((block_index() - matrix * per_matrix) << shift) + (thread_index() & (width - 1));
        let pitch = args.get(|args| &args.pitch);
        let col = element / pitch;
        let (row, col) = ((element - col * pitch).cast::<i64>(), col.cast::<i64>());
        let c = Matrix::in_batch(args.part(|args| &args.c), dtype, matrix.cast());
        let stored = c.contains(row, col) & c.in_band(row, col);
        let alpha = CoefficientArg::read::<F>(args.part(|args| &args.alpha), dtype);

        let (parts, sharers) = (args.get(|args| &args.parts), val(THREADS) >> shift);
        let part_bytes = args.get(|args| &args.part_elements).cast::<i64>() * i64::from(bytes);
        let first = Global::at(args.get(|args| &args.sums))
            .offset((matrix * parts).cast::<i64>() * part_bytes + element.cast::<i64>() * i64::from(bytes));
        let total = NumberVar::<F>::zero(dtype);
        when(stored & !alpha.is_zero(), || {
            for_range(sharer, parts, sharers * BURST, |start| {
                let fetch = |turn: u32| {
                    let (part, sum) = (start + sharers * turn, NumberVar::zero(dtype));
                    when(part.lt(parts), || {
                        sum.set(Number::load(dtype, first.offset(part.cast::<i64>() * part_bytes)))
                    });
                    sum
                };
                let sums: Vec<_> = (0..BURST).map(fetch).collect();
                total.set(sums.into_iter().fold(total.get(), |total, sum| total + sum.get()));
            });
        });

        let shared = Shared::allocate(THREADS * bytes, 16);
        shared.offset(thread_index() * bytes).store_vector(&total.get().parts());
        sync_block();
        when(stored & sharer.eq(0), || {
            for_range(thread_index() + width, val(THREADS), width, |other| {
                let sum = shared.offset(other * bytes).load_vector(1 + usize::from(dtype.is_complex()));
                total.set(total.get() + Number::from_parts(&sum));
            });
            let beta = CoefficientArg::read::<F>(args.part(|args| &args.beta), dtype);
            let (term, at) = (alpha.scale(total.get()), c.at(row, col));
            let c_types = [DType::F16, DType::BF16, dtype].into_iter().filter(|c_type| c_type.scalar() == dtype);
            for dtype in c_types {
                when(args.get(|args| &args.c_type).eq(dtype as u32), || {
                    Matrix { dtype, ..c }.update(at, row.eq(col), term, beta)
                });
            }
        });
    }
}
