//! Layouts and views, against the formula that defines them. Each element of the data is its own index.

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warpblas::{Device, ErrorKind, Handle, Layout, MatrixMut, MatrixRef, VectorMut, VectorRef};

const LEN: usize = 120;

fn indices() -> Vec<f64> {
    (0..LEN).map(|index| index as f64).collect()
}

fn cpu() -> Handle {
    Handle::new(&Device::cpu()).unwrap()
}

fn layouts() -> impl Strategy<Value = Layout> {
    (0..7usize, 0..7usize, -14..15isize, -14..15isize, 0..LEN + 2)
        .prop_map(|(rows, cols, down, across, offset)| Layout::strided(rows, cols, down, across).with_offset(offset))
}

/// Where arithmetic wraps, or nearly does.
fn extremes() -> impl Strategy<Value = isize> {
    let near = (0..64u32, -1..2isize, any::<bool>()).prop_map(|(bits, step, negated)| {
        let size = (1isize << bits).wrapping_add(step);
        if negated { size.wrapping_neg() } else { size }
    });
    prop_oneof![near, 0..4isize]
}

/// Row by row.
fn places(layout: Layout) -> Vec<Vec<isize>> {
    let place = |i: usize, j: usize| {
        layout.offset() as isize + i as isize * layout.row_stride() + j as isize * layout.col_stride()
    };
    (0..layout.rows()).map(|i| (0..layout.cols()).map(|j| place(i, j)).collect()).collect()
}

fn lie_inside(places: &[isize]) -> bool {
    places.iter().all(|place| (0..LEN as isize).contains(place))
}

fn are_distinct(places: &[isize]) -> bool {
    places.iter().collect::<HashSet<_>>().len() == places.len()
}

fn read(view: MatrixRef<'_, f64>) -> Vec<isize> {
    view.to_row_major(&cpu()).unwrap().into_iter().map(|index| index as isize).collect()
}

fn read_vector(view: VectorRef<'_, f64>) -> Vec<isize> {
    view.to_vec(&cpu()).unwrap().into_iter().map(|index| index as isize).collect()
}

fn filled_layouts() -> impl Strategy<Value = Layout> {
    layouts().prop_filter("it is inside", |&layout| {
        layout.rows() * layout.cols() > 0 && lie_inside(&places(layout).concat())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_layout_is_accepted_just_when_its_elements_are_inside(layout in layouts()) {
        let (data, places) = (indices(), places(layout).concat());
        match MatrixRef::from_slice(&data, layout) {
            Ok(view) => prop_assert_eq!(read(view), places),
            Err(error) => prop_assert!(error.kind() == ErrorKind::OutOfBounds && !lie_inside(&places), "{}", error),
        }
    }

    #[test]
    fn no_overflow_lets_a_layout_reach_outside(numbers in proptest::array::uniform5(extremes())) {
        let [rows, cols, down, across, offset] = numbers;
        let layout = Layout::strided(rows as usize, cols as usize, down, across).with_offset(offset as usize);
        if MatrixRef::from_slice(&indices(), layout).is_ok() && rows != 0 && cols != 0 {
            let reach = |size: isize, stride: isize| [0, (size as usize as i128 - 1).saturating_mul(stride as i128)];
            for (i, j) in reach(rows, down).into_iter().flat_map(|i| reach(cols, across).map(|j| (i, j))) {
                prop_assert!((0..LEN as i128).contains(&i.saturating_add(j).saturating_add(offset as usize as i128)));
            }
        }
    }

    #[test]
    fn an_output_never_overlaps_itself_and_is_written_exactly(layout in filled_layouts()) {
        let (mut data, places) = (indices(), places(layout).concat());
        let Ok(view) = MatrixMut::from_slice(&mut data, layout) else {
            // Rows or columns that lie apart, as in every BLAS layout, are always accepted.
            let [down, across] = [layout.row_stride(), layout.col_stride()].map(isize::unsigned_abs);
            let is_nested = down * layout.rows() <= across || across * layout.cols() <= down;
            prop_assert!(!(is_nested && are_distinct(&places)));
            return Ok(());
        };
        prop_assert!(are_distinct(&places));
        let minus_one = MatrixRef::from_slice(&[-1.0], Layout::strided(layout.rows(), layout.cols(), 0, 0)).unwrap();
        cpu().copy(minus_one, view).unwrap();
        let expected = (0..LEN as isize).map(|index| if places.contains(&index) { -1.0 } else { index as f64 });
        prop_assert_eq!(data, Vec::from_iter(expected));
    }

    #[test]
    fn the_members_of_an_output_batch_never_overlap(layout in filled_layouts(), count in 1..4usize, stride in -40..41isize) {
        let members = (0..count as isize).flat_map(|member| places(layout).concat().into_iter().map(move |place| place + member * stride));
        let (mut data, all) = (indices(), Vec::from_iter(members));
        prop_assert_eq!(VectorRef::from_slice(&data).as_batch(layout, count, stride).is_ok(), lie_inside(&all));
        if VectorMut::from_slice(&mut data).as_batch(layout, count, stride).is_ok() {
            prop_assert!(lie_inside(&all) && are_distinct(&all));
        }
    }

    #[test]
    fn transposes_and_blocks_compose(
        layout in filled_layouts(),
        steps in proptest::collection::vec((any::<bool>(), proptest::array::uniform4(0..3usize)), 1..4),
    ) {
        let (data, mut model) = (indices(), places(layout));
        let mut view = MatrixRef::from_slice(&data, layout).unwrap();
        for (transposes, [top, left, below, right]) in steps {
            if transposes {
                view = view.t();
                model = (0..view.rows()).map(|i| model.iter().map(|row| row[i]).collect()).collect();
            }
            let (rows, cols) = (top..(view.rows() + 1).saturating_sub(below), left..(view.cols() + 1).saturating_sub(right));
            let fits = rows.start <= rows.end && cols.start <= cols.end && below > 0 && right > 0;
            let block = view.block(rows.clone(), cols.clone());
            prop_assert_eq!(block.as_ref().err().map(|error| error.kind()), (!fits).then_some(ErrorKind::OutOfBounds));
            if let Ok(block) = block {
                (view, model) = (block, model[rows].iter().map(|row| row[cols.clone()].to_vec()).collect());
            }
            prop_assert_eq!(read(view), model.concat());
        }
        let diagonal = model.iter().enumerate().filter_map(|(i, row)| row.get(i).copied());
        prop_assert_eq!(read_vector(view.diagonal()), Vec::from_iter(diagonal));
        for (i, row) in model.iter().enumerate() {
            prop_assert_eq!(read_vector(view.row(i).unwrap().reversed()), Vec::from_iter(row.iter().rev().copied()));
        }
    }

    #[test]
    fn a_strided_vector_has_the_elements_that_it_names(first in 0..LEN + 2, len in 1..12usize, step in -20..21isize) {
        let (data, places) = (indices(), Vec::from_iter((0..len as isize).map(|index| first as isize + index * step)));
        let view = VectorRef::from_slice(&data).strided(first, len, step);
        prop_assert_eq!(view.ok().map(read_vector), lie_inside(&places).then_some(places));
    }
}
