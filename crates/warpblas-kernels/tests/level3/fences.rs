//! The emulator notices when a shipped kernel loses the fence between reading a stage and releasing it to TMA.

use warpblas_core::{Coefficient, DType, MathMode, Op, Operand, Product};
use warpblas_driver::emulated::Architecture;
use warpblas_kernels::{Resources, Variant};
use warpblas_ptx::ir::{Instr, Stmt, StmtKind};

use crate::rig::Rig;

/// Removes the proxy fences that no store to shared memory comes before in their block of statements.
fn unfence(statements: &mut Vec<Stmt>) {
    let stores = |statement: &Stmt| match &statement.kind {
        StmtKind::Instr(Instr::StoreMatrices { .. }) => true,
        StmtKind::If { then, .. } => {
            then.iter().any(|inner| matches!(inner.kind, StmtKind::Instr(Instr::StoreMatrices { .. })))
        }
        _ => false,
    };
    if !statements.iter().any(stores) {
        statements.retain(|statement| !matches!(statement.kind, StmtKind::Instr(Instr::FenceAsyncProxy)));
    }
    for statement in statements {
        match &mut statement.kind {
            StmtKind::Instr(_) => (),
            StmtKind::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(unfence),
            StmtKind::While { body, .. } => unfence(body),
        }
    }
}

#[test]
fn a_stage_that_was_read_by_loads_needs_its_fence() {
    // The second reads the old c from a stage, which the next tile's inputs then take.
    for (dtype, order, forced) in [(DType::F64, 128, "tile64x64_f64_tma"), (DType::BF16, 512, "hopper_128x128")] {
        let (rig, one) = (Rig::new(Architecture::Sm90), Coefficient::ONE);
        let zeros = vec![0u8; order * order * dtype.bytes()];
        let [a, b, c] = [(); 3].map(|()| Operand::contiguous(rig.place(&zeros), dtype, order, order));
        let math = MathMode::Default;
        let op = Op::Product(Product { alpha: one, a, b, beta: one, c, symmetrized: false, count: 1, math });
        let resources = Resources { forced: Some(forced), ..Resources::default() };
        rig.run_altered(&op, resources, |_| ()).unwrap();
        let fault = rig.run_altered(&op, resources, |kernel| unfence(&mut kernel.body)).unwrap_err().to_string();
        assert!(fault.contains("MissingFence: a tensor load") && fault.contains("since it read"), "{fault}");
    }
}

/// The emulator runs the IR, in which these instructions always order what is around them.
#[test]
fn counters_are_printed_with_their_order() {
    let variant = Variant::all().into_iter().find(|variant| variant.name() == "solve_chain_1_f32").unwrap();
    let ptx = warpblas_ptx::print(&variant.build());
    assert!(ptx.contains("atom.acq_rel.gpu.global.add") && ptx.contains("ld.acquire.gpu.global"));
}
