//! Ends a product whose k was cut into parts: adds their sums in a fixed order, and updates c.

use bytemuck::{Pod, Zeroable};
use warpblas_core::{Batch, DType, Mirror, Operand, Product, Structure};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};

use crate::parts::{
    Access, CoefficientArg, Matrix, MatrixArg, Number, Precision, Variables, load_or_zero, upright, variables,
};
use crate::tile::epilogue::{Epilogue, Site, for_type};
use crate::variant::Family;

const THREADS: u32 = 256;
/// Loads that a thread has in flight.
const BURST: u32 = 8;
/// What a thread reads of each part.
const RUN_BYTES: u32 = 16;
/// The most threads that share the parts of one run.
const MOST_SHARERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PartialSums {
    /// The type of the sums. With `f32`, c may have 16 bits.
    pub dtype: DType,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Args {
    /// It runs down its columns, as the sums do.
    c: MatrixArg,
    coefficients: [CoefficientArg; 2],
    sums: u64,
    /// Elements from one column of the sums to the next, and in a whole part.
    pitch: u32,
    part_elements: u32,
    parts: u32,
    /// The logarithm of the runs that a block finishes. Its other threads share their parts.
    width_shift: u32,
    blocks_per_matrix: u32,
    c_type: u32,
}

impl Family for PartialSums {
    fn all() -> Vec<Self> {
        [DType::F32, DType::F64, DType::C32, DType::C64].map(Self::new).into()
    }

    fn name(self) -> String {
        format!("sum_parts_{}", self.dtype)
    }

    fn build(self) -> Kernel {
        kernel(Header::new(self.name(), Target::Sm75, THREADS), |args| {
            await_previous_grid();
            // Another product in `f64` would start early, and crowd onto some of the multiprocessors.
            when(val(self.dtype == DType::F32), release_next_grid);
            if self.dtype.real() == DType::F64 { self.body::<f64>(args) } else { self.body::<f32>(args) }
        })
    }
}

impl PartialSums {
    /// What a block's threads read at once.
    pub const BLOCK_BYTES: u32 = THREADS * RUN_BYTES;

    /// The threads that share the parts of one run, and the trips to memory that each makes.
    pub fn sharers_and_trips(parts: usize) -> [usize; 2] {
        let sharers = parts.div_ceil(BURST as usize).next_power_of_two().min(MOST_SHARERS);
        [sharers, parts.div_ceil(sharers * BURST as usize)]
    }

    pub fn new(c_type: DType) -> Self {
        Self { dtype: c_type.scalar() }
    }

    /// The batch at `address` that holds part `p` of product `i` as its matrix `i * parts + p`. Its matrices have
    /// c's shape and stored elements, run the way c does, and have lines that start on multiples of 16 bytes.
    pub fn layout(c: &Operand, address: u64) -> Operand {
        let upright = upright(c);
        let pitch = upright.rows.next_multiple_of(4) as isize;
        let sums = Operand {
            // A Hermitian diagonal becomes real only after alpha.
            structure: Structure { mirror: Mirror::None, ..upright.structure },
            batch: Batch::Strided(pitch * upright.cols as isize),
            ..Operand::strided(address, c.dtype.scalar(), [upright.rows, upright.cols], [1, pitch])
        };
        if c.runs_down_columns() { sums } else { sums.t() }
    }

    /// The elements of one matrix of the [layout](Self::layout), padding included.
    pub fn part_elements(c: &Operand) -> usize {
        let Operand { rows, cols, .. } = upright(c);
        rows.next_multiple_of(4) * cols
    }

    /// Only small outputs are worth cutting, so 32 bits count their elements.
    pub fn launch(self, product: &Product, parts: usize, address: u64) -> Launch {
        let c = upright(&product.c);
        let [sharers, _] = Self::sharers_and_trips(parts);
        let (width, part_elements) = (THREADS / sharers as u32, Self::part_elements(&product.c) as u32);
        let args = Args {
            c: c.into(),
            coefficients: [product.alpha.into(), product.beta.into()],
            sums: address,
            pitch: c.rows.next_multiple_of(4) as u32,
            part_elements,
            parts: parts as u32,
            width_shift: width.ilog2(),
            blocks_per_matrix: part_elements.div_ceil(width * self.run()),
            c_type: c.dtype as u32,
        };
        Launch::new(args.blocks_per_matrix * product.count as u32, &args)
    }

    /// The neighbours in a column that one thread finishes.
    fn run(self) -> u32 {
        RUN_BYTES / self.dtype.bytes() as u32
    }

    fn body<F: Precision>(self, args: Param<Args>) {
        let (dtype, reals) = (self.dtype, RUN_BYTES as usize / size_of::<F>());
        let (shift, per_matrix) = (args.get(|args| &args.width_shift), args.get(|args| &args.blocks_per_matrix));
        let (width, sharer, matrix) = (val(1u32) << shift, thread_index() >> shift, block_index() / per_matrix);
        let run = ((block_index() - matrix * per_matrix) << shift) + (thread_index() & (width - 1));
        let (element, pitch) = (run * self.run(), args.get(|args| &args.pitch));
        let col = element / pitch;
        let (top, col) = ((element - col * pitch).cast::<i64>(), col.cast::<i64>());
        let c = Matrix::in_batch(args.part(|args| &args.c), dtype, matrix.cast());
        let rows = (0..self.run()).map(|below| top + i64::from(below));
        let rows: Vec<_> = rows.map(|row| (row, c.contains(row, col) & c.in_band(row, col))).collect();
        let any_stored = rows.iter().fold(val(false), |any, &(_, stored)| any | stored);
        let all_stored = rows[0].1 & rows[rows.len() - 1].1;
        let epilogue = Epilogue::<F>::new(Target::Sm75, dtype, args.part(|args| &args.coefficients));

        let (parts, sharers) = (args.get(|args| &args.parts), val(THREADS) >> shift);
        let part_bytes = args.get(|args| &args.part_elements).cast::<i64>() * dtype.bytes() as i64;
        let first = Global::at(args.get(|args| &args.sums))
            .offset((matrix * parts).cast::<i64>() * part_bytes + run.cast::<i64>() * i64::from(RUN_BYTES));
        let zeros = || variables(reals as u32, F::from(0.0));
        let totals = zeros();
        let add = |sums: Vec<Val<F>>| totals.iter().zip(sums).for_each(|(total, sum)| total.set(total.get() + sum));
        let add_parts = |load: &dyn Fn(Global) -> Vec<Val<F>>| {
            for_range(sharer, parts, sharers * BURST, |start| {
                let fetch = |turn: u32| {
                    let (part, sums) = (start + sharers * turn, zeros());
                    when(part.lt(parts), || sums.assign(load(first.offset(part.cast::<i64>() * part_bytes))));
                    sums
                };
                (0..BURST).map(fetch).collect::<Vec<_>>().iter().for_each(|sums| add(sums.values()));
            });
        };
        // Where c stores nothing, no sums were written.
        let stored_only = |at: Global| {
            let load = |(index, &(_, stored)): (i64, &(_, _))| {
                load_or_zero::<F>(stored, dtype, at.offset(index * dtype.bytes() as i64)).parts()
            };
            (0i64..).zip(&rows).flat_map(load).collect()
        };
        when(any_stored & epilogue.has_product, || {
            branch(all_stored, || add_parts(&|at| at.load_vector(reals)), || add_parts(&stored_only));
        });

        let shared = Shared::allocate(THREADS * RUN_BYTES, 16);
        when(sharers.ne(1), || {
            shared.offset(thread_index() * RUN_BYTES).store_vector(&totals.values());
            sync_block();
        });
        when(any_stored & sharer.eq(0), || {
            for_range(thread_index() + width, val(THREADS), width, |other| {
                add(shared.offset(other * RUN_BYTES).load_vector(reals));
            });
            let site = |(&(row, stored), sum): (&(_, _), &[Val<F>])| {
                (Site { at: c.at(row, col), stored, real: c.hermitian & row.eq(col) }, vec![Number::from_parts(sum)])
            };
            let sites = Vec::from_iter(rows.iter().zip(totals.values().chunks(reals / rows.len())).map(site));
            let c_types = Vec::from_iter(DType::ALL.into_iter().filter(|c_type| c_type.scalar() == dtype));
            for_type(&c_types, args.get(|args| &args.c_type), |c_type| {
                let (wide, at) = (Access::wide(c_type, sites.len()), sites[0].0.at);
                let is_aligned = (at.address().cast::<u32>() % wide.alignment as u32).eq(0);
                let run = [(Site::new(at, val(true)), sites.iter().map(|(_, sums)| sums[0]).collect())];
                branch(
                    is_aligned & all_stored & c.row_stride.eq(c_type.bytes() as i64) & !c.hermitian,
                    || epilogue.update(wide, &run),
                    || epilogue.update(Access::single(c_type), &sites),
                );
            });
        });
    }
}
