//! A case with its operands on a device.

use std::ops::Range;

use warpblas::{Complex, DeviceScalar, Element, Engine, Handle, Triangle, Vector, VectorMut, VectorRef, bf16, f16};
use warpblas_core::DType;

use super::call::{self, Call, Operands, Results};
use super::case::{Case, Form, Storage};
use super::definition::{Definition, as_filled};
use super::noise::{self, Fill};
use super::sample::fetching;
use super::{Addresses, Trial, address, scalar};
use crate::Result;

/// Each copy of an operand starts at a multiple of this many elements, and so is aligned as the first is.
const ALIGNMENT: usize = 256;

impl Case {
    /// Calls take turns among so many `copies` of the operands.
    pub(crate) fn trial(&self, blas: &Handle, copies: usize) -> Result<Box<dyn Trial>> {
        match self.dtype {
            DType::F16 => Prepared::<f16>::boxed(self, blas, copies, call::on_any),
            DType::BF16 => Prepared::<bf16>::boxed(self, blas, copies, call::on_any),
            DType::F32 => Prepared::<f32>::boxed(self, blas, copies, call::on_reals),
            DType::F64 => Prepared::<f64>::boxed(self, blas, copies, call::on_reals),
            DType::C32 => Prepared::<Complex<f32>>::boxed(self, blas, copies, call::on_fields),
            DType::C64 => Prepared::<Complex<f64>>::boxed(self, blas, copies, call::on_fields),
            other => Err(format!("no routine of BLAS takes {other}").into()),
        }
    }
}

struct Prepared<T: Element> {
    definition: Definition,
    call: Call<T>,
    /// Each has all the copies of an operand.
    buffers: [Vector<T>; 3],
    copies: usize,
    turn: usize,
    results: Results<T>,
    /// The output as it began, if each call multiplies it anew.
    start: Option<Vector<T>>,
}

impl<T: Element> Prepared<T> {
    fn boxed(case: &Case, blas: &Handle, copies: usize, call: Call<T>) -> Result<Box<dyn Trial>> {
        let (definition, form) = (Definition::new::<T>(case.clone()), case.routine.form);
        let buffer = |operand: usize| -> warpblas::Result<_> {
            let len = definition.places[operand].len();
            let mut buffer = Vector::zeros(blas, copies * len.next_multiple_of(ALIGNMENT))?;
            fill(blas, &definition, operand, buffer.view_mut().slice(..len)?)?;
            noise::repeat(blas, buffer.view_mut(), len.next_multiple_of(ALIGNMENT))?;
            Ok(buffer)
        };
        let buffers = [buffer(0)?, buffer(1)?, buffer(2)?];
        let start = (form.is_triangular() || form == Form::Scal).then(|| buffer(2)).transpose()?;
        let results =
            Results { sum: Vector::zeros(blas, 1)?, norm: DeviceScalar::zero(blas)?, index: DeviceScalar::zero(blas)? };
        Ok(Box::new(Self { definition, call, buffers, copies, turn: 0, results, start }))
    }

    /// Which copy of the operands the next call gets.
    fn take_turn(&mut self) -> usize {
        let turn = self.turn;
        self.turn = (turn + 1) % self.copies;
        turn
    }

    /// The operands that a call writes.
    fn outputs(&self) -> Range<usize> {
        if self.definition.case.routine.form.rotates() { 1..3 } else { 2..3 }
    }
}

/// Gives one copy of an operand the values that the definition has for it.
fn fill<T: Element>(
    blas: &Handle,
    definition: &Definition,
    operand: usize,
    mut buffer: VectorMut<'_, T>,
) -> warpblas::Result<()> {
    let (case, place, noise) = (&definition.case, definition.places[operand], &definition.noise[operand]);
    if operand != 0 || !case.routine.form.is_triangular() {
        return noise.write(blas, buffer, Fill::Copies);
    }
    let filled = as_filled(case, place);
    let write = |mut buffer: VectorMut<'_, T>| {
        noise.write(blas, buffer.reborrow(), Fill::Copies)?;
        let (first, ones) =
            (filled.index(0, 0, 0), Vector::from_slice(blas, &vec![T::from_c64(1.0.into()); place.rows])?);
        blas.copy(&ones, buffer.strided(first, place.rows, (filled.index(0, 1, 1) - first) as isize)?)
    };
    if place.storage != Storage::Packed {
        return write(buffer.reborrow());
    }
    let mut full = Vector::zeros(blas, filled.len())?;
    write(full.view_mut())?;
    let triangle = full.view().as_matrix(filled.layout())?.triangle(place.triangle.unwrap_or(Triangle::Lower));
    blas.copy(triangle, call::output_triangle(buffer, &place)?)
}

impl<T: Element> Trial for Prepared<T> {
    fn call(&mut self, blas: &Handle) -> warpblas::Result<()> {
        let turn = self.take_turn();
        let [a, b, c] = self.buffers.each_mut().map(|buffer| {
            let len = buffer.len() / self.copies;
            buffer.view_mut().slice(turn * len..(turn + 1) * len)
        });
        let operands = Operands { a: a?.into(), b: b?, c: c?, results: &mut self.results };
        (self.call)(&blas.with_math_mode(self.definition.case.math), &self.definition, operands)
    }

    fn addresses(&mut self) -> Addresses {
        let (turn, places) = (self.take_turn(), self.definition.places);
        let first = |buffer: &Vector<T>, operand: usize| {
            address(buffer.view())
                + ((turn * buffer.len() / self.copies + places[operand].offset) * size_of::<T>()) as u64
        };
        let [a, b, c] = [0, 1, 2].map(|operand| first(&self.buffers[operand], operand));
        let c = if self.definition.case.routine.form == Form::Dot { address(self.results.sum.view()) } else { c };
        Addresses { a, b: self.start.as_ref().map_or(b, |start| first(start, 2)), c, bias: 0 }
    }

    fn reset(&mut self, blas: &Handle) -> Result<()> {
        self.turn = 0;
        if self.definition.case.routine.form.reduces() {
            blas.upload(VectorRef::from_slice(&[scalar::<T>(f64::NAN)]), &mut self.results.sum)?;
            self.results.norm.set(blas, scalar::<T::Real>(f64::NAN))?;
            return Ok(self.results.index.set(blas, u64::MAX)?);
        }
        self.outputs().try_for_each(|output| {
            let first_copy = self.buffers[output].view_mut().slice(..self.definition.places[output].len())?;
            Ok(fill(blas, &self.definition, output, first_copy)?)
        })
    }

    fn judge(&self, blas: &Handle) -> Result<f64> {
        let (definition, Results { sum, norm, index }) = (&self.definition, &self.results);
        match definition.case.routine.form {
            Form::Dot => definition.judge_reduction(sum.to_vec(blas)?[0].to_c64()),
            Form::Nrm2 | Form::Asum => definition.judge_reduction(norm.get(blas)?.to_c64()),
            // The bench's peer is cuBLAS's own routine, which counts from one.
            Form::Iamax | Form::Iamin => definition
                .judge_reduction((index.get(blas)? as f64 - f64::from(blas.engine() == Engine::Cublas)).into()),
            _ => self.outputs().try_fold(0.0, |worst, output| {
                Ok(definition.judge(blas.engine(), output, &fetching(blas, self.buffers[output].view()))?.max(worst))
            }),
        }
    }

    fn refresh(&mut self, blas: &Handle) -> warpblas::Result<()> {
        self.start.as_ref().map_or(Ok(()), |start| blas.copy(start, &mut self.buffers[2]))
    }
}
