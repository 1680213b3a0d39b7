//! Tunes an emulated GPU as a user tunes a real one.

use std::fs;
use std::path::Path;
use std::process::Command;

use warpblas::internal::kernels::cost::{CostTable, Row};
use warpblas_tune::{FEWEST_CALLS, Timings};

const TABLE: &str = "costs/Emulated-sm-90.costs";
const EXPLAIN: &str = "matmul --random 40 --device emu:sm90 --explain";

/// Whether it succeeded, and what it printed and reported.
fn run(folder: &Path, line: &str) -> (bool, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warpblas"));
    command.args(line.split(' ')).current_dir(folder).env("WARPBLAS_COSTS", "costs").env("WARPBLAS_DEVICE", "cpu");
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// One in which the portable kernel costs nothing.
fn partial_table(gpu: &str) -> String {
    let built_in = CostTable::built_in();
    let row =
        |name: &str| if name.contains("portable") { Row(Default::default()) } else { built_in.row(name).unwrap() };
    CostTable::new(gpu, &built_in.names().map(|name| (name.to_owned(), row(name))).collect()).to_string()
}

#[test]
fn a_short_run_is_saved_only_where_it_is_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let (succeeded, printed, reported) =
        run(path, "tune --device emu:sm90 --seconds 1 --timings t.csv.gz -o first.txt");
    assert!(succeeded && printed.ends_with("saved first.txt\n"), "{printed}{reported}");
    assert!(run(path, "tune --from t.csv.gz -o again.txt").0);
    assert_eq!(fs::read(path.join("first.txt")).unwrap(), fs::read(path.join("again.txt")).unwrap());

    let (succeeded, _, reported) = run(path, "tune --from t.csv.gz");
    assert!(!succeeded && reported.contains("give more --seconds") && !path.join(TABLE).exists(), "{reported}");
}

#[test]
fn later_processes_find_a_tuned_table() {
    let folder = tempfile::tempdir().unwrap();
    let (path, info) = (folder.path(), || run(folder.path(), "info").1);
    let mut timings = Timings::from_bytes(&fs::read("../warpblas-tune/timings/h100.csv.gz").unwrap()).unwrap();
    timings.gpu = "Emulated sm_90".into();
    timings.calls.truncate(FEWEST_CALLS);
    timings.calls.iter_mut().for_each(|call| call.times.truncate(2));
    fs::write(path.join("t.csv.gz"), timings.to_bytes().unwrap()).unwrap();

    assert!(!info().contains("tuned"));
    let (succeeded, printed, reported) = run(path, "tune --from t.csv.gz");
    assert!(succeeded && printed.ends_with(&format!("saved {TABLE}\n")), "{printed}{reported}");
    assert!(info().contains(&format!("cost table: tuned, from {TABLE}")), "{}", info());
}

#[test]
fn a_saved_table_decides_unless_it_is_unfit() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), partial_table("Emulated sm_90"));
    let (path, save) = (folder.path(), |bytes: &[u8]| fs::write(folder.path().join(TABLE), bytes).unwrap());
    fs::create_dir(path.join("costs")).unwrap();
    save(whole.replace('\n', "\r\n").as_bytes());
    let (succeeded, printed, reported) = run(path, EXPLAIN);
    assert!(succeeded && printed.contains("gemm_portable") && !reported.contains("not used"), "{printed}{reported}");

    for (bytes, cause) in [
        (&whole.as_bytes()[..5000], "it is damaged"),
        (&[0xff, 0xfe, 0], "UTF-8"),
        (partial_table("NVIDIA A100").as_bytes(), "it is for the NVIDIA A100"),
        (CostTable::new("Emulated sm_90", &Default::default()).to_string().as_bytes(), "kernels of another version"),
    ] {
        save(bytes);
        let (succeeded, printed, reported) = run(path, EXPLAIN);
        assert!(succeeded && !printed.contains("gemm_portable"), "{cause}: {printed}");
        assert_eq!(reported.matches(cause).count(), 1, "{reported}");
        assert!(
            run(path, "info")
                .1
                .lines()
                .any(|line| line.contains("cost table: built in, since") && line.contains(cause))
        );
    }
}

#[test]
fn what_cannot_be_tuned_is_refused_at_once_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes.txt"), "m,n,k").unwrap();
    for (line, cause) in [
        ("tune", "this is the CPU"),
        ("tune --from notes.txt", "cannot read notes.txt"),
        ("tune --device emu:sm90 -o nowhere/table", "cannot write nowhere/table"),
        ("tune --device emu:sm90 -o same --timings same", "two outputs"),
    ] {
        let (succeeded, _, reported) = run(folder.path(), line);
        assert!(!succeeded && reported.contains(cause), "{line}: {reported}");
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
