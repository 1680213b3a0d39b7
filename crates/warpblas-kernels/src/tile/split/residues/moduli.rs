//! The moduli, and the constants that follow from them.
//!
//! Those for complex numbers each have a root `s` of -1. Then `re + im s` and `re - im s` multiply by themselves as `re + im i`
//! does, so a modulus takes two real products and not three or four.

use warpblas_core::DType;
use warpblas_ptx::build::*;

const REAL: &[i32] = &[256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199];
const COMPLEX: &[i32] = &[241, 233, 229, 221, 205, 197, 193, 181, 173, 157, 149, 137, 113, 109, 101];
/// Three limbs hold the product of the moduli, and an `f64` holds the sum of 15 of them times 13 bits.
const LIMB_BITS: u32 = 37;

#[derive(Clone, Copy)]
pub(super) struct Moduli {
    pub all: &'static [i32],
    /// The real numbers in an element, and so the planes of a modulus.
    pub parts: usize,
}

impl Moduli {
    pub fn of(dtype: DType) -> Self {
        if dtype.is_complex() { Self { all: COMPLEX, parts: 2 } } else { Self { all: REAL, parts: 1 } }
    }

    pub fn planes(self) -> usize {
        self.all.len() * self.parts
    }

    pub fn product(self) -> i128 {
        self.all.iter().copied().map(i128::from).product()
    }

    /// `R`, the largest norm of a scaled line. The margin covers the rounding of the norm and of the elements.
    pub fn radius(self) -> f64 {
        0.999 * (self.product() as f64 / 2.0).sqrt()
    }

    /// Those whose residues may be 128, or -128, if the quotient is rounded from a product with the reciprocal: its error
    /// takes them a little beyond half the modulus. Those of 256 may wrap.
    pub fn overreaching(self) -> impl Iterator<Item = i32> {
        self.all.iter().copied().filter(move |&modulus| {
            let divisor = f64::from(modulus);
            let reach = divisor / 2.0 + divisor.recip().mul_add(divisor, -1.0).abs() * self.radius() * 1.001;
            assert!(reach < 129.0, "no residue of {modulus} is under -128");
            reach >= 128.0 && modulus < 256
        })
    }

    /// A `constant` of the modulus with this `index`. Each lane picks one, and a shuffle then looks any up.
    pub fn pick<T: Bits>(self, index: Val<u32>, constant: impl Fn(i32) -> T) -> Val<T> {
        let pick = |others, (own, &modulus): (u32, &i32)| index.eq(own).select(val(constant(modulus)), others);
        (1..).zip(&self.all[1..]).fold(val(constant(self.all[0])), pick)
    }

    /// What the residue of `factor` times a number is multiplied by, so that the sum over all moduli is that number.
    pub fn weight(self, modulus: i32, factor: i32) -> i128 {
        let (modulus, others) = (i128::from(modulus), self.product() / i128::from(modulus));
        let rest = others % modulus * i128::from(factor);
        others
            * (-modulus / 2..)
                .find(|inverse| (inverse * rest).rem_euclid(modulus) == 1)
                .expect("the moduli are coprime")
    }
}

pub(super) fn root_of_minus_one(modulus: i32) -> i32 {
    (1..modulus).find(|root| (root * root + 1) % modulus == 0).expect("each prime factor is 1 modulo 4")
}

/// Three numbers that add up to `value`, from the smallest on. Each is at most 2^36 of its unit, or little more.
pub(super) fn limbs(value: i128) -> [f64; 3] {
    let rounded = |bits: u32| (value + (1 << (bits - 1))) >> bits << bits;
    let [middle, top] = [LIMB_BITS, 2 * LIMB_BITS].map(rounded);
    [value - middle, middle - top, top].map(|limb| limb as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weights_rebuild_a_number_and_their_limbs_are_exact() {
        for moduli in [DType::F64, DType::C64].map(Moduli::of) {
            let number = moduli.product() / 7;
            let term = |&modulus: &i32| moduli.weight(modulus, 1) * (number % i128::from(modulus));
            assert_eq!(moduli.all.iter().map(term).sum::<i128>().rem_euclid(moduli.product()), number);
            assert_eq!(limbs(-number).map(|limb| limb as i128).iter().sum::<i128>(), -number);
        }
    }
}
