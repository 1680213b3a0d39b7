//! Runs an operation on host memory on a GPU, by copying its operands there and its outputs back.

use std::sync::Arc;

use warpblas_core::{Map, Op, Operand, Role, Structure};

use super::Handle;
use super::call::{Access, Accesses};
use super::executor::{Executor, Invocation, OwnStream};
use super::transfer::host_buffer;
use crate::device::Gpu;
use crate::memory::Buffer;
use crate::view::{Source, View};
use crate::{Error, ErrorKind, MemoryKind, Result};

/// The executor that also takes a call whose operands are all in host memory.
pub(crate) struct Staging;

impl Staging {
    /// The handle's GPU, if the call has to be staged on it.
    fn destination<'a>(call: &Invocation<'a>) -> Option<&'a Gpu> {
        let gpu = call.handle.device().gpu()?;
        call.accesses.iter().all(|access| access.is_operand() == access.is_on_host()).then_some(gpu)
    }
}

impl Executor for Staging {
    fn admit(&self, call: &Invocation<'_>) -> Result<()> {
        let is_staged = Self::destination(call).is_some();
        call.require_on_device(|access| !(is_staged && access.is_operand()))
    }

    fn run(&self, call: &Invocation<'_>) -> Result<()> {
        match Self::destination(call) {
            Some(gpu) => call.handle.run_staged(call, gpu),
            None => OwnStream.run(call),
        }
    }
}

/// The stored elements of an operand on the host, and their place on the device.
struct Mirror {
    host: Operand,
    device: Operand,
    buffer: Arc<Buffer>,
    elements: usize,
    role: Role,
}

impl Handle {
    fn run_staged(&self, call: &Invocation<'_>, gpu: &Gpu) -> Result<()> {
        self.require_not_recording("host memory")?;
        if matches!(call.op, Op::Grouped(_)) {
            return Err(Error::new(ErrorKind::Unsupported, "groups in host memory cannot run on a GPU"));
        } else if matches!(call.op, Op::Matmul(matmul) if matmul.block_scales.is_some()) {
            return Err(Error::new(ErrorKind::Unsupported, "block scales in host memory cannot run on a GPU"));
        } else if call.op.count() > 1 {
            return Err(Error::new(ErrorKind::Unsupported, "a batch in host memory cannot run on a GPU"));
        }
        let (mut op, mut mirrors) = (*call.op, Vec::<Mirror>::new());
        for (operand, role) in op.operands_mut().filter(|(operand, _)| !operand.is_empty()) {
            let stored = stored(*operand);
            // syrk names its input twice, and a map may name its output as an input.
            let index = mirrors.iter().position(|mirror| mirror.host == stored || mirror.host == stored.t());
            let index = index.unwrap_or(mirrors.len());
            if index == mirrors.len() {
                mirrors.push(self.mirror(stored, role)?);
            }
            let mirror = &mut mirrors[index];
            mirror.role = Role { reads: mirror.role.reads || role.reads, writes: mirror.role.writes || role.writes };
            let placed = if mirror.host == stored { mirror.device } else { mirror.device.t() };
            *operand = Operand { conjugate: operand.conjugate, structure: operand.structure, ..placed };
        }
        // What a structured output does not store goes back to the host too, before it is dropped there.
        for mirror in
            mirrors.iter().filter(|mirror| mirror.role.reads || (mirror.role.writes && !mirror.host.is_general()))
        {
            self.synchronize_mirror(gpu, mirror, true)?;
        }
        let mut accesses: Accesses<'_> = call.accesses.iter().copied().filter(|access| !access.is_operand()).collect();
        accesses.extend(mirrors.iter().map(|mirror| Access::workspace(&mirror.buffer, mirror.role.writes)));
        Invocation { op: &op, accesses: &accesses, ..*call }.run_on_gpu(gpu)?;
        mirrors
            .iter()
            .filter(|mirror| mirror.role.writes)
            .try_for_each(|mirror| self.synchronize_mirror(gpu, mirror, false))
    }

    fn mirror(&self, host: Operand, role: Role) -> Result<Mirror> {
        let upright = host.runs_down_columns();
        let (layout, elements) = compact(if upright { host } else { host.t() });
        let buffer = self.allocate(MemoryKind::Device, elements.saturating_mul(host.dtype.bytes()))?;
        let device =
            Operand { address: buffer.address() + layout.address, ..if upright { layout } else { layout.t() } };
        Ok(Mirror { host, device, buffer, elements, role })
    }

    fn synchronize_mirror(&self, gpu: &Gpu, mirror: &Mirror, upload: bool) -> Result<()> {
        if self.is_dry_run() {
            return Ok(());
        }
        let Mirror { host, device, ref buffer, elements, .. } = *mirror;
        let on_device = |operand| View { operand, source: Source::Buffer(buffer) };
        // SAFETY: the call's views are borrowed until it returns, and the bounce buffer is its own.
        unsafe {
            if host.is_general() {
                return self.exchange(gpu, host, on_device(device), upload);
            }
            let bounce = host_buffer(elements * host.dtype.bytes())?;
            let packed = Operand { address: device.address - buffer.address() + bounce.address(), ..device };
            let whole = |buffer: &Buffer| Operand::contiguous(buffer.address(), host.dtype, elements, 1);
            if upload {
                warpblas_cpu::run(&Op::Map(Map::copy(host, packed, 1)))?;
            }
            self.exchange(gpu, whole(&bounce), on_device(whole(buffer)), upload)?;
            if upload { Ok(()) } else { warpblas_cpu::run(&Op::Map(Map::copy(packed, host, 1))) }
        }
    }
}

/// The elements in memory, as they are. A unit diagonal has its place there, and may be carried along.
fn stored(operand: Operand) -> Operand {
    let structure = Structure { below: operand.structure.below, above: operand.structure.above, ..Structure::GENERAL };
    Operand { conjugate: false, structure, ..operand }
}

/// A layout from address zero, column by column, for the stored elements of `operand`; and its length.
fn compact(operand: Operand) -> (Operand, usize) {
    let Operand { dtype, rows, cols, structure, .. } = operand;
    if let Some(triangle) = structure.triangle().filter(|_| operand.is_packed()) {
        return (Operand { structure, ..Operand::packed(0, dtype, rows, triangle) }, rows * (rows + 1) / 2);
    }
    if !structure.is_banded() {
        return (Operand { structure, ..Operand::contiguous(0, dtype, rows, cols) }, rows * cols);
    }
    let (below, above) = (structure.below, structure.above);
    let band = Operand::strided((above * dtype.bytes()) as u64, dtype, [rows, cols], [1, (below + above) as isize]);
    (Operand { structure, ..band }, (below + above + 1).saturating_mul(cols))
}
