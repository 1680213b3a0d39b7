//! One call of a routine: it is planned, run and judged.

use warpblas::internal::kernels::FORCEABLE;
use warpblas::internal::{forcing, limiting_scratch};
use warpblas::{Handle, MathMode, Result};

use crate::busy::{Neighbours, Rehearsal};
use crate::dice::Dice;
use crate::operand::{Operand, Placed};
use crate::{Context, Failure};

/// A quick run makes one call in so many, besides those that reach a new kernel.
const QUICK_ODDS: usize = 16;
/// An emulator repeats one call in so many; other devices repeat all.
const EMULATED_REPEAT_ODDS: usize = 4;

/// Beside neighbours, a kernel runs again when a call has so many times the bytes of any before: a race needs blocks
/// that overlap and pipelines that go round.
const BUSY_GROWTH: usize = 8;

/// Makes the call with the operands, in their order.
pub type Invoke<'a> = &'a dyn Fn(&Handle, &mut [Placed<'_>]) -> Result<()>;
/// Judges the outputs among the operands as the call left them.
pub type Judge<'a> = &'a dyn Fn(&[Operand]) -> Result<(), String>;

pub struct Trial {
    /// The routine, and whatever a failure should say of the call that the operands do not.
    pub title: String,
    pub operands: Vec<Operand>,
    pub math: MathMode,
    /// Each way to run the call is taken that has a kernel with this in its name.
    pub every_plan_with: Option<&'static str>,
}

/// One way to run a call.
struct Plan {
    forced: Option<&'static str>,
    blas: Handle,
    kernels: Vec<String>,
}

impl Plan {
    fn has(&self, part: &str) -> bool {
        self.kernels.iter().any(|kernel| kernel.contains(part))
    }
}

impl Trial {
    pub fn new(title: impl Into<String>, operands: Vec<Operand>) -> Self {
        Self { title: title.into(), operands, math: MathMode::Default, every_plan_with: None }
    }

    /// Runs the call in each way that reaches a kernel new to the case, and in one way at least.
    pub fn run(&self, context: &Context, dice: &mut Dice, invoke: Invoke<'_>, judge: Judge<'_>) -> Result<(), Failure> {
        let plans = self.plans(context, invoke).map_err(|error| self.describe(dice, None, &error.into()))?;
        let is_reached = |part: &&str| plans.iter().any(|plan| plan.has(part));
        if let Some(part) = self.every_plan_with.filter(|part| !is_reached(part)) {
            return Err(self.describe(dice, plans.first(), &format!("no {part} kernel takes this call").into()));
        }
        if let Some(neighbours) = &context.neighbours {
            return self.run_beside(neighbours, context, dice, &plans, invoke);
        }
        let drawn = if dice.one_in(2) { 0 } else { dice.below(plans.len()) };
        let repeats = context.emulator.is_none() || dice.one_in(EMULATED_REPEAT_ODDS);
        let is_due = !context.quick || dice.one_in(QUICK_ODDS);
        for (index, plan) in plans.iter().enumerate() {
            let is_new = plan.kernels.iter().any(|kernel| !context.kernels.lock().contains_key(kernel));
            if self
                .every_plan_with
                .map_or(is_new || (is_due && index == drawn), |part| plan.has(part) && (is_new || is_due))
            {
                let outcome = self.attempt(&plan.blas, repeats && !context.quick, invoke, judge);
                outcome.map_err(|failure| self.describe(dice, Some(plan), &failure))?;
                self.record(context, plan);
            }
        }
        Ok(())
    }

    /// Runs the call in one way only: on a handle that the caller has set up, forcing this if anything.
    pub fn run_as(
        &self,
        context: &Context,
        dice: &mut Dice,
        (blas, forced): (Handle, Option<&'static str>),
        invoke: Invoke<'_>,
        judge: Judge<'_>,
    ) -> Result<(), Failure> {
        let kernels = self.kernels(&blas, invoke).map_err(|error| self.describe(dice, None, &error.into()))?;
        let plan = Plan { forced, blas, kernels };
        if let Some(neighbours) = &context.neighbours {
            return self.run_beside(neighbours, context, dice, &[plan], invoke);
        }
        let repeats = !context.quick && (context.emulator.is_none() || dice.one_in(EMULATED_REPEAT_ODDS));
        self.attempt(&plan.blas, repeats, invoke, judge)
            .map_err(|failure| self.describe(dice, Some(&plan), &failure))?;
        self.record(context, &plan);
        Ok(())
    }

    /// Runs the call twice, without asking what its kernels are.
    pub fn run_unplanned(
        &self,
        dice: &Dice,
        blas: &Handle,
        invoke: Invoke<'_>,
        judge: Judge<'_>,
    ) -> Result<(), Failure> {
        self.attempt(blas, true, invoke, judge).map_err(|failure| self.describe(dice, None, &failure))
    }

    fn run_beside(
        &self,
        neighbours: &Neighbours,
        context: &Context,
        dice: &Dice,
        plans: &[Plan],
        invoke: Invoke<'_>,
    ) -> Result<(), Failure> {
        let mut rehearsal = None;
        for plan in plans.iter().filter(|plan| self.every_plan_with.is_none_or(|part| plan.has(part))) {
            let is_outgrown = |&bytes: &usize| !context.quick && self.bytes() > BUSY_GROWTH * bytes;
            if plan.kernels.iter().any(|kernel| context.kernels.lock().get(kernel).is_none_or(is_outgrown)) {
                let rehearsal = match &mut rehearsal {
                    Some(rehearsal) => rehearsal,
                    none => none.insert(Rehearsal::new(neighbours, &context.handle, &self.operands)?),
                };
                rehearsal.run(&plan.blas, invoke).map_err(|failure| self.describe(dice, Some(plan), &failure))?;
                self.record(context, plan);
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.operands.iter().map(|operand| operand.memory.len()).sum()
    }

    fn record(&self, context: &Context, plan: &Plan) {
        let mut kernels = context.kernels.lock();
        for kernel in &plan.kernels {
            let bytes = kernels.entry(kernel.clone()).or_default();
            *bytes = self.bytes().max(*bytes);
        }
    }

    /// Whether some way to run the call has a kernel that is new to the case. The operands need no values for this.
    pub fn reaches_new_kernel(&self, context: &Context, invoke: Invoke<'_>) -> Result<bool> {
        let plans = self.plans(context, invoke)?;
        Ok(plans.iter().flat_map(|plan| &plan.kernels).any(|kernel| !context.kernels.lock().contains_key(kernel)))
    }

    /// A handle for each way to run the call, the planner's own first, or for each that `every_plan_with` names.
    pub fn handles(&self, context: &Context, invoke: Invoke<'_>) -> Result<Vec<Handle>, Failure> {
        let plans = self.plans(context, invoke)?.into_iter();
        let handles: Vec<_> =
            plans.filter(|plan| self.every_plan_with.is_none_or(|part| plan.has(part))).map(|plan| plan.blas).collect();
        if handles.is_empty() { Err(format!("no way to run {} is left", self.title).into()) } else { Ok(handles) }
    }

    /// The planner's own choice, and each other that it can be forced to make.
    fn plans(&self, context: &Context, invoke: Invoke<'_>) -> Result<Vec<Plan>> {
        let (device, mut plans) = (context.handle.device(), Vec::<Plan>::new());
        let forceable = if device.is_cpu() { &[] } else { FORCEABLE };
        for forced in std::iter::once(None).chain(forceable.iter().copied().map(Some)) {
            let blas = forced.into_iter().fold(context.handle.with_math_mode(self.math), forcing);
            let kernels = self.kernels(&blas, invoke)?;
            if plans.iter().all(|plan| plan.kernels != kernels) {
                plans.push(Plan { forced, blas, kernels });
            }
        }
        Ok(plans)
    }

    pub fn kernels(&self, blas: &Handle, invoke: Invoke<'_>) -> Result<Vec<String>> {
        // SAFETY: the handle that `explain` lends runs nothing.
        let imagine = |operand| unsafe { Placed::imagine(blas.device(), operand) };
        let mut imagined: Vec<_> = self.operands.iter().map(imagine).collect();
        blas.explain(|blas| invoke(blas, &mut imagined))
    }

    fn attempt(&self, blas: &Handle, repeats: bool, invoke: Invoke<'_>, judge: Judge<'_>) -> Result<(), Failure> {
        let after = self.execute(blas, invoke)?;
        self.operands.iter().zip(&after).try_for_each(|(before, after)| before.require_rest_untouched(after))?;
        judge(&after)?;
        if !repeats {
            return Ok(());
        }
        // With the least workspace that will do, since the bits may not depend on how much memory is free.
        let again = self.execute(&limiting_scratch(blas.clone(), 0), invoke)?;
        match after.iter().zip(again).find(|(first, second)| first.memory != second.memory) {
            Some((first, _)) => Err(format!("the same call left other bits in {} the second time", first.name).into()),
            None => Ok(()),
        }
    }

    /// The operands as the call leaves them.
    pub fn execute(&self, blas: &Handle, invoke: Invoke<'_>) -> Result<Vec<Operand>> {
        let mut placed =
            self.operands.iter().map(|operand| Placed::upload(blas, operand)).collect::<Result<Vec<_>>>()?;
        invoke(blas, &mut placed)?;
        placed.iter().map(|placed| placed.download(blas)).collect()
    }

    fn describe(&self, dice: &Dice, plan: Option<&Plan>, failure: &Failure) -> Failure {
        let mut text = format!("{failure}\ncall: {}, {:?} math (trial {})", self.title, self.math, dice.index);
        text.extend(self.operands.iter().map(|operand| format!("\n  {operand}")));
        if let Some(Plan { forced, kernels, .. }) = plan {
            let forced = forced.map_or(String::new(), |part| format!(" (forcing {part})"));
            text += &format!("\nkernels{forced}: {}", kernels.join(", "));
        }
        text.into()
    }
}
