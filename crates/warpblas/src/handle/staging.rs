//! Runs an operation on host memory on a GPU, by copying its operands there and its outputs back.

use std::sync::Arc;

use warpblas_core::{Coefficient, Formula, Map, Matmul, Op, Operand, Reduction, Structure};

use super::Handle;
use super::call::{Access, Accesses};
use super::transfer::host_buffer;
use crate::device::Gpu;
use crate::memory::Buffer;
use crate::view::{Source, View};
use crate::{Error, ErrorKind, MemoryKind, Result};

/// What an operation does with an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Role {
    reads: bool,
    writes: bool,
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
    pub(super) fn run_staged(
        &self,
        routine: &'static str,
        mut op: Op,
        gpu: &Gpu,
        accesses: &[Access<'_>],
    ) -> Result<()> {
        self.require_not_recording("host memory")?;
        let mut mirrors: Vec<Mirror> = Vec::new();
        for (operand, role) in operands(&mut op)?.into_iter().filter(|(operand, _)| !operand.is_empty()) {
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
        let mut accesses: Accesses<'_> = accesses.iter().copied().filter(|access| !access.is_operand).collect();
        accesses.extend(mirrors.iter().map(|mirror| Access::workspace(&mirror.buffer, mirror.role.writes)));
        self.run_on_gpu(routine, &op, gpu, &accesses)?;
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

fn operands(op: &mut Op) -> Result<Vec<(&mut Operand, Role)>> {
    let role = |reads, writes| Role { reads, writes };
    let (input, updated) = (role(true, false), role(true, true));
    let is_used = |coefficient: &Coefficient| *coefficient != Coefficient::ZERO;
    let (operands, count) = match op {
        Op::Map(Map { out, formula, count }) => {
            let mut operands = vec![(out, role(matches!(formula, Formula::Scale { .. }), true))];
            match formula {
                Formula::Copy { x } => operands.push((x, input)),
                Formula::Scale { .. } => {}
                Formula::Combine { alpha, x, beta, y } => {
                    operands.extend([(x, role(is_used(alpha), false)), (y, role(is_used(beta), false))])
                }
                Formula::Multiply { x, y } => operands.extend([(x, input), (y, input)]),
            }
            (operands, *count)
        }
        Op::Rotate(rotate) => (vec![(&mut rotate.x, updated), (&mut rotate.y, updated)], 1),
        Op::Reduce(reduce) => match &mut reduce.reduction {
            Reduction::Dot { y, .. } => (vec![(&mut reduce.x, input), (y, input)], 1),
            _ => (vec![(&mut reduce.x, input)], 1),
        },
        Op::Product(product) => {
            let c = role(is_used(&product.beta), true);
            (vec![(&mut product.a, input), (&mut product.b, input), (&mut product.c, c)], product.count)
        }
        Op::Matmul(Matmul { product, addend, .. }) => {
            let (addend, c) = ((addend, role(is_used(&product.beta), false)), (&mut product.c, role(false, true)));
            (vec![(&mut product.a, input), (&mut product.b, input), addend, c], product.count)
        }
        Op::Grouped(_) => return Err(Error::new(ErrorKind::Unsupported, "groups in host memory cannot run on a GPU")),
        Op::TriangularProduct(triangular) | Op::Solve(triangular) => {
            (vec![(&mut triangular.a, input), (&mut triangular.b, updated)], triangular.count)
        }
        Op::Cholesky(block) => (vec![(&mut block.a, updated)], 1),
        Op::Givens(_) | Op::ModifiedGivens(_) => (Vec::new(), 1),
    };
    if count > 1 {
        return Err(Error::new(ErrorKind::Unsupported, "a batch in host memory cannot run on a GPU"));
    }
    Ok(operands)
}
