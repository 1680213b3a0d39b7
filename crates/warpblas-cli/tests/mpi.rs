//! `--mpi`, against the same command in one process.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

/// Runs the command in `folder`, under `mpirun` and with `--mpi` unless there are no `ranks`.
fn warpblas(folder: &Path, ranks: usize, arguments: &str) -> Output {
    let program = env!("CARGO_BIN_EXE_warpblas");
    let mut command = Command::new(if ranks == 0 { program } else { "mpirun" });
    if ranks > 0 {
        command.args("--allow-run-as-root --oversubscribe --bind-to none --timeout 300".split(' '));
        command.args(
            "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1".split(' '),
        );
        command.args(["-n", &ranks.to_string(), program]);
    }
    command.args(arguments.split(' ')).args((ranks > 0).then_some("--mpi")).current_dir(folder);
    // Launchers that share a folder for their sessions remove it under one another.
    let sessions = tempfile::tempdir().unwrap();
    command.env("OMPI_MCA_orte_tmpdir_base", sessions.path());
    command.env("WARPBLAS_DEVICE", "cpu").env("WARPBLAS_THREADS", "1").output().unwrap()
}

#[test]
#[cfg(not(feature = "mpi"))]
fn without_the_feature_it_says_how_to_get_it() {
    let folder = tempfile::tempdir().unwrap();
    for job in ["matmul", "solve"] {
        let output = warpblas(folder.path(), 0, &format!("{job} a.npy b.npy -o c.npy --mpi"));
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("--features mpi"));
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[cfg(feature = "mpi")]
mod with_the_feature {
    use super::*;

    /// Saves a matrix, or a vector if `cols` is 0, of `f64` by rows or of big-endian `i16` by columns.
    fn save(path: &Path, [rows, cols]: [usize; 2], is_plain: bool, element: impl Fn(usize, usize) -> f64) {
        let (descr, order) = if is_plain { ("<f8", "False") } else { (">i2", "True") };
        let shape = if cols == 0 { format!("({rows},)") } else { format!("({rows}, {cols})") };
        let dictionary = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}");
        let mut bytes = [b"\x93NUMPY\x01\x00\x76\x00", format!("{dictionary:<117}\n").as_bytes()].concat();
        for index in 0..rows * cols.max(1) {
            match is_plain {
                true => bytes.extend(element(index / cols.max(1), index % cols.max(1)).to_le_bytes()),
                false => bytes.extend((element(index % rows, index / rows) as i16).to_be_bytes()),
            }
        }
        fs::write(path, bytes).unwrap();
    }

    fn small(row: usize, col: usize) -> f64 {
        ((row * 7 + col * col * 3 + row * col) % 11) as f64 - 5.0
    }

    /// What both streams said.
    fn succeeds(folder: &Path, ranks: usize, arguments: &str) -> String {
        let output = warpblas(folder, ranks, arguments);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success(), "{arguments}: {text}");
        text
    }

    #[test]
    fn a_product_is_the_same_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        save(&path("a.npy"), [70, 101], true, small);
        save(&path("b.npy"), [101, 45], false, small);
        save(&path("x.npy"), [101, 0], true, small);
        let header = format!("{:<117}\n", "{'descr': '<f8', 'fortran_order': False, 'shape': (7, 10, 101), }");
        let a = fs::read(path("a.npy")).unwrap();
        fs::write(path("stack.npy"), [&a[..10], header.as_bytes(), &a[128..]].concat()).unwrap();
        fs::write(path("b.mtx"), "%%MatrixMarket matrix coordinate real symmetric\n101 101 2\n100 2 3\n7 7 -1\n")
            .unwrap();
        for (ranks, operands) in [
            (4, "stack.npy b.mtx"),
            (4, "a.npy b.npy"),
            (3, "b.npy a.npy --transpose-a --transpose-b --dtype c32"),
            (6, "a.npy x.npy"),
            (2, "x.npy b.npy --dtype f32 --device cpu,emu:sm90"),
            (1, "x.npy x.npy"),
        ] {
            succeeds(folder.path(), 0, &format!("matmul {operands} -o one.npy"));
            let text = succeeds(folder.path(), ranks, &format!("matmul {operands} -o all.npy"));
            // The sums are exact, so only the sign of a zero may differ.
            let [one, all] = ["one.npy", "all.npy"].map(|name| {
                let unsigned = |&word| if f32::from_le_bytes(word) == 0.0 { [0; 4] } else { word };
                Vec::from_iter(fs::read(path(name)).unwrap().as_chunks().0.iter().map(unsigned))
            });
            assert!(one == all, "{operands}");
            assert_eq!(text.matches("gemm: 100%").count(), 1, "{text}");
        }
    }

    #[test]
    fn a_system_gets_the_factorisation_that_suits_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let symmetric =
            |row: usize, col: usize, diagonal| if row == col { diagonal } else { small(row.min(col), row.max(col)) };
        save(&path("b.npy"), [75, 2], true, small);
        type Element<'a> = &'a dyn Fn(usize, usize) -> f64;
        let cases: [(_, _, Element<'_>, _); 4] = [
            (4, true, &|row, col| symmetric(row, col, 400.0), "Cholesky"),
            (2, false, &|row, col| symmetric(row, col, 400.0), "Cholesky"),
            (3, false, &|row, col| symmetric(row, col, if row < 70 { 400.0 } else { -400.0 }), "LU"),
            (4, true, &|row, col| symmetric(row, col, 400.0) + f64::from((row, col) == (3, 70)), "LU"),
        ];
        for (ranks, is_plain, element, method) in cases {
            save(&path("a.npy"), [75, 75], is_plain, element);
            succeeds(folder.path(), 0, "solve a.npy b.npy -o one.npy");
            let text = succeeds(folder.path(), ranks, "solve a.npy b.npy -o all.npy --explain");
            assert!(
                text.contains(&format!("method: {method}")) && text.contains("e0\n") && !text.contains("warning"),
                "{text}"
            );
            let [one, all] = ["one.npy", "all.npy"].map(|name| fs::read(path(name)).unwrap());
            assert_eq!((&one[..128], one.len()), (&all[..128], all.len()));
            let [one, all] =
                [&one, &all].map(|bytes| bytes[128..].as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)));
            assert!(one.zip(all).all(|(one, all)| (one - all).abs() < 1e-15));
        }

        save(&path("a.npy"), [2, 2], true, |row, col| 1.0 + (row * col) as f64 * f64::EPSILON);
        save(&path("b.npy"), [2, 0], true, small);
        let text = succeeds(folder.path(), 2, "solve a.npy b.npy -o all.npy");
        assert_eq!(text.matches("no digit of the solution").count(), 1, "{text}");
    }

    #[test]
    fn an_overflow_on_another_rank_is_told_once() {
        let folder = tempfile::tempdir().unwrap();
        save(&folder.path().join("a.npy"), [40, 40], true, |row, col| if row + col == 78 { 1e200 } else { 0.0 });
        let text = succeeds(folder.path(), 2, "matmul a.npy a.npy -o c.npy");
        assert_eq!(text.matches("the result overflowed f64").count(), 1, "{text}");
    }

    #[test]
    fn a_failure_is_told_once_and_leaves_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        save(&path("a.npy"), [40, 40], true, |row, col| f64::from(row == col && row != 35));
        save(&path("nan.npy"), [40, 40], true, |row, col| if (row, col) == (39, 38) { f64::NAN } else { 1.0 });
        save(&path("wide.npy"), [3, 40], true, small);
        save(&path("long.npy"), [2_000_000, 1], true, small);
        let header = format!("{:<117}\n", "{'descr': '<f8', 'fortran_order': False, 'shape': (2, 40, 20), }");
        let a = fs::read(path("a.npy")).unwrap();
        fs::write(path("stack.npy"), [&a[..10], header.as_bytes(), &a[128..]].concat()).unwrap();
        fs::write(path("bad.mtx"), "%%MatrixMarket matrix coordinate real general\n40 1 1\n1 1 x\n").unwrap();
        let disagreeing = format!(
            "matmul a.npy a.npy -o c.npy --mpi : -n 1 {} matmul a.npy a.npy -o c.npy --transpose-a",
            env!("CARGO_BIN_EXE_warpblas")
        );
        for (arguments, words) in [
            (&*disagreeing, "different files or options"),
            ("matmul long.npy long.npy --transpose-b -o c.npy", "one node's parts would take"),
            ("solve a.npy a.npy -o c.npy", "a.npy is singular in f64: its factor has a zero in column 35"),
            ("solve nan.npy a.npy -o c.npy", "element [39, 38] is NaN"),
            ("solve wide.npy wide.npy -o c.npy", "it must be a square matrix"),
            ("matmul a.npy wide.npy -o c.npy", "the inner sizes, 40 and 3"),
            ("matmul a.npy missing.npy -o c.npy", "missing.npy"),
            ("matmul a.npy a.npy -o missing/c.npy", "cannot write"),
            ("matmul a.npy a.npy -o c.mtx", "a regular .npy file"),
            ("matmul a.npy stack.npy -o c.npy", "--mpi multiplies a stack only if"),
            ("solve a.npy bad.mtx -o c.npy", "bad.mtx: line 3"),
            ("matmul a.npy a.npy -o c.npy --dtype f16", "--dtype f32"),
        ] {
            let output = warpblas(folder.path(), 2, arguments);
            let text = String::from_utf8_lossy(&output.stderr);
            assert!(
                output.status.code() == Some(1) && text.matches("error: ").count() == 1 && text.contains(words),
                "{text}"
            );
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 6);
    }

    #[test]
    fn a_link_to_a_new_file_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        save(&folder.path().join("a.npy"), [5, 5], true, small);
        std::os::unix::fs::symlink("there.npy", folder.path().join("c.npy")).unwrap();
        succeeds(folder.path(), 2, "matmul a.npy a.npy -o c.npy");
        assert!(folder.path().join("c.npy").is_symlink() && folder.path().join("there.npy").is_file());
    }
}
