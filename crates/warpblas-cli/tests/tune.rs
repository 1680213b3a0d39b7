//! Tunes an emulated GPU as a user tunes a real one.

use std::fs;
use std::path::Path;
use std::process::Command;

use warpblas::internal::kernels::cost::{CostTable, Row};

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
fn a_tuned_table_is_saved_and_its_timings_give_it_again() {
    let folder = tempfile::tempdir().unwrap();
    let (path, info) = (folder.path(), || run(folder.path(), "info").1);
    assert!(!info().contains("tuned"));
    let (succeeded, printed, reported) = run(path, "tune --device emu:sm90 --seconds 2 --timings t.csv.gz");
    assert!(succeeded && printed.ends_with(&format!("saved {TABLE}\n")), "{printed}{reported}");
    assert!(info().contains(&format!("cost table: tuned, from {TABLE}")), "{}", info());

    assert!(run(path, "tune --from t.csv.gz -o again.txt").0);
    assert_eq!(fs::read(path.join(TABLE)).unwrap(), fs::read(path.join("again.txt")).unwrap());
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
