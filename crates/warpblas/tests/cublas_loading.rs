//! Which cuBLAS is loaded, shown with stub libraries. Each case needs a process of its own, since the
//! loader reads its search path only at the start.
#![cfg(target_os = "linux")]

use std::error::Error;
use std::fmt::Write;
use std::process::Command;
use std::{env, fs};

/// Set in the child, which reports what it loads.
const IS_CHILD: &str = "WARPBLAS_TEST_LOADS_CUBLAS";

/// The functions that the engine asks for, from its two tables.
fn symbols() -> Vec<String> {
    let management = include_str!("../src/engine/cublas/library.rs").lines();
    let management = management.filter_map(|line| line.trim().strip_prefix("fn cublas")?.split('(').next());
    let (_, table) = include_str!("../src/engine/cublas/routines.rs").split_once("\nroutines! {").unwrap();
    let routines = table.split('"').skip(1).step_by(2).flat_map(str::split_whitespace).filter(|&name| name != "-");
    management.map(|name| format!("cublas{name}")).chain(routines.map(|name| format!("cublas{name}_64"))).collect()
}

/// What a process says of cuBLAS when it has stubs of these major versions, which lack the function `missing`.
fn report(test: &str, majors: &[u32], missing: &str) -> String {
    if env::var_os(IS_CHILD).is_some() {
        match warpblas::internal::cublas_version() {
            Ok(version) => eprint!("{version}"),
            Err(error) => {
                let causes = std::iter::successors(error.source(), |&cause| cause.source());
                let last = causes.last().expect("the loader has a reason").to_string();
                assert!(last.contains("libcublas.so.1"), "{last}");
                eprint!("{:?}: {error}", error.kind());
            }
        }
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    // The loader gives up on a name at a file that is no library, so these hide whatever is installed.
    for name in ["libcuda.so.1", "libcublas.so.12", "libcublas.so.13"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    for major in majors {
        let mut code = format!("int cublasGetProperty(int i, int *out) {{ *out = i ? i : {major}; return 0; }}\n");
        writeln!(code, "static int fail(void) {{ return 1; }}").unwrap();
        for symbol in symbols().iter().filter(|&symbol| symbol != "cublasGetProperty" && symbol != missing) {
            writeln!(code, "int {symbol}(void) __attribute__((alias(\"fail\")));").unwrap();
        }
        fs::write(folder.path().join("stub.c"), code).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "stub.c", "-o", &format!("libcublas.so.{major}")]).current_dir(&folder);
        assert!(cc.status().expect("cc is needed").success());
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([test, "--exact", "--nocapture"]).env(IS_CHILD, "1").env("LD_LIBRARY_PATH", folder.path());
    let output = child.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn either_version_loads_and_the_newer_is_preferred() {
    for (majors, version) in [(&[12][..], "12.1.2"), (&[13], "13.1.2"), (&[12, 13], "13.1.2")] {
        assert_eq!(report("either_version_loads_and_the_newer_is_preferred", majors, ""), version);
    }
}

#[test]
fn a_missing_symbol_is_an_error() {
    for symbol in ["cublasSetWorkspace_v2", "cublasZher2k_v2_64"] {
        let expected = format!("Unavailable: cuBLAS lacks {symbol}; CUDA 12.0 or later is needed");
        assert_eq!(report("a_missing_symbol_is_an_error", &[12], symbol), expected);
    }
}

#[test]
fn a_missing_library_is_an_error() {
    let expected = "Unavailable: cuBLAS (libcublas.so.13 or libcublas.so.12) was not found";
    assert_eq!(report("a_missing_library_is_an_error", &[], ""), expected);
}
