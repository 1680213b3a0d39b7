//! The GPU that is imitated, and what its driver refuses.

use warpblas_ptx::ir::{Capability, Header, Instr, Kernel, Special, Ty, UnaryOp};
use warpblas_ptx::{Launch, Swizzle, TensorMap};

use crate::fault::{Checked, FaultKind, trap};

const PARAMETER_BYTES: u32 = 4096;
const TENSOR_MAP_BYTES: u32 = 128;
const REGISTERS_PER_MULTIPROCESSOR: u32 = 65536;
const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
/// The system's part of each block's shared memory, which lies before the kernel's.
pub(crate) const RESERVED_SHARED_BYTES: u32 = 1024;

/// What the emulator needs to know of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The compute capability, major and minor.
    pub capability: (u32, u32),
    /// They bound how many blocks are resident at once.
    pub multiprocessors: u32,
    /// The most shared memory that a block can ask for.
    pub shared_bytes: u32,
    /// The turns that all the loops of one cluster may take before one of them is called endless.
    pub loop_budget: u64,
}

/// Refuses unless `holds`.
fn require(holds: bool, rule: std::fmt::Arguments<'_>) -> Checked {
    if holds { Ok(()) } else { trap(FaultKind::Refused, rule) }
}

impl Gpu {
    /// An A100 with this many multiprocessors.
    pub fn sm80(multiprocessors: u32) -> Self {
        Self { capability: (8, 0), multiprocessors, shared_bytes: 163 << 10, loop_budget: 1 << 26 }
    }

    /// An H100 with this many multiprocessors.
    pub fn sm90(multiprocessors: u32) -> Self {
        Self { capability: (9, 0), shared_bytes: 227 << 10, ..Self::sm80(multiprocessors) }
    }

    pub(crate) fn check_kernel(&self, kernel: &Kernel) -> Checked {
        let Header { ref name, target, threads, cluster, resident_blocks } = kernel.header;
        let (major, minor) = self.capability;
        let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '$');
        require(is_identifier, format_args!("its name is not a PTX identifier"))?;
        require(target.runs_on(major, minor), format_args!("{target:?} code does not run on sm_{major}{minor}"))?;
        require(
            threads.is_multiple_of(32) && (32..=1024).contains(&threads),
            format_args!("a block has {threads} threads, not a multiple of 32 up to 1024"),
        )?;
        require(resident_blocks >= 1, format_args!("at least one block must be resident"))?;
        let most = if target.has(Capability::Clusters) { 16 } else { 1 };
        require((1..=most).contains(&cluster), format_args!("{target:?} has no clusters of {cluster} blocks"))?;
        require(
            kernel.shared_bytes <= self.shared_bytes,
            format_args!("it needs {} bytes of shared memory, of {}", kernel.shared_bytes, self.shared_bytes),
        )?;
        let bytes = kernel.param_bytes + TENSOR_MAP_BYTES * kernel.tensor_maps;
        require(bytes <= PARAMETER_BYTES, format_args!("its parameters take {bytes} bytes, of {PARAMETER_BYTES}"))
    }

    /// Clusters that are sure to be resident together. A GPU may fit more, but no kernel can count on it.
    pub(crate) fn resident_clusters(&self, kernel: &Kernel) -> usize {
        let header = &kernel.header;
        let by_shared = (self.shared_bytes + RESERVED_SHARED_BYTES) / (kernel.shared_bytes + RESERVED_SHARED_BYTES);
        let blocks = header.resident_blocks.min(by_shared).min(THREADS_PER_MULTIPROCESSOR / header.threads);
        (self.multiprocessors.saturating_mul(blocks) / header.cluster).max(1) as usize
    }
}

/// The registers that each thread starts with, in a kernel that changes their number.
pub(crate) fn initial_registers(header: &Header) -> u32 {
    (REGISTERS_PER_MULTIPROCESSOR / header.threads / header.resident_blocks).min(255) / 8 * 8
}

/// What a target must have for `instr`.
fn needed_for(instr: &Instr) -> Option<Capability> {
    Some(match instr {
        Instr::Special { which: Special::ClusterRank, .. } => Capability::Clusters,
        Instr::MmaF64 { c, .. } if c.len() > 2 => Capability::LargeF64Mma,
        Instr::ConvertPair { .. }
        | Instr::Convert { to: Ty::BF16, .. }
        | Instr::Unary { op: UnaryOp::RoundToTf32, .. }
        | Instr::Fma { ty: Ty::F16 | Ty::BF16, .. }
        | Instr::Mma { .. }
        | Instr::MmaF64 { .. } => Capability::Mma,
        Instr::CopyAsync { .. }
        | Instr::CopyCommit
        | Instr::CopyWait { .. }
        | Instr::BarrierInit { .. }
        | Instr::BarrierArrive { rank: None, .. }
        | Instr::BarrierArriveAfterCopies { .. }
        | Instr::BarrierWait { .. } => Capability::AsyncCopies,
        Instr::Special { .. }
        | Instr::LoadParam { .. }
        | Instr::Load { .. }
        | Instr::Store { .. }
        | Instr::LoadByte { .. }
        | Instr::StoreByte { .. }
        | Instr::LoadMatrices { .. }
        | Instr::Atomic { .. }
        | Instr::AtomicAdd { .. }
        | Instr::AwaitCounter { .. }
        | Instr::Shuffle { .. }
        | Instr::WarpMax { .. }
        | Instr::Prefetch { .. }
        | Instr::AwaitPreviousGrid
        | Instr::ReleaseNextGrid
        | Instr::SyncWarp
        | Instr::Barrier { .. } => return None,
        _ if crate::arithmetic::is_arithmetic(instr) => return None,
        Instr::WgmmaFence
        | Instr::Wgmma(_)
        | Instr::WgmmaCommit
        | Instr::WgmmaWait { .. }
        | Instr::SetRegisterLimit { .. } => Capability::Wgmma,
        Instr::SyncCluster { .. } | Instr::StoreRemote { .. } => Capability::Clusters,
        _ => Capability::Tma,
    })
}

/// What the assembler would say of one instruction.
pub(crate) fn check_instruction(kernel: &Kernel, instr: &Instr) -> Checked {
    let Header { target, threads, cluster, .. } = kernel.header;
    require(
        needed_for(instr).is_none_or(|needed| target.has(needed)),
        format_args!("{target:?} has no such instruction"),
    )?;
    match *instr {
        Instr::Barrier { threads: count, .. } => require(
            count.is_multiple_of(32) && (32..=threads).contains(&count),
            format_args!("a barrier for {count} threads, in a block of {threads}"),
        ),
        Instr::BarrierInit { arrivals, .. } => {
            require((1..1 << 20).contains(&arrivals), format_args!("an mbarrier cannot count {arrivals} arrivals"))
        }
        Instr::TensorLoad { multicast: Some(ranks), .. } => require(
            ranks != 0 && u32::from(ranks) >> cluster == 0,
            format_args!("a multicast to ranks {ranks:#b}, in a cluster of {cluster}"),
        ),
        Instr::SetRegisterLimit { count, .. } => require(
            count.is_multiple_of(8) && (24..=256).contains(&count),
            format_args!("a thread cannot have {count} registers, only a multiple of 8 from 24 to 256"),
        ),
        _ => Ok(()),
    }
}

pub(crate) fn check_launch(kernel: &Kernel, launch: &Launch) -> Checked {
    let (blocks, cluster) = (launch.blocks, kernel.header.cluster);
    require((1..1 << 31).contains(&blocks), format_args!("a grid cannot have {blocks} blocks"))?;
    require(blocks.is_multiple_of(cluster), format_args!("clusters of {cluster} do not divide {blocks} blocks"))?;
    require(
        launch.params.len() == kernel.param_bytes as usize,
        format_args!("it takes {} bytes of parameters, not {}", kernel.param_bytes, launch.params.len()),
    )?;
    require(
        launch.tensor_maps.len() == kernel.tensor_maps as usize,
        format_args!("it takes {} tensor maps, not {}", kernel.tensor_maps, launch.tensor_maps.len()),
    )?;
    launch.tensor_maps.iter().try_for_each(check_tensor_map)
}

/// The rules of `cuTensorMapEncodeTiled`.
fn check_tensor_map(map: &TensorMap) -> Checked {
    let rule = |holds, rule| require(holds, format_args!("a tensor map's {rule}: {map:?}"));
    rule(matches!(map.element_bytes, 1 | 2 | 4 | 8), "elements must have 1, 2, 4 or 8 bytes")?;
    rule(!map.rounds_to_tf32 || map.element_bytes == 4, "elements must have 4 bytes to be rounded")?;
    rule(map.address != 0 && map.address.is_multiple_of(16), "address must be a multiple of 16, and not null")?;
    rule(map.sizes.iter().all(|size| (1..=1 << 32).contains(size)), "sizes must be from 1 to 2^32")?;
    let is_stride = |stride: &u64| stride.is_multiple_of(16) && *stride < 1 << 40;
    rule(map.strides.iter().all(is_stride), "strides must be multiples of 16 under 2^40")?;
    rule(map.box_sizes.iter().all(|size| (1..=256).contains(size)), "box sizes must be from 1 to 256")?;
    let row_bytes = map.box_sizes[0] * map.element_bytes;
    rule(row_bytes.is_multiple_of(16), "box rows must be a multiple of 16 bytes")?;
    rule(map.swizzle == Swizzle::None || row_bytes <= 128, "swizzled box rows must be at most 128 bytes")?;
    let box_bytes = row_bytes * map.box_sizes[1] * map.box_sizes[2];
    rule(box_bytes <= Gpu::sm90(1).shared_bytes, "box must fit in shared memory")?;
    if map.swizzle == Swizzle::Bytes128 && row_bytes < 128 {
        return trap(FaultKind::Unmodelled, format_args!("swizzled box rows of under 128 bytes: {map:?}"));
    }
    Ok(())
}
