//! The epilogue for [residues](crate::tile::split::residues): each sum becomes a byte, and each lane stores its own.

use warpblas_core::{DType, Product};
use warpblas_ptx::Launch;
use warpblas_ptx::build::*;

use super::output::{Output, SUMS};
use super::schedule::Place;
use super::{Details, Encoding, Hopper, Job, Major, Tile, Writeback};
use crate::parts::Matrix;
use crate::tile::fragment;
use crate::tile::layout::CHUNK;
use crate::tile::split::residues::{Reduction, ReductionArg};
use crate::tile::tma::Feed;

impl Hopper {
    pub const RESIDUES: Self = Self {
        encoding: Encoding::Whole([DType::I8; 2]),
        tile: Tile::LARGE,
        majors: [Major::K; 2],
        writeback: Writeback::Residues,
        is_scaled: false,
    };

    /// For a batch of planes whose c runs down its columns.
    pub fn launch_residues(planes: &Product, reduction: ReductionArg, multiprocessors: u32) -> Launch {
        let product @ Product { a, b, c, count, .. } = planes.t();
        let job = Job {
            matmul: &product.into(),
            groups: None,
            rows: 0..c.rows,
            cols: 0..c.cols,
            depth: 0..a.cols,
            parts: 1,
            tile: Self::RESIDUES.tile,
            stream: None,
            feeds: [a, b.t()].map(|matrix| Feed { matrix, planes: count, major: Major::K }),
            marks: 0,
            survey: 0,
        };
        let launch = Self::RESIDUES.launch(&job, multiprocessors);
        let details = Details { reduction, ..bytemuck::pod_read_unaligned(&launch.params) };
        Launch { params: bytemuck::bytes_of(&details).into(), ..launch }
    }
}

impl Output<'_> {
    /// Stores the 16 rows at `place`, of which this thread has sum number `i` as `sum(i)`.
    pub fn store_residues(&self, sum: &dyn Fn(u32) -> Val<f32>, reduction: Reduction, place: Place) {
        let arg = self.details().part(|details| &details.c);
        let c = Matrix { origin: Matrix::strided_origin(arg, place.c_batch.cast()), ..self.c() };
        let ([row, word], [rows, cols]) = (fragment::row_and_word(), self.shape());
        reduction.with_plane(place.c_batch, |reduce| {
            for half in 0..2 {
                let row = place.c_row + row + 8 * half;
                let first = c.at(row.cast(), (place.c_col + word * 16).cast());
                for chunk in 0..self.kernel.tile.cols / CHUNK {
                    let own =
                        |word: u32| [0, 1, 4, 5].map(|index| sum(chunk * SUMS + 8 * word + 2 * half + index).bitcast());
                    let words = [0, 1, 2, 3].map(|word| reduce(own(word)));
                    let is_inside = row.lt(rows) & (place.c_col + chunk * CHUNK).lt(cols);
                    when(is_inside, || first.offset(i64::from(chunk * CHUNK)).store_vector(&words));
                }
            }
        });
    }
}
