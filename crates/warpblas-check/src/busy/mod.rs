//! The sweeps again, on a busy GPU: a call must leave the same bits beside hostile neighbours as on a quiet card.
//!
//! No oracle is needed, so a call is repeated many times and its results are compared on the GPU.

mod kernels;
mod neighbours;

use std::sync::Arc;
use std::time::{Duration, Instant};

use warpblas::internal::clearing_workspace;
use warpblas::internal::driver::{CopyRegion, Direction, StreamId};
use warpblas::{Handle, Result, Vector};

use self::neighbours::Neighbour;
pub(crate) use self::neighbours::Neighbours;
use crate::operand::{Buffer, Operand, Placed, Role};
use crate::trial::Invoke;
use crate::{Case, Failure, Need};

/// A call is repeated beside each neighbour for about this long, within these counts.
const BOUT: Duration = Duration::from_micros(400);
const FEWEST_REPEATS: u32 = 2;
const MOST_REPEATS: u32 = 8;

/// A twin of each case whose calls are trials.
pub fn twins(cases: &[Case]) -> Vec<Case> {
    let twin = |case: &Case| Case {
        name: format!("busy/{}", case.name),
        needs: [Need::Neighbours].into_iter().chain(case.needs.iter().copied()).collect(),
        is_trials: true,
        body: Arc::clone(&case.body),
    };
    cases.iter().filter(|case| case.is_trials).map(twin).collect()
}

/// A call's operands on the GPU, ready to be used again and again.
pub(crate) struct Rehearsal<'a> {
    neighbours: &'a Neighbours,
    blas: &'a Handle,
    placed: Vec<Placed<'a>>,
    outputs: Vec<Output>,
}

/// An output's whole buffer, padding included.
struct Output {
    operand: usize,
    address: u64,
    before: Vector<i8>,
    /// As the quiet run left it.
    quiet: Vector<i8>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(neighbours: &'a Neighbours, blas: &'a Handle, operands: &'a [Operand]) -> Result<Self> {
        let _noise = neighbours.make_noise();
        let placed = operands.iter().map(|operand| Placed::upload(blas, operand)).collect::<Result<Vec<_>>>()?;
        let mut rehearsal = Self { neighbours, blas, placed, outputs: Vec::new() };
        for (index, operand) in operands.iter().enumerate() {
            let is_written = operand.role == Role::Output && !operand.memory.is_empty();
            let Some(address) = rehearsal.placed[index].address().filter(|_| is_written) else { continue };
            let [before, quiet] = [(); 2].map(|()| Vector::zeros(blas, operand.memory.len()));
            let output = Output { operand: index, address, before: before?, quiet: quiet? };
            rehearsal.copy(address, output.before.address(), operand.memory.len())?;
            rehearsal.outputs.push(output);
        }
        blas.synchronize().map(|()| rehearsal)
    }

    /// Makes the call with `blas`, which has the rehearsal's stream: on a quiet card, and then beside each neighbour.
    pub fn run(&mut self, blas: &Handle, invoke: Invoke<'_>) -> Result<(), Failure> {
        let neighbours = self.neighbours;
        blas.precompile(|blas| invoke(blas, &mut self.placed))?;
        let (returned, time) = neighbours.in_silence(|| {
            let start = Instant::now();
            let returned = self.call(blas, invoke)?;
            for output in &self.outputs {
                self.copy(output.address, output.quiet.address(), output.quiet.len())?;
            }
            blas.synchronize().map(|()| (returned, start.elapsed()))
        })?;
        let repeats = (BOUT.div_duration_f64(time) as u32).clamp(FEWEST_REPEATS, MOST_REPEATS);

        // A block that read another's partial sums too early would otherwise find the right ones, from the repeat before.
        let (blas, _noise) = (&clearing_workspace(blas.clone()), neighbours.make_noise());
        // For each neighbour, a bit for each operand that has differed.
        let flags = Vector::<i32>::zeros(blas, Neighbour::ALL.len())?;
        for (flag, neighbour) in (flags.address()..).step_by(4).zip(Neighbour::ALL) {
            for _ in 0..repeats {
                neighbours.rouse(neighbour)?;
                if self.call(blas, invoke)? != returned {
                    blas.synchronize()?;
                    return Err(format!("the call returned other bits than on a quiet GPU, beside {neighbour}").into());
                }
                for Output { operand, address, quiet, .. } in &self.outputs {
                    let buffers = [*address, quiet.address()];
                    // SAFETY: both have that size, and all three are used only on this stream until it is waited for.
                    unsafe { neighbours.compare(self.stream(), buffers, quiet.len(), flag, 1 << operand) }?;
                }
            }
            neighbours.pester(neighbour, self.stream())?;
        }
        let flags = Neighbour::ALL.into_iter().zip(flags.to_vec(blas)?).filter(|&(_, flag)| flag != 0);
        let (culprits, flags): (Vec<_>, Vec<_>) = flags.map(|(neighbour, flag)| (neighbour.to_string(), flag)).unzip();
        let Some(flag) = flags.first() else { return Ok(()) };
        let (name, culprits) = (self.placed[flag.trailing_zeros() as usize].operand.name, culprits.join("; "));
        Err(format!("the call left other bits in {name} than on a quiet GPU, beside {culprits}").into())
    }

    /// Queues the call on the outputs as they first were, and gives the bits of what it returns.
    fn call(&mut self, blas: &Handle, invoke: Invoke<'_>) -> Result<Vec<u64>> {
        for output in &self.outputs {
            self.copy(output.before.address(), output.address, output.before.len())?;
        }
        self.placed.iter_mut().for_each(|placed| placed.returned.clear());
        invoke(blas, &mut self.placed)?;
        Ok(self.placed.iter().flat_map(|placed| bytemuck::cast_slice(&placed.returned)).copied().collect())
    }

    fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        let region = CopyRegion::contiguous(Direction::DeviceToDevice, from, to, bytes);
        // SAFETY: both are buffers of the rehearsal, which uses them on one stream and waits for it before it ends.
        unsafe { self.neighbours.driver.copy(self.stream(), &region) }
    }

    fn stream(&self) -> StreamId {
        neighbours::stream_of(self.blas)
    }
}

impl Drop for Rehearsal<'_> {
    fn drop(&mut self) {
        // The pool does not know of the raw copies. If this fails, so does the case.
        self.blas.synchronize().ok();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use warpblas::internal::driver::emulated::{Architecture, Config};
    use warpblas::internal::emulated_device;
    use warpblas_core::DType;

    use super::*;
    use crate::Context;
    use crate::dice::Dice;
    use crate::operand::{Shape, Values};
    use crate::trial::Trial;

    fn context() -> Context {
        let config = Config { architecture: Architecture::Sm90, multiprocessors: 2, memory_bytes: 1 << 28, seed: 0 };
        let (device, emulator) = emulated_device(config);
        let context = Context::new(Handle::new(&device).unwrap(), 0, false, Some(emulator));
        Context { neighbours: Some(Arc::new(Neighbours::new(&device).unwrap())), ..context }
    }

    /// What is said of a scal that also doubles element `at` in call number `wrong`. The first compiles, and the
    /// second is the quiet one.
    fn complaint(context: &Context, wrong: usize, at: usize) -> Option<String> {
        let (dice, calls) = (&mut Dice::new(0, 0), Cell::new(0));
        let mut x = Operand::new("x", Role::Output, Shape::new(DType::F16, 21, 1), dice);
        x.fill(Values::Positive, dice);
        let invoke = |blas: &Handle, placed: &mut [Placed<'_>]| {
            let is_placed = placed[0].address().is_some();
            let mut x = placed[0].vector_mut::<warpblas::f16>()?;
            blas.scal(3f32, x.reborrow())?;
            if is_placed && calls.replace(calls.get() + 1) == wrong {
                blas.scal(2f32, x.slice(at..at + 1)?)?;
            }
            Ok(())
        };
        Trial::new("scal", vec![x]).run(context, dice, &invoke, &|_| Ok(())).err().map(|failure| failure.to_string())
    }

    #[test]
    fn one_wrong_element_in_one_repeat_is_caught() {
        let steady = context();
        assert_eq!(complaint(&steady, usize::MAX, 0), None);
        let executed = steady.emulator.unwrap().executed_kernels();
        assert_eq!(executed.iter().filter(|name| name.starts_with("neighbour_")).count(), 3, "{executed:?}");
        for (wrong, at) in [(2, 0), (1 + FEWEST_REPEATS as usize * Neighbour::ALL.len(), 20)] {
            let complaint = complaint(&context(), wrong, at).expect("the fault went unnoticed");
            assert!(complaint.starts_with("the call left other bits in x than on a quiet GPU"), "{complaint}");
        }
    }
}
