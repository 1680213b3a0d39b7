//! A gemm as a model's linear layer makes it.

use warpblas::Activation;

/// What follows the product. `a` is the weights, which are not in the cache, and the columns of `b` are the tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layer {
    /// Whether a value is added to each row.
    pub bias: bool,
    pub activation: Activation,
}

impl Layer {
    pub const PLAIN: Self = Self { bias: false, activation: Activation::None };
    pub const BIAS: Self = Self { bias: true, ..Self::PLAIN };
    pub const BIAS_RELU: Self = Self { activation: Activation::Relu, ..Self::BIAS };
    pub const BIAS_GELU: Self = Self { activation: Activation::Gelu, ..Self::BIAS };

    /// By their names in a case.
    pub const ALL: [(&str, Self); 4] =
        [("plain", Self::PLAIN), ("bias", Self::BIAS), ("bias+relu", Self::BIAS_RELU), ("bias+gelu", Self::BIAS_GELU)];
}
