//! A kernel flattened into a list of operations on few registers.

mod liveness;
mod operands;

use std::panic::Location;

use warpblas_ptx::Launch;
use warpblas_ptx::ir::{Instr, Kernel, Operand, Reg, Space, Stmt, StmtKind};

use self::liveness::{Liveness, Placement};
use self::operands::{Access, visit_registers};
use crate::arithmetic::is_arithmetic;
use crate::fault::{Fault, Trap};
use crate::gpu::{self, Gpu};

/// One step of a warp. Jumps name an index in [`Program::ops`].
pub(crate) enum Op {
    /// Arithmetic that starts the life of its result, which no idle lane will ever read.
    Define(Instr),
    /// Arithmetic that must leave these registers as they are in idle lanes.
    Assign(Instr, [Option<Reg>; 2]),
    /// Any other instruction.
    Effect(Instr),
    /// The next operation is not a wgmma, and uses this accumulator register.
    UseAccumulator(Reg),
    /// Saves the mask, for an `If` or a loop.
    Enter,
    /// Keeps the lanes in which `condition` holds, and jumps if there are none.
    Narrow { condition: Operand, if_none: usize },
    /// Turns to the lanes that the last `Narrow` dropped, and jumps if there are none.
    Otherwise { if_none: usize },
    /// Goes back to a loop's test.
    Repeat { test: usize },
    /// Restores the mask.
    Leave,
}

/// A kernel that a [`Gpu`] has accepted, ready to run.
pub struct Program {
    /// Without its body.
    pub(crate) kernel: Kernel,
    pub(crate) gpu: Gpu,
    pub(crate) ops: Vec<Op>,
    /// Where each operation came from.
    pub(crate) sources: Vec<&'static Location<'static>>,
    pub(crate) rows: usize,
    /// The first rows, each of which belongs to one register throughout. Accumulators are among them.
    pub(crate) lasting_rows: usize,
    /// Whether it reads or writes shared memory a byte at a time.
    pub(crate) shares_single_bytes: bool,
}

impl Program {
    /// Prepares a kernel, or says why the driver would refuse it.
    pub fn new(mut kernel: Kernel, gpu: Gpu) -> Result<Self, Fault> {
        let mut body = std::mem::take(&mut kernel.body);
        let refusal = |trap: Box<Trap>| trap.into_fault(Some(&kernel.header.name), None);
        gpu.check_kernel(&kernel).map_err(refusal)?;
        let placement = Liveness::of(&mut body, &kernel.registers).place();
        let mut flat = Flattener { kernel: &kernel, placement, ops: Vec::new(), sources: Vec::new() };
        flat.block(body).map_err(refusal)?;
        let Flattener { placement: Placement { rows, lasting_rows, .. }, ops, sources, .. } = flat;
        let shares_single_bytes = ops.iter().any(|op| {
            matches!(op, Op::Effect(Instr::LoadByte { space, .. } | Instr::StoreByte { space, .. }) if *space == Space::Shared)
        });
        Ok(Self { kernel, gpu, ops, sources, rows, lasting_rows, shares_single_bytes })
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.kernel.header.name
    }

    /// Says why the driver would refuse this launch, if it would.
    pub fn check(&self, launch: &Launch) -> Result<(), Fault> {
        gpu::check_launch(&self.kernel, launch).map_err(|trap| trap.into_fault(Some(self.name()), None))
    }
}

struct Flattener<'a> {
    kernel: &'a Kernel,
    placement: Placement,
    ops: Vec<Op>,
    sources: Vec<&'static Location<'static>>,
}

impl Flattener<'_> {
    fn block(&mut self, statements: Vec<Stmt>) -> Result<(), Box<Trap>> {
        for Stmt { kind, source } in statements {
            match kind {
                StmtKind::Instr(instr) => self.instruction(instr, source)?,
                StmtKind::If { condition, then, otherwise } => {
                    self.push(Op::Enter, source);
                    let mut jump = self.narrow(condition, source);
                    self.block(then)?;
                    if !otherwise.is_empty() {
                        self.land(jump);
                        jump = self.push(Op::Otherwise { if_none: 0 }, source);
                        self.block(otherwise)?;
                    }
                    self.land(jump);
                    self.push(Op::Leave, source);
                }
                StmtKind::While { test, condition, body } => {
                    let start = self.push(Op::Enter, source) + 1;
                    self.block(test)?;
                    let jump = self.narrow(condition, source);
                    self.block(body)?;
                    self.push(Op::Repeat { test: start }, source);
                    self.land(jump);
                    self.push(Op::Leave, source);
                }
            }
        }
        Ok(())
    }

    fn instruction(&mut self, mut instr: Instr, source: &'static Location<'static>) -> Result<(), Box<Trap>> {
        gpu::check_instruction(self.kernel, &instr).map_err(|mut trap| {
            trap.detail += &format!(", at {}:{}", source.file(), source.line());
            trap
        })?;
        let is_wgmma = matches!(instr, Instr::Wgmma(_));
        let mut kept = [None; 2];
        visit_registers(&mut instr, &mut |reg, access| {
            let home = &mut self.placement.homes[reg.0 as usize];
            *reg = home.reg;
            if access == Access::Write && !std::mem::take(&mut home.awaits_definition) {
                kept = [Some(*reg), kept[0]];
            }
            if home.is_accumulator && !is_wgmma {
                self.push(Op::UseAccumulator(*reg), source);
            }
        });
        let op = match kept {
            _ if !is_arithmetic(&instr) => Op::Effect(instr),
            [None, None] => Op::Define(instr),
            _ => Op::Assign(instr, kept),
        };
        self.push(op, source);
        Ok(())
    }

    fn narrow(&mut self, mut condition: Operand, source: &'static Location<'static>) -> usize {
        if let Operand::Reg(reg) = &mut condition {
            *reg = self.placement.homes[reg.0 as usize].reg;
        }
        self.push(Op::Narrow { condition, if_none: 0 }, source)
    }

    /// Aims the jump at `index` at the next operation.
    fn land(&mut self, index: usize) {
        let here = self.ops.len();
        if let Op::Narrow { if_none, .. } | Op::Otherwise { if_none } = &mut self.ops[index] {
            *if_none = here;
        }
    }

    fn push(&mut self, op: Op, source: &'static Location<'static>) -> usize {
        self.ops.push(op);
        self.sources.push(source);
        self.ops.len() - 1
    }
}
