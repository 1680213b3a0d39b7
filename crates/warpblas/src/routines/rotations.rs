//! Swaps and plane rotations.

use warpblas_core::{Coefficient, Op, Rotate, Rotation};

use crate::handle::Call;
use crate::view::View;
use crate::{Element, Field, Handle, Real, Result, Scalar, ScalarMut, VectorMut, VectorRef};

/// A plane rotation that takes `(a, b)` to `(r, 0)`, from [`Handle::rotg`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Givens<T: Field> {
    /// The cosine.
    pub c: T::Real,
    /// The sine.
    pub s: T,
    /// What `a` becomes.
    pub r: T,
    /// For real types, BLAS's one number from which `c` and `s` can be rebuilt; for complex types, `b`.
    pub z: T,
}

/// A rotation without square roots, from [`Handle::rotmg`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ModifiedGivens<T> {
    /// The new first scale factor.
    pub d1: T,
    /// The new second scale factor.
    pub d2: T,
    /// The new first coordinate.
    pub x1: T,
    /// What [`Handle::rotm`] takes. Entries that the flag implies are zero here.
    pub parameters: [T; 5],
}

/// # Swaps and rotations
impl Handle {
    /// `(x, y) = (y, x)`, bit for bit.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let (top, bottom) = a.view_mut().split_at_row(1)?;
    /// blas.swap(top.row(0)?, bottom.row(0)?)?;
    /// assert_eq!(a.to_row_major(&blas)?, [3.0, 4.0, 1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. Also [those of every routine](Self#errors).
    #[doc(alias("sswap", "dswap", "cswap", "zswap"))]
    pub fn swap<'a, T: Element>(
        &'a self,
        x: impl Into<VectorMut<'a, T>>,
        y: impl Into<VectorMut<'a, T>>,
    ) -> Result<()> {
        Call::new(self, "swap").rotate(x.into().view, y.into().view, Rotation::Swap)
    }

    /// `(x, y) = (c x + s y, c y - conj(s) x)`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut x, mut y) = (Vector::from_slice(&blas, &[1.0f32])?, Vector::from_slice(&blas, &[2.0])?);
    /// blas.rot(&mut x, &mut y, 0.0, 1.0)?; // a quarter turn
    /// assert_eq!([x.to_vec(&blas)?, y.to_vec(&blas)?], [[2.0], [-1.0]]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. Also [those of every routine](Self#errors).
    #[doc(alias("srot", "drot", "crot", "zrot", "csrot", "zdrot"))]
    pub fn rot<'a, T: Field>(
        &'a self,
        x: impl Into<VectorMut<'a, T>>,
        y: impl Into<VectorMut<'a, T>>,
        c: impl Into<Scalar<'a, T::Real>>,
        s: impl Into<Scalar<'a, T>>,
    ) -> Result<()> {
        let mut call = Call::new(self, "rot");
        let rotation = Rotation::Plane { c: call.coefficient("c", c.into()), s: call.coefficient("s", s.into()) };
        call.rotate(x.into().view, y.into().view, rotation)
    }

    /// The `c` and `s` for which `c a + s b = r` and `c b - conj(s) a = 0`. It waits for the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let rotation = blas.rotg(0.0f64, 2.0)?;
    /// assert_eq!((rotation.c, rotation.s, rotation.r), (0.0, 1.0, 2.0));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Capture` in a capture, as it waits. Also [those of every routine](Self#errors).
    #[doc(alias("srotg", "drotg", "crotg", "zrotg"))]
    pub fn rotg<T: Field>(&self, a: T, b: T) -> Result<Givens<T>> {
        let [r, z, c, s] = self.with_host_values("rotg", [a, b, T::default(), T::default()], |source, address| {
            let place = |index: u64| address + index * size_of::<T>() as u64;
            let [a, b, s] = [0, 1, 3].map(|index| ScalarMut::<T>::at(source, place(index)));
            self.rotg_into(a, b, ScalarMut::at(source, place(2)), s)
        })?;
        Ok(Givens { c: T::Real::from_c64(c.to_c64()), s, r, z })
    }

    /// [`Self::rotg`] on scalars on the device: `a` becomes `r` and `b` becomes `z`.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut a, mut b) = (DeviceScalar::new(&blas, 0.0f32)?, DeviceScalar::new(&blas, 2.0)?);
    /// let (mut c, mut s) = (DeviceScalar::zero(&blas)?, DeviceScalar::zero(&blas)?);
    /// blas.rotg_into(&mut a, &mut b, &mut c, &mut s)?;
    /// assert_eq!([a.get(&blas)?, c.get(&blas)?, s.get(&blas)?], [2.0, 0.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only [those of every routine](Self#errors).
    pub fn rotg_into<'a, T: Field>(
        &'a self,
        a: impl Into<ScalarMut<'a, T>>,
        b: impl Into<ScalarMut<'a, T>>,
        c: impl Into<ScalarMut<'a, T::Real>>,
        s: impl Into<ScalarMut<'a, T>>,
    ) -> Result<()> {
        let mut call = Call::new(self, "rotg");
        let (a, b) = (call.result("a", a.into()), call.result("b", b.into()));
        let (c, s) = (call.result("c", c.into()), call.result("s", s.into()));
        call.run(Op::Givens(warpblas_core::Givens { dtype: T::DTYPE, a, b, c, s }))
    }

    /// `(x, y) = (h11 x + h12 y, h21 x + h22 y)`, where the `parameters` are a flag, `h11`, `h21`, `h12` and `h22`.
    ///
    /// A flag of -1 uses all four; 0 implies `h11 = h22 = 1`; 1 implies `h12 = 1` and `h21 = -1`; -2 changes nothing.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut x, mut y) = (Vector::from_slice(&blas, &[1.0f32])?, Vector::from_slice(&blas, &[2.0])?);
    /// blas.rotm(&mut x, &mut y, [-1.0, 1.0, 2.0, 10.0, 20.0])?;
    /// assert_eq!([x.to_vec(&blas)?, y.to_vec(&blas)?], [[21.0], [42.0]]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length. Also [those of every routine](Self#errors).
    #[doc(alias("srotm", "drotm"))]
    pub fn rotm<'a, T: Real>(
        &'a self,
        x: impl Into<VectorMut<'a, T>>,
        y: impl Into<VectorMut<'a, T>>,
        parameters: [T; 5],
    ) -> Result<()> {
        Call::new(self, "rotm").rotate(x.into().view, y.into().view, Rotation::Modified(parameters.map(T::into)))
    }

    /// [`Self::rotm`] with the five parameters side by side on the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut x, mut y) = (Vector::from_slice(&blas, &[1.0f32])?, Vector::from_slice(&blas, &[2.0])?);
    /// let parameters = Vector::from_slice(&blas, &[-1.0, 1.0, 2.0, 10.0, 20.0])?;
    /// blas.rotm_from(&mut x, &mut y, &parameters)?;
    /// assert_eq!([x.to_vec(&blas)?, y.to_vec(&blas)?], [[21.0], [42.0]]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `x` and `y` have one length, and `parameters` has five elements with a stride of 1. Also
    /// [those of every routine](Self#errors).
    pub fn rotm_from<'a, T: Real>(
        &'a self,
        x: impl Into<VectorMut<'a, T>>,
        y: impl Into<VectorMut<'a, T>>,
        parameters: impl Into<VectorRef<'a, T>>,
    ) -> Result<()> {
        let (mut call, parameters) = (Call::new(self, "rotm"), parameters.into());
        call.require_five(parameters.view)?;
        call.coefficient("parameters", parameters.element(0)?);
        call.rotate(x.into().view, y.into().view, Rotation::ModifiedAt(parameters.view.operand.address))
    }

    /// The modified rotation that zeroes the second component of `(sqrt(d1) x1, sqrt(d2) y1)`. It waits for the device.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let rotation = blas.rotmg(1.0f32, 1.0, 2.0, 1.0)?;
    /// let (mut x, mut y) = (Vector::from_slice(&blas, &[2.0])?, Vector::from_slice(&blas, &[1.0])?);
    /// blas.rotm(&mut x, &mut y, rotation.parameters)?;
    /// assert_eq!([x.to_vec(&blas)?, y.to_vec(&blas)?], [[rotation.x1], [0.0]]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `Capture` in a capture, as it waits. Also [those of every routine](Self#errors).
    #[doc(alias("srotmg", "drotmg"))]
    pub fn rotmg<T: Real>(&self, d1: T, d2: T, x1: T, y1: T) -> Result<ModifiedGivens<T>> {
        let mut values = [T::default(); 9];
        values[..4].copy_from_slice(&[d1, d2, x1, y1]);
        let [d1, d2, x1, _, parameters @ ..] = self.with_host_values("rotmg", values, |source, address| {
            let place = |index: u64| address + index * size_of::<T>() as u64;
            let [d1, d2, x1] = [0, 1, 2].map(|index| ScalarMut::<T>::at(source, place(index)));
            let y1 = Scalar::<T>::in_memory(View::of_elements::<T>(source, place(3), 1));
            self.rotmg_into(d1, d2, x1, y1, VectorMut::of(View::of_elements::<T>(source, place(4), 5)))
        })?;
        Ok(ModifiedGivens { d1, d2, x1, parameters })
    }

    /// [`Self::rotmg`] on scalars on the device, in place. The parameters that the flag implies are left alone.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (mut d1, mut d2) = (DeviceScalar::new(&blas, 1.0f32)?, DeviceScalar::new(&blas, 1.0)?);
    /// let (mut x1, mut parameters) = (DeviceScalar::new(&blas, 2.0)?, Vector::zeros(&blas, 5)?);
    /// blas.rotmg_into(&mut d1, &mut d2, &mut x1, 1.0, &mut parameters)?;
    /// assert_eq!(parameters.to_vec(&blas)?, [0.0, 0.0, -0.5, 0.5, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless `parameters` has five elements with a stride of 1. Also
    /// [those of every routine](Self#errors).
    pub fn rotmg_into<'a, T: Real>(
        &'a self,
        d1: impl Into<ScalarMut<'a, T>>,
        d2: impl Into<ScalarMut<'a, T>>,
        x1: impl Into<ScalarMut<'a, T>>,
        y1: impl Into<Scalar<'a, T>>,
        parameters: impl Into<VectorMut<'a, T>>,
    ) -> Result<()> {
        let (mut call, parameters) = (Call::new(self, "rotmg"), parameters.into());
        call.require_five(parameters.view)?;
        let (d1, d2) = (call.result("d1", d1.into()), call.result("d2", d2.into()));
        let (x1, parameters) = (call.result("x1", x1.into()), call.result("parameters", parameters.element(0)?));
        let mut tables = Vec::new();
        let y1 = match call.coefficient("y1", y1.into()) {
            Coefficient::Device { address, .. } => address,
            Coefficient::Host(value) => call.table(bytemuck::bytes_of(&T::from_c64(value)), &mut tables)?,
        };
        let op = warpblas_core::ModifiedGivens { dtype: T::DTYPE, d1, d2, x1, y1, parameters };
        call.run_with_tables(&Op::ModifiedGivens(op), &tables)
    }
}

impl<'a> Call<'a> {
    fn require_five(&self, parameters: View<'_>) -> Result<()> {
        let (len, stride) = (parameters.operand.rows, parameters.operand.row_stride);
        self.require(
            (len, stride) == (5, 1),
            format_args!("parameters has {len} elements {stride} apart; it must have 5 side by side"),
        )
    }

    fn rotate(&mut self, x: View<'a>, y: View<'a>, rotation: Rotation) -> Result<()> {
        self.require_same_length(x, y)?;
        let rotate = Rotate { x: self.output("x", x), y: self.output("y", y), rotation };
        self.run(Op::Rotate(rotate))
    }
}
