//! An operand on the device, and its typed views.

use std::any::Any;

use num_complex::Complex64;
use warpblas::structure::{Band, Structure, Triangular};
use warpblas::{
    Accumulator, BatchMut, BatchRef, Device, Handle, MatrixMut, MatrixRef, Result, Scalar, ScalarMut, Storable, Vector,
    VectorMut, VectorRef,
};

use super::format::{self, Buffer};
use super::{At, Operand, Shape, Storage};

/// As well aligned as any allocation.
const IMAGINED_ADDRESS: usize = 1 << 30;

pub struct Placed<'a> {
    pub operand: &'a Operand,
    device: &'a Device,
    /// `None` on the host, and where the operand is only imagined.
    buffer: Option<Box<dyn Buffer>>,
    /// What the routine returned, if the operand stands for that.
    pub returned: Vec<Complex64>,
}

impl<'a> Placed<'a> {
    pub fn upload(blas: &'a Handle, operand: &'a Operand) -> Result<Self> {
        let buffer = (!operand.on_host).then(|| format::upload(blas, operand.shape.dtype, &operand.memory));
        Ok(Self { operand, device: blas.device(), buffer: buffer.transpose()?, returned: Vec::new() })
    }

    /// With no memory behind it, so that asking how a call would run costs no allocation.
    ///
    /// # Safety
    ///
    /// Its views go only to a handle that runs nothing.
    pub unsafe fn imagine(device: &'a Device, operand: &'a Operand) -> Self {
        Self { operand, device, buffer: None, returned: Vec::new() }
    }

    /// The operand as it is now.
    pub fn download(&self, blas: &Handle) -> Result<Operand> {
        let mut operand = self.operand.clone();
        if let Some(buffer) = &self.buffer {
            operand.memory = buffer.download(blas)?;
        }
        for (row, &value) in self.returned.iter().enumerate() {
            operand.set(At { row, ..At::default() }, value);
        }
        Ok(operand)
    }

    /// Writes the memory of an operand that is placed alike to the same buffer, which a graph may hold.
    pub fn refill(&mut self, blas: &Handle, with: &Operand) -> Result<()> {
        self.buffer.as_mut().map_or(Ok(()), |buffer| buffer.refill(blas, &with.memory))
    }

    /// Puts other contents in its buffer, as a routine might.
    #[cfg(test)]
    pub fn overwrite(&mut self, blas: &Handle, with: &Operand) -> Result<()> {
        self.buffer = Some(format::upload(blas, with.shape.dtype, &with.memory)?);
        Ok(())
    }

    /// That of its buffer on the device.
    pub fn address(&self) -> Option<u64> {
        self.buffer.as_ref().map(|buffer| buffer.address())
    }

    pub fn shape(&self) -> Shape {
        self.operand.shape
    }

    fn whole<T: Storable>(&self) -> Result<VectorRef<'_, T>> {
        let Some(buffer) = &self.buffer else {
            // SAFETY: a scalar on the host is never viewed, and no call uses the elements of an imagined operand.
            return unsafe {
                VectorRef::from_raw_parts(self.device, IMAGINED_ADDRESS as _, self.operand.placement.len, 1)
            };
        };
        Ok((&**buffer as &dyn Any).downcast_ref::<Vector<T>>().expect("the operand has another type").view())
    }

    fn whole_mut<T: Storable>(&mut self) -> Result<VectorMut<'_, T>> {
        let Some(buffer) = &mut self.buffer else {
            // SAFETY: as in `whole`.
            return unsafe {
                VectorMut::from_raw_parts(self.device, IMAGINED_ADDRESS as _, self.operand.placement.len, 1)
            };
        };
        Ok((&mut **buffer as &mut dyn Any)
            .downcast_mut::<Vector<T>>()
            .expect("the operand has another type")
            .view_mut())
    }

    fn stored<T: Storable>(&self) -> Result<MatrixRef<'_, T>> {
        self.whole()?.as_matrix(self.operand.placement.layout)
    }

    fn stored_mut<T: Storable>(&mut self) -> Result<MatrixMut<'_, T>> {
        let layout = self.operand.placement.layout;
        self.whole_mut()?.as_matrix(layout)
    }

    pub fn scalar<T: Accumulator>(&self) -> Result<Scalar<'_, T>> {
        if !self.operand.on_host {
            return self.vector()?.element(0);
        }
        let mut value = T::default();
        format::write(T::DTYPE, self.operand.value(), bytemuck::bytes_of_mut(&mut value));
        Ok(value.into())
    }

    pub fn scalar_mut<T: Storable>(&mut self) -> Result<ScalarMut<'_, T>> {
        self.vector_mut()?.element(0)
    }

    pub fn vector<T: Storable>(&self) -> Result<VectorRef<'_, T>> {
        self.matrix()?.col(0)
    }

    pub fn vector_mut<T: Storable>(&mut self) -> Result<VectorMut<'_, T>> {
        self.matrix_mut()?.col(0)
    }

    pub fn matrix<T: Storable>(&self) -> Result<MatrixRef<'_, T>> {
        Ok(turned(self.stored()?, self.shape()))
    }

    pub fn matrix_mut<T: Storable>(&mut self) -> Result<MatrixMut<'_, T>> {
        let shape = self.shape();
        Ok(turned_mut(self.stored_mut()?, shape))
    }

    pub fn band<T: Storable>(&self) -> Result<MatrixRef<'_, T, Band>> {
        let Shape { rows, diagonals: [below, above], .. } = self.operand.stored;
        Ok(turned(self.stored()?.as_band(rows, below, above)?, self.shape()))
    }

    pub fn band_mut<T: Storable>(&mut self) -> Result<MatrixMut<'_, T, Band>> {
        let (shape, Shape { rows, diagonals: [below, above], .. }) = (self.shape(), self.operand.stored);
        Ok(turned_mut(self.stored_mut()?.as_band(rows, below, above)?, shape))
    }

    pub fn triangle<T: Storable>(&self) -> Result<MatrixRef<'_, T, Triangular>> {
        let (shape, stored) = (self.shape(), self.operand.stored);
        let view = match shape.storage {
            Storage::Full => turned(self.stored()?.triangle(half(stored)), shape),
            Storage::Band => self.band()?.triangle(half(shape)),
            Storage::Packed => turned(self.stored()?.col(0)?.as_packed(shape.rows, half(stored))?, shape),
        };
        Ok(if shape.unit_diagonal { view.unit_diagonal() } else { view })
    }

    pub fn triangle_mut<T: Storable>(&mut self) -> Result<MatrixMut<'_, T, Triangular>> {
        let (shape, stored) = (self.shape(), self.operand.stored);
        Ok(match shape.storage {
            Storage::Full => turned_mut(self.stored_mut()?.triangle(half(stored)), shape),
            Storage::Band => self.band_mut()?.triangle(half(shape)),
            Storage::Packed => turned_mut(self.stored_mut()?.col(0)?.as_packed(shape.rows, half(stored))?, shape),
        })
    }

    pub fn batch<T: Storable>(&self) -> Result<BatchRef<'_, T>> {
        let (whole, shape, placement) = (self.whole()?, self.shape(), &self.operand.placement);
        let batch = match placement.stride {
            Some(0) if shape.count() % 2 == 1 => BatchRef::repeat(self.stored()?, shape.count()),
            Some(stride) => whole.as_batch(placement.layout, shape.count(), stride)?,
            None => {
                let mut members = Vec::new();
                for &start in &placement.starts {
                    members.push(whole.as_matrix(placement.layout.with_offset(start))?);
                }
                BatchRef::from_list(members)?
            }
        };
        let batch = if shape.transposed { batch.t() } else { batch };
        Ok(if shape.conjugated { batch.conj() } else { batch })
    }

    pub fn triangles<T: Storable>(&self) -> Result<BatchRef<'_, T, Triangular>> {
        let batch = self.batch()?.triangle(half(self.shape()));
        Ok(if self.shape().unit_diagonal { batch.unit_diagonal() } else { batch })
    }

    pub fn batch_mut<T: Storable>(&mut self) -> Result<BatchMut<'_, T>> {
        let (shape, placement) = (self.shape(), &self.operand.placement);
        let mut rest = self.whole_mut()?;
        let batch = if let Some(stride) = placement.stride {
            rest.as_batch(placement.layout, shape.count(), stride)?
        } else {
            let (mut slots, mut members) = (Vec::new(), Vec::new());
            while !rest.is_empty() {
                let slot;
                (slot, rest) = rest.split_at(placement.slot)?;
                slots.push(Some(slot));
            }
            for start in &placement.starts {
                let slot = slots[start / placement.slot].take().expect("two members share a slot");
                members.push(slot.as_matrix(placement.layout.with_offset(start % placement.slot))?);
            }
            BatchMut::from_list(members)?
        };
        Ok(if shape.transposed { batch.t() } else { batch })
    }
}

fn half(shape: Shape) -> warpblas::Triangle {
    shape.triangle.expect("the operand is not a triangle")
}

fn turned<T: Storable, S: Structure>(view: MatrixRef<'_, T, S>, shape: Shape) -> MatrixRef<'_, T, S> {
    match (shape.transposed, shape.conjugated) {
        (false, false) => view,
        (true, false) => view.t(),
        (false, true) => view.conj(),
        (true, true) => view.adjoint(),
    }
}

fn turned_mut<T: Storable, S: Structure>(view: MatrixMut<'_, T, S>, shape: Shape) -> MatrixMut<'_, T, S> {
    if shape.transposed { view.t() } else { view }
}
