//! Copies between ordinary host memory and a device.

use std::sync::Arc;

use bytemuck::Pod;
use warpblas_core::{Map, Op, Operand};
use warpblas_driver::{CopyRegion, Direction};

use super::call::Access;
use super::{Call, Handle, Invocation, Mode};
use crate::device::Gpu;
use crate::engine::NativeProgram;
use crate::memory::{Buffer, Request};
use crate::view::{Source, View};
use crate::{Device, Error, ErrorKind, MatrixMut, MatrixRef, MemoryKind, Result, Storable};

/// The most that a copy with awkward strides repacks at a time.
const PANEL_BYTES: usize = 64 << 20;
/// The least that a limit on workspace makes of that, as each panel is waited for.
const LEAST_PANEL_BYTES: usize = 1 << 20;

impl Handle {
    /// Copies a matrix or vector on the CPU to one of the same shape on this handle's device. Both may
    /// have any strides. The copy has finished when this returns.
    ///
    /// To overlap a copy with other work, keep the data in [pinned](MemoryKind::Pinned) memory and use [`Self::copy`].
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let mut a = Matrix::<f32>::zeros(&blas, 2, 2)?;
    /// blas.upload(VectorRef::from_slice(&[1.0, 2.0]), a.view_mut().diagonal())?;
    /// assert_eq!(a.to_row_major(&blas)?, [1.0, 0.0, 0.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless the shapes are equal, `DeviceMismatch` unless each lies where this says, and `Capture` in
    /// a capture. Also [those of every routine](Self#errors).
    #[doc(alias("cublasSetMatrix", "cublasSetVector"))]
    pub fn upload<'a, T: Storable>(
        &self,
        from: impl Into<MatrixRef<'a, T>>,
        to: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.transfer("upload", from.into().view, to.into().view, true)
    }

    /// Copies a matrix or vector on this handle's device to one of the same shape on the CPU, once the
    /// work that writes it has run. Both may have any strides.
    ///
    /// ```
    /// # use warpblas::*;
    /// # let blas = Handle::new(&Device::best()?)?;
    /// let (a, mut column) = (Matrix::from_row_major(&blas, 2, 2, &[1.0f32, 2.0, 3.0, 4.0])?, [0.0; 2]);
    /// blas.download(a.col(1)?, VectorMut::from_slice(&mut column))?;
    /// assert_eq!(column, [2.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// `ShapeMismatch` unless the shapes are equal, `DeviceMismatch` unless each lies where this says, and `Capture` in
    /// a capture. Also [those of every routine](Self#errors).
    #[doc(alias("cublasGetMatrix", "cublasGetVector"))]
    pub fn download<'a, T: Storable>(
        &self,
        from: impl Into<MatrixRef<'a, T>>,
        to: impl Into<MatrixMut<'a, T>>,
    ) -> Result<()> {
        self.transfer("download", from.into().view, to.into().view, false)
    }

    fn transfer(&self, routine: &'static str, from: View<'_>, to: View<'_>, upload: bool) -> Result<()> {
        let mut call = Call::new(self, routine);
        call.require(
            from.shape() == to.shape(),
            format_args!("from is {from} and to is {to}; the shapes must be equal"),
        )?;
        let (host, device) = if upload { (from, to) } else { (to, from) };
        let [host_name, device_name] = if upload { ["from", "to"] } else { ["to", "from"] };
        let during = |error: Error| error.during(routine);
        Device::host().require_same(host_name, host.source.device()).map_err(during)?;
        self.device().require_same(device_name, device.source.device()).map_err(during)?;
        self.require_not_recording("a copy of host memory").map_err(during)?;
        let Some(gpu) = self.device().gpu() else {
            let copy = Map::copy(call.input("from", from), call.output("to", to), 1);
            return call.run(Op::Map(copy));
        };
        if let Mode::Plan(dry_run) = &self.mode {
            return dry_run.note([]).map_err(during);
        } else if host.operand.is_empty() {
            return Ok(());
        }
        Invocation { handle: self, routine, op: &Op::Map(Map::copy(from.operand, to.operand, 1)), accesses: &[] }
            .trace(Vec::new);
        let claim = host.source.buffer().map(|buffer| buffer.claim(crate::memory::Claimant::Borrower, !upload));
        let _claim = claim.transpose().map_err(during)?;
        // SAFETY: the host's view is borrowed and claimed for this call.
        unsafe { self.exchange(gpu, host.operand, device, upload) }.map_err(during)
    }

    /// Copies between two general operands that are not empty, and waits.
    ///
    /// # Safety
    ///
    /// `host` is valid, for writes too unless `upload`, and free of races until this returns.
    pub(super) unsafe fn exchange(&self, gpu: &Gpu, host: Operand, device: View<'_>, upload: bool) -> Result<()> {
        // The device transposes far faster than the host, so the host's layout is kept if it can be.
        let leader = if has_runs(&host) || has_runs(&host.t()) { host } else { device.operand };
        let upright = leader.cols == 1
            || (leader.rows > 1 && (has_runs(&leader) || (!has_runs(&leader.t()) && leader.runs_down_columns())));
        let (host, device) = if upright { (host, device) } else { (host.t(), device.map(Operand::t)) };
        if has_runs(&host) && has_runs(&device.operand) {
            // SAFETY: the caller vouches for the host's side.
            return unsafe { self.copy_runs(gpu, host, device, upload) };
        }

        let size = host.dtype.bytes();
        let panel_bytes = self.device().pool().workspace_limit().clamp(LEAST_PANEL_BYTES, PANEL_BYTES);
        let mut elements = (panel_bytes / size).min(host.rows * host.cols);
        let mut insistent = true;
        let scratch = loop {
            match (!has_runs(&device.operand)).then(|| self.scratch(elements * size, insistent)).transpose() {
                Err(error) if error.kind() == ErrorKind::OutOfMemory && elements > 256 => {
                    (elements, insistent) = (elements / 2, false)
                }
                scratch => break scratch?,
            }
        };
        let bounce = (!has_runs(&host)).then(|| host_buffer(elements * size)).transpose()?;
        let (height, width) = (host.rows.min(elements), (elements / host.rows).max(1));
        for (row, col) in
            (0..host.cols).step_by(width).flat_map(|col| (0..host.rows).step_by(height).map(move |row| (row, col)))
        {
            let panel =
                |operand: Operand| operand.block(row..host.rows.min(row + height), col..host.cols.min(col + width));
            // SAFETY: the caller vouches for the host's side, and both buffers hold a panel.
            unsafe {
                self.exchange_panel(gpu, panel(host), device.map(panel), bounce.as_ref(), scratch.as_ref(), upload)
            }?;
        }
        // The last panel's kernel too, since nothing else orders memory that is not ours.
        if upload && scratch.is_some() { self.stream.synchronize() } else { Ok(()) }
    }

    /// Copies through `bounce` on the host and `scratch` on the device, where those sides need repacking.
    unsafe fn exchange_panel(
        &self,
        gpu: &Gpu,
        host: Operand,
        device: View<'_>,
        bounce: Option<&Arc<Buffer>>,
        scratch: Option<&Arc<Buffer>>,
        upload: bool,
    ) -> Result<()> {
        let packed = |buffer: &Arc<Buffer>| Operand::contiguous(buffer.address(), host.dtype, host.rows, host.cols);
        let near = bounce.map_or(host, packed);
        let far = scratch.map_or(device, |buffer| View { operand: packed(buffer), source: Source::Buffer(buffer) });
        let on_host = |from, to| {
            // SAFETY: the caller vouches for `host`, and the bounce buffer is this call's own.
            if bounce.is_some() { unsafe { warpblas_cpu::run(&Op::Map(Map::copy(from, to, 1))) } } else { Ok(()) }
        };
        let on_device = |from: View<'_>, to: View<'_>| match scratch {
            Some(_) => {
                let copy = Op::Map(Map::copy(from.operand, to.operand, 1));
                let accesses = &[Access::operand(from, false), Access::operand(to, true)];
                Invocation { handle: self, routine: "repack", op: &copy, accesses }.run_program::<NativeProgram>(gpu)
            }
            None => Ok(()),
        };
        if upload { on_host(host, near) } else { on_device(device, far) }?;
        // SAFETY: `near` is `host` or the bounce buffer.
        unsafe { self.copy_runs(gpu, near, far, upload) }?;
        if upload { on_device(far, device) } else { on_host(near, host) }
    }

    unsafe fn copy_runs(&self, gpu: &Gpu, host: Operand, device: View<'_>, upload: bool) -> Result<()> {
        let region = match upload {
            true => region(Direction::HostToDevice, &host, &device.operand),
            false => region(Direction::DeviceToHost, &device.operand, &host),
        };
        // SAFETY: the caller vouches for the host's side until the wait below has seen the work end.
        self.submit(&[Access::operand(device, upload)], |stream| unsafe { gpu.driver.copy(stream, &region) })?;
        // Another thread may have begun to capture an adopted stream just now, and the borrow ends with this call.
        self.stream
            .synchronize()
            .inspect_err(|_| self.stream.timeline().into_iter().for_each(|timeline| timeline.synchronize_at_any_cost()))
    }

    /// Copies to or from pinned memory with the copy engine, which leaves the multiprocessors free.
    /// `None` if this is no such copy.
    pub(crate) fn copy_pinned(&self, from: View<'_>, to: View<'_>) -> Option<Result<()>> {
        let gpu = self.device().gpu().filter(|_| !self.is_dry_run())?;
        let is_pinned =
            |view: &View<'_>| view.source.buffer().is_some_and(|buffer| buffer.kind() == MemoryKind::Pinned);
        let is_plain = |view: &View<'_>| view.source.device() == self.device() && view.operand.is_general();
        if is_pinned(&from) == is_pinned(&to) || !is_plain(&from) || !is_plain(&to) || to.operand.is_empty() {
            return None;
        }
        let pairs = [[from.operand, to.operand], [from.operand.t(), to.operand.t()]];
        let [source, destination] = pairs.into_iter().find(|pair| pair.iter().all(has_runs))?;
        let region = region(Direction::DeviceToDevice, &source, &destination);
        let accesses = [Access::operand(from, false), Access::operand(to, true)];
        let op = &Op::Map(Map::copy(from.operand, to.operand, 1));
        Invocation { handle: self, routine: "copy", op, accesses: &accesses }.trace(Vec::new);
        // SAFETY: the region is the two views, and `submit` orders the work on them.
        Some(self.submit(&accesses, |stream| unsafe { gpu.driver.copy(stream, &region) }))
    }

    /// A buffer that holds `bytes` when this handle's later work runs. Unlike an upload, it waits for
    /// nothing and can be captured.
    pub(crate) fn constant(&self, bytes: &[u8]) -> Result<Arc<Buffer>> {
        let pinned = self.pinned_copy(bytes)?;
        let Some(gpu) = self.device().gpu().filter(|_| !bytes.is_empty()) else { return Ok(pinned) };
        let buffer = self.allocate(MemoryKind::Device, bytes.len())?;
        let region = CopyRegion::contiguous(Direction::DeviceToDevice, pinned.address(), buffer.address(), bytes.len());
        let accesses = [Access::workspace(&pinned, false), Access::workspace(&buffer, true)];
        // SAFETY: both buffers have that size, and `submit` orders the work on them.
        self.submit(&accesses, |stream| unsafe { gpu.driver.copy(stream, &region) })?;
        Ok(buffer)
    }

    /// Lets `compute` run routines on a copy of `values` that the device can reach, and returns them as it left them.
    /// The copy is pinned, so kernels use it directly and one wait is all it costs.
    pub(crate) fn with_host_values<V: Pod>(
        &self,
        routine: &'static str,
        mut values: V,
        compute: impl FnOnce(Source<'_>, u64) -> Result<()>,
    ) -> Result<V> {
        let during = |error: Error| error.during(routine);
        self.require_not_recording("a result for the host").map_err(during)?;
        if self.device().is_cpu() {
            compute(Source::Host, &raw mut values as u64)?;
            return Ok(values);
        }
        let pinned = self.pinned_copy(bytemuck::bytes_of(&values)).map_err(during)?;
        compute(Source::Buffer(&pinned), pinned.address())?;
        // SAFETY: the buffer holds one `V`, and is this call's own.
        Ok(unsafe { pinned.read_on_host(1) }.map_err(during)?[0])
    }

    fn pinned_copy(&self, bytes: &[u8]) -> Result<Arc<Buffer>> {
        let request = Request::new(MemoryKind::Pinned, bytes.len());
        let pinned = Buffer::allocate(self.device(), request)?;
        // SAFETY: the buffer is new, and has that size.
        unsafe { pinned.write_on_host(bytes.len()) }?.copy_from_slice(bytes);
        Ok(pinned)
    }
}

/// Zeros in host memory. Unlike a `Vec`, too many of them are an error.
pub(crate) fn host_buffer(bytes: usize) -> Result<Arc<Buffer>> {
    Buffer::allocate(Device::host(), Request::new(MemoryKind::Device, bytes))
}

/// Whether the copy engine can take the columns as they are.
pub(crate) fn has_runs(operand: &Operand) -> bool {
    let Operand { rows, cols, row_stride, col_stride, .. } = *operand;
    let pitches = rows as isize..=i32::MAX as isize / operand.dtype.bytes() as isize;
    // Runs of one element would each be a transfer of their own.
    let pitched = cols == 1 || col_stride == rows as isize || (rows > 1 && pitches.contains(&col_stride));
    (rows == 1 || row_stride == 1) && pitched && !operand.conjugate
}

pub(crate) fn region(direction: Direction, from: &Operand, to: &Operand) -> CopyRegion {
    let (size, runs) = (from.dtype.bytes(), from.cols);
    let run_bytes = from.rows * size;
    let [source_pitch, destination_pitch] =
        [from, to].map(|end| if runs == 1 { run_bytes } else { end.col_stride as usize * size });
    if source_pitch == run_bytes && destination_pitch == run_bytes {
        return CopyRegion::contiguous(direction, from.address, to.address, run_bytes * runs);
    }
    CopyRegion {
        direction,
        source: from.address,
        source_pitch,
        destination: to.address,
        destination_pitch,
        run_bytes,
        runs,
    }
}
