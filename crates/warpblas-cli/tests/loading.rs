//! When kernels are loaded and from what, with stand-ins for an H100's driver and for NVIDIA's assembler.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;

/// It prints a letter for each load: `c` for a cubin, `r` for one that it refuses, and `p` for PTX, or `P` if another
/// was being compiled. The first launch ends the program.
const DRIVER: &str = r#"
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDeviceGetAttribute(int *value, int which) { return *value = which == 75 ? 9 : which == 16 ? 132 : which == 97 ? 232448 : 0, 0; }
int cuDeviceTotalMem_v2(long *bytes) { return *bytes = 80L << 30, 0; }
int cuMemAlloc_v2(void **out, long bytes) { return *out = aligned_alloc(256, bytes), 0; }
int cuMemHostAlloc(void **out, long bytes) { return cuMemAlloc_v2(out, bytes); }
int cuLaunchKernelEx(void) { write(2, "!", 1), _exit(0); }
int cuModuleLoadDataEx(void **out, const char *image) {
    static atomic_int compiling;
    if (!memcmp(image, "\177ELF", 4)) return write(2, getenv("REFUSES") ? "r" : "c", 1), getenv("REFUSES") ? 209 : 0;
    write(2, compiling++ ? "P" : "p", 1);
    if (getenv("IS_SLOW")) usleep(500000);
    return compiling--, 0;
}
"#;

struct Prefix(TempDir);

impl Prefix {
    fn new() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let table =
            fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../warpblas-driver/src/cuda/api.rs")).unwrap();
        let names = table.lines().filter_map(|line| line.trim().strip_prefix("fn cu")?.split('(').next());
        let others = names.filter(|name| !DRIVER.contains(&format!("int cu{name}(")));
        let others: String = others.map(|name| format!("int cu{name}(void) {{ return 0; }}\n")).collect();
        fs::write(folder.path().join("driver.c"), DRIVER.to_owned() + &others).unwrap();
        let mut cc = Command::new("cc");
        assert!(
            cc.args(["-w", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"])
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        fs::write(folder.path().join("ptxas"), "#!/bin/sh\nprintf '\\177ELF' >\"$5\"\n").unwrap();
        fs::set_permissions(folder.path().join("ptxas"), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(folder.path().join("bin")).unwrap();
        fs::hard_link(env!("CARGO_BIN_EXE_warpblas"), folder.path().join("bin/warpblas")).unwrap();
        Self(folder)
    }

    /// Standard output, and the driver's letters.
    fn run(&self, line: &str, variables: &[(&str, &str)]) -> (String, String) {
        let mut command = Command::new(self.0.path().join("bin/warpblas"));
        command.args(line.split(' ')).current_dir(&self.0).env("LD_LIBRARY_PATH", self.0.path());
        command.env("WARPBLAS_DEVICE", "cuda").env("WARPBLAS_THREADS", "4").env_remove("CUDA_MODULE_LOADING");
        let output = command.envs(variables.iter().copied()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    /// The letters of a product whose plan has several kernels.
    fn product(&self, variables: &[(&str, &str)]) -> String {
        let header = "{'descr': '<f4', 'fortran_order': False, 'shape': (2048, 2048)}\n";
        let array =
            [&b"\x93NUMPY\x01\x00"[..], &[header.len() as u8, 0], header.as_bytes(), &vec![0; 16 << 20]].concat();
        fs::write(self.0.path().join("a.npy"), array).unwrap();
        self.run("matmul a.npy a.npy -o c.npy", variables).1
    }
}

#[test]
fn a_plans_kernels_compile_at_once() {
    let letters = Prefix::new().product(&[("IS_SLOW", "1")]);
    assert!(letters.starts_with("pP") && letters.ends_with('!') && letters.len() < 10, "{letters}");
}

#[test]
fn warming_and_eager_loading_leave_no_kernel_for_later() {
    let (prefix, count) = (Prefix::new(), warpblas::internal::kernels::Variant::all().len());
    let (told, letters) = prefix.run("warm", &[]);
    assert!(told.starts_with(&format!("{count} kernels are ready on cuda:0")), "{told}");
    assert_eq!(letters.len(), count);
    assert_eq!(prefix.product(&[("CUDA_MODULE_LOADING", "EAGER")]).to_lowercase(), "p".repeat(count) + "!");
}

#[test]
fn assembled_kernels_are_used_unless_they_are_refused_or_damaged() {
    let prefix = Prefix::new();
    let count = prefix.product(&[]).len() - 1;
    let loads = |variables: &[_]| {
        let letters = prefix.product(variables).to_lowercase();
        ['c', 'r', 'p'].map(|letter| letters.matches(letter).count())
    };
    prefix.run("assemble --ptxas ./ptxas lib/warpblas/kernels", &[]);
    assert_eq!(loads(&[]), [count, 0, 0]);
    assert_eq!(loads(&[("REFUSES", "1")]), [0, count, count]);
    assert_eq!(loads(&[("WARPBLAS_KERNELS", "bin")]), [0, 0, count]);
    for file in fs::read_dir(prefix.0.path().join("lib/warpblas/kernels")).unwrap().map(|entry| entry.unwrap().path()) {
        let mut bytes = fs::read(&file).unwrap();
        bytes.insert(4, 0);
        fs::write(file, bytes).unwrap();
    }
    assert_eq!(loads(&[]), [0, 0, count]);
}
