//! The call that a case stands for. Each function takes the routines that its types have, and passes on the rest.

use warpblas::structure::{Structure, Triangular};
use warpblas::{
    BatchRef, DeviceScalar, Element, Engine, Field, Handle, MatrixMut, MatrixRef, Real, Result, Triangle, Vector,
    VectorMut, VectorRef,
};

use super::case::{Form, Implied, Place, Storage};
use super::definition::{COSINE, Definition, SINE, alpha};
use super::scalar;

/// The buffers of one call.
pub struct Operands<'a, T: Element> {
    pub a: VectorRef<'a, T>,
    pub b: VectorMut<'a, T>,
    pub c: VectorMut<'a, T>,
    pub results: &'a mut Results<T>,
}

/// Where reductions leave theirs.
pub struct Results<T: Element> {
    pub sum: Vector<T::Scalar>,
    pub norm: DeviceScalar<T::Real>,
    pub index: DeviceScalar<u64>,
}

pub type Call<T> = fn(&Handle, &Definition, Operands<'_, T>) -> Result<()>;

pub fn on_reals<T: Real>(blas: &Handle, definition: &Definition, operands: Operands<'_, T>) -> Result<()> {
    if definition.case.routine.form != Form::Rotm {
        return on_fields(blas, definition, operands);
    }
    let ([_, x, y], parameters) = (&definition.places, [-1.0, COSINE, -SINE, SINE, COSINE].map(scalar::<T>));
    blas.rotm(output(operands.b, x)?.col(0)?, output(operands.c, y)?.col(0)?, parameters)
}

pub fn on_fields<T: Field>(blas: &Handle, definition: &Definition, operands: Operands<'_, T>) -> Result<()> {
    let (Definition { case, places: [pa, pb, pc], .. }, routine) = (definition, definition.case.routine);
    if matches!((routine.form, routine.conjugates), (Form::Gemv | Form::Gemm | Form::Gemmtr | Form::Syrk, false)) {
        return on_any(blas, definition, operands);
    }
    let Operands { a, b, c, results } = operands;
    let (alpha, side) = (T::from_c64(alpha(case.dtype)), case.side());
    let [one, beta, sine] = [1.0, case.beta, SINE].map(scalar::<T>);
    let [real_one, real_beta, cosine] = [1.0, case.beta, COSINE].map(scalar::<T::Real>);
    let (left, right) = (|| input(a, pa), || input(b.view(), pb));
    let (x, y) = (|| left()?.col(0), || right()?.col(0));
    match (routine.form, routine.conjugates) {
        (Form::Copy, _) => blas.copy(left()?, output(c, pc)?),
        (Form::Scal, _) => blas.scal(alpha, output(c, pc)?),
        (Form::Axpy, _) => blas.axpy(alpha, left()?, output(c, pc)?),
        (Form::Geam, _) => blas.geam(alpha, left()?, alpha, right()?, output(c, pc)?),
        (Form::Dgmm, _) => blas.dgmm(side, left()?, y()?, output(c, pc)?),
        (Form::Swap, _) => blas.swap(output(b, pb)?.col(0)?, output(c, pc)?.col(0)?),
        (Form::Rot, _) => blas.rot(output(b, pb)?.col(0)?, output(c, pc)?.col(0)?, cosine, sine),
        (Form::Dot, false) => blas.dot_into(x()?, y()?, results.sum.view_mut().element(0)?),
        (Form::Dot, true) => blas.dot_into(x()?.conj(), y()?, results.sum.view_mut().element(0)?),
        (Form::Nrm2, _) => blas.nrm2_into(x()?, &mut results.norm),
        (Form::Asum, _) => blas.asum_into(x()?, &mut results.norm),
        (Form::Iamax, _) => blas.iamax_into(x()?, &mut results.index),
        (Form::Iamin, _) => blas.iamin_into(x()?, &mut results.index),
        (Form::Symv, false) => blas.symv(one, triangle(a, pa)?.symmetric(), y()?, beta, output(c, pc)?.col(0)?),
        (Form::Symv, true) => blas.hemv(one, triangle(a, pa)?.hermitian(), y()?, beta, output(c, pc)?.col(0)?),
        (Form::Trmv, _) => blas.trmv(triangle(a, pa)?, output(c, pc)?.col(0)?),
        (Form::Trsv, _) => blas.trsv(triangle(a, pa)?, output(c, pc)?.col(0)?),
        (Form::Ger, false) => blas.ger(one, x()?, y()?, output(c, pc)?),
        (Form::Ger, true) => blas.gerc(one, x()?, y()?, output(c, pc)?),
        (Form::Syr, false) => blas.syr(one, x()?, output_triangle(c, pc)?),
        (Form::Syr, true) => blas.her(real_one, x()?, output_triangle(c, pc)?),
        (Form::Syr2, false) => blas.syr2(one, x()?, y()?, output_triangle(c, pc)?),
        (Form::Syr2, true) => blas.her2(one, x()?, y()?, output_triangle(c, pc)?),
        (Form::Symm, false) => blas.symm(side, one, triangle(a, pa)?.symmetric(), right()?, beta, output(c, pc)?),
        (Form::Symm, true) => blas.hemm(side, one, triangle(a, pa)?.hermitian(), right()?, beta, output(c, pc)?),
        (Form::Syrk, _) => blas.herk(real_one, left()?, real_beta, output_triangle(c, pc)?),
        (Form::Syr2k, false) => blas.syr2k(one, left()?, right()?, beta, output_triangle(c, pc)?),
        (Form::Syr2k, true) => blas.her2k(one, left()?, right()?, real_beta, output_triangle(c, pc)?),
        (Form::Trmm, _) => blas.trmm(side, one, triangle(a, pa)?, output(c, pc)?),
        (Form::Trsm, _) => blas.trsm(side, one, triangle(a, pa)?, output(c, pc)?),
        (Form::Rotm | Form::Gemv | Form::Gemm | Form::Gemmtr, _) => unreachable!("another function takes these"),
    }
}

pub fn on_any<T: Element>(blas: &Handle, definition: &Definition, operands: Operands<'_, T>) -> Result<()> {
    let (Definition { case, places: [pa, pb, pc], .. }, Operands { a, b, c, .. }) = (definition, operands);
    let ([one, beta], b) = ([1.0, case.beta].map(scalar::<T>), b.view());
    // cuBLAS has no gemmtr, and no syrk for the 16-bit types, so its side makes the whole product.
    let is_cublas = blas.engine() == Engine::Cublas;
    match case.routine.form {
        Form::Gemv if pa.storage == Storage::Band => {
            let band = a.as_matrix(pa.layout())?.as_band(pa.rows, pa.reach[0], pa.reach[1])?;
            blas.gemv(one, turned(band, pa), input(b, pb)?.col(0)?, beta, output(c, pc)?.col(0)?)
        }
        Form::Gemv => blas.gemv(one, input(a, pa)?, input(b, pb)?.col(0)?, beta, output(c, pc)?.col(0)?),
        Form::Syrk if is_cublas && size_of::<T>() == 2 => {
            blas.gemm(one, input(a, pa)?, input(a, pa)?.t(), beta, output(c, pc)?)
        }
        Form::Syrk => blas.syrk(one, input(a, pa)?, beta, output_triangle(c, pc)?),
        Form::Gemmtr if !is_cublas => blas.gemmtr(one, input(a, pa)?, input(b, pb)?, beta, output_triangle(c, pc)?),
        _ if case.batch == 1 => blas.gemm(one, input(a, pa)?, input(b, pb)?, beta, output(c, pc)?),
        _ => {
            let c = c.as_batch(pc.layout(), pc.count, pc.stride() as isize)?;
            blas.gemm_batched(one, batch(a, pa)?, batch(b, pb)?, beta, c)
        }
    }
}

pub fn input<'a, T: Element>(buffer: VectorRef<'a, T>, place: &Place) -> Result<MatrixRef<'a, T>> {
    Ok(turned(buffer.as_matrix(place.layout())?, place))
}

fn turned<'a, T: Element, S: Structure>(matrix: MatrixRef<'a, T, S>, place: &Place) -> MatrixRef<'a, T, S> {
    let matrix = if place.transposed { matrix.t() } else { matrix };
    if place.conjugated { matrix.conj() } else { matrix }
}

fn batch<'a, T: Element>(buffer: VectorRef<'a, T>, place: &Place) -> Result<BatchRef<'a, T>> {
    let batch = buffer.as_batch(place.layout(), place.count, place.stride() as isize)?;
    let batch = if place.transposed { batch.t() } else { batch };
    Ok(if place.conjugated { batch.conj() } else { batch })
}

fn triangle<'a, T: Element>(buffer: VectorRef<'a, T>, place: &Place) -> Result<MatrixRef<'a, T, Triangular>> {
    let (uplo, [below, above]) = (place.triangle.unwrap_or(Triangle::Lower), place.reach);
    let triangle = match place.storage {
        Storage::Full => buffer.as_matrix(place.layout())?.triangle(uplo),
        Storage::Band => buffer.as_matrix(place.layout())?.as_band(place.rows, below, above)?.triangle(uplo),
        Storage::Packed => buffer.slice(place.offset..place.len())?.as_packed(place.rows, uplo)?,
    };
    Ok(turned(if place.implied == Implied::UnitDiagonal { triangle.unit_diagonal() } else { triangle }, place))
}

pub fn output<'a, T: Element>(buffer: VectorMut<'a, T>, place: &Place) -> Result<MatrixMut<'a, T>> {
    buffer.as_matrix(place.layout())
}

pub fn output_triangle<'a, T: Element>(
    buffer: VectorMut<'a, T>,
    place: &Place,
) -> Result<MatrixMut<'a, T, Triangular>> {
    let uplo = place.triangle.unwrap_or(Triangle::Lower);
    match place.storage {
        Storage::Packed => buffer.slice(place.offset..place.len())?.as_packed(place.rows, uplo),
        _ => Ok(output(buffer, place)?.triangle(uplo)),
    }
}
