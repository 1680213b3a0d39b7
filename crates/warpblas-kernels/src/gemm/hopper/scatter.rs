//! The epilogue for any c: each chunk is turned in the warp's buffer, so that lanes hold neighbours along a
//! row, and the threads then read and write c themselves, four numbers at a time where they can.

use half::{bf16, f16};
use warpblas_core::{Batch, DType, Operand};
use warpblas_ptx::build::*;

use super::epilogue::{Output, SUMS, WARP_ROWS};
use super::input::CHUNK;
use super::schedule::Place;
use crate::gemm::marks::Marks;
use crate::parts::activation::{ACTIVATIONS, activate};
use crate::parts::fusion::Broadcasted;
use crate::parts::{Matrix, Number};

/// The real numbers in a wide access.
const WIDE: u32 = 4;

/// Whether the rows of a batch can be read and written in wide accesses.
pub(crate) fn has_wide_rows(matrix: &Operand) -> bool {
    let elements = WIDE as isize >> u8::from(matrix.dtype.is_complex());
    matrix.col_stride == 1
        && matrix.row_stride % elements == 0
        && matches!(matrix.batch, Batch::Strided(stride) if stride % elements == 0)
        && matrix.address.is_multiple_of(elements as u64 * matrix.dtype.bytes() as u64)
}

/// A thread's share of a chunk: the same few columns in each of some rows.
struct Patch {
    col: Val<i64>,
    /// The first row, and the rows from one to the next.
    top: Val<i64>,
    step: u32,
    rows: Vec<Row>,
}

struct Row {
    stored: Val<bool>,
    /// Whether its one element lies on a Hermitian diagonal.
    real: Val<bool>,
    /// The bits of `i32` sums too.
    values: Vec<Var<f32>>,
}

impl Patch {
    fn for_each(&self, body: impl Fn(usize, usize, Var<f32>)) {
        for (index, row) in self.rows.iter().enumerate() {
            row.values.iter().enumerate().for_each(|(col, &value)| body(index, col, value));
        }
    }

    /// The address of each row's part, where the first is at `first`.
    fn addresses(&self, first: Global, row_stride: Val<i64>) -> impl Iterator<Item = (&Row, Global)> {
        let step = row_stride * i64::from(self.step);
        self.rows.iter().zip(std::iter::successors(Some(first), move |at| Some(at.offset(step))))
    }

    /// Its elements of `matrix`, which has the type `dtype`. All loads start before the first is converted.
    fn load(&self, matrix: &Matrix, dtype: DType) -> Vec<Vec<Val<f32>>> {
        let rows = self.addresses(matrix.at(self.top, self.col), matrix.row_stride);
        let fetched: Vec<_> = rows.map(|(row, at)| Fetched::new(dtype, row.values.len(), row.stored, at)).collect();
        fetched.iter().map(Fetched::get).collect()
    }

    /// A broadcast's values: for each row if `by_row`, and else for each column.
    fn fetch(&self, values: &Broadcasted, dtype: DType, by_row: bool) -> Vec<Val<f32>> {
        let first = values.at(self.top, self.col);
        let fetched: Vec<_> = if by_row {
            self.addresses(first, values.row_stride).map(|(row, at)| Fetched::new(dtype, 1, row.stored, at)).collect()
        } else {
            let any = self.rows.iter().fold(val(false), |any, row| any | row.stored);
            let fetch = |col: usize| Fetched::new(dtype, 1, any, first.offset(values.col_stride * col as i64));
            (0..self.rows[0].values.len()).map(fetch).collect()
        };
        fetched.iter().map(|one| one.get()[0]).collect()
    }

    /// The two scales are multiplied first, so that the transposed product has the same bits; and alpha next,
    /// since either alone might take the sum out of range.
    fn scale(&self, alpha: Val<f32>, scales: [Broadcasted; 2]) {
        let ones = |count: usize| (0..count).map(|_| Var::<f32>::new(1.0)).collect::<Vec<_>>();
        let factors = [ones(self.rows[0].values.len()), ones(self.rows.len())];
        for scales in &scales {
            let gather = |by_row: bool| {
                let pairs = factors[usize::from(by_row)].iter().zip(self.fetch(scales, DType::F32, by_row));
                pairs.for_each(|(factor, scale)| factor.set(factor.get() * scale));
            };
            when(scales.is_present, || branch(scales.row_stride.ne(0), || gather(true), || gather(false)));
        }
        self.for_each(|row, col, value| {
            value.set(value.get() * (alpha * (factors[1][row].get() * factors[0][col].get())))
        });
    }
}

impl Output<'_> {
    /// Writes the 16 rows at `place`, of which this thread has sum number `i` as `sum(i)`.
    pub fn scatter(&self, sum: &dyn Fn(u32) -> Val<f32>, buffer: Shared, place: Place) {
        let (parts, lane) = (self.kernel.method.parts(), lane_index());
        let c = Matrix::in_batch(
            self.details().part(|details| &details.c),
            self.kernel.method.scalar(),
            place.c_batch.cast(),
        );
        // The XOR puts the four rows that a half-warp writes into different banks.
        let slot = |row: Val<u32>, col: Val<u32>| buffer.offset((row * CHUNK + (col ^ ((row & 3) * 8))) * 4);
        let (top, height) = (place.c_row.cast::<i64>(), place.bottom.max(place.c_row) - place.c_row);
        let chunks = (c.cols.cast::<u32>() * parts).max(place.c_col) - place.c_col;
        let chunks = height.ne(0).select(chunks.div_ceil(CHUNK).min(self.kernel.tile.cols / CHUNK), 0);
        for_range(0, chunks, 1, |chunk| {
            sync_warp();
            for number in 0..self.kernel.tile.cols / CHUNK {
                when(chunk.eq(number), || {
                    for pair in 0..SUMS / 2 {
                        let values = [0, 1].map(|half| sum(number * SUMS + 2 * pair + half));
                        slot(lane / 4 + pair % 2 * 8, (lane & 3) * 2 + pair / 2 * 8).store_vector(&values);
                    }
                });
            }
            sync_warp();
            let col = |own: Val<u32>| ((place.c_col + chunk * CHUNK + own) / parts).cast::<i64>();
            let read = |row: Val<u32>, own: Val<u32>, count: u32| {
                slot(row, own).load_vector::<f32>(count as usize).into_iter().map(Var::new).collect()
            };
            let wide = || {
                let (own, first, step) = (lane % (CHUNK / WIDE) * WIDE, lane / (CHUNK / WIDE), 32 * WIDE / CHUNK);
                let end = col(own).lt(c.cols).select(height, 0);
                let row = |row: Val<u32>| Row { stored: row.lt(end), real: val(false), values: read(row, own, WIDE) };
                let rows = (0..WARP_ROWS).step_by(step as usize).map(|down| row(first + down)).collect();
                self.write(&c, &Patch { col: col(own), top: top + first.cast::<i64>(), step, rows }, place);
            };
            let narrow = |own: Val<u32>| {
                let (col, within) =
                    (col(own), |row: Val<i64>| (row - top).max(0).min(i64::from(WARP_ROWS)).cast::<u32>());
                let (first, end) =
                    (within(col - c.above), col.lt(c.cols).select(within(col + c.below + 1).min(height), 0));
                let row = |row: u32| Row {
                    stored: first.le(row) & end.gt(row),
                    real: c.hermitian & (top + i64::from(row)).eq(col),
                    values: read(val(row), own, parts),
                };
                self.write(&c, &Patch { col, top, step: 1, rows: (0..WARP_ROWS).map(row).collect() }, place);
            };
            let (left, right) = (col(val(0)), col(val(CHUNK)));
            let off_diagonal = (top + i64::from(WARP_ROWS) - left).le(c.below) & (right.min(c.cols) - top).le(c.above);
            let has_whole_accesses = right.le(c.cols) | (c.cols.cast::<u32>() * parts % WIDE).eq(0);
            let is_wide = self.details().get(|details| &details.wide).ne(0) & has_whole_accesses & off_diagonal;
            branch(is_wide, wide, || for_range(lane * parts, val(CHUNK), 32 * parts, narrow));
        });
    }

    /// Each option is one branch around the whole patch.
    fn write(&self, c: &Matrix, patch: &Patch, place: Place) {
        let (method, fusion) = (self.kernel.method, self.details().part(|details| &details.fusion));
        let numbers =
            |values: &[Val<f32>]| values.chunks(method.parts() as usize).map(Number::from_parts).collect::<Vec<_>>();
        let update = |row: &Row, new: &dyn Fn(usize, Number<f32>) -> Number<f32>| {
            let old = numbers(&row.values.iter().map(|value| value.get()).collect::<Vec<_>>());
            let new = old.into_iter().enumerate().flat_map(|(index, old)| new(index, old).real_if(row.real).parts());
            row.values.iter().zip(new).for_each(|(value, new)| value.set(new));
        };
        let fuses =
            if method.is_one_to_one() { self.details().get(|details| &details.fuses).ne(0) } else { val(false) };
        let scales = [0, 1].map(|side| Broadcasted::new(fusion.part(|fusion| &fusion.scales[side])));
        let is_scaled = self.has_product & (scales[0].is_present | scales[1].is_present);
        branch(
            if method.is_one_to_one() && !method.scalar().is_integer() { is_scaled } else { val(false) },
            || patch.scale(self.alpha.re, scales),
            || patch.rows.iter().for_each(|row| update(row, &|_, sum| self.times(self.alpha, sum))),
        );
        when(self.reads_addend, || {
            let addend = Matrix::in_batch(fusion.part(|fusion| &fusion.addend), c.dtype, place.c_batch.cast());
            self.for_c_type(&|dtype| {
                for (row, old) in patch.rows.iter().zip(patch.load(&addend, dtype)) {
                    let old = numbers(&old);
                    update(row, &|index, new| {
                        new.zip(self.times(self.beta, old[index].real_if(row.real)), |a, b| self.plus(a, b))
                    });
                }
            });
        });
        when(fuses, || {
            let bias = Broadcasted::new(fusion.part(|fusion| &fusion.bias));
            let add = |dtype: DType, by_row: bool| {
                let biases = patch.fetch(&bias, dtype, by_row);
                patch.for_each(|row, col, value| {
                    value.set(self.plus(value.get(), biases[if by_row { row } else { col }]))
                });
            };
            when(bias.is_present, || {
                self.for_c_type(&|dtype| branch(bias.row_stride.ne(0), || add(dtype, true), || add(dtype, false)))
            });
            for activation in ACTIVATIONS.into_iter().filter(|_| !method.scalar().is_integer()) {
                when(fusion.get(|fusion| &fusion.activation).eq(activation as u32), || {
                    patch.for_each(|_, _, value| value.set(activate(activation, value.get())));
                });
            }
        });
        self.for_c_type(&|dtype| {
            for (row, at) in patch.addresses(c.at(patch.top, patch.col), c.row_stride) {
                let values: Vec<_> = row.values.iter().map(|value| value.get()).collect();
                when(row.stored, || match dtype {
                    DType::F16 => store_halves::<f16>(at, &values),
                    DType::BF16 => store_halves::<bf16>(at, &values),
                    _ if values.len() == WIDE as usize => at.store_vector(&values),
                    _ => (0..).zip(values).for_each(|(part, value)| at.offset(4 * part).store(value)),
                });
            }
        });
    }

    pub fn for_c_type(&self, body: &dyn Fn(DType)) {
        match self.kernel.method.outputs() {
            &[only] => body(only),
            several => {
                let c_type = self.details().get(|details| &details.fusion.c_type);
                several.iter().for_each(|&dtype| when(c_type.eq(dtype as u32), || body(dtype)));
            }
        }
    }

    pub fn times(&self, coefficient: Number<f32>, x: Number<f32>) -> Number<f32> {
        match self.kernel.method.scalar() {
            DType::I32 => x.map(|x| (x.bitcast::<i32>() * coefficient.re.bitcast::<i32>()).bitcast()),
            _ => coefficient.scale(x),
        }
    }

    fn plus(&self, a: Val<f32>, b: Val<f32>) -> Val<f32> {
        match self.kernel.method.scalar() {
            DType::I32 => (a.bitcast::<i32>() + b.bitcast::<i32>()).bitcast(),
            _ => a + b,
        }
    }

    /// Marks the warp's rows for the portable kernel unless all their sums are finite, and says which.
    pub fn mark_unless_finite(&self, sums: &[Val<f32>], marks: Val<u64>, place: Place) -> Val<bool> {
        let own = sums.iter().fold(val(0.0), |zero, sum| sum.mul_add(0.0, zero));
        let unfinished = [16, 8, 4, 2, 1].into_iter().fold(own, |zero, mask| zero + zero.shuffle_xor(mask)).is_nan();
        let ([rows, cols], tile) = (self.shape().map(Val::cast::<i64>), self.kernel.tile.cols);
        let marks =
            Marks::new(marks, rows, cols.div_ceil(i64::from(tile / self.kernel.method.parts())), place.batch.cast());
        let row = place.c_row.cast::<i64>();
        when(lane_index().eq(0) & row.lt(rows), || marks.set(row, (place.c_col / tile).cast(), unfinished));
        unfinished
    }
}

fn store_halves<H: Half>(at: Global, values: &[Val<f32>]) {
    match values {
        [one] => at.store(one.cast::<H>()),
        _ => at.store_vector(&values.chunks(2).map(|pair| Val::round_pair::<H>(pair[0], pair[1])).collect::<Vec<_>>()),
    }
}

/// Neighbours on their way from memory. Converting them at once would wait for them.
enum Fetched {
    Half(DType, Var<u16>),
    Words(DType, Vec<Var<u32>>),
}

impl Fetched {
    /// `count` real numbers: one element, or a wide access. They are zeros unless `wanted`.
    fn new(dtype: DType, count: usize, wanted: Val<bool>, at: Global) -> Self {
        if dtype.is_half() && count == 1 {
            let bits = Var::new(0);
            when(wanted, || bits.set(at.load::<u16>()));
            return Self::Half(dtype, bits);
        }
        let words: Vec<_> = (0..count >> u8::from(dtype.is_half())).map(|_| Var::new(0)).collect();
        when(wanted, || match count == WIDE as usize {
            true => words.iter().zip(at.load_vector::<u32>(words.len())).for_each(|(word, bits)| word.set(bits)),
            false => (0..).zip(&words).for_each(|(part, word)| word.set(at.offset(4 * part).load::<u32>())),
        });
        Self::Words(dtype, words)
    }

    fn get(&self) -> Vec<Val<f32>> {
        let widen = |dtype: DType, bits: Val<u16>| match dtype {
            DType::F16 => bits.bitcast::<f16>().cast(),
            _ => bits.bitcast::<bf16>().cast(),
        };
        match self {
            Self::Half(dtype, bits) => vec![widen(*dtype, bits.get())],
            Self::Words(dtype, words) if dtype.is_half() => {
                words.iter().flat_map(|word| word.get().split()).map(|bits| widen(*dtype, bits)).collect()
            }
            Self::Words(_, words) => words.iter().map(|word| word.get().bitcast()).collect(),
        }
    }
}
