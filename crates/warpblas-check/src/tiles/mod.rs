//! The tile runtime. Random programs must match sequential execution, and have the same bits on any schedule.

mod program;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use num_complex::{Complex32, Complex64};
use warpblas::internal::driver::Driver;
use warpblas::internal::driver::emulated::{Architecture, Config, Emulated, Live, Operation};
use warpblas::internal::{emulated_device, shuffling};
use warpblas::tiles::Runtime;
use warpblas::{Device, ErrorKind, Field, Handle, Layout, MatrixMut, MatrixRef};

use self::program::{Placed, Program};
use crate::dice::{Dice, sweep};
use crate::expect::equal;
use crate::{Case, Context, Failure, Need};

type Checked<T = ()> = Result<T, Failure>;

pub(crate) fn cases() -> Vec<Case> {
    [of_type::<f32>(), of_type::<f64>(), of_type::<Complex32>(), of_type::<Complex64>()].into_iter().flatten().collect()
}

fn of_type<T: Field>() -> [Case; 4] {
    let name = |kind: &str| format!("tiles/{kind}/{}", T::NAME);
    [
        sweep(name("programs"), 20, on_own_device::<T>),
        sweep(name("large"), 1, large::<T>).needs(Need::RealGpu),
        sweep(name("devices"), 12, on_several_devices::<T>).needs(Need::Emulator),
        sweep(name("faults"), 24, with_faults::<T>).needs(Need::Emulator),
    ]
}

/// One worker and then two on the device that is being checked.
fn on_own_device<T: Field>(context: &Context, dice: &mut Dice) -> Checked {
    if context.quick && !dice.one_in(6) {
        return Ok(());
    }
    // An emulator's kernels are slow, and the cases for several devices give it the long programs.
    let (tile, length) = if context.emulator.is_some() { (4, 1) } else { (dice.pick(&[8, 70]), 8) };
    let sides = [2 * tile + dice.below(tile), tile + 1 + dice.below(tile)];
    twice_on(&context.handle, &Program::<T>::new(sides, length, dice), tile, dice)
}

/// Tiles that take the tensor cores, and several threads to stage.
fn large<T: Field>(context: &Context, dice: &mut Dice) -> Checked {
    if context.quick {
        return Err(Failure::skip("too large for a quick run"));
    }
    twice_on(&context.handle, &Program::<T>::new([1500, 1100], 4, dice), 1024, dice)
}

fn twice_on<T: Field>(blas: &Handle, program: &Program<T>, tile: usize, dice: &mut Dice) -> Checked {
    let (device, handles) = (blas.device(), std::slice::from_ref(blas));
    let runtime = |workers| Runtime::on(vec![device.clone(); workers]).with_engine(blas.engine()).with_tile_size(tile);
    let tight = runtime(2).with_memory(tight_budget::<T>(&runtime(2), dice)?);
    let tight = if dice.one_in(2) { shuffling(tight, dice.bits()) } else { tight };
    let first = run(program, &runtime(1), handles, dice)?;
    require_close(program, &first, &program.run_in_sequence()?)?;
    require_same_bits(program, &run(program, &tight, handles, dice)?, &first)
}

/// One to four emulated GPUs of the case's kind.
struct Machine {
    drivers: Vec<Arc<Emulated>>,
    handles: Vec<Handle>,
}

impl Machine {
    fn new(context: &Context, count: usize, dice: &mut Dice) -> Checked<Self> {
        let is_hopper = context.handle.device().compute_capability() == Some((9, 0));
        let architecture = if is_hopper { Architecture::Sm90 } else { Architecture::Sm80 };
        let config = |seed| Config { architecture, multiprocessors: 2, memory_bytes: 16 << 20, seed };
        let (devices, drivers): (Vec<Device>, _) = (0..count).map(|_| emulated_device(config(dice.bits()))).unzip();
        Ok(Self { drivers, handles: devices.iter().map(Handle::new).collect::<Result<_, _>>()? })
    }

    fn runtime(&self) -> Runtime {
        Runtime::on(self.handles.iter().map(|blas| blas.device().clone())).with_tile_size(4)
    }

    fn require_nothing_left(self) -> Checked {
        drop(self.handles);
        self.drivers.iter().try_for_each(|driver| equal("what is left on a device", driver.live(), Live::default()))
    }
}

fn small_program<T: Field>(dice: &mut Dice) -> Program<T> {
    Program::new([8 + dice.below(3), 5 + dice.below(3)], 5, dice)
}

fn on_several_devices<T: Field>(context: &Context, dice: &mut Dice) -> Checked {
    if context.quick && dice.index != 3 {
        return Ok(());
    }
    let (machine, program) = (Machine::new(context, 1 + dice.index % 4, dice)?, small_program::<T>(dice));
    let alone = Runtime::on([machine.handles[0].device().clone()]).with_tile_size(4);
    let first = run(&program, &alone, &[], dice)?;
    require_close(&program, &first, &program.run_in_sequence()?)?;
    drop(alone);

    let budget = tight_budget::<T>(&machine.runtime(), dice)?;
    let mut placed = program.place(&machine.handles, dice)?;
    machine.handles.iter().for_each(|blas| blas.device().trim());
    // What the drivers say, whenever some work has finished.
    let (drivers, most_used) = (machine.drivers.clone(), Arc::new(AtomicUsize::new(0)));
    let (before, seen) =
        (drivers.iter().map(|driver| driver.free_bytes()).collect::<Result<Vec<_>, _>>()?, most_used.clone());
    let watch = move |_| {
        let used = drivers.iter().zip(&before).map(|(driver, before)| before - driver.free_bytes().unwrap_or(0));
        seen.fetch_max(used.max().unwrap_or(0), Ordering::Relaxed);
    };
    let runtime = machine.runtime().with_memory(budget).with_progress(watch);
    let runtime = if dice.one_in(3) { runtime } else { shuffling(runtime, dice.bits()) };
    let report = program.run_by_tiles(&runtime, &mut placed)?;
    let most_used =
        report.workers().map(|(_, counts)| counts.peak_bytes).fold(most_used.load(Ordering::Relaxed), usize::max);
    if most_used > budget {
        return Err(format!("{most_used} bytes of a device were used, under a budget of {budget}").into());
    }
    require_same_bits(&program, &download(&placed)?, &first)?;

    // The CPU is another kind of device, so with it the bits may differ.
    if dice.one_in(2) {
        let devices = machine.runtime().devices().into_iter().chain([Device::cpu()]);
        let mixed = shuffling(Runtime::on(devices).with_tile_size(4).with_memory(budget), dice.bits());
        require_close(&program, &run(&program, &mixed, &machine.handles, dice)?, &first)?;
    }
    drop((runtime, report, placed));
    machine.require_nothing_left()
}

/// Whatever fails, the scope ends, and each matrix that its error does not name is right.
fn with_faults<T: Field>(context: &Context, dice: &mut Dice) -> Checked {
    if context.quick && dice.index != 0 {
        return Ok(());
    }
    let (machine, program) = (Machine::new(context, 1 + dice.below(4), dice)?, small_program::<T>(dice));
    let runtime = machine.runtime().with_memory(tight_budget::<T>(&machine.runtime(), dice)?);
    let (runtime, mut placed) = (shuffling(runtime, dice.bits()), program.place(&machine.handles, dice)?);
    let operation = [Operation::Launch, Operation::Copy, Operation::Allocation][dice.index % 3];
    let (victim, nth) = (&machine.drivers[dice.below(machine.drivers.len())], dice.below(6) as u64);
    let calls = victim.calls(operation);
    victim.fail(operation, nth, dice.pick(&[1, u64::MAX]));
    let outcome = program.run_by_tiles(&runtime, &mut placed).map(drop);
    let has_struck = victim.calls(operation) > calls + nth;
    victim.fail(operation, 0, 0);

    // Memory that runs out can often be done without.
    if outcome.is_err() != has_struck && (outcome.is_err() || operation != Operation::Allocation) {
        return Err(format!("the outcome is {outcome:?}, where {operation:?} has failed: {has_struck}").into());
    }
    let text = outcome.err().map_or(String::new(), |error| error.to_string());
    let (mut actual, expected) = (download(&placed)?, program.run_in_sequence()?);
    for index in (0..actual.len()).filter(|index| text.contains(&format!("m{index}."))) {
        equal(&format!("whether a call writes m{index}, which {text:?} names"), program.writes(index), true)?;
        actual[index].clone_from(&expected[index]);
    }
    require_close(&program, &actual, &expected).map_err(|failure| format!("after {text:?}: {failure}"))?;
    drop((runtime, placed));
    machine.require_nothing_left()
}

/// Room for three to eight tiles a worker. The least is what the runtime says that it needs, when it refuses less.
fn tight_budget<T: Field>(runtime: &Runtime, dice: &mut Dice) -> Checked<usize> {
    let size = runtime.tile_size();
    let (a, mut c, layout) =
        (vec![T::default(); size * size], vec![T::default(); size * size], Layout::col_major(size, size));
    let refusal = runtime.clone().with_memory(1).scope(|scope| {
        let [a, b] = ["a", "b"].map(|name| scope.input(name, MatrixRef::from_slice(&a, layout)?));
        let one = T::from_c64(Complex64::ONE);
        scope.gemm(one, a?, b?, one, scope.output("c", MatrixMut::from_slice(&mut c, layout)?)?)
    });
    let error =
        refusal.err().filter(|error| error.kind() == ErrorKind::OutOfMemory).ok_or("one byte was not refused")?;
    let needed = error.to_string().rsplit(' ').find_map(|word| word.parse::<usize>().ok());
    Ok(needed.ok_or("the refusal gives no size")? + dice.below(6) * (size * size * size_of::<T>()).max(512))
}

fn run<T: Field>(program: &Program<T>, runtime: &Runtime, handles: &[Handle], dice: &mut Dice) -> Checked<Vec<Vec<T>>> {
    let mut placed = program.place(handles, dice)?;
    program.run_by_tiles(runtime, &mut placed)?;
    download(&placed)
}

fn download<T: Field>(placed: &[Placed<T>]) -> Checked<Vec<Vec<T>>> {
    Ok(placed.iter().map(Placed::download).collect::<Result<_, _>>()?)
}

/// What no call writes keeps its bits. Elsewhere a stale or misplaced tile is wrong by about its own size, and
/// rounding by a few hundred units at the most.
fn require_close<T: Field>(program: &Program<T>, actual: &[Vec<T>], expected: &[Vec<T>]) -> Checked {
    let unit = if size_of::<T::Real>() == 4 { f32::EPSILON.into() } else { f64::EPSILON };
    let largest = expected.iter().flatten().map(|value| value.to_c64().norm()).fold(1.0, f64::max);
    compare(program, actual, expected, &|matrix, actual, expected| {
        program.writes(matrix) && (actual.to_c64() - expected.to_c64()).norm() <= 256.0 * unit * largest
    })
}

fn require_same_bits<T: Field>(program: &Program<T>, actual: &[Vec<T>], expected: &[Vec<T>]) -> Checked {
    compare(program, actual, expected, &|_, _, _| false)
        .map_err(|failure| format!("on another schedule, {failure}").into())
}

fn compare<T: Field>(
    program: &Program<T>,
    actual: &[Vec<T>],
    expected: &[Vec<T>],
    is_close: &dyn Fn(usize, T, T) -> bool,
) -> Checked {
    for (matrix, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
            if bytemuck::bytes_of(&actual) != bytemuck::bytes_of(&expected) && !is_close(matrix, actual, expected) {
                let calls: String = program.calls.iter().map(|call| format!("\n  {call:?}")).collect();
                return Err(
                    format!("element {index} of m{matrix}'s buffer is {actual}, not {expected}, after{calls}").into()
                );
            }
        }
    }
    Ok(())
}
