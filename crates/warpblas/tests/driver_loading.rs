//! What becomes of a driver that is missing, too old or broken, shown with stubs in a child process.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::{env, fs};

use warpblas::{Device, Result};

const IS_CHILD: &str = "WARPBLAS_TEST_LOADS_DRIVER";

/// The best device and `cuda:0`, under a driver whose functions all return `status`, or that lacks them.
fn outcomes(status: Option<i32>) -> String {
    let folder = tempfile::tempdir().unwrap();
    let table = include_str!("../../warpblas-driver/src/cuda/api.rs").lines();
    let names = table.filter_map(|line| line.trim().strip_prefix("fn cu")?.split('(').next());
    let code: String =
        names.filter_map(|name| Some(format!("int cu{name}(void) {{ return {}; }}\n", status?))).collect();
    fs::write(folder.path().join("stub.c"), code).unwrap();
    let cc =
        Command::new("cc").args(["-shared", "-fPIC", "stub.c", "-o", "libcuda.so.1"]).current_dir(&folder).status();
    assert!(cc.expect("cc is needed").success());
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.arg("--nocapture").env(IS_CHILD, "1").env("LD_LIBRARY_PATH", folder.path()).output().unwrap();
    String::from_utf8(output.stderr).unwrap()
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
    let (no_device, version_mismatch) = (100, 803);
    assert_eq!(outcomes(None), "cpu, Unavailable");
    assert_eq!(outcomes(Some(no_device)), "cpu, Unavailable");
    assert_eq!(outcomes(Some(version_mismatch)), "Device, Device");
}
