//! Products with mixed types and fused epilogues.

use std::fmt;
use std::marker::PhantomData;

use warpblas_core::{
    Batch, BlockScales, Broadcast, Coefficient, Grouped, Op, Operand, Packed, Product, SCALE_BLOCK, WeightTask,
    Weighted,
};

use super::batched::NamedBatch;
use super::grouped::single;
use crate::handle::Call;
use crate::view::{Members, View};
use crate::{
    Activation, BatchMut, BatchRef, ErrorKind, Factor, Field, Groups, Handle, QuantizedElement, Real, Result, Scalar,
    Storable, VectorRef,
};

/// A product that is being described: `c = activation(alpha scale_a scale_b (a b) + beta addend + bias)`.
///
/// [`Handle::matmul`] starts it, and [`store`](Self::store) or [`accumulate`](Self::accumulate) checks and runs it.
/// All of it is computed in the [type of the sums](Factor::Sum), and rounded once. An option that is given again
/// replaces the earlier one. In a batch, all matrices share the scalars, `scale_a`, `scale_b` and the bias.
#[must_use = "nothing is computed until `store` or `accumulate`"]
pub struct Matmul<'a, A, B, C> {
    terms: Terms<'a>,
    marker: PhantomData<(&'a A, &'a B, &'a C)>,
}

/// What a [`Matmul`] has been told. It is not generic, so programs compile its checks once.
struct Terms<'a> {
    handle: &'a Handle,
    a: Members<'a>,
    b: Members<'a>,
    /// What `b` stands for, if it is quantised.
    weights: Option<Packed>,
    alpha: Weight<'a>,
    addend: Option<(Weight<'a>, Members<'a>)>,
    scales: [Option<View<'a>>; 2],
    block_scales: Option<[Members<'a>; 2]>,
    groups: Option<Groups<'a>>,
    bias: Option<View<'a>>,
    row_bias: Option<View<'a>>,
    activation: Activation,
}

/// An alpha or a beta of any type.
type Weight<'a> = Scalar<'a, ()>;

/// What a vector has an element for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Each {
    Row,
    Column,
}

/// # Fused and mixed products
impl Handle {
    /// Starts a product that may mix [types](Factor), and may have scales, a bias, an activation and an addend
    /// apart from its output. `a` and `b` are matrices, vectors or [batches](BatchRef).
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// // A linear layer, with a row of `x` for each sample and a row of `w` for each output.
    /// let x = Matrix::from_row_major(&blas, 1, 2, &[1.0f32, 2.0])?;
    /// let w = Matrix::from_row_major(&blas, 3, 2, &[1.0f32, 1.0, -4.0, 1.0, 0.0, 3.0])?;
    /// let (bias, mut y) = (Vector::from_slice(&blas, &[0.5; 3])?, Matrix::zeros(&blas, 1, 3)?);
    /// blas.matmul(&x, w.t()).bias(&bias).activation(Activation::Relu).store(&mut y)?;
    /// assert_eq!(y.to_row_major(&blas)?, [3.5, 0.0, 6.5]);
    ///
    /// // The output's type chooses the product.
    /// let (q, mut gram) = (Matrix::from_row_major(&blas, 1, 2, &[-128i8, 100])?, Matrix::<i32>::zeros(&blas, 1, 1)?);
    /// blas.matmul(&q, q.t()).store(&mut gram)?;
    /// assert_eq!(gram.to_row_major(&blas)?, [26384]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// The whole formula is `c = activation(alpha scale_a scale_b (a b) + beta addend + bias)`. Nothing is checked
    /// until [`Matmul::store`], which lists the errors.
    #[doc(alias("gemmEx", "gemmBatchedEx", "gemmStridedBatchedEx", "cublasLtMatmul", "addmm", "linear", "scaled_mm"))]
    pub fn matmul<'a, A: Factor<B, C>, B: Storable, C: Storable>(
        &'a self,
        a: impl Into<BatchRef<'a, A>>,
        b: impl Into<BatchRef<'a, B>>,
    ) -> Matmul<'a, A, B, C> {
        let terms = Terms {
            handle: self,
            a: a.into().members,
            b: b.into().members,
            weights: None,
            alpha: Scalar::on_host(Coefficient::ONE),
            addend: None,
            scales: [None; 2],
            block_scales: None,
            groups: None,
            bias: None,
            row_bias: None,
            activation: Activation::None,
        };
        Matmul { terms, marker: PhantomData }
    }
}

impl<'a, A: Factor<B, C>, B: Storable, C: Storable> Matmul<'a, A, B, C> {
    pub(super) fn with_weights(mut self, weights: Packed) -> Self {
        self.terms.weights = Some(weights);
        self
    }

    /// Multiplies `a b` by `alpha`. With zero, neither the factors nor their scales are used.
    pub fn alpha(mut self, alpha: impl Into<Scalar<'a, A::Sum>>) -> Self {
        self.terms.alpha = alpha.into().retyped();
        self
    }

    /// Says that `a` stands for its elements times `scales`: one for each of its rows, or one for all of it, such as a
    /// [`&DeviceScalar`](crate::DeviceScalar). They are read when the product runs, and applied to the sums.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Matrix::from_row_major(&blas, 2, 1, &[448.0, 1.5].map(e4m3::from_f32))?;
    /// let w = Matrix::from_row_major(&blas, 1, 1, &[e4m3::from_f32(2.0)])?;
    /// let (per_row, per_tensor) = (Vector::from_slice(&blas, &[0.25, 4.0])?, DeviceScalar::new(&blas, 0.5)?);
    /// let mut y = Matrix::<bf16>::zeros(&blas, 2, 1)?;
    /// blas.matmul(&x, &w).scale_a(&per_row).scale_b(&per_tensor).store(&mut y)?;
    /// assert_eq!(y.to_row_major(&blas)?, [112.0, 6.0].map(bf16::from_f32));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scale_a(mut self, scales: impl Into<VectorRef<'a, f32>>) -> Self
    where
        A::Sum: Field,
    {
        self.terms.scales[0] = Some(scales.into().view);
        self
    }

    /// [`Self::scale_a`] for `b`: one scale for each of its columns, or one for all of it.
    pub fn scale_b(mut self, scales: impl Into<VectorRef<'a, f32>>) -> Self
    where
        A::Sum: Field,
    {
        self.terms.scales[1] = Some(scales.into().view);
        self
    }

    /// Says that FP8 factors stand for their elements times the scales of their blocks, which are 128 deep. For an m×k
    /// `a`, its scales are m×⌈k/128⌉ (1×128 blocks) or ⌈m/128⌉×⌈k/128⌉ (128×128 blocks). For a k×n `b` they are
    /// ⌈k/128⌉×n or ⌈k/128⌉×⌈n/128⌉. They may have any strides, and each matrix of a batch has its own.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let x = Matrix::from_row_major(&blas, 2, 130, &[e4m3::from_f32(1.0); 260])?;
    /// let w = Matrix::from_row_major(&blas, 3, 130, &[e4m3::from_f32(1.0); 390])?;
    /// let x_scales = Matrix::from_row_major(&blas, 2, 2, &[1.0, 1.0, 2.0, 0.5])?;
    /// let w_scales = Matrix::from_row_major(&blas, 1, 2, &[1.0, 1000.0])?;
    /// let mut y = Matrix::<f32>::zeros(&blas, 2, 3)?;
    /// blas.matmul(&x, w.t()).block_scales(&x_scales, w_scales.t()).store(&mut y)?;
    /// assert_eq!(y.to_row_major(&blas)?, [2128.0, 2128.0, 2128.0, 1256.0, 1256.0, 1256.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn block_scales(mut self, of_a: impl Into<BatchRef<'a, f32>>, of_b: impl Into<BatchRef<'a, f32>>) -> Self
    where
        A: QuantizedElement,
        A::Sum: Field,
    {
        self.terms.block_scales = Some([of_a.into().members, of_b.into().members]);
        self
    }

    /// Cuts the rows of `a` and of the output into `groups`, each of which is multiplied by its own matrix of the batch
    /// `b`, as in [`Handle::gemm_grouped`]. All else but the block scales of `b` is one matrix or vector.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let tokens = Matrix::from_row_major(&blas, 3, 1, &[1.0, 2.0, 3.0].map(e4m3::from_f32))?;
    /// let weights = Vector::from_slice(&blas, &[e4m3::from_f32(2.0); 2])?;
    /// let scales = Vector::from_slice(&blas, &[5.0, 50.0])?;
    /// let (ends, token_scales) = (Vector::from_slice(&blas, &[2, 3])?, Vector::from_slice(&blas, &[1.0; 3])?);
    /// let (each, mut y) = (Layout::row_major(1, 1), Matrix::<f32>::zeros(&blas, 3, 1)?);
    /// blas.matmul(&tokens, weights.view().as_batch(each, 2, 1)?)
    ///     .block_scales(&token_scales, scales.view().as_batch(each, 2, 1)?)
    ///     .groups(Groups::from_ends(&ends))
    ///     .store(&mut y)?;
    /// assert_eq!(y.to_row_major(&blas)?, [10.0, 20.0, 300.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn groups(mut self, groups: Groups<'a>) -> Self {
        self.terms.groups = Some(groups);
        self
    }

    /// Adds a vector with an element for each column of the output: the bias of a layer whose samples are rows.
    pub fn bias(mut self, bias: impl Into<VectorRef<'a, C>>) -> Self {
        self.terms.bias = Some(bias.into().view);
        self
    }

    /// Adds a vector with an element for each row of the output. A product has this or [`Self::bias`], not both.
    pub fn row_bias(mut self, bias: impl Into<VectorRef<'a, C>>) -> Self {
        self.terms.row_bias = Some(bias.into().view);
        self
    }

    /// Adds `beta` times a matrix, or a batch, of the output's shape. With a zero `beta` it is not read.
    pub fn add(mut self, beta: impl Into<Scalar<'a, A::Sum>>, addend: impl Into<BatchRef<'a, C>>) -> Self {
        self.terms.addend = Some((beta.into().retyped(), addend.into().members));
        self
    }

    /// Applies a function to each element, after all else.
    pub fn activation(mut self, activation: Activation) -> Self
    where
        A::Sum: Real,
    {
        self.terms.activation = activation;
        self
    }

    /// Writes the result to `c`, which is not read.
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `a` is m×k, `b` is k×n, `c` and the addend are m×n, all have one count, and the scales
    /// and the bias have the shapes that their methods give. `Unsupported` for two biases, or a conjugated one.
    /// With groups, those of [`Handle::gemm_grouped`]. Also [those of every routine](Handle#errors).
    pub fn store(self, c: impl Into<BatchMut<'a, C>>) -> Result<()> {
        self.terms.run(None, c.into().members)
    }

    /// As [`Self::store`], with `beta` times what `c` holds as the addend.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let a = Matrix::from_row_major(&blas, 1, 1, &[bf16::from_f32(3.0)])?;
    /// let mut gradient = Matrix::from_row_major(&blas, 1, 1, &[1e6f32])?;
    /// blas.matmul(&a, &a).accumulate(1.0, &mut gradient)?;
    /// assert_eq!(gradient.to_row_major(&blas)?, [1000009.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Self::store`], and `InvalidArgument` after [`Self::add`], as there is one addend.
    pub fn accumulate(self, beta: impl Into<Scalar<'a, A::Sum>>, c: impl Into<BatchMut<'a, C>>) -> Result<()> {
        self.terms.run(Some(beta.into().retyped()), c.into().members)
    }
}

impl<'a> Terms<'a> {
    /// `own_beta` makes `c` the addend.
    fn run(self, own_beta: Option<Weight<'a>>, c: Members<'a>) -> Result<()> {
        let Self { handle, a, b, weights, alpha, addend, scales, block_scales, groups, bias, row_bias, activation } =
            self;
        let mut call = Call::new(handle, if weights.is_some() { "matmul_quantized" } else { "matmul" });
        if weights.is_some() {
            let are_single = is_one_matrix(&c) && addend.as_ref().is_none_or(|(_, addend)| is_one_matrix(addend));
            if groups.is_some() || !are_single {
                let text = format_args!("quantised weights take no groups, batches or lists of matrices");
                return Err(call.error(ErrorKind::Unsupported, text));
            }
        }
        if own_beta.is_some() && addend.is_some() {
            let text = format_args!("add and accumulate each give the addend; use one of them");
            return Err(call.error(ErrorKind::InvalidArgument, text));
        }
        if bias.is_some() && row_bias.is_some() {
            let text =
                format_args!("bias and row_bias cannot be combined; `add` one as a matrix with a stride of zero");
            return Err(call.error(ErrorKind::Unsupported, text));
        }
        let bias = bias.map(|bias| (Each::Column, bias)).or(row_bias.map(|bias| (Each::Row, bias)));
        let (other_beta, addend) = addend.unzip();
        let (factors, addend) = ([("a", a), ("b", b), ("c", c)], addend.map(|addend| ("the addend", addend)));
        let block_scales = block_scales.map(|[a, b]| [("a's block scales", a), ("b's block scales", b)]);
        let count = match groups {
            Some(groups) => {
                let [(_, a), (_, b), (_, c)] = &factors;
                let of_a = block_scales.iter().map(|[of_a, _]| of_a);
                for (name, members) in [&factors[0], &factors[2]].into_iter().chain(&addend).chain(of_a) {
                    let text = format_args!("with groups, {name} must be one matrix, not a batch of {}", members.count);
                    call.require(is_one_matrix(members), text)?;
                }
                call.require_groups(groups, a.first, b, c.first).map(|()| b.count)?
            }
            None => call.common_count(factors.iter().chain(&addend))?,
        };
        for (side, (scales, factor)) in block_scales.iter().flatten().zip(&factors).enumerate() {
            call.require_block_scales(side, factor, scales)?;
        }
        if factors.iter().chain(&addend).any(|(_, members)| members.is_empty_list()) {
            return Ok(());
        }
        let [a, b, c] = factors.each_ref().map(|(name, members)| (*name, members.first));
        call.require_product([&a, &b, &c])?;
        let out = c.1;
        if let Some((_, Members { first, .. })) = &addend {
            let text = format_args!("the addend is {first} and c is {out}; the shapes must be equal");
            call.require(first.shape() == out.shape(), text)?;
        }

        let mut scale = |name, each, scales: Option<View<'a>>| {
            scales.map(|scales| call.broadcast(name, (scales.operand.rows != 1).then_some(each), scales, out))
        };
        let scales = [scale("scale_a", Each::Row, scales[0]), scale("scale_b", Each::Column, scales[1])];
        let [scale_a, scale_b] = scales.map(Option::transpose);
        let scales = [scale_a?, scale_b?];
        let bias = bias.map(|(each, bias)| call.broadcast("the bias", Some(each), bias, out)).transpose()?;
        let alpha = call.coefficient("alpha", alpha);
        let beta = own_beta.or(other_beta).map_or(Coefficient::ZERO, |beta| call.coefficient("beta", beta));

        let (math, invariant) = (handle.math_mode(), handle.is_batch_invariant());
        let mut tables = Vec::new();
        let ends = groups.map(|groups| call.ends(groups, &mut tables)).transpose()?;
        let mut declare = |batch @ (_, members): &NamedBatch<'a>, writes: bool| {
            let operand = call.members(batch, writes, &mut tables);
            if groups.is_some() && is_one_matrix(members) {
                operand.map(|_| single(members.first.operand))
            } else {
                operand
            }
        };
        let [a, b, c] = [declare(&factors[0], false)?, declare(&factors[1], false)?, declare(&factors[2], true)?];
        let addend = addend.map_or(Ok(c), |addend| declare(&addend, false))?;
        let block_scales = match &block_scales {
            Some([of_a, of_b]) => {
                Some([along_k(declare(of_a, false)?, c.rows), along_k(declare(of_b, false)?.t(), c.cols)])
            }
            None => None,
        };
        let product = Product { alpha, a, b, beta, c, symmetrized: false, count, math };
        let matmul = warpblas_core::Matmul { product, addend, scales, block_scales, bias, activation, invariant };
        let op = match (weights, ends) {
            (Some(weights), _) => Op::Weighted(Weighted { weights, task: WeightTask::Multiply(matmul) }),
            (_, Some(ends)) => Op::Grouped(Grouped { matmul, ends }),
            _ if matmul.is_plain() => Op::Product(product),
            _ => Op::Matmul(matmul),
        };
        call.run_with_tables(&op, &tables)
    }
}

/// A table of pointers on the device is not, since each group would take its own entry.
fn is_one_matrix(members: &Members<'_>) -> bool {
    members.count == 1 && matches!(members.first.operand.batch, Batch::Strided(_))
}

/// The block scales of an input with so many `lines`, from a matrix whose rows run along k.
fn along_k(Operand { address, rows, row_stride, col_stride, batch, .. }: Operand, lines: usize) -> BlockScales {
    let lines = if rows == lines.div_ceil(SCALE_BLOCK) { SCALE_BLOCK as u32 } else { 1 };
    BlockScales { address, lines, skipped: 0, line_stride: row_stride, depth_stride: col_stride, batch }
}

impl<'a> Call<'a> {
    /// For `a` (side 0) or `b`.
    fn require_block_scales(&self, side: usize, factor: &NamedBatch<'a>, scales: &NamedBatch<'a>) -> Result<()> {
        let ((name, Members { first, count, .. }), (_, given)) = (factor, scales);
        let text = format_args!(
            "{name} has {count} matrices and its block scales have {}; the counts must be equal",
            given.count
        );
        self.require(given.count == *count, text)?;
        let (rows, cols) = first.shape();
        let (down, across) = (rows.div_ceil(SCALE_BLOCK), cols.div_ceil(SCALE_BLOCK));
        let (thin, block) = if side == 0 { ((rows, across), "1x128") } else { ((down, cols), "128x1") };
        let text = format_args!(
            "{name} is {first} and its block scales are {}; they must be {}x{} for blocks of {block}, or {down}x{across} \
             for blocks of 128x128",
            given.first, thin.0, thin.1
        );
        self.require(
            factor.1.is_empty_list() || given.is_empty_list() || [thin, (down, across)].contains(&given.first.shape()),
            text,
        )
    }

    /// A vector with an element for `each` row or column of `c`, or else with one for all of it.
    fn broadcast(
        &mut self,
        name: &'static str,
        each: Option<Each>,
        vector: View<'a>,
        c: View<'_>,
    ) -> Result<Broadcast> {
        let Operand { address, dtype, rows: len, row_stride, conjugate, .. } = vector.operand;
        if let Some(each) = each {
            let (size, what) = if each == Each::Row { (c.operand.rows, "row") } else { (c.operand.cols, "column") };
            let text = format_args!("c is {c} and {name} has {len} elements; it must have one for each {what} of c");
            self.require(len == size, text)?;
        }
        if conjugate {
            return Err(self.error(ErrorKind::Unsupported, format_args!("{name} cannot be a conjugated view")));
        }
        self.declare_address(name, vector.source);
        // The stride of a vector of one element may be anything.
        let stride = |along| if each == Some(along) && len > 1 { row_stride } else { 0 };
        Ok(Broadcast { address, dtype, row_stride: stride(Each::Row), col_stride: stride(Each::Column) })
    }
}

impl<A, B, C> fmt::Debug for Matmul<'_, A, B, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matmul({} times {})", self.terms.a.first, self.terms.b.first)
    }
}
