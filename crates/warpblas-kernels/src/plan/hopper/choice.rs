//! The quickest way to put a product on a wgmma kernel: what is copied, the tile, and the parts of k.

use warpblas_core::{Activation, Coefficient, Matmul, Product};

use super::{Planner, cost};
use crate::gemm::hopper::{Epilogue, Feed, Grid, Hopper, Major, Method, Surveyor, Tile, Turn};
use crate::gemm::partial::PartialSums;
use crate::plan::cost::{Offer, memory_time};

/// Fewer steps do not repay a part of their own.
const LEAST_PART_STEPS: u32 = 4;

/// All that is settled about a product. None of it depends on the scratch that is left.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub kernel: Hopper,
    /// Those of k.
    pub parts: usize,
    /// The inputs that are read where they lie.
    pub direct: [bool; 2],
    /// Whether a survey chooses the pieces.
    pub surveyed: bool,
}

/// What a launch has to cover.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// A whole product or batch.
    Whole,
    /// Any panel of one. A survey of a panel would make the bits depend on the panels.
    Panels,
    Groups,
}

impl Planner<'_> {
    /// For a product whose c runs along its rows. A forced kernel takes no time.
    pub(super) fn cheapest(&self, matmul: &Matmul, method: Method, scope: Scope) -> Offer<Choice> {
        let (product, inputs) = (&matmul.product, [matmul.product.a, matmul.product.b.t()]);
        let epilogue = if scope == Scope::Groups { Epilogue::Scatter } else { Epilogue::of(matmul) };
        // A group may start on any row, and a box only on a multiple of 16 bytes along its lines.
        let may_cross = [0, 1].map(|side| method.element_bytes() == 2 && (side == 1 || scope != Scope::Groups));
        let in_place = [0, 1].map(|side| {
            let major = Feed::direct(inputs[side], product.count).map(|feed| feed.major);
            major.filter(|&major| method.is_one_to_one() && (major == Major::K || may_cross[side]))
        });
        let natural = |side: usize| if may_cross[side] { Major::of(inputs[side]) } else { Major::K };
        let majors = [0, 1].map(|side| in_place[side].unwrap_or_else(|| natural(side)));
        let kernel = Hopper { method, tile: Tile::SMALL, majors, epilogue };
        let may_survey = method.is_split() && product.count == 1 && scope == Scope::Whole;
        let is_survey_forced = may_survey && self.is_forced(Surveyor { dtype: product.c.dtype });
        let surveyed = is_survey_forced || (may_survey && cost::repays_survey(product));
        let plain = Choice { kernel, parts: 1, direct: in_place.map(|major| major.is_some()), surveyed };
        let best = self.cheapest_tile(matmul, plain, scope);
        if is_survey_forced {
            return Offer { time: 0.0, ..best };
        }

        // TMA is slow over lines that end inside a box, so a short input may repay a copy that runs along k.
        let short = usize::from(product.c.cols < product.c.rows);
        let may_turn = method.is_half()
            && scope != Scope::Panels
            && majors[short] == Major::MN
            && inputs[short].is_general()
            && inputs[short].rows < 128;
        let is_turn_forced = may_turn && self.is_forced(Turn::new(method));
        if !(is_turn_forced || (may_turn && best.time > cost::LEAST_WITH_COPY)) {
            return best;
        }
        let mut turned = plain;
        (turned.kernel.majors[short], turned.direct[short]) = (Major::K, false);
        let turned = self.cheapest_tile(matmul, turned, scope);
        if is_turn_forced { Offer { time: 0.0, ..turned } } else { best.or(turned) }
    }

    /// `start` has the fastest epilogue that could write c.
    fn cheapest_tile(&self, matmul: &Matmul, start: Choice, scope: Scope) -> Offer<Choice> {
        let (product @ Product { c, count, .. }, Hopper { method, majors, epilogue, .. }) =
            (&matmul.product, start.kernel);
        let (multiprocessors, grouped) = (self.gpu.multiprocessors, scope == Scope::Groups);
        let steps = (product.a.cols as u32 * method.parts()).div_ceil(method.step_depth());
        let units = |tile: Tile| {
            let units = |rows| Grid::new(method, tile, [rows, c.cols], c.structure.triangle()).units();
            // On average a group leaves half of its last unit empty.
            if grouped {
                units(c.rows + c.rows.min(*count).min(1 << 20) * tile.unit()[0] as usize / 2)
            } else {
                units(c.rows) * *count as u32
            }
        };
        let preparing = cost::preparing(product, &start);
        let task = cost::Task { product, steps, memory_time: memory_time(product), multiprocessors };
        let offer = |tile, units: u32, parts: u32| {
            // No part may be left without a step.
            let parts = steps.div_ceil(steps.div_ceil(parts)) as usize;
            let kernel = Hopper::new(method, tile, majors, if parts > 1 { Epilogue::Scatter } else { epilogue });
            let way = Choice { kernel, parts, ..start };
            Offer { way, time: preparing + cost::multiplying(&task, &way, units) }
        };
        // Nothing beats one small tile for a shallow product this small, and such calls are bound by the host.
        let is_tiny = steps < 2 * LEAST_PART_STEPS && c.rows.max(c.cols) * count <= 256 && !method.is_split();
        if is_tiny && self.resources.forced.is_none() {
            return offer(Tile::SMALL, units(Tile::SMALL), 1);
        }
        let may_cut = !grouped && !method.is_split() && can_add_parts(matmul);
        let offers = || {
            Hopper::tiles(method, grouped).iter().flat_map(|&tile| {
                let units = units(tile);
                let parts = (multiprocessors / (units * tile.cluster())).min(steps / LEAST_PART_STEPS);
                [1].into_iter()
                    .chain((may_cut && parts > 1).then_some(parts))
                    .map(move |parts| offer(tile, units, parts))
            })
        };
        let best = offers().reduce(Offer::or).expect("every method has a tile");
        if self.resources.forced.is_none() {
            return best;
        }
        let forced = if may_cut && self.is_forced(PartialSums::new(c.dtype, true)) {
            let Choice { kernel: Hopper { tile, .. }, parts, .. } = best.way;
            Some(offer(tile, units(tile), parts.max(3) as u32)).filter(|offer| offer.way.parts > 1)
        } else {
            offers().filter(|offer| self.is_forced(offer.way.kernel)).reduce(Offer::or)
        };
        forced.map_or(best, |forced| Offer { time: 0.0, ..forced })
    }
}

/// The parts' sums are added by a kernel that knows only alpha and beta.
fn can_add_parts(matmul: &Matmul) -> bool {
    let product = &matmul.product;
    matmul.bias.is_none()
        && matmul.activation == Activation::None
        && (matmul.scales == [None; 2] || matches!(product.alpha, Coefficient::Host(_)))
        && (product.beta == Coefficient::ZERO || matmul.addend == product.c)
        && !(matmul.invariant || product.c.dtype.is_integer())
}
