//! The PTX of each instruction.

use std::fmt::{self, Write};

use super::{Printer, untyped};
use crate::ir::{
    AtomicOp, BinaryOp, Capability, Comparison, Instr, Operand, Reg, ShuffleMode, Space, Special, Target, TensorInput,
    Ty, UnaryOp, Wgmma, WgmmaInput,
};

impl Printer<'_> {
    pub(super) fn instruction(&mut self, instr: &Instr) -> fmt::Result {
        let (label, mut text) = (self.new_label(), std::mem::take(&mut self.text));
        self.spell(&mut text, instr, label)?;
        self.text = text;
        self.text.write_str(";\n")
    }

    fn spell(&self, out: &mut String, instr: &Instr, label: u32) -> fmt::Result {
        let r = |reg: &Reg| self.reg(*reg);
        let typed = |operand: &Operand, ty: &Ty| self.operand(*operand, *ty);
        let raw = |operand: &Operand| self.operand(*operand, Ty::U64);
        let bits = |reg: &Reg| untyped(self.width(*reg));
        match instr {
            Instr::Move { dst, src } => write!(out, "mov.{} {}, {}", bits(dst), r(dst), raw(src)),
            // Before Hopper, the conversion can only round ties away from zero.
            Instr::Unary { op: UnaryOp::RoundToTf32, dst, a, .. } if !self.is_for_hopper() => write!(
                out,
                "mov.b32 %scratch, {a};\nsetp.nan.f32 %done, %scratch, %scratch;\nbfe.u32 %scratch, %scratch, 13, 1;\n\
                 add.u32 %scratch, %scratch, {a};\nadd.u32 %scratch, %scratch, 0xFFF;\n\
                 selp.b32 %scratch, 0x7FFFFFFF, %scratch, %done;\nand.b32 {}, %scratch, 0xFFFFE000",
                r(dst),
                a = raw(a)
            ),
            Instr::Unary { op, ty, dst, a } => write!(out, "{} {}, {}", unary(*op, *ty), r(dst), typed(a, ty)),
            Instr::Binary { op, ty, dst, a, b } => {
                let b_ty = if matches!(op, BinaryOp::Shl | BinaryOp::Shr) { &Ty::U32 } else { ty };
                write!(out, "{} {}, {}, {}", binary(*op, *ty), r(dst), typed(a, ty), typed(b, b_ty))
            }
            Instr::Fma { ty, dst, a, b, c } => {
                let pairs = if ty.width().bytes() == 2 { "x2" } else { "" };
                write!(
                    out,
                    "fma.rn.{}{pairs} {}, {}, {}, {}",
                    name(*ty),
                    r(dst),
                    typed(a, ty),
                    typed(b, ty),
                    typed(c, ty)
                )
            }
            Instr::Compare { op, ty, dst, a, b } => {
                write!(
                    out,
                    "setp.{}.{} {}, {}, {}",
                    comparison(*op, *ty),
                    name(*ty),
                    r(dst),
                    typed(a, ty),
                    typed(b, ty)
                )
            }
            Instr::Select { dst, condition, a, b } => {
                write!(out, "selp.{} {}, {}, {}, {}", bits(dst), r(dst), raw(a), raw(b), raw(condition))
            }
            Instr::Convert { to: Ty::S32, from: Ty::F32, dst, src } => {
                write!(out, "cvt.rzi.s32.f32 {}, {}", r(dst), r(src))
            }
            Instr::Convert { to, from, dst, src } => {
                let widens = from.is_float() && to.width().bytes() > from.width().bytes();
                let rounding = if to.is_float() && !widens { ".rn" } else { "" };
                write!(out, "cvt{rounding}.{}.{} {}, {}", name(*to), name(*from), r(dst), r(src))
            }
            Instr::ConvertPair { to, dst, low, high } => {
                write!(out, "cvt.rn.{}x2.f32 {}, {}, {}", name(*to), r(dst), r(high), r(low))
            }
            Instr::Join { dst, low, high } => {
                write!(out, "mov.{} {}, {}", bits(dst), r(dst), self.list(&[*low, *high]))
            }
            Instr::Split { low, high, src } => {
                write!(out, "mov.{} {}, {}", bits(src), self.list(&[*low, *high]), r(src))
            }
            Instr::PermuteBytes { dst, a, b, selector } => {
                write!(out, "prmt.b32 {}, {}, {}, {}", r(dst), raw(a), raw(b), raw(selector))
            }
            Instr::Special { dst, which } => write!(out, "mov.u32 {}, {}", r(dst), special(*which)),
            Instr::LoadParam { dst, offset } => write!(out, "ld.param.{} {}, [params+{offset}]", bits(dst), r(dst)),
            Instr::Load { space, dst, address } => {
                write!(out, "ld{} {}, [{}]", self.access(*space, dst), self.list(dst), r(address))
            }
            Instr::Store { space, address, src } => {
                write!(out, "st{} [{}], {}", self.access(*space, src), r(address), self.list(src))
            }
            Instr::LoadByte { space, dst, address } => {
                write!(out, "ld.{}.u8 {}, [{}]", space_name(*space), r(dst), r(address))
            }
            Instr::StoreByte { space, address, src } => {
                write!(out, "st.{}.u8 [{}], {}", space_name(*space), r(address), r(src))
            }
            Instr::Prefetch { address } => write!(out, "prefetch.global.L2 [{}]", r(address)),
            Instr::CopyAsync { dst, src, bytes, src_bytes } => {
                // Only whole chunks can bypass the L1 cache.
                let cache = if *bytes == 16 { "cg" } else { "ca" };
                let read = src_bytes.map_or_else(String::new, |count| format!(", {}", raw(&count)));
                write!(out, "cp.async.{cache}.shared.global.L2::128B [{}], [{}], {bytes}{read}", r(dst), r(src))
            }
            Instr::CopyCommit => out.write_str("cp.async.commit_group"),
            Instr::CopyWait { pending } => write!(out, "cp.async.wait_group {pending}"),
            Instr::Atomic { op, address, value } => {
                let op = if *op == AtomicOp::Max { "max.u32" } else { "or.b32" };
                write!(out, "red.relaxed.gpu.global.{op} [{}], {}", r(address), raw(value))
            }
            Instr::AtomicAdd { dst, address, value } => {
                write!(out, "atom.acq_rel.gpu.global.add.u32 {}, [{}], {}", r(dst), r(address), raw(value))
            }
            Instr::AwaitCounter { address, value } => write!(
                out,
                "wait{label}:\nld.acquire.gpu.global.u32 %scratch, [{}];\n\
                 setp.ge.u32 %done, %scratch, {};\n@!%done bra wait{label}",
                r(address),
                raw(value)
            ),
            Instr::Shuffle { mode, dst, src, lane } => {
                let mode = if *mode == ShuffleMode::Index { "idx" } else { "bfly" };
                write!(out, "shfl.sync.{mode}.b32 {}, {}, {}, 31, -1", r(dst), r(src), raw(lane))
            }
            Instr::WarpMax { dst, src } if self.starts_early || self.kernel.header.target != Target::Sm75 => {
                write!(out, "redux.sync.max.u32 {}, {}, -1", r(dst), r(src))
            }
            Instr::WarpMax { dst, src } => {
                let dst = r(dst);
                write!(out, "mov.b32 {dst}, {}", r(src))?;
                [16, 8, 4, 2, 1].iter().try_for_each(|mask| {
                    write!(
                        out,
                        ";\nshfl.sync.bfly.b32 %scratch, {dst}, {mask}, 31, -1;\nmax.u32 {dst}, {dst}, %scratch"
                    )
                })
            }
            Instr::Elect { dst } => write!(out, "elect.sync %scratch|{}, -1", r(dst)),
            Instr::SyncWarp => out.write_str("bar.warp.sync -1"),
            Instr::Barrier { id, threads, aligned } => {
                write!(out, "{}.sync {}, {threads}", if *aligned { "bar" } else { "barrier" }, raw(id))
            }
            Instr::SyncCluster { relaxed } => {
                write!(out, "barrier.cluster.arrive{};\nbarrier.cluster.wait", if *relaxed { ".relaxed" } else { "" })
            }
            Instr::BarrierInit { barrier, arrivals } => {
                write!(out, "mbarrier.init.shared::cta.b64 [{}], {arrivals}", r(barrier))
            }
            Instr::FenceBarrierInit => out.write_str("fence.mbarrier_init.release.cluster"),
            Instr::BarrierArrive { barrier, rank: None } => {
                write!(out, "mbarrier.arrive.shared::cta.b64 _, [{}]", r(barrier))
            }
            Instr::BarrierArrive { barrier, rank: Some(rank) } => write!(
                out,
                "mapa.shared::cluster.u32 %scratch, {}, {};\nmbarrier.arrive.shared::cluster.b64 _, [%scratch]",
                r(barrier),
                raw(rank)
            ),
            Instr::BarrierArriveAfterCopies { barrier } => {
                write!(out, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}]", r(barrier))
            }
            Instr::BarrierExpect { barrier, bytes } => {
                write!(out, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {}", r(barrier), raw(bytes))
            }
            Instr::BarrierWait { barrier, parity } => write!(
                out,
                "wait{label}:\nmbarrier.{}.parity{}.shared::cta.b64 %done, [{}], {};\n@!%done bra wait{label}",
                if self.kernel.header.target.has(Capability::Tma) { "try_wait" } else { "test_wait" },
                if self.stores_remotely { ".acquire.cluster" } else { "" },
                r(barrier),
                raw(parity)
            ),
            Instr::StoreRemote { address, src, barrier, rank } => {
                out.write_str(&self.remote_store([*address, *barrier, *rank], src))
            }
            Instr::TensorLoad { map, coordinates, dst, barrier, multicast, streaming } => {
                let mut copy = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes".to_owned();
                let mut operands = format!("[{}], [%map{map}, {}], [{}]", r(dst), self.list(coordinates), r(barrier));
                if let Some(ranks) = multicast {
                    copy = format!("mov.b16 %ranks, {ranks};\n{copy}.multicast::cluster");
                    operands += ", %ranks";
                }
                if *streaming {
                    copy = format!("createpolicy.fractional.L2::evict_first.b64 %policy, 1.0;\n{copy}.L2::cache_hint");
                    operands += ", %policy";
                }
                write!(out, "{copy} {operands}")
            }
            Instr::TensorStore { map, coordinates, src } => write!(
                out,
                "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%map{map}, {}], [{}]",
                self.list(coordinates),
                r(src)
            ),
            Instr::TensorStoreCommit => out.write_str("cp.async.bulk.commit_group"),
            Instr::TensorStoreWait { pending, source_only } => {
                write!(out, "cp.async.bulk.wait_group{} {pending}", if *source_only { ".read" } else { "" })
            }
            Instr::PrefetchTensorMap { map } => write!(out, "prefetch.tensormap [%map{map}]"),
            Instr::FenceAsyncProxy => out.write_str("fence.proxy.async.shared::cta"),
            Instr::StoreMatrices { address, src, transposed } => {
                let order = if *transposed { ".trans" } else { "" };
                write!(out, "stmatrix.sync.aligned.m8n8.x4{order}.shared.b16 [{}], {}", r(address), self.list(src))
            }
            Instr::LoadMatrices { dst, address, transposed } => {
                let order = if *transposed { ".trans" } else { "" };
                write!(out, "ldmatrix.sync.aligned.m8n8.x4{order}.shared.b16 {}, [{}]", self.list(dst), r(address))
            }
            Instr::Mma { input, dst, a, b, c } => {
                out.write_str(&self.mma([16, input.depth() as usize], input_names(*input), [dst, a, b, c]))
            }
            Instr::MmaF64 { dst, a, b, c } => {
                out.write_str(&self.mma([4 * c.len(), 4 * b.len()], ["f64"; 2], [dst, a, b, c]))
            }
            Instr::WgmmaFence => out.write_str("wgmma.fence.sync.aligned"),
            Instr::Wgmma(wgmma) => out.write_str(&self.wgmma(wgmma)),
            Instr::WgmmaCommit => out.write_str("wgmma.commit_group.sync.aligned"),
            Instr::WgmmaWait { pending } => write!(out, "wgmma.wait_group.sync.aligned {pending}"),
            Instr::SetRegisterLimit { count, increase } => {
                write!(out, "setmaxnreg.{}.sync.aligned.u32 {count}", if *increase { "inc" } else { "dec" })
            }
            Instr::AwaitPreviousGrid => out.write_str("griddepcontrol.wait"),
            Instr::ReleaseNextGrid => out.write_str("griddepcontrol.launch_dependents"),
        }
    }

    pub(super) fn is_for_hopper(&self) -> bool {
        self.starts_early || self.kernel.header.target == Target::Sm90a
    }

    fn access(&self, space: Space, registers: &[Reg]) -> String {
        let space = space_name(space);
        let vector = if registers.len() > 1 { format!(".v{}", registers.len()) } else { String::new() };
        format!(".{space}{vector}.{}", untyped(self.width(registers[0])))
    }

    fn remote_store(&self, places: [Reg; 3], src: &[Reg]) -> String {
        let ([address, barrier, rank], width) = (places.map(|reg| self.reg(reg)), self.width(src[0]));
        let (form, values) = match src {
            [only] => (untyped(width).to_owned(), self.reg(*only).to_string()),
            _ => (format!("v{}.{}", src.len(), untyped(width)), self.list(src).to_string()),
        };
        let store = match self.has_async_stores {
            true => {
                format!("st.async.shared::cluster.mbarrier::complete_tx::bytes.{form} [%remote], {values}, [%scratch]")
            }
            false => format!(
                "st.shared::cluster.{form} [%remote], {values};\nfence.acq_rel.cluster;\n\
                 mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%scratch], {}",
                src.len() as u32 * width.bytes()
            ),
        };
        format!(
            "mapa.shared::cluster.u32 %remote, {address}, {rank};\n\
             mapa.shared::cluster.u32 %scratch, {barrier}, {rank};\n{store}"
        )
    }

    fn mma(&self, [m, k]: [usize; 2], [input, sum]: [&str; 2], operands: [&[Reg]; 4]) -> String {
        let operands = operands.map(|registers| self.list(registers).to_string()).join(", ");
        format!("mma.sync.aligned.m{m}n8k{k}.row.col.{sum}.{input}.{input}.{sum} {operands}")
    }

    fn wgmma(&self, wgmma: &Wgmma) -> String {
        let (n, k) = (2 * wgmma.accumulator.len(), wgmma.inputs[0].depth());
        let [[left, sum], [right, _]] = wgmma.inputs.map(input_names);
        let [b, accumulate] = [wgmma.b, wgmma.accumulate].map(|operand| self.operand(operand, Ty::U64));
        let (a, a_layout) = match wgmma.a {
            WgmmaInput::Shared(a) => {
                (self.operand(a, Ty::U64).to_string(), [", 0", ", 1"][usize::from(wgmma.a_transposed)])
            }
            WgmmaInput::Registers(a) => (self.list(&a).to_string(), ""),
        };
        // Floats take a sign for each operand, and those of 16 bits a layout as well.
        let options = match wgmma.inputs[0] {
            TensorInput::I8 => String::new(),
            TensorInput::TF32 | TensorInput::E4M3 | TensorInput::E5M2 => ", 1, 1".into(),
            _ => format!(", 1, 1{a_layout}, {}", u8::from(wgmma.b_transposed)),
        };
        let sums = self.list(&wgmma.accumulator);
        format!("wgmma.mma_async.sync.aligned.m64n{n}k{k}.{sum}.{left}.{right} {sums}, {a}, {b}, {accumulate}{options}")
    }
}

fn space_name(space: Space) -> &'static str {
    if space == Space::Global { "global" } else { "shared" }
}

/// The type of the factors, and that of their sums.
fn input_names(input: TensorInput) -> [&'static str; 2] {
    match input {
        TensorInput::F16 => ["f16", "f32"],
        TensorInput::BF16 => ["bf16", "f32"],
        TensorInput::TF32 => ["tf32", "f32"],
        TensorInput::E4M3 => ["e4m3", "f32"],
        TensorInput::E5M2 => ["e5m2", "f32"],
        TensorInput::I8 => ["s8", "s32"],
    }
}

fn name(ty: Ty) -> &'static str {
    match ty {
        Ty::Pred => "pred",
        Ty::U16 => "u16",
        Ty::U32 => "u32",
        Ty::S32 => "s32",
        Ty::U64 => "u64",
        Ty::S64 => "s64",
        Ty::F16 => "f16",
        Ty::BF16 => "bf16",
        Ty::F32 => "f32",
        Ty::F64 => "f64",
    }
}

fn unary(op: UnaryOp, ty: Ty) -> String {
    match op {
        UnaryOp::Neg => format!("neg.{}", name(ty)),
        UnaryOp::Abs => format!("abs.{}", name(ty)),
        UnaryOp::Not => format!("not.{}", untyped(ty.width())),
        UnaryOp::Sqrt => format!("sqrt.rn.{}", name(ty)),
        UnaryOp::Exp2Approx => "ex2.approx.ftz.f32".into(),
        UnaryOp::RecipApprox => "rcp.approx.ftz.f32".into(),
        UnaryOp::TanhApprox => "tanh.approx.f32".into(),
        UnaryOp::RoundToTf32 => "cvt.rn.tf32.f32".into(),
    }
}

fn binary(op: BinaryOp, ty: Ty) -> String {
    // An explicit rounding mode also forbids the compiler to fuse a multiplication with an addition.
    let rounding = if ty.is_float() { ".rn" } else { "" };
    let (typed, bits) = (name(ty), untyped(ty.width()));
    match op {
        BinaryOp::Add => format!("add{rounding}.{typed}"),
        BinaryOp::Sub => format!("sub{rounding}.{typed}"),
        BinaryOp::Mul if ty.is_float() => format!("mul.rn.{typed}"),
        BinaryOp::Mul => format!("mul.lo.{typed}"),
        BinaryOp::Div => format!("div{rounding}.{typed}"),
        BinaryOp::Rem => format!("rem.{typed}"),
        BinaryOp::Min => format!("min.{typed}"),
        BinaryOp::Max => format!("max.{typed}"),
        BinaryOp::And => format!("and.{bits}"),
        BinaryOp::Or => format!("or.{bits}"),
        BinaryOp::Xor => format!("xor.{bits}"),
        BinaryOp::Shl => format!("shl.{bits}"),
        BinaryOp::Shr => format!("shr.{typed}"),
    }
}

fn comparison(op: Comparison, ty: Ty) -> &'static str {
    match op {
        Comparison::Eq => "eq",
        Comparison::Ne if ty.is_float() => "neu",
        Comparison::Ne => "ne",
        Comparison::Lt => "lt",
        Comparison::Le => "le",
        Comparison::Gt => "gt",
        Comparison::Ge => "ge",
    }
}

fn special(which: Special) -> &'static str {
    match which {
        Special::Thread => "%tid.x",
        Special::Block => "%ctaid.x",
        Special::Blocks => "%nctaid.x",
        Special::ClusterRank => "%cluster_ctarank",
        Special::SharedBase => "shared_memory",
    }
}
