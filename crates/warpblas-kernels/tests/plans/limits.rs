//! Plans for GPUs that nobody has run, and for sizes that no test has the memory for, against the limits in NVIDIA's manuals.
//!
//! The emulator states the driver's rules on grids, blocks, clusters, parameters and tensor maps, so it is the judge here too.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use warpblas_core::DType::I32;
use warpblas_core::{MathMode, Op};
use warpblas_emu::Program;
use warpblas_kernels::cost::CostTable;
use warpblas_kernels::{Gpu, Resources, Variant, candidates, plan};
use warpblas_ptx::ir::Target;

use crate::dice::Dice;

/// Each compute capability with the KiB of shared memory that a block can have. The last does not exist yet.
const ARCHITECTURES: [((u32, u32), u32); 13] = [
    ((7, 5), 64),
    ((8, 0), 163),
    ((8, 6), 99),
    ((8, 7), 163),
    ((8, 9), 99),
    ((9, 0), 227),
    ((9, 0), 227),
    ((9, 0), 227),
    ((10, 0), 227),
    ((10, 3), 227),
    ((11, 0), 227),
    ((12, 0), 99),
    ((13, 0), 99),
];
/// From less than a cluster, past the smallest slices of a partitioned GPU, to more than any has.
const MULTIPROCESSORS: [u32; 8] = [1, 3, 14, 16, 58, 132, 188, 1000];
const CALLS: u64 = 6000;

struct Facts {
    target: Target,
    shared_bytes: u32,
    uses_tensor_cores: bool,
    /// On the least GPU that it may be given to.
    program: Program,
}

static KERNELS: LazyLock<HashMap<Variant, Facts>> =
    LazyLock::new(|| Variant::all().into_iter().map(|variant| (variant, facts_of(variant))).collect());

fn facts_of(variant: Variant) -> Facts {
    let (kernel, name) = (variant.build(), variant.name());
    let (target, shared_bytes, ptx) = (kernel.header.target, kernel.shared_bytes, warpblas_ptx::print(&kernel));
    let is_atomic =
        |line: &&str| ["atom.", "red."].iter().any(|word| line.split(' ').any(|part| part.starts_with(word)));
    let is_inexact = |line: &&str| line.contains(".f") || line.contains(".bf");
    assert_eq!(ptx.lines().filter(is_atomic).find(is_inexact), None, "{name}'s bits would depend on the order of work");
    // The printer adds some of these, which the emulator never sees.
    let early = warpblas_ptx::print_for_early_start(&kernel);
    let [wait, release] = ["griddepcontrol.wait", "griddepcontrol.launch_dependents"].map(|text| early.find(text));
    assert!(
        wait.is_some_and(|wait| release.is_none_or(|release| wait < release)),
        "{name} releases the next grid early"
    );

    let able = ARCHITECTURES.into_iter().filter(|&((major, minor), _)| target.runs_on(major, minor));
    let (capability, kibibytes) = able.min_by_key(|&(_, kibibytes)| kibibytes).unwrap();
    let gpu = warpblas_emu::Gpu { capability, shared_bytes: kibibytes << 10, ..warpblas_emu::Gpu::sm80(1) };
    let program = Program::new(kernel, gpu).unwrap_or_else(|fault| panic!("{name} on {capability:?}: {fault}"));
    Facts { target, shared_bytes, uses_tensor_cores: ptx.contains("mma."), program }
}

#[test]
fn every_kernel_has_a_name_of_its_own_and_fits_every_gpu_that_can_run_it() {
    let names: HashMap<_, _> = KERNELS.keys().map(|variant| (variant.name(), variant)).collect();
    assert_eq!(names.len(), Variant::all().len());
    assert!(names.iter().all(|(name, variant)| variant.build().header.name == *name));
}

#[test]
fn every_launch_keeps_to_its_gpu_and_its_math_mode() {
    let mut on_tensor_cores = HashMap::<_, usize>::new();
    let rows: HashSet<_> = CostTable::built_in().names().collect();
    for seed in 0..CALLS {
        let mut dice = Dice::new(seed);
        let (capability, kibibytes) = dice.pick(&ARCHITECTURES);
        let gpu = Gpu::new(capability, dice.pick(&MULTIPROCESSORS));
        let math = dice.pick(&[MathMode::Default, MathMode::Default, MathMode::Pedantic, MathMode::Fast]);
        let (op, resources) = (dice.op(math), Resources { scratch: 1 << 43, counters: 1 << 42, ..Default::default() });
        let call = std::fmt::from_fn(|f| write!(f, "seed {seed} on {gpu:?}: {op:#?}"));
        let planned = std::panic::catch_unwind(|| plan(&op, gpu, resources)).unwrap_or_else(|_| panic!("{call}"));
        let plan = planned.unwrap_or_else(|error| panic!("{error}, for {call}"));
        // Another table could choose any candidate.
        let candidates = candidates(&op, gpu);
        for entry in candidates.iter().flat_map(|candidate| &candidate.passes).map(|pass| pass.entry.to_string()) {
            assert!(rows.contains(&*entry), "the built-in table has no row {entry}; see docs/kernels.md");
        }
        let other = (!candidates.is_empty()).then(|| dice.pick(&Vec::from_iter(&candidates)).plan(&op, gpu, resources));
        let other = other.transpose().unwrap_or_else(|error| panic!("{error}, for {call}"));
        // Sums of integers are exact however they are made.
        let is_exact = matches!(op, Op::Matmul(matmul) if matmul.product.c.dtype == I32);
        for step in other.iter().chain([&plan]).flat_map(|plan| &plan.steps) {
            let (kernel, name) = (&KERNELS[&step.variant], std::fmt::from_fn(|f| f.write_str(&step.variant.name())));
            let runs = kernel.target == Target::Sm75
                || capability == (9, 0)
                || (kernel.target == Target::Sm80 && capability >= (8, 0));
            assert!(runs && kernel.shared_bytes <= kibibytes << 10, "{name} cannot run, for {call}");
            assert!(
                math != MathMode::Pedantic || is_exact || !kernel.uses_tensor_cores,
                "{name} is not pedantic, for {call}"
            );
            kernel.program.check(&step.launch).unwrap_or_else(|fault| panic!("{fault}, for {call}"));
            // A kernel gives a box's place as signed 32-bit numbers.
            let sizes = step.launch.tensor_maps.iter().flat_map(|map| map.sizes);
            assert!(sizes.max() <= Some(1 << 31), "{name} cannot reach all of a tensor map, for {call}");
            *on_tensor_cores.entry(capability).or_default() += usize::from(kernel.uses_tensor_cores);
        }
    }
    assert!(ARCHITECTURES.iter().all(|(capability, _)| (on_tensor_cores[capability] > 0) == (*capability >= (8, 0))));
}
