//! Products whose inputs are repacked, as much at a time as the scratch holds. The panels change no bit.

use std::ops::Range;

use warpblas_core::{Coefficient, Matmul, Operand, Product, Result};

use super::{Assignment, Planner, are_twins};
use crate::gemm::hopper::{Groups, Job};
use crate::gemm::portable::Portable;
use crate::plan::shapes::ranges;
use crate::tile::split::{Marks, Planes, Repack, Surveyor, Task, Transpose};
use crate::tile::stream_k::Sharing;
use crate::tile::tma::Feed;

/// The most of k that is split at a time. It is fixed because, unlike the other sides of a panel, it changes the bits.
pub(super) const SPLIT_DEPTH: usize = Surveyor::MOST_DEPTH;

/// That of equal layers of a split product, so that the last is not too shallow.
fn layer_depth(depth: usize) -> usize {
    depth.div_ceil(depth.div_ceil(SPLIT_DEPTH)).next_multiple_of(64).min(depth)
}

/// How much of a product is repacked and multiplied at a time.
#[derive(Clone, Copy)]
struct Panels {
    rows: usize,
    cols: usize,
    depth: usize,
    count: usize,
}

/// The scratch's sections, as sizes or as addresses.
#[derive(Clone, Copy)]
struct Sections<T> {
    planes: [T; 2],
    marks: T,
    survey: T,
}

impl Assignment<'_> {
    /// Whether the planes of a are those of b too, as in a syrk that is done at once.
    fn has_twins(&self, panels: Panels) -> bool {
        let product @ Product { c, .. } = &self.matmul.product;
        are_twins(product, self.kernel) && (panels.rows, panels.cols) == (c.rows, c.cols) && self.ends.is_none()
    }

    /// Some rows of a (side 0) or of the transpose of b (side 1), and their planes at `address`.
    fn planes(&self, product: &Product, side: usize, [rows, depth]: [Range<usize>; 2], address: u64) -> Planes {
        let (input, after) = if side == 0 { (product.a, None) } else { (product.b.t(), Some(product.a.rows)) };
        let (encoding, major) = (self.kernel.encoding, self.kernel.majors[side]);
        Planes { encoding, input, rows, depth, count: product.count, major, after, address }
    }

    fn sizes(&self, panels: Panels) -> Sections<usize> {
        let part = Product { count: panels.count, ..self.matmul.product };
        let planes = [(0, panels.rows), (1, panels.cols)].map(|(side, rows)| {
            let is_there = self.direct[side].is_some() || (side == 1 && self.has_twins(panels));
            if is_there { 0 } else { self.planes(&part, side, [0..rows, 0..panels.depth], 0).bytes() }
        });
        let marks = match self.kernel.encoding.is_split() {
            true => Marks::bytes(part.c.rows, Portable::for_product(&part)[1].tiles(&part)[1], panels.count),
            false => 0,
        };
        let survey = if self.surveyed { Surveyor::bytes(&part) } else { 0 };
        Sections { planes, marks: marks.next_multiple_of(256), survey }
    }

    fn bytes(&self, panels: Panels) -> usize {
        let Sections { planes: [a, b], marks, survey } = self.sizes(panels);
        [a, b, marks, survey].into_iter().fold(0, usize::saturating_add)
    }

    /// Whether one launch can take all of the product, with no more than so many `bytes` repacked.
    pub(super) fn fits_at_once(&self, bytes: usize) -> bool {
        let whole = self.panels(usize::MAX);
        whole.depth == self.matmul.product.a.cols && self.bytes(whole) <= bytes
    }

    /// The largest panels that fit in `room`, or else the smallest.
    fn panels(&self, room: usize) -> Panels {
        let Product { a, c, count, .. } = self.matmul.product;
        // A 16-bit c could not carry the sums from one layer to the next.
        let depth = if self.kernel.encoding.is_split() { layer_depth(a.cols) } else { a.cols };
        let mut panels = Panels { rows: c.rows, cols: c.cols, depth, count };
        let half = |size: usize, axis: usize| size.div_ceil(2).next_multiple_of(self.kernel.panel()[axis]).min(size);
        while self.bytes(panels) > room {
            let (rows, cols) = (half(panels.rows, 0), half(panels.cols, 1));
            let smaller = match panels.count {
                1 => vec![Panels { rows, ..panels }, Panels { cols, ..panels }, Panels { rows, cols, ..panels }],
                count => vec![Panels { count: count.div_ceil(2), ..panels }],
            };
            // Halving one side is enough, except where that parts twins.
            let helpful =
                smaller.into_iter().filter(|&next| next.count < panels.count || self.bytes(next) < self.bytes(panels));
            let Some(next) =
                helpful.min_by_key(|&next| (next.rows < panels.rows && next.cols < panels.cols, self.bytes(next)))
            else {
                break;
            };
            panels = next;
        }
        panels
    }
}

impl Planner<'_> {
    /// Surveys each layer of a `whole` product, and gives `body` the address of the first survey and the way to the next.
    pub(in crate::plan::product) fn with_surveys(
        &mut self,
        whole: &Product,
        whole_depth: usize,
        body: impl FnOnce(&mut Self, [u64; 2]) -> Result<()>,
    ) -> Result<()> {
        let (surveyor, counters) = (Surveyor { dtype: whole.c.dtype }, self.counters());
        let (layers, each) = (Vec::from_iter(ranges(whole.a.cols, layer_depth(whole.a.cols))), Surveyor::ROUTE_BYTES);
        self.with_scratch(each * layers.len(), |planner, first| {
            for (result, depth) in (first..).step_by(each).zip(layers) {
                let task = Task {
                    product: whole,
                    depth,
                    whole_depth,
                    result,
                    keeps_shifts: false,
                    earlier: 0,
                    first_member: 0,
                    planes: &[],
                };
                planner.push(surveyor, surveyor.launch(&task, counters));
            }
            body(planner, [first, each as u64])
        })
    }

    pub(super) fn in_panels(&mut self, assignment: &Assignment<'_>) -> Result<()> {
        let room = if assignment.sharing == Sharing::None { self.scratch_left() } else { usize::MAX };
        let (whole, panels) = (assignment.matmul.product, assignment.panels(room));
        if assignment.surveyed && panels.count < whole.count && assignment.surveys == [0; 2] {
            return self.with_surveys(&whole, assignment.whole_depth, |planner, surveys| {
                planner.in_panels(&Assignment { surveys, ..*assignment })
            });
        }
        let Sections { planes: [a_bytes, b_bytes], marks, .. } = assignment.sizes(panels);
        self.with_scratch(assignment.bytes(panels), |planner, scratch| {
            let at = |offset: usize| scratch + offset as u64;
            let sections = Sections {
                planes: [at(0), at(a_bytes)],
                marks: at(a_bytes + b_bytes),
                survey: if assignment.surveyed { at(a_bytes + b_bytes + marks) } else { 0 },
            };
            for batch in ranges(whole.count, panels.count) {
                for depth in ranges(whole.a.cols, panels.depth) {
                    let [a, b, addend] =
                        [whole.a, whole.b, assignment.matmul.addend].map(|one| one.skip_batch(batch.start));
                    let (c, count) = (whole.c.skip_batch(batch.start * assignment.parts), batch.len());
                    let beta = if depth.start == 0 { whole.beta } else { Coefficient::ONE };
                    let product = Product { a, b, c, beta, count, ..whole };
                    let block_scales =
                        assignment.matmul.block_scales.map(|both| both.map(|one| one.skip(0, batch.start)));
                    let matmul = Matmul { product, addend, block_scales, ..*assignment.matmul };
                    planner.layer(
                        &Assignment { matmul: &matmul, ..*assignment },
                        batch.start,
                        depth,
                        panels,
                        sections,
                    )?;
                }
            }
            Ok(())
        })
    }

    /// Adds `depth` of a product to all of its c. Its batch starts with the whole's `first_member`.
    fn layer(
        &mut self,
        assignment: &Assignment<'_>,
        first_member: usize,
        depth: Range<usize>,
        panels: Panels,
        Sections { planes, marks, survey }: Sections<u64>,
    ) -> Result<()> {
        let Assignment { matmul, kernel, tile, parts, direct, .. } = *assignment;
        let (product, twins) = (&matmul.product, assignment.has_twins(panels));
        let groups = assignment.ends.map(|ends| Groups { ends, first: first_member });
        let mut held = [0..0, 0..0];
        if assignment.surveyed {
            let (surveyor, counters) = (Surveyor { dtype: product.c.dtype }, self.counters());
            let earlier = assignment.surveys[0] + assignment.surveys[1] * (depth.start / panels.depth) as u64;
            let mut filled = Vec::new();
            if surveyor.fills() && (panels.rows, panels.cols) == (product.c.rows, product.c.cols) {
                held = [0..panels.rows, 0..panels.cols];
                let of =
                    |side: usize| assignment.planes(product, side, [held[side].clone(), depth.clone()], planes[side]);
                filled.extend((0..if twins { 1 } else { 2 }).map(of));
            }
            let (depth, whole_depth) = (depth.clone(), assignment.whole_depth);
            let task = Task {
                product,
                depth,
                whole_depth,
                result: survey,
                keeps_shifts: true,
                earlier,
                first_member,
                planes: &filled,
            };
            self.push(surveyor, surveyor.launch(&task, counters));
            if !filled.is_empty() {
                let repack = Repack { dtype: product.c.dtype };
                self.push(repack, repack.launch_again(&filled, product.alpha, survey, self.gpu.multiprocessors));
            }
        }
        for cols in ranges(product.c.cols, panels.cols) {
            for rows in ranges(product.c.rows, panels.rows).filter(|rows| stores_any(&product.c, rows, &cols)) {
                let mut missing = Vec::new();
                let feeds = [(0, &rows), (1, &cols)].map(|(side, rows)| {
                    let address = planes[if twins { 0 } else { side }];
                    let wanted = assignment.planes(product, side, [rows.clone(), depth.clone()], address);
                    if let Some(feed) = direct[side] {
                        let matrix = wanted.input.block(rows.clone(), depth.clone());
                        return Feed { matrix, planes: feed.planes.min(product.count), ..feed };
                    }
                    if std::mem::replace(&mut held[side], rows.clone()) != *rows && !(twins && side == 1) {
                        missing.push(wanted.clone());
                    }
                    wanted.feed()
                });
                self.fill(missing, product.alpha, survey);
                let (cols, depth) = (cols.clone(), depth.clone());
                let job = Job { matmul, groups, rows, cols, depth, parts, tile, stream: None, feeds, marks, survey };
                self.run_job(assignment, job)?;
            }
        }
        if kernel.encoding.is_split() {
            // No flag reaches the host: this always runs, and its blocks leave at once if nothing is marked.
            self.portable(Portable::for_product(product)[1], &matmul.t().into(), depth, marks)?;
        }
        Ok(())
    }

    fn fill(&mut self, sets: Vec<Planes>, alpha: Coefficient, survey: u64) {
        let (kept, turned): (Vec<_>, Vec<_>) = sets.into_iter().partition(Planes::keep_direction);
        if let Some(kernel) = kept.first().map(|planes| Repack { dtype: planes.input.dtype }) {
            self.push(kernel, kernel.launch(&kept, alpha, survey));
        }
        if let Some(kernel) = turned.first().map(|planes| Transpose::new(planes.encoding)) {
            self.push(kernel, kernel.launch(&turned, alpha));
        }
    }
}

fn stores_any(c: &Operand, rows: &Range<usize>, cols: &Range<usize>) -> bool {
    rows.start < cols.end + c.structure.below && cols.start < rows.end + c.structure.above
}
