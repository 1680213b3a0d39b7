//! Preloads the library into `guests.c`. LAPACK's testers, and NumPy's and SciPy's, check what it computes.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::process::Command;

/// Standard output and standard error of a program with these clients. `first`, `second` and `wide` each have a library
/// of their own, the last with 64-bit integers. `orphan` has none.
fn run(clients: &[&str], offload: &str) -> [String; 2] {
    let folder = tempfile::tempdir().unwrap();
    let compile = |line: String| {
        let mut compiler = Command::new("cc");
        compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests.c")).args(line.split(' '));
        assert!(compiler.current_dir(&folder).status().unwrap().success());
    };
    for (name, integer, mark) in [("first", "int", 100), ("second", "int", 200), ("wide", "long", 300)] {
        compile(format!("-shared -fPIC -DINTEGER={integer} -DOWNER={mark} -o {name}.so"));
        compile(format!("-shared -fPIC -DINTEGER={integer} -DCLIENT ./{name}.so -o {name}"));
    }
    compile("-shared -fPIC -DINTEGER=int -DCLIENT -o orphan".into());
    compile("-ldl -o program".into());
    let mut command = Command::new(folder.path().join("program"));
    command.args(clients.iter().map(|client| format!("./{client}"))).current_dir(&folder);
    command.env("LD_PRELOAD", std::env::current_exe().unwrap().with_file_name("libwarpblas_offload.so"));
    let output = command.env("WARPBLAS_OFFLOAD", offload).env("WARPBLAS_DEVICE", "cpu").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn small_calls_reach_each_callers_own_library_as_they_were_made() {
    let expected = "200 207 200 200; 0 0 -2\n100 107 100 100; 0 0 -2\n300 307 300 300; 0 0 -2\n";
    for offload in ["", "none"] {
        assert_eq!(run(&["second", "first", "wide"], offload), [expected, ""]);
    }
    assert!(run(&["first"], "some")[1].starts_with("warpblas: WARPBLAS_OFFLOAD=some means nothing"));
}

#[test]
fn of_all_calls_the_library_keeps_bad_ones_and_lapack_with_wide_integers() {
    assert_eq!(run(&["first", "wide"], "all"), ["30 22 4 100; 0 0 -2\n30 22 300 300; 0 0 -2\n", ""]);
}

#[test]
fn a_caller_with_no_library_is_served_on_the_cpu() {
    assert_eq!(
        run(&["orphan"], ""),
        ["30 22 4 -16; 0 1 -2\n", "warpblas: argument 2 of dpotrf_ has an illegal value\n"]
    );
}
