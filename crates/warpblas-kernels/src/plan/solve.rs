//! Solves in place with a triangular matrix.

use warpblas_core::{Coefficient, DType, Error, ErrorKind, MathMode, Op, Product, Result, Triangle, Triangular};
use warpblas_ptx::ir::Target;

use super::Planner;
use super::shapes::{parts_of_batch, per_grid};
use crate::small::{Lanes, Scheme, Small, is_near};
use crate::solve::{Chain, Direct, Panel, Solver};

/// The largest triangle that gets a thread for each right-hand side even if there are few, and even
/// if there are enough to fill a panel.
const TINY: [usize; 2] = [12, 4];
/// The most right-hand sides that chains solve sooner than a recursion into products does.
const FEW_COLUMNS: usize = 32;

impl Planner<'_> {
    pub(super) fn solve(&mut self, system: Triangular) -> Result<()> {
        let (dtype, order, cols) = (system.b.dtype, system.b.rows, system.b.cols);
        let lanes = Small { scheme: Scheme::Solve, dtype };
        if system.count == 1 && order <= Lanes::ORDER && is_near(&system.a, 1) && is_near(&system.b, 1) {
            // A panel takes longer to start, and then fewer instructions for all but the least triangles.
            let is_brief = Lanes::blocks(&system) <= 2 * self.gpu.multiprocessors as usize;
            if self.takes(lanes, order <= 4 || (order <= 12 && is_brief)) {
                self.push(lanes, Lanes::launch(&system));
                return Ok(());
            }
        }
        if order > Chain::ORDER {
            let text = format_args!("a has order {order}; a GPU solves up to {}", Chain::ORDER);
            return Err(Error::new(ErrorKind::TooLarge, text));
        }
        let (chain, panel) = (Chain { dtype, several: cols > 1 }, self.panel_for(&system));
        let thin_batch = cols < 8 && cols.saturating_mul(system.count) >= 64 * self.gpu.multiprocessors as usize;
        let plain = !system.a.is_packed() && !system.a.structure.is_banded();
        // Each kernel, whether it can solve this, and whether it should; the first that should is the best.
        let kernels = [
            (
                Solver::Direct(Direct { dtype }),
                order <= Direct::ORDER && cols <= i32::MAX as usize,
                order <= TINY[usize::from(cols >= FEW_COLUMNS)] || thin_batch,
            ),
            (
                Solver::Chain(chain),
                chain.shape(&system)[0] <= Chain::MOST_LINKED,
                cols == 1 || (cols <= FEW_COLUMNS && order > panel.order()),
            ),
            (Solver::Panel(panel), plain, true),
        ];
        let able = || kernels.into_iter().filter(|&(_, can, _)| can);
        let best = able().find(|&(_, _, should)| should).map_or(Solver::Chain(chain), |(kernel, ..)| kernel);

        match self.choose(best, able().map(|(kernel, ..)| kernel)) {
            kernel @ Solver::Direct(direct) => {
                parts_of_batch(system, per_grid(cols)?).for_each(|part| self.push(kernel, direct.launch(&part)));
                Ok(())
            }
            Solver::Chain(chain) => self.chains(system, chain),
            Solver::Panel(_) if order > panel.order() && matches!(system.alpha, Coefficient::Device { .. }) => self
                .with_scratch(Panel::GATE_BYTES, |planner, gates| {
                    planner.halves(system, Panel::gates(gates), Some(gates))
                }),
            Solver::Panel(_) => self.halves(system, [1.0, -1.0].map(Coefficient::real), None),
        }
    }

    fn chains(&mut self, system: Triangular, chain: Chain) -> Result<()> {
        let [groups, links] = chain.shape(&system);
        let (counters, most) = if links > 1 { (self.counters(), Chain::MOST_LINKED / groups) } else { (0, usize::MAX) };
        for part in parts_of_batch(system, per_grid(groups * links)?.min(most)) {
            self.push(Solver::Chain(chain), chain.launch(&part, counters));
        }
        Ok(())
    }

    /// Solves one half, subtracts its product from the other, and solves that. Each row meets alpha
    /// in the first step that touches it, and `signs` after that. The first launch writes `gates`.
    fn halves(&mut self, system: Triangular, signs: [Coefficient; 2], gates: Option<u64>) -> Result<()> {
        let Triangular { alpha, a, b, count, math } = system;
        let panel = self.panel_for(&system);
        if a.rows <= panel.order() {
            for part in parts_of_batch(system, per_grid(Panel::blocks(&system))?) {
                self.push(Solver::Panel(panel), panel.launch(&part, gates));
            }
            return Ok(());
        }
        // Only the last block is short, so all of them stay as aligned as the operands are.
        let middle = a.rows.div_ceil(panel.order()).div_ceil(2) * panel.order();
        let (mut first, mut second) = (0..middle, middle..a.rows);
        if a.structure.triangle() == Some(Triangle::Upper) {
            (first, second) = (second, first);
        }
        let between = a.block(second.clone(), first.clone());
        let [first, second] = [first, second].map(|rows| Triangular {
            a: a.block(rows.clone(), rows.clone()),
            b: b.block(rows, 0..b.cols),
            ..system
        });
        let [one, minus_one] = signs;
        self.halves(first, signs, gates)?;
        let (b, c) = (first.b, second.b);
        self.op(Op::Product(Product {
            alpha: minus_one,
            a: between,
            b,
            beta: alpha,
            c,
            symmetrized: false,
            count,
            math,
        }))?;
        self.halves(Triangular { alpha: one, ..second }, signs, None)
    }

    fn panel_for(&self, system: &Triangular) -> Panel {
        let small = Panel { dtype: system.b.dtype, large: false, on_tensor_cores: false };
        let large = system.a.rows > small.order();
        Panel {
            large,
            on_tensor_cores: large
                && small.dtype == DType::F64
                && self.gpu.runs(Target::Sm90a)
                && system.math != MathMode::Pedantic,
            ..small
        }
    }
}

#[cfg(test)]
mod tests {
    use warpblas_core::{Operand, Structure};

    use super::*;
    use crate::{Gpu, Plan, Resources, plan};

    fn planned(order: usize, cols: usize, count: usize) -> Plan {
        let structure = Structure::GENERAL.restricted_to(Triangle::Upper);
        let a = Operand { structure, ..Operand::contiguous(0, DType::F64, order, order) };
        let b = Operand::contiguous(0, DType::F64, order, cols);
        let system = Triangular { alpha: Coefficient::ONE, a, b, count, math: MathMode::Default };
        plan(&Op::Solve(system), Gpu::new((9, 0), 132), Resources::default()).unwrap()
    }

    #[test]
    fn few_right_hand_sides_or_a_small_triangle_take_one_launch_and_no_scratch() {
        for (order, cols, count) in [(16384, 1, 1), (8192, 16, 1), (2, 524281, 1), (4, 4, 70000), (100, 1, 70000)] {
            let plan = planned(order, cols, count);
            assert_eq!((plan.steps.len(), plan.scratch_bytes), (1, 0), "{order} x {cols}");
            assert_eq!(plan.uses_counters, order > 128);
        }
    }

    #[test]
    fn a_launch_has_no_more_chains_than_there_are_counters() {
        let blocks: Vec<_> = planned(200, 8, 2500).steps.iter().map(|step| step.launch.blocks as usize).collect();
        assert!(blocks.iter().all(|&blocks| blocks / 2 <= Chain::MOST_LINKED));
        assert_eq!(blocks.iter().sum::<usize>(), 2 * 2 * 2500);
    }
}
