//! `warpblas run`, with a stand-in for the library and the shell as the program.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

/// A prefix with the command in `bin`.
fn installed() -> TempDir {
    let prefix = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::create_dir(prefix.path().join("bin")).unwrap();
    fs::hard_link(env!("CARGO_BIN_EXE_warpblas"), prefix.path().join("bin/warpblas")).unwrap();
    prefix
}

fn add_library(prefix: &Path, folder: &str) -> PathBuf {
    let (source, library) = (prefix.join("library.c"), prefix.join(folder).join("libwarpblas_cublas.so"));
    fs::create_dir_all(prefix.join(folder)).unwrap();
    fs::write(&source, "int cublasCreate_v2(void) { return 0; }").unwrap();
    assert!(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success());
    library.canonicalize().unwrap()
}

fn run(prefix: &Path, options: &[&str], script: &str) -> Output {
    let mut command = Command::new(prefix.join("bin/warpblas"));
    command.env("HOME", prefix).env("XDG_CACHE_HOME", prefix.join("cache")).env("LD_LIBRARY_PATH", "/earlier");
    command.env_remove("LD_PRELOAD").env_remove("WARPBLAS_DLSYM");
    command.arg("run").args(options).args(["--", "sh", "-c", script, "--alone"]).output().unwrap()
}

#[track_caller]
fn printed(output: Output) -> String {
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_program_has_the_library_under_the_names_that_it_may_ask_for() {
    let script = r#"grep -o '/.*libwarpblas_cublas.so' /proc/$$/maps | uniq; cd "${LD_LIBRARY_PATH%%:*}"
                    echo *; readlink libcublas.so; echo "${LD_LIBRARY_PATH#*:} $WARPBLAS_DLSYM $0""#;
    let prefix = installed();
    let expected = |library: &Path, names| format!("{0}\n{names}\n{0}\n/earlier 1 --alone\n", library.display());
    for folder in ["lib", "bin"] {
        let library = add_library(prefix.path(), folder);
        let alone = expected(&library, "libcublas.so libcublas.so.12 libcublas.so.13");
        assert_eq!(printed(run(prefix.path(), &["--alone"], script)), alone);
        assert_eq!(printed(run(prefix.path(), &[], script)), expected(&library, "libcublas.so"));
    }
    let library = add_library(prefix.path(), "a b:c");
    let output = run(prefix.path(), &["--library", library.to_str().unwrap()], script);
    assert_eq!(printed(output), expected(&library, "libcublas.so"));
}

#[test]
fn the_programs_end_is_the_commands() {
    let prefix = installed();
    add_library(prefix.path(), "bin");
    assert_eq!(run(prefix.path(), &[], "exit 42").status.code(), Some(42));
    assert_eq!(run(prefix.path(), &[], "kill -TERM $$").status.signal(), Some(15));
    for (program, code) in [("missing", 127), ("library.c", 126)] {
        let mut command = Command::new(prefix.path().join("bin/warpblas"));
        command.env("XDG_CACHE_HOME", prefix.path().join("cache")).arg("run").arg(prefix.path().join(program));
        let output = command.output().unwrap();
        assert!(output.status.code() == Some(code) && output.stderr.starts_with(b"error: cannot run"), "{output:?}");
    }
}

#[test]
fn the_program_does_not_run_without_a_library() {
    let prefix = installed();
    for (options, reason) in [
        (&[][..], "libwarpblas_cublas.so was not found"),
        (&["--library", "/no/such/file"], "cannot read /no/such/file"),
        (&["--library", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")], "is not a cuBLAS library"),
    ] {
        let output = run(prefix.path(), options, "echo ran");
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), output.stdout.len(), complaint.lines().count()), (Some(1), 0, 1));
        assert!(complaint.contains(reason), "{complaint}");
    }
}
