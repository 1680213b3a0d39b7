//! Packs a kernel's thousands of registers into few enough rows to stay in the host's cache.
//!
//! A register is *local* if it is first mentioned by a write, and never outside the scope of that write.
//! Every lane that reads it has then made that write, so it needs its row only from there to its last use.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use warpblas_ptx::ir::{Operand, Reg, Stmt, StmtKind, Width};

use super::operands::{Access, visit_registers};
use crate::registers::placed;

/// Where a register lives.
#[derive(Clone, Copy)]
pub(super) struct Home {
    pub reg: Reg,
    pub is_accumulator: bool,
    /// It is local, and its first write is yet to be flattened.
    pub awaits_definition: bool,
}

pub(super) struct Placement {
    pub homes: Vec<Home>,
    pub rows: usize,
    pub lasting_rows: usize,
}

/// Positions count statements in the order of the text.
#[derive(Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
    scope: usize,
    /// The outermost loop around the last mention that began after the first. It must survive all its turns.
    outlives: Option<usize>,
    starts_with_write: bool,
    is_accumulator: bool,
}

pub(super) struct Liveness<'a> {
    widths: &'a [Width],
    lives: Vec<Option<Life>>,
    position: usize,
    /// The last position in each scope.
    scope_ends: Vec<usize>,
    /// The first position and the scope of each open loop, outermost first.
    open_loops: Vec<(usize, usize)>,
}

impl<'a> Liveness<'a> {
    pub fn of(body: &mut [Stmt], widths: &'a [Width]) -> Self {
        let lives = vec![None; widths.len()];
        let mut liveness = Self { widths, lives, position: 0, scope_ends: Vec::new(), open_loops: Vec::new() };
        liveness.scope(body);
        liveness
    }

    fn scope(&mut self, statements: &mut [Stmt]) {
        let scope = self.open_scope();
        self.statements(statements, scope);
        self.scope_ends[scope] = self.position;
    }

    fn open_scope(&mut self) -> usize {
        self.scope_ends.push(0);
        self.scope_ends.len() - 1
    }

    fn statements(&mut self, statements: &mut [Stmt], scope: usize) {
        for statement in statements {
            self.position += 1;
            match &mut statement.kind {
                StmtKind::Instr(instr) => visit_registers(instr, &mut |reg, access| self.mention(*reg, access, scope)),
                StmtKind::If { condition, then, otherwise } => {
                    self.test(*condition, scope);
                    self.scope(then);
                    self.scope(otherwise);
                }
                StmtKind::While { test, condition, body } => {
                    let inner = self.open_scope();
                    self.open_loops.push((self.position, inner));
                    self.statements(test, inner);
                    self.test(*condition, inner);
                    self.scope(body);
                    self.open_loops.pop();
                    self.scope_ends[inner] = self.position;
                }
            }
        }
    }

    fn test(&mut self, condition: Operand, scope: usize) {
        if let Operand::Reg(reg) = condition {
            self.mention(reg, Access::Read, scope);
        }
    }

    fn mention(&mut self, reg: Reg, access: Access, scope: usize) {
        let (first, last, starts_with_write) = (self.position, self.position, access == Access::Write);
        let new = Life { first, last, scope, outlives: None, starts_with_write, is_accumulator: false };
        let life = self.lives[reg.0 as usize].get_or_insert(new);
        life.last = last;
        life.outlives = self.open_loops.iter().find(|(start, _)| *start > life.first).map(|&(_, scope)| scope);
        life.is_accumulator |= access == Access::Accumulate;
    }

    /// A linear scan, with one pool for single rows and one for pairs.
    pub fn place(self) -> Placement {
        let mut homes = vec![Home { reg: Reg(0), is_accumulator: false, awaits_definition: false }; self.lives.len()];
        let mut rows = 0;
        let mut new_row = |width| {
            let row = rows;
            rows += if width == Width::B64 { 2 } else { 1 };
            (row, rows)
        };
        let (mut locals, mut lasting_rows) = (Vec::new(), 0);
        for (index, life) in self.lives.iter().enumerate() {
            let Some(life) = life else { continue };
            if life.starts_with_write && !life.is_accumulator && life.last <= self.scope_ends[life.scope] {
                locals.push((life.first, life.outlives.map_or(life.last, |scope| self.scope_ends[scope]), index));
            } else {
                let row;
                (row, lasting_rows) = new_row(self.widths[index]);
                homes[index].reg = placed(row, self.widths[index]);
                homes[index].is_accumulator = life.is_accumulator;
            }
        }
        locals.sort_unstable();
        let mut free: [Vec<u32>; 2] = Default::default();
        let mut live = BinaryHeap::<Reverse<(usize, usize, u32)>>::new();
        for (first, last, index) in locals {
            while let Some(&Reverse((end, pool, row))) = live.peek()
                && end < first
            {
                live.pop();
                free[pool].push(row);
            }
            let width = self.widths[index];
            let pool = usize::from(width == Width::B64);
            let row = free[pool].pop().unwrap_or_else(|| new_row(width).0);
            live.push(Reverse((last, pool, row)));
            homes[index] = Home { reg: placed(row, width), is_accumulator: false, awaits_definition: true };
        }
        Placement { homes, rows: rows as usize, lasting_rows: lasting_rows as usize }
    }
}
