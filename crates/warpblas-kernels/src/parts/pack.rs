//! Neighbouring elements as the bits that memory holds, so that they move in wide accesses and copy exactly.

use half::{bf16, f16};
use warpblas_core::DType;
use warpblas_ptx::build::*;

use super::convert::join_bytes;
use super::number::round_to_bf16;
use super::{Number, Precision, Variables};

/// The widest access.
pub(crate) const WIDE_BYTES: usize = 16;

/// How a thread reads and writes neighbouring elements.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub dtype: DType,
    pub len: usize,
    /// What their address is a multiple of, and so the most bytes that move at once.
    pub alignment: usize,
}

impl Access {
    /// One element, wherever it lies. A complex one is aligned to one part only.
    pub fn single(dtype: DType) -> Self {
        Self { dtype, len: 1, alignment: dtype.bytes() >> usize::from(dtype.is_complex()) }
    }

    /// `len` elements that are aligned to their whole size, or to the widest access.
    pub fn wide(dtype: DType, len: usize) -> Self {
        Self { dtype, len, alignment: WIDE_BYTES.min(len * dtype.bytes()) }
    }

    /// The aligned elements that fill the widest access.
    pub fn widest(dtype: DType) -> Self {
        Self::wide(dtype, WIDE_BYTES / dtype.bytes())
    }

    #[track_caller]
    pub fn load(self, at: Global) -> Pack {
        let (Self { dtype, len, alignment }, mut words) = (self, Vec::new());
        match len * dtype.bytes() {
            1 => words.push(at.load_byte()),
            2 => words.push(at.load::<u16>().cast()),
            bytes => {
                for start in (0..bytes).step_by(alignment) {
                    words.extend(at.offset(start as i64).load_vector::<u32>(alignment.min(bytes) / 4));
                }
            }
        }
        Pack { dtype, len, words }
    }

    /// Starts to load elements, which are zeros unless `wanted`. Converting them under that condition would make each
    /// load wait for the one before.
    #[track_caller]
    pub fn fetch(self, wanted: Val<bool>, at: Global) -> PackVar {
        let bits = PackVar::zeros(self.dtype, self.len);
        when(wanted, || bits.set(&self.load(at)));
        bits
    }
}

/// `len` elements in 32-bit words. A lone narrower element is the low part of its word.
#[derive(Clone, Debug)]
pub(crate) struct Pack {
    pub dtype: DType,
    pub len: usize,
    pub words: Vec<Val<u32>>,
}

impl Pack {
    pub fn zeros(dtype: DType, len: usize) -> Self {
        Self { dtype, len, words: vec![val(0); (len * dtype.bytes()).div_ceil(4)] }
    }

    /// The one element in the low bits of `word`.
    pub fn one(dtype: DType, word: Val<u32>) -> Self {
        Self { dtype, len: 1, words: vec![word] }
    }

    /// Writes in accesses of `alignment` bytes, or in one if the pack is smaller.
    #[track_caller]
    pub fn store(&self, at: Global, alignment: usize) {
        match self.len * self.dtype.bytes() {
            1 => return at.store_byte(self.words[0]),
            2 => return at.store(self.words[0].cast::<u16>()),
            _ => {}
        }
        for (index, words) in self.words.chunks(alignment / 4).enumerate() {
            at.offset((index * alignment) as i64).store_vector(words);
        }
    }

    /// Lone elements, side by side.
    pub fn gather(elements: &[Self]) -> Self {
        let (dtype, words) = (elements[0].dtype, elements.iter().flat_map(|element| element.words.iter().copied()));
        let words: Vec<_> = words.collect();
        let words = match dtype.bytes() {
            1 => join_bytes(&words, 0),
            2 => pair_up(&words),
            _ => words,
        };
        Self { dtype, len: elements.len(), words }
    }

    /// One of its elements, of 32 bits or fewer, for storing.
    pub fn element(&self, index: usize) -> Self {
        let start = index * self.dtype.bytes();
        Self::one(self.dtype, self.words[start / 4] >> (start % 4 * 8) as u32)
    }

    /// The values of the elements. `F` is at least as precise as they are, and carries the bits of integers.
    pub fn numbers<F: Precision>(&self) -> Vec<Number<F>> {
        let halves = || self.words.iter().flat_map(|word| word.split::<u16>()).take(self.len);
        let byte = |index: usize| (self.words[index / 4] >> (index % 4 * 8) as u32) & 0xff;
        let parts: Vec<Val<F>> = match self.dtype {
            DType::E4M3 | DType::E5M2 => (0..self.len).map(|index| widen_fp8(self.dtype, byte(index)).cast()).collect(),
            DType::I8 => (0..self.len).map(|index| ((byte(index).cast::<i32>() << 24) >> 24).bitcast()).collect(),
            DType::I32 => from_words(&self.words),
            DType::F16 | DType::BF16 => halves().map(|bits| widen_half(self.dtype, bits).cast()).collect(),
            DType::F32 | DType::C32 => from_words::<f32>(&self.words).into_iter().map(Val::cast).collect(),
            DType::F64 | DType::C64 => from_words::<f64>(&self.words).into_iter().map(Val::cast).collect(),
        };
        parts.chunks(parts.len() / self.len).map(Number::from_parts).collect()
    }

    /// `numbers`, each rounded once to `dtype`. Real ones may become complex.
    pub fn rounded<F: Precision>(dtype: DType, numbers: &[Number<F>]) -> Self {
        let zero = dtype.is_complex().then(|| val(F::from(0.0)));
        let parts = numbers.iter().flat_map(|number| Number { im: number.im.or(zero), ..*number }.parts());
        let halves = |round: fn(Val<f32>) -> Val<u16>| {
            pair_up(&parts.clone().map(|part| round(round_to_odd(part)).cast()).collect::<Vec<_>>())
        };
        let words = match dtype {
            DType::F16 => halves(|part| part.cast::<f16>().bitcast()),
            DType::BF16 => halves(|part| round_to_bf16(part).bitcast()),
            DType::F32 | DType::C32 | DType::I32 => to_words(&parts.map(Val::cast::<f32>).collect::<Vec<_>>()),
            DType::F64 | DType::C64 => to_words(&parts.map(Val::cast::<f64>).collect::<Vec<_>>()),
            other => unreachable!("{other} is not an element type"),
        };
        Self { dtype, len: numbers.len(), words }
    }

    /// As [`Self::rounded`], with the instruction that rounds two 16-bit elements at once. That needs sm_80.
    pub fn rounded_in_pairs<F: Precision>(dtype: DType, numbers: &[Number<F>]) -> Self {
        if !dtype.is_half() {
            return Self::rounded(dtype, numbers);
        }
        let word = |pair: &[Number<F>]| round_pair(dtype, [pair[0], pair[pair.len() - 1]].map(|it| it.re.bitcast()));
        Self { dtype, len: numbers.len(), words: numbers.chunks(2).map(word).collect() }
    }

    /// The conjugates where `condition` holds. Only sign bits change, even in a NaN.
    pub fn conj_if(mut self, condition: Val<bool>) -> Self {
        if self.dtype.is_complex() {
            let (sign, each) = (condition.select(val(1 << 31), 0), self.dtype.bytes() / 4);
            self.words.chunks_mut(each).for_each(|element| element[each - 1] = element[each - 1] ^ sign);
        }
        self
    }

    /// Without the imaginary part of each element whose index satisfies `condition`.
    pub fn real_if(mut self, condition: impl Fn(usize) -> Val<bool>) -> Self {
        if self.dtype.is_complex() {
            let each = self.dtype.bytes() / 4;
            for (index, element) in self.words.chunks_mut(each).enumerate() {
                let real = condition(index);
                element[each / 2..].iter_mut().for_each(|word| *word = real.select(val(0), *word));
            }
        }
        self
    }
}

/// Two values rounded to `f16` or `bf16`, side by side. That needs sm_80.
pub(crate) fn round_pair(dtype: DType, [low, high]: [Val<f32>; 2]) -> Val<u32> {
    if dtype == DType::F16 { Val::round_pair::<f16>(low, high) } else { Val::round_pair::<bf16>(low, high) }
}

/// The value of an `f16` or a `bf16`.
pub(crate) fn widen_half(dtype: DType, bits: Val<u16>) -> Val<f32> {
    if dtype == DType::F16 { bits.bitcast::<f16>().cast() } else { bits.bitcast::<bf16>().cast() }
}

/// By way of `f16`, whose upper half `e5m2` is. Only recent GPUs have an instruction for it.
fn widen_fp8(dtype: DType, byte: Val<u32>) -> Val<f32> {
    let as_f16 = |bits: Val<u32>| widen_half(DType::F16, bits.cast());
    if dtype == DType::E5M2 {
        return as_f16(byte << 8);
    }
    // With one bit less of exponent, the fields line up one place lower, and the bias is 8 less.
    let size = byte & 0x7f;
    size.eq(0x7f).select(val(f32::NAN), as_f16((byte ^ size) << 8 | size << 7) * 256.0)
}

/// Joins the low halves of each two words.
fn pair_up(halves: &[Val<u32>]) -> Vec<Val<u32>> {
    let join = |pair: &[Val<u32>]| match *pair {
        [low, high] => Val::join(low.cast::<u16>(), high.cast::<u16>()),
        _ => pair[0],
    };
    halves.chunks(2).map(join).collect()
}

/// Narrows so that a second rounding, to 16 bits or fewer, gives what one rounding would have.
pub(super) fn round_to_odd<F: Precision>(value: Val<F>) -> Val<f32> {
    let nearest = value.cast::<f32>();
    if size_of::<F>() == 4 {
        return nearest;
    }
    let (back, bits) = (nearest.cast::<F>(), nearest.bitcast::<u32>());
    let toward_zero = back.abs().gt(value.abs()).select(bits - 1, bits);
    back.ne(value).select(toward_zero | 1, bits).bitcast()
}

/// The bits of 32-bit or 64-bit values.
pub(crate) fn to_words<T: Bits>(values: &[Val<T>]) -> Vec<Val<u32>> {
    let words = |value: &Val<T>| if size_of::<T>() == 8 { value.split().to_vec() } else { vec![value.bitcast()] };
    values.iter().flat_map(words).collect()
}

/// The inverse of [`to_words`].
pub(crate) fn from_words<T: Bits>(words: &[Val<u32>]) -> Vec<Val<T>> {
    let value = |words: &[Val<u32>]| if let [low, high] = *words { Val::join(low, high) } else { words[0].bitcast() };
    words.chunks(size_of::<T>() / 4).map(value).collect()
}

/// A [`Pack`] that can be assigned.
#[derive(Clone, Debug)]
pub(crate) struct PackVar {
    dtype: DType,
    len: usize,
    words: Vec<Var<u32>>,
}

impl PackVar {
    pub fn new(initial: &Pack) -> Self {
        Self { dtype: initial.dtype, len: initial.len, words: initial.words.iter().copied().map(Var::new).collect() }
    }

    pub fn zeros(dtype: DType, len: usize) -> Self {
        Self::new(&Pack::zeros(dtype, len))
    }

    pub fn get(&self) -> Pack {
        Pack { dtype: self.dtype, len: self.len, words: self.words.values() }
    }

    pub fn set(&self, value: &Pack) {
        assert_eq!((self.dtype, self.len), (value.dtype, value.len), "a pack keeps its type and length");
        self.words.assign(value.words.iter().copied());
    }
}
