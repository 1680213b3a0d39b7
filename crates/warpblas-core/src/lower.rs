//! Operations in terms of simpler ones, for every backend.

use crate::{
    Activation, Batch, Coefficient, DType, Formula, Grouped, Map, Matmul, Mirror, Op, Operand, Product, Rotation,
    Triangular, WeightTask, Weighted,
};

impl Op {
    /// The quick returns: `None` if there is nothing to do, or else an op whose output is not empty.
    /// A product that is left has some depth, and no alpha that is known to be zero.
    ///
    /// A [`Matmul`] that asks for nothing special becomes a product. Any other, and a [`Grouped`], may be left
    /// with no depth, and has none if its alpha is known to be zero.
    pub fn simplified(self) -> Option<Self> {
        match self {
            Self::Matmul(Matmul { product, .. }) | Self::Grouped(Grouped { matmul: Matmul { product, .. }, .. })
                if product.c.is_empty() || product.count == 0 =>
            {
                None
            }
            Self::Matmul(matmul) if matmul.is_plain() => Self::Product(matmul.product).simplified(),
            Self::Matmul(matmul) if matmul.product.vanishes() => Some(Self::Matmul(matmul.without_depth())),
            Self::Grouped(grouped) if grouped.matmul.product.vanishes() => {
                Some(Self::Grouped(Grouped { matmul: grouped.matmul.without_depth(), ..grouped }))
            }
            Self::Map(Map { out, count, .. }) if out.is_empty() || count == 0 => None,
            Self::Map(Map { out, formula: Formula::Combine { alpha, beta, y, .. }, .. })
                if alpha == Coefficient::ZERO && beta == Coefficient::ONE && y == out =>
            {
                None
            }
            Self::Weighted(Weighted { task: WeightTask::Dequantize(out), .. }) if out.is_empty() => None,
            Self::Weighted(Weighted { task: WeightTask::Multiply(matmul), .. })
                if matmul.product.c.is_empty() || matmul.product.vanishes() =>
            {
                Self::Matmul(matmul).simplified()
            }
            Self::Factoring(factoring) if factoring.count == 0 || factoring.step.is_empty() => None,
            Self::Scaling(scaling) if scaling.values.is_empty() => None,
            Self::Rotate(rotate) if rotate.x.is_empty() => None,
            // A flag of -2 is rotm's identity.
            Self::Rotate(rotate) if matches!(rotate.rotation, Rotation::Modified([-2.0, ..])) => None,
            Self::Product(product) if product.c.is_empty() || product.count == 0 => None,
            Self::Product(product) if product.vanishes() => {
                Self::Map(Map::rescale(product.c, product.beta, product.count)).simplified()
            }
            Self::TriangularProduct(Triangular { b, count, .. }) | Self::Solve(Triangular { b, count, .. })
                if b.is_empty() || count == 0 =>
            {
                None
            }
            Self::TriangularProduct(Triangular { alpha, b, count, .. })
            | Self::Solve(Triangular { alpha, b, count, .. })
                if alpha == Coefficient::ZERO =>
            {
                Some(Self::Map(Map::rescale(b, alpha, count)))
            }
            _ => Some(self),
        }
    }

    /// Whether it is a product that [`Self::simplified`] would leave as it is. Asking first saves copying it.
    #[inline]
    pub fn is_simple_product(&self) -> bool {
        matches!(self, Self::Product(product) if !product.c.is_empty() && product.count > 0 && !product.vanishes())
    }
}

impl Map {
    /// `out = beta out`, where a zero `beta` overwrites.
    pub fn rescale(out: Operand, beta: Coefficient, count: usize) -> Self {
        Self { out, formula: Formula::Combine { alpha: Coefficient::ZERO, x: out, beta, y: out }, count }
    }

    /// `out = x`. Within one type it keeps every bit, so integers and FP8 go as the type of their size that
    /// backends copy.
    pub fn copy(x: Operand, out: Operand, count: usize) -> Self {
        let [x, out] = [x, out].map(|operand| match operand.dtype {
            _ if x.dtype != out.dtype => operand,
            DType::I32 => Operand { dtype: DType::F32, ..operand },
            DType::E4M3 | DType::E5M2 => Operand { dtype: DType::I8, ..operand },
            _ => operand,
        });
        Self { out, formula: Formula::Copy { x }, count }
    }
}

impl Product {
    /// The same result, computed as its transpose.
    pub fn t(self) -> Self {
        Self { a: self.b.t(), b: self.a.t(), c: self.c.t(), ..self }
    }

    /// Whether `alpha a b` is known to be left out.
    #[inline]
    fn vanishes(&self) -> bool {
        self.a.cols == 0 || self.alpha == Coefficient::ZERO
    }

    fn without_depth(self) -> Self {
        let (a, b) = (Operand { cols: 0, ..self.a }, Operand { rows: 0, ..self.b });
        Self { alpha: Coefficient::ZERO, a, b, ..self }
    }

    /// Plain products that give this one when run in order: two if it is symmetrized.
    ///
    /// Their `c` keeps its mirror, for a Hermitian diagonal's sake, but `b` is no longer `a`'s transpose.
    pub fn terms(self) -> impl Iterator<Item = Self> {
        let first = Self { symmetrized: false, ..self };
        let second = Self { a: self.b.t(), b: self.a.t(), beta: Coefficient::ONE, ..first };
        let second = match self.c.structure.mirror {
            Mirror::Hermitian => Self { alpha: self.alpha.conj(), a: second.a.conj(), b: second.b.conj(), ..second },
            _ => second,
        };
        std::iter::once(first).chain(self.symmetrized.then_some(second))
    }
}

impl Matmul {
    fn without_depth(self) -> Self {
        Self { product: self.product.without_depth(), scales: [None; 2], block_scales: None, ..self }
    }

    /// Steps that give this one by way of a product with no epilogue into `work`, which is `c`, or else a batch
    /// of its shape in the type of the sums. `None` if they would round twice, or if it has scales or is invariant.
    pub fn unfused(&self, work: Operand) -> Option<impl Iterator<Item = Op> + use<>> {
        let Self { product: product @ Product { beta, c, count, .. }, addend, bias, activation, .. } = *self;
        // A bias is added after the product if nothing has been lost by then. Otherwise the sums start from it.
        let (early_bias, late_bias) = if c.dtype.is_half() { (bias, None) } else { (None, bias) };
        let adds = beta != Coefficient::ZERO;
        let survives_rounding = matches!(activation, Activation::None | Activation::Relu);
        let rounds_twice = (early_bias.is_some() && adds) || (work.dtype.is_half() && !survives_rounding);
        if self.invariant || self.scales != [None; 2] || rounds_twice {
            return None;
        }
        let (start, beta) = match early_bias {
            Some(bias) => {
                let (address, row_stride, col_stride) = (bias.address, bias.row_stride, bias.col_stride);
                (Some(Operand { address, row_stride, col_stride, batch: Batch::Strided(0), ..c }), Coefficient::ONE)
            }
            None => ((adds && addend != work).then_some(addend), beta),
        };
        let product = Product { beta, c: work, ..product };
        let pass = Product { beta: Coefficient::ONE, ..product.without_depth() };
        let pass = Self { bias: late_bias, activation, ..pass.into() };
        let steps = [
            start.map(|start| Op::Map(Map::copy(start, work, count))),
            Op::Matmul(product.into()).simplified(),
            pass.has_epilogue().then_some(Op::Matmul(pass)),
            (work != c).then(|| Op::Map(Map::copy(work, c, count))),
        ];
        Some(steps.into_iter().flatten())
    }
}

impl Triangular {
    /// The product `b = alpha a b` by way of a copy of `b` at `scratch`, which must hold the whole batch.
    pub fn product_through(self, scratch: u64) -> (Map, Product) {
        let Self { alpha, a, b, count, math } = self;
        let copy = if b.runs_down_columns() {
            Operand::contiguous(scratch, b.dtype, b.rows, b.cols)
        } else {
            Operand::contiguous(scratch, b.dtype, b.cols, b.rows).t()
        };
        let product = Product { alpha, a, b: copy, beta: Coefficient::ZERO, c: b, symmetrized: false, count, math };
        (Map::copy(b, copy, count), product)
    }
}
