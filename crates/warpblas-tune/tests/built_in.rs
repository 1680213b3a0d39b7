//! The built-in table and the fitter, against the checked-in timings of an H100. Nothing here needs a GPU.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use warpblas_kernels::cost::CostTable;
use warpblas_tune::{Quality, Timings, fit};

static TIMINGS: LazyLock<Timings> =
    LazyLock::new(|| Timings::from_bytes(include_bytes!("../timings/h100.csv.gz")).unwrap());

#[test]
fn the_choice_is_near_the_best_on_calls_that_were_not_fitted() {
    let quality = Quality::of(CostTable::built_in(), &TIMINGS);
    println!("{quality}");
    let far_off = quality.losses.iter().filter(|(loss, _)| *loss > 0.25).count();
    assert!(quality.losses.len() > 5000 && quality.untimed * 15 <= quality.losses.len(), "{quality}");
    assert!(quality.mean() <= 0.012, "{quality}");
    assert!(
        far_off * 200 <= quality.losses.len() && quality.worst() <= 1.0,
        "{far_off} lose a quarter: {:#?}",
        &quality.losses[..5]
    );
}

#[test]
fn the_fitter_learns_from_nothing_and_never_sees_the_calls_that_judge_it() {
    let some = Timings {
        calls: TIMINGS.calls.iter().step_by(TIMINGS.calls.len() / 5000).cloned().collect(),
        ..TIMINGS.clone()
    };
    let empty = CostTable::new("", &BTreeMap::new());
    let table = fit(&some, &empty, 200, |_| ());
    let [before, after] = [&empty, &table].map(|table| Quality::of(table, &some));
    assert!(before.mean() > 0.5 && after.mean() < 0.05 && after.untimed * 5 < after.losses.len(), "{before}; {after}");

    let mut altered = some.clone();
    let held_out = altered.calls.iter_mut().filter(|call| call.case.is_held_out());
    held_out.flat_map(|call| &mut call.times).for_each(|(_, time)| *time = 1);
    assert_eq!(fit(&altered, &table, 3, |_| ()).to_string(), fit(&some, &table, 3, |_| ()).to_string());
}

#[test]
fn brief_calls_leave_the_prices_of_long_ones_alone() {
    let brief = Timings { calls: TIMINGS.calls[..300].to_vec(), ..TIMINGS.clone() };
    let (built_in, table) = (CostTable::built_in(), fit(&brief, CostTable::built_in(), 50, |_| ()));
    let prices =
        |table: &CostTable| Vec::from_iter(table.names().flat_map(|name| table.row(name).unwrap().0).flatten());
    let lost = prices(built_in).into_iter().zip(prices(&table)).filter(|&(old, new)| old > 0.0 && new == 0.0).count();
    assert!(lost < 50, "{lost} prices became zero");
}

#[test]
fn timings_are_read_as_they_were_written() {
    let mut some = Timings { calls: TIMINGS.calls[..200].to_vec(), ..TIMINGS.clone() };
    some.calls.insert(0, some.calls[0].clone());
    let bytes = some.to_bytes().unwrap();
    assert_eq!(Timings::from_bytes(&bytes).unwrap(), some);
    assert!(Timings::from_bytes(&bytes[..bytes.len() / 2]).is_err() && Timings::from_bytes(b"m,n,k").is_err());
}
