//! The registers that each instruction names.

use warpblas_ptx::ir::{Instr, Operand, Reg, WgmmaInput};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    /// A wgmma reads and writes it, at some time before the wait.
    Accumulate,
}

type Visitor<'a> = dyn FnMut(&mut Reg, Access) + 'a;

/// Visits what `instr` reads, and then what it writes.
pub(super) fn visit_registers(instr: &mut Instr, visit: &mut Visitor<'_>) {
    let mut all = |operands: &mut [&mut Operand], read: &mut [&mut Reg], written: &mut [&mut Reg]| {
        for operand in operands {
            if let Operand::Reg(reg) = operand {
                visit(reg, Access::Read);
            }
        }
        read.iter_mut().for_each(|reg| visit(reg, Access::Read));
        written.iter_mut().for_each(|reg| visit(reg, Access::Write));
    };
    match instr {
        Instr::Move { dst, src: a } | Instr::Unary { dst, a, .. } => all(&mut [a], &mut [], &mut [dst]),
        Instr::Binary { dst, a, b, .. } | Instr::Compare { dst, a, b, .. } => all(&mut [a, b], &mut [], &mut [dst]),
        Instr::Fma { dst, a, b, c, .. }
        | Instr::Select { dst, condition: c, a, b }
        | Instr::PermuteBytes { dst, a, b, selector: c } => {
            all(&mut [a, b, c], &mut [], &mut [dst]);
        }
        Instr::Convert { dst, src, .. } | Instr::WarpMax { dst, src } | Instr::LoadByte { dst, address: src, .. } => {
            all(&mut [], &mut [src], &mut [dst])
        }
        Instr::ConvertPair { dst, low, high, .. } | Instr::Join { dst, low, high } => {
            all(&mut [], &mut [low, high], &mut [dst]);
        }
        Instr::Split { low, high, src } => all(&mut [], &mut [src], &mut [low, high]),
        Instr::Special { dst, .. } | Instr::LoadParam { dst, .. } | Instr::Elect { dst } => {
            all(&mut [], &mut [], &mut [dst]);
        }
        Instr::Load { dst, address, .. } => all(&mut [], &mut [address], &mut Vec::from_iter(dst)),
        Instr::Store { address, src, .. } => {
            all(&mut [], &mut Vec::from_iter(src.iter_mut().chain([address])), &mut [])
        }
        Instr::StoreRemote { address, src, barrier, rank } => {
            all(&mut [], &mut Vec::from_iter(src.iter_mut().chain([address, barrier, rank])), &mut [])
        }
        Instr::Mma { dst, a, b, c, .. } => {
            all(&mut [], &mut Vec::from_iter(a.iter_mut().chain(b).chain(c)), &mut dst.each_mut());
        }
        Instr::MmaF64 { dst, a, b, c } => {
            all(&mut [], &mut Vec::from_iter(a.iter_mut().chain(b).chain(c)), &mut Vec::from_iter(dst));
        }
        Instr::LoadMatrices { dst, address, .. } => all(&mut [], &mut [address], &mut dst.each_mut()),
        Instr::Prefetch { address } => all(&mut [], &mut [address], &mut []),
        Instr::StoreByte { address, src, .. } => all(&mut [], &mut [address, src], &mut []),
        Instr::CopyAsync { dst, src, src_bytes, .. } => all(&mut Vec::from_iter(src_bytes), &mut [dst, src], &mut []),
        Instr::StoreMatrices { address, src: [a, b, c, d], .. } => all(&mut [], &mut [address, a, b, c, d], &mut []),
        Instr::AtomicAdd { dst, address: reg, value } | Instr::Shuffle { dst, src: reg, lane: value, .. } => {
            all(&mut [value], &mut [reg], &mut [dst]);
        }
        Instr::AwaitCounter { address, value }
        | Instr::Atomic { address, value, .. }
        | Instr::BarrierArrive { barrier: address, rank: Some(value) }
        | Instr::BarrierExpect { barrier: address, bytes: value }
        | Instr::BarrierWait { barrier: address, parity: value } => all(&mut [value], &mut [address], &mut []),
        Instr::Barrier { id, .. } => all(&mut [id], &mut [], &mut []),
        Instr::BarrierInit { barrier, .. }
        | Instr::BarrierArrive { barrier, rank: None }
        | Instr::BarrierArriveAfterCopies { barrier } => {
            all(&mut [], &mut [barrier], &mut []);
        }
        Instr::TensorLoad { coordinates: [x, y, z], dst, barrier, .. } => {
            all(&mut [], &mut [x, y, z, dst, barrier], &mut []);
        }
        Instr::TensorStore { coordinates: [x, y, z], src, .. } => all(&mut [], &mut [x, y, z, src], &mut []),
        Instr::Wgmma(wgmma) => {
            match &mut wgmma.a {
                WgmmaInput::Shared(a) => all(&mut [a], &mut [], &mut []),
                WgmmaInput::Registers(a) => all(&mut [], &mut a.each_mut(), &mut []),
            }
            all(&mut [&mut wgmma.b, &mut wgmma.accumulate], &mut [], &mut []);
            wgmma.accumulator.iter_mut().for_each(|reg| visit(reg, Access::Accumulate));
        }
        Instr::SyncWarp
        | Instr::CopyCommit
        | Instr::CopyWait { .. }
        | Instr::SyncCluster { .. }
        | Instr::FenceBarrierInit
        | Instr::TensorStoreCommit
        | Instr::TensorStoreWait { .. }
        | Instr::PrefetchTensorMap { .. }
        | Instr::FenceAsyncProxy
        | Instr::WgmmaFence
        | Instr::WgmmaCommit
        | Instr::WgmmaWait { .. }
        | Instr::SetRegisterLimit { .. }
        | Instr::AwaitPreviousGrid
        | Instr::ReleaseNextGrid => {}
    }
}
