//! What differs between sums of floats and of integers.

use warpblas_core::DType;
use warpblas_ptx::build::*;

use crate::parts::{CoefficientArg, Fusion, Matrix, Number, Pack, Precision, Site};

/// The type of each register of a sum. A number is a slice of them: two if it is complex, and else one.
pub(super) trait Part: Bits + Default {
    fn coefficient(arg: Param<CoefficientArg>, dtype: DType) -> Vec<Val<Self>>;
    fn is_zero(number: &[Val<Self>]) -> Val<bool>;
    /// The value of one element of an input.
    fn widen(element: &Pack) -> Vec<Val<Self>>;
    fn add_product(total: &mut [Val<Self>], a: &[Val<Self>], b: &[Val<Self>]);
    /// Finishes some sums with alpha and beta, and writes them.
    fn store(c: &Matrix, fusion: &Fusion, coefficients: &[Vec<Val<Self>>; 2], sums: Vec<(Site, Vec<Val<Self>>)>);
}

impl<F: Precision + Default> Part for F {
    fn coefficient(arg: Param<CoefficientArg>, dtype: DType) -> Vec<Val<F>> {
        CoefficientArg::read(arg, dtype).parts()
    }

    fn is_zero(number: &[Val<F>]) -> Val<bool> {
        Number::from_parts(number).is_zero()
    }

    fn widen(element: &Pack) -> Vec<Val<F>> {
        element.numbers()[0].parts()
    }

    fn add_product(total: &mut [Val<F>], a: &[Val<F>], b: &[Val<F>]) {
        let [a, b, sum] = [a, b, total].map(Number::from_parts);
        total.copy_from_slice(&a.mul_add(b, sum).parts());
    }

    fn store(c: &Matrix, fusion: &Fusion, coefficients: &[Vec<Val<F>>; 2], sums: Vec<(Site, Vec<Val<F>>)>) {
        let sums: Vec<_> = sums.iter().map(|(site, sum)| (*site, Number::from_parts(sum))).collect();
        let values = fusion.finish(coefficients.each_ref().map(|parts| Number::from_parts(parts)), &sums);
        for ((site, _), value) in sums.iter().zip(values) {
            when(site.exists, || value.store(c.dtype, c.at(site.row, site.col)));
        }
    }
}

impl Part for i32 {
    fn coefficient(arg: Param<CoefficientArg>, _: DType) -> Vec<Val<i32>> {
        vec![CoefficientArg::read_integer(arg)]
    }

    fn is_zero(number: &[Val<i32>]) -> Val<bool> {
        number[0].eq(0)
    }

    fn widen(element: &Pack) -> Vec<Val<i32>> {
        vec![(element.words[0].cast::<i32>() << 24) >> 24]
    }

    fn add_product(total: &mut [Val<i32>], a: &[Val<i32>], b: &[Val<i32>]) {
        total[0] = a[0] * b[0] + total[0];
    }

    fn store(c: &Matrix, fusion: &Fusion, [alpha, beta]: &[Vec<Val<i32>>; 2], sums: Vec<(Site, Vec<Val<i32>>)>) {
        let sums: Vec<_> = sums.iter().map(|(site, sum)| (*site, sum[0])).collect();
        for ((site, _), value) in sums.iter().zip(fusion.finish_integers([alpha[0], beta[0]], &sums)) {
            when(site.exists, || c.at(site.row, site.col).store(value));
        }
    }
}
