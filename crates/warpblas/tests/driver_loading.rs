//! What becomes of a driver that is missing, too old, broken or reset, shown with stubs in a child process.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::{env, fs};

use warpblas::c_support::{Offload, Rule, Workload};
use warpblas::tiles::Runtime;
use warpblas::{Device, Result};

const IS_CHILD: &str = "WARPBLAS_TEST_LOADS_DRIVER";

/// What `test` says under a driver with this code, whose other functions all return `status`, or that lacks them.
fn under_driver(test: &str, own: &str, status: Option<i32>) -> String {
    let folder = tempfile::tempdir().unwrap();
    let table = include_str!("../../warpblas-driver/src/cuda/api.rs").lines();
    let names = table.filter_map(|line| line.trim().strip_prefix("fn cu")?.split('(').next());
    let others = names.filter(|name| !own.contains(&format!(" cu{name}(")));
    let code: String =
        others.filter_map(|name| Some(format!("int cu{name}(void) {{ return {}; }}\n", status?))).collect();
    fs::write(folder.path().join("stub.c"), code + own).unwrap();
    let cc =
        Command::new("cc").args(["-shared", "-fPIC", "stub.c", "-o", "libcuda.so.1"]).current_dir(&folder).status();
    assert!(cc.expect("cc is needed").success());
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([test, "--exact", "--nocapture"]).env(IS_CHILD, "1").env("LD_LIBRARY_PATH", folder.path());
    String::from_utf8(child.output().unwrap().stderr).unwrap()
}

#[test]
fn only_the_lack_of_a_usable_gpu_leads_to_the_cpu() {
    if env::var_os(IS_CHILD).is_some() {
        let show = |device: Result<Device>| {
            device.map_or_else(|error| format!("{:?}", error.kind()), |device| device.to_string())
        };
        eprint!("{}, {}", show(Device::best()), show(Device::cuda(0)));
        std::process::exit(0);
    }
    let outcomes = |status| under_driver("only_the_lack_of_a_usable_gpu_leads_to_the_cpu", "", status);
    let (no_device, version_mismatch) = (100, 803);
    assert_eq!(outcomes(None), "cpu, Unavailable");
    assert_eq!(outcomes(Some(no_device)), "cpu, Unavailable");
    assert_eq!(outcomes(Some(version_mismatch)), "Device, Device");
}

#[test]
fn a_gpu_that_the_program_has_reset_gets_no_more_calls() {
    if env::var_os(IS_CHILD).is_some() {
        let open = Box::new(|| Ok(Runtime::on([Device::cuda(0)?])));
        let offload = Offload::new(Rule { saving: |_, _| 1.0, opening: 0.0, open });
        let workload = Workload { operations: 1.0, is_double: true, bytes: 1.0, pivots: 0 };
        let is_taken = || offload.offer(&workload, |_| Ok(())).is_some();
        let before = [is_taken(), is_taken()];
        // SAFETY: the stub is loaded, and its function takes no arguments.
        unsafe {
            let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(libc::dlsym(driver, c"reset".as_ptr()))();
        }
        eprint!("{before:?}, {:?}", [is_taken(), is_taken()]);
        std::process::exit(0);
    }
    // As after `cudaDeviceReset`, the context keeps its address and has a new id. Using it then would abort.
    let driver = "#include <stdlib.h>
        static long id = 1;
        void reset(void) { id++; }
        int cuCtxGetId(long context, long *out) { return *out = id, 0; }
        int cuCtxGetCurrent(long *out) { return id > 1 ? abort(), 0 : (*out = 8, 0); }
        int cuDriverGetVersion(int *out) { return *out = 13000, 0; }
        int cuDeviceGetCount(int *out) { return *out = 1, 0; }
        int cuDevicePrimaryCtxRetain(long *out) { return *out = 8, 0; }
        int cuDeviceGetAttribute(int *out) { return *out = 8, 0; }";
    let told = under_driver("a_gpu_that_the_program_has_reset_gets_no_more_calls", driver, Some(0));
    assert_eq!(told, "[true, true], [false, false]");
}
