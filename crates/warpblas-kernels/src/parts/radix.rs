//! Takes an index apart by a divisor that only the launch knows.

use bytemuck::{Pod, Zeroable};
use warpblas_ptx::build::*;

/// A divisor with its reciprocal, which turns the twenty instructions of a division into two.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub(crate) struct Radix {
    pub value: u32,
    multiplier: u32,
    shift: u32,
}

impl Radix {
    /// `value` is from 1 to 2^31.
    pub fn new(value: u32) -> Self {
        let shift = 31 + value.next_power_of_two().ilog2();
        Self { value, multiplier: (1u64 << shift).div_ceil(value.into()) as u32, shift }
    }

    /// The quotient and the remainder of an index under 2^31.
    pub fn divide(radix: Param<Self>, index: Val<u32>) -> (Val<u32>, Val<u32>) {
        let product = index.cast::<u64>() * radix.get(|radix| &radix.multiplier).cast::<u64>();
        let quotient = (product >> radix.get(|radix| &radix.shift)).cast::<u32>();
        (quotient, index - quotient * radix.get(|radix| &radix.value))
    }

    /// What is left of `index`, and its digits from the lowest on.
    pub fn digits<const N: usize>(radices: Param<[Self; N]>, mut index: Val<u32>) -> (Val<u32>, [Val<u32>; N]) {
        let digits = std::array::from_fn(|place| {
            let digit;
            (index, digit) = Self::divide(radices.part(|radices| &radices[place]), index);
            digit
        });
        (index, digits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reciprocal_is_exact_up_to_the_last_index() {
        const LAST: u32 = (1 << 31) - 1;
        for value in (1..2000).chain([65535, 65537, (1 << 30) + 1, LAST, LAST + 1]) {
            let Radix { multiplier, shift, .. } = Radix::new(value);
            let last_multiple = LAST / value * value;
            for index in [0, value - 1, value.min(LAST), last_multiple.saturating_sub(1), last_multiple, LAST] {
                assert_eq!((u64::from(index) * u64::from(multiplier)) >> shift, (index / value).into());
            }
        }
    }
}
