//! Where an operand's elements lie in its buffer.

use std::fmt;

use warpblas::Layout;

use super::{Role, Shape, Storage};
use crate::dice::{Dice, Style};

/// How the members of a batch follow one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    Forwards,
    Backwards,
    /// All are the same one.
    Shared,
    /// The batch has the smallest stride.
    Interleaved,
    /// In any order, and passed as a list.
    Listed,
}

/// A kind of layout, for a matrix of any size.
#[derive(Clone, Copy, Debug)]
pub struct Habit {
    pub by_rows: bool,
    /// From one element of a line to the next.
    pub step: isize,
    /// From one line to the next, in lines with their padding.
    pub line_step: isize,
    /// Whether lines and members are padded to a multiple of 16 bytes.
    pub padded: bool,
    /// Elements between the buffer's alignment and the first one.
    pub shift: usize,
    pub spacing: Spacing,
}

impl Habit {
    /// What the fastest kernels need.
    pub fn aligned(by_rows: bool) -> Self {
        Self { by_rows, step: 1, line_step: 1, padded: true, shift: 0, spacing: Spacing::Forwards }
    }

    pub fn draw(shape: &Shape, role: Role, dice: &mut Dice) -> Self {
        // Elements that share memory would share its poison too, so only a general input repeats any.
        let may_repeat = role == Role::Input && shape.is_general();
        let shared = if role == Role::Input { Spacing::Shared } else { Spacing::Forwards };
        let by_rows = match dice.style {
            _ if shape.cols == 1 && dice.style != Style::Wild => shape.transposed,
            Style::Alike(by_rows) => by_rows != shape.transposed,
            _ => dice.one_in(2),
        };
        if dice.style != Style::Wild {
            let spacing =
                dice.pick(&[Spacing::Forwards, Spacing::Forwards, Spacing::Forwards, shared, Spacing::Listed]);
            return Self { spacing, ..Self::aligned(by_rows) };
        }
        let zero = isize::from(!may_repeat);
        Self {
            by_rows,
            step: dice.pick(&[1, 1, 1, 1, 1, 1, 2, 3, -1, -2, zero]),
            line_step: dice.pick(&[1, 1, 1, 1, 1, 1, -1, zero]),
            padded: dice.one_in(2),
            shift: dice.pick(&[0, 0, 1, 1, 2, 3]),
            spacing: dice.pick(&[Spacing::Forwards, Spacing::Backwards, shared, Spacing::Interleaved, Spacing::Listed]),
        }
    }
}

/// A habit at a size. All numbers count elements.
#[derive(Clone, Debug)]
pub struct Placement {
    /// That of the stored matrix: the diagonals of a band, or the one column of a packed triangle.
    pub layout: Layout,
    /// Where each member's element `(0, 0)` is.
    pub starts: Vec<usize>,
    /// From one member to the next, unless they are listed.
    pub stride: Option<isize>,
    /// No two listed members lie in the same run of this length, counted from the buffer's start.
    pub slot: usize,
    /// That of the buffer.
    pub len: usize,
}

impl Placement {
    pub fn new(shape: &Shape, mut habit: Habit, dice: &mut Dice) -> Self {
        let (shape, count, wide) = (shape.untransposed(), shape.count(), 16 / shape.dtype.bytes());
        let (rows, cols) = match shape.storage {
            Storage::Full => (shape.rows, shape.cols),
            Storage::Band => (shape.diagonals[0] + shape.diagonals[1] + 1, shape.cols),
            Storage::Packed => {
                habit = Habit { shift: habit.shift, ..Habit::aligned(false) };
                (shape.rows * (shape.rows + 1) / 2, 1)
            }
        };
        let spacing = if count > 1 || shape.batch == Some(1) { habit.spacing } else { Spacing::Forwards };
        let mut pad = |len: usize| match habit.padded {
            true => len.next_multiple_of(wide) + wide * dice.below(2),
            false => len + dice.pick(&[0, 0, 1, 3]),
        };

        let [line, lines] = if habit.by_rows { [cols, rows] } else { [rows, cols] }.map(|size| size.max(1) - 1);
        let lead = pad(line * habit.step.unsigned_abs() + 1) as isize * habit.line_step;
        let weave = if spacing == Spacing::Interleaved { count as isize } else { 1 };
        let [step, lead] = [habit.step * weave, lead * weave];
        let reaches = [step * line as isize, lead * lines as isize];
        let span = 1 + reaches.iter().map(|reach| reach.unsigned_abs()).sum::<usize>();
        let origin = reaches.iter().map(|&reach| reach.min(0).unsigned_abs()).sum::<usize>();

        // A margin shows a stray write on any device; without one, a memory checker sees a stray read too.
        let mut slot = pad(span);
        let [head, tail] = [(); 2].map(|()| dice.pick(&[0, 4 * wide]));
        let stride = match spacing {
            Spacing::Forwards => Some(slot as isize),
            Spacing::Backwards => Some(-(slot as isize)),
            Spacing::Shared => Some(0),
            Spacing::Interleaved => Some(1),
            Spacing::Listed => None,
        };
        let firsts: Vec<usize> = if let Some(stride) = stride {
            let rank = |member: usize| if stride < 0 { count - 1 - member } else { member };
            (0..count).map(|member| head + habit.shift + rank(member) * stride.unsigned_abs()).collect()
        } else {
            slot += habit.shift * wide;
            let mut firsts: Vec<_> = (0..count).map(|member| member * slot + dice.below(habit.shift + 1)).collect();
            (1..count).for_each(|member| firsts.swap(member, dice.below(member + 1)));
            firsts
        };
        let len =
            if stride.is_none() { count * slot } else { firsts.iter().max().map_or(0, |last| last + span) + tail };
        let (row_stride, col_stride) = if habit.by_rows { (lead, step) } else { (step, lead) };
        let starts: Vec<usize> = firsts.into_iter().map(|first| first + origin).collect();
        let layout =
            Layout::strided(rows, cols, row_stride, col_stride).with_offset(starts.first().map_or(0, |&start| start));
        Self { layout, starts, stride, slot, len }
    }

    /// Whether some elements of a member share their memory.
    pub fn repeats(&self) -> bool {
        self.layout.row_stride() == 0 || self.layout.col_stride() == 0
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {} elements", self.layout, self.len)?;
        match self.stride {
            None => write!(f, ", listed"),
            Some(stride) if self.starts.len() > 1 => write!(f, ", members {stride} apart"),
            Some(_) => Ok(()),
        }
    }
}
