//! Prints a kernel as PTX.

mod instruction;

use std::fmt::{self, Display, Write};

use crate::ir::{Instr, Kernel, Operand, Reg, Stmt, StmtKind, Target, Ty, Width};

/// The kernel as a PTX module with one entry, which takes the tensor maps and then the parameter struct.
pub fn print(kernel: &Kernel) -> String {
    Printer::new(kernel, false).finish()
}

/// As [`print()`], for compute capability 9.0 alone, where any kernel can then start before the one ahead of it ends.
/// One that does not wait for that kernel itself does so before anything else, and releases the next only by ending.
/// It needs a driver for CUDA 12.1, where [`print()`] needs only 12.0.
pub fn print_for_early_start(kernel: &Kernel) -> String {
    Printer::new(kernel, true).finish()
}

struct Printer<'a> {
    kernel: &'a Kernel,
    /// Whether it is for compute capability 9.0, and may start before the kernel ahead has ended.
    starts_early: bool,
    /// Whether its blocks store into each other's shared memory, and whether they have `st.async` to do it with.
    stores_remotely: bool,
    has_async_stores: bool,
    /// Each register's number among those of its width.
    numbers: Vec<u32>,
    counts: [u32; 4],
    labels: u32,
    text: String,
}

impl<'a> Printer<'a> {
    fn new(kernel: &'a Kernel, starts_early: bool) -> Self {
        let mut counts = [0; 4];
        let number = |&width: &Width| {
            counts[width as usize] += 1;
            counts[width as usize] - 1
        };
        let numbers = kernel.registers.iter().map(number).collect();
        let stores_remotely = stores_remotely(&kernel.body);
        let has_async_stores = stores_remotely && starts_early;
        Self {
            kernel,
            starts_early,
            stores_remotely,
            has_async_stores,
            numbers,
            counts,
            labels: 0,
            text: String::new(),
        }
    }

    fn finish(mut self) -> String {
        self.module().expect("writing to a string cannot fail");
        self.text
    }

    fn module(&mut self) -> fmt::Result {
        let (kernel, header) = (self.kernel, &self.kernel.header);
        let target = match header.target {
            Target::Sm75 | Target::Sm80 if self.starts_early => "sm_90",
            Target::Sm75 => "sm_75",
            Target::Sm80 => "sm_80",
            Target::Sm90a => "sm_90a",
        };
        // 8.0 is the first version with wgmma, and every driver from CUDA 12.0 on reads it.
        let version = if self.has_async_stores { "8.1" } else { "8.0" };
        writeln!(self.text, ".version {version}\n.target {target}\n.address_size 64")?;
        writeln!(self.text, ".extern .shared .align 1024 .b8 shared_memory[];")?;
        writeln!(self.text, ".visible .entry {}(", header.name)?;
        for map in 0..kernel.tensor_maps {
            writeln!(self.text, "  .param .align 64 .b8 map{map}[128],")?;
        }
        writeln!(self.text, "  .param .align 8 .b8 params[{}])", kernel.param_bytes)?;
        writeln!(self.text, ".reqntid {}, 1, 1\n.minnctapersm {}", header.threads, header.resident_blocks)?;
        if header.cluster > 1 {
            writeln!(self.text, ".reqnctapercluster {}, 1, 1", header.cluster)?;
        }
        writeln!(
            self.text,
            "{{\n.reg .pred %done;\n.reg .b16 %ranks;\n.reg .b32 %scratch, %remote;\n.reg .b64 %policy;"
        )?;
        for width in [Width::Pred, Width::B16, Width::B32, Width::B64] {
            writeln!(self.text, ".reg .{} {}<{}>;", untyped(width), prefix(width), self.counts[width as usize] + 1)?;
        }
        for map in 0..kernel.tensor_maps {
            writeln!(self.text, ".reg .b64 %map{map};\nmov.u64 %map{map}, map{map};")?;
            writeln!(self.text, "cvta.param.u64 %map{map}, %map{map};")?;
        }
        if self.starts_early && !kernel.starts_early {
            writeln!(self.text, "griddepcontrol.wait;")?;
        }
        self.block(&kernel.body)?;
        writeln!(self.text, "ret;\n}}")
    }

    fn block(&mut self, statements: &[Stmt]) -> fmt::Result {
        statements.iter().try_for_each(|statement| match &statement.kind {
            // Before Hopper, kernels never overlap.
            StmtKind::Instr(Instr::AwaitPreviousGrid | Instr::ReleaseNextGrid) if !self.is_for_hopper() => Ok(()),
            StmtKind::Instr(instr) => self.instruction(instr),
            StmtKind::If { condition, then, otherwise } => self.branch(*condition, then, otherwise),
            StmtKind::While { test, condition, body } => self.repeat(test, *condition, body),
        })
    }

    fn branch(&mut self, condition: Operand, then: &[Stmt], otherwise: &[Stmt]) -> fmt::Result {
        let label = self.new_label();
        writeln!(self.text, "@!{} bra else{label};", self.operand(condition, Ty::Pred))?;
        self.block(then)?;
        if otherwise.is_empty() {
            return writeln!(self.text, "else{label}:");
        }
        writeln!(self.text, "bra end{label};\nelse{label}:")?;
        self.block(otherwise)?;
        writeln!(self.text, "end{label}:")
    }

    /// The test is printed twice, so that each turn of the loop takes one jump and not two.
    fn repeat(&mut self, test: &[Stmt], condition: Operand, body: &[Stmt]) -> fmt::Result {
        let (label, condition) = (self.new_label(), self.operand(condition, Ty::Pred));
        self.block(test)?;
        writeln!(self.text, "@!{condition} bra end{label};\nloop{label}:\n.pragma \"nounroll\";")?;
        self.block(body)?;
        self.block(test)?;
        writeln!(self.text, "@{condition} bra loop{label};\nend{label}:")
    }

    fn new_label(&mut self) -> u32 {
        self.labels += 1;
        self.labels
    }

    fn width(&self, reg: Reg) -> Width {
        self.kernel.registers[reg.0 as usize]
    }

    fn reg(&self, reg: Reg) -> Token {
        Token::Register(self.width(reg), self.numbers[reg.0 as usize])
    }

    fn operand(&self, operand: Operand, ty: Ty) -> Token {
        match operand {
            Operand::Reg(reg) => self.reg(reg),
            Operand::Imm(bits) => Token::Constant(ty, bits),
        }
    }

    fn list(&self, registers: &[Reg]) -> impl Display {
        fmt::from_fn(move |f| {
            f.write_char('{')?;
            for (index, &reg) in registers.iter().enumerate() {
                f.write_str(if index == 0 { "" } else { ", " })?;
                self.reg(reg).fmt(f)?;
            }
            f.write_char('}')
        })
    }
}

fn stores_remotely(statements: &[Stmt]) -> bool {
    statements.iter().any(|statement| match &statement.kind {
        StmtKind::Instr(instr) => matches!(instr, Instr::StoreRemote { .. }),
        StmtKind::If { then: a, otherwise: b, .. } | StmtKind::While { test: a, body: b, .. } => {
            stores_remotely(a) || stores_remotely(b)
        }
    })
}

#[derive(Clone, Copy)]
enum Token {
    Register(Width, u32),
    Constant(Ty, u64),
}

impl Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Register(width, number) => f.write_str(prefix(width)).and_then(|()| number.fmt(f)),
            Self::Constant(Ty::F32, bits) => write!(f, "0f{bits:08X}"),
            Self::Constant(Ty::F64, bits) => write!(f, "0d{bits:016X}"),
            Self::Constant(Ty::S32, bits) => write!(f, "{}", bits as i32),
            Self::Constant(Ty::S64, bits) => write!(f, "{}", bits as i64),
            Self::Constant(_, bits) => bits.fmt(f),
        }
    }
}

fn prefix(width: Width) -> &'static str {
    ["%p", "%h", "%r", "%d"][width as usize]
}

fn untyped(width: Width) -> &'static str {
    ["pred", "b16", "b32", "b64"][width as usize]
}
