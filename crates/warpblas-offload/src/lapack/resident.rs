//! Where a factorisation runs: on a copy in one device's memory if that fits, and otherwise by tiles, in place.

use warpblas::c_support::{Workload, driver_of, scope_in_place, workspace_limit};
use warpblas::structure::Structure;
use warpblas::tiles::{Runtime, Scope};
use warpblas::{Device, Error, ErrorKind, Field, Handle, Matrix, MatrixMut, MatrixRef, Result};

/// Enough for the runtime's largest tiles, which copy fastest.
const COPYING_MEMORY: usize = 3 << 29;
/// A task needs two columns of tiles. The others are for workspace, and for those that come next.
const COLUMNS_IN_SHARE: usize = 6;
const NARROWEST_TILE: usize = 16;
/// What the runtime gets even of a smaller share, since its workers need some of their own.
const LEAST_MEMORY: usize = 1 << 20;

/// The sizes of a call, in elements.
pub struct Sizes {
    /// Multiplications and additions.
    pub operations: f64,
    /// What goes to the device, and what comes back.
    pub moved: f64,
    pub pivots: usize,
}

impl Sizes {
    /// Of solving with this many triangles of this order, for `count` columns.
    pub fn of_solve(order: usize, count: usize, triangles: u8) -> Self {
        let (order, count, triangles) = (order as f64, count as f64, f64::from(triangles));
        Self {
            operations: triangles * order * order * count,
            moved: order * (triangles * order / 2.0 + 2.0 * count),
            pivots: 0,
        }
    }

    pub fn workload<T: Field>(&self) -> Workload {
        Workload {
            operations: self.operations * if T::DTYPE.is_complex() { 4.0 } else { 1.0 },
            is_double: size_of::<T::Real>() == 8,
            bytes: self.moved * size_of::<T>() as f64,
            pivots: self.pivots,
        }
    }
}

/// The bytes that a call may take on a device: half of what is free, within the device's limit.
fn share_of(device: &Device) -> Result<usize> {
    let Some(driver) = driver_of(device) else { return Ok(usize::MAX) };
    Ok(workspace_limit(device).min((driver.free_bytes()? + device.memory_usage().cached) / 2))
}

/// Whether this many elements keep within the first device's share.
pub fn fits<T>(runtime: &Runtime, elements: usize) -> Result<bool> {
    Ok(elements.saturating_mul(size_of::<T>()) <= share_of(&runtime.devices()[0])?)
}

/// The runtime for a call that does not [fit](fits). It has the devices' whole share, and its tiles are narrow enough
/// for tasks on columns of this many `rows`.
pub fn for_columns<T>(runtime: &Runtime, rows: usize) -> Result<Runtime> {
    let shares = runtime.devices().iter().map(share_of).collect::<Result<Vec<_>>>()?;
    let share = shares.into_iter().fold(usize::MAX, usize::min);
    let (memory, widest) = (share.max(LEAST_MEMORY), |bytes| bytes / COLUMNS_IN_SHARE / size_of::<T>() / rows.max(1));
    // It must be known now: if only a solve were refused, its factors would have replaced the caller's matrix.
    if widest(memory) < NARROWEST_TILE {
        return Err(Error::new(ErrorKind::OutOfMemory, "a column of tiles does not fit on the device"));
    }
    let runtime = runtime.clone().with_memory(memory);
    let size = widest(share).min(runtime.tile_size()).max(NARROWEST_TILE);
    Ok(runtime.with_tile_size(1 << size.ilog2()))
}

/// One device. The caller's matrices change only when a result is stored, so a call can be given up until then.
pub struct Resident {
    pub blas: Handle,
    copier: Runtime,
}

impl Resident {
    /// It is out of memory unless this many elements [fit](fits).
    pub fn for_elements<T>(runtime: &Runtime, elements: usize) -> Result<Self> {
        if !fits::<T>(runtime, elements)? {
            return Err(Error::new(ErrorKind::OutOfMemory, "the matrices do not fit on the device"));
        }
        Self::on(runtime)
    }

    pub fn on(runtime: &Runtime) -> Result<Self> {
        let device = runtime.devices().swap_remove(0);
        Ok(Self { blas: Handle::new(&device)?, copier: Runtime::on([device]).with_memory(COPYING_MEMORY) })
    }

    /// Copies in either direction. The runtime's threads do that several times faster than the driver.
    pub fn copy<T: Field, S: Structure>(&self, from: MatrixRef<'_, T, S>, to: MatrixMut<'_, T, S>) -> Result<()> {
        if to.rows() == 0 || to.cols() == 0 {
            return Ok(());
        }
        self.copier.scope(|scope| scope.copy(scope.input("the source", from)?, scope.output("the copy", to)?)).map(drop)
    }

    pub fn load<T: Field>(&self, from: MatrixRef<'_, T>) -> Result<Matrix<T>> {
        let mut copy = Matrix::zeros(&self.blas, from.rows(), from.cols())?;
        if is_small(&from) { self.blas.upload(from, &mut copy) } else { self.copy(from, copy.view_mut()) }?;
        Ok(copy)
    }

    /// Waits for the work, so that a fault in it shows while the call can still be given up.
    pub fn finish(&self) -> Result<()> {
        self.blas.synchronize()
    }

    /// After this there is no way back.
    pub fn store<T: Field>(&self, from: MatrixRef<'_, T>, to: MatrixMut<'_, T>) -> Result<()> {
        if is_small(&from) { self.blas.download(from, to) } else { self.copy(from, to) }.map_err(final_error)
    }
}

/// Whether the driver has copied it before the runtime's threads could start.
fn is_small<T: Field>(a: &MatrixRef<'_, T>) -> bool {
    a.rows() * a.cols() * size_of::<T>() < 16 << 20
}

/// Runs `calls` on the caller's own matrices. The outer error has changed nothing, and the inner one may have.
pub fn by_tiles<'env>(runtime: &Runtime, calls: impl FnOnce(&Scope<'env>) -> Result<()>) -> Result<Result<()>> {
    match scope_in_place(runtime, calls) {
        Err((error, false)) if super::info_of(&error).is_none() => Err(error),
        outcome => Ok(outcome.map_err(|(error, _)| error)),
    }
}

/// An error after which the call cannot be passed on.
pub fn final_error(error: Error) -> Error {
    Error::new(ErrorKind::Device, error)
}
