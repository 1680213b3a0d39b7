//! Kernels, launches and tensor maps that a real driver would refuse.

use warpblas_emu::{Fault, FaultKind, Gpu, Program};
use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Kernel, Target};
use warpblas_ptx::{Launch, TensorMap};

use crate::bench::matrix_map;

#[track_caller]
fn assert_refused(result: Result<(), Fault>, text: &str) {
    let fault = result.unwrap_err();
    assert!(fault.kind == FaultKind::Refused && fault.to_string().contains(text), "{fault}");
}

fn hopper() -> Header {
    Header::new("refused", Target::Sm90a, 128)
}

fn load(gpu: Gpu, header: Header, body: impl FnOnce()) -> Result<(), Fault> {
    Program::new(kernel(header, |_: Param<u32>| body()), gpu).map(drop)
}

#[test]
fn kernels_beyond_the_gpu() {
    let (sm80, sm90, portable) = (Gpu::sm80(1), Gpu::sm90(1), Header { target: Target::Sm75, ..hopper() });
    assert_refused(load(sm80, hopper(), || ()), "does not run on sm_80");
    assert_refused(load(sm90, Header { threads: 1056, ..hopper() }, || ()), "1056 threads");
    assert_refused(load(sm90, Header { name: "a-b".into(), ..hopper() }, || ()), "identifier");
    assert_refused(load(sm90, Header { cluster: 17, ..hopper() }, || ()), "clusters of 17");
    assert_refused(load(sm90, Header { cluster: 2, ..portable.clone() }, || ()), "clusters of 2");
    assert_refused(load(sm90, portable.clone(), || _ = elect_one()), &format!("at {}:{}", file!(), line!()));
    assert_refused(load(sm90, hopper(), || sync_threads(0, 160)), "160 threads");
    assert_refused(load(sm90, hopper(), || release_registers(20)), "20 registers");
    for (gpu, limit) in [(sm80, 163 << 10), (sm90, 227 << 10)] {
        assert_eq!(load(gpu, portable.clone(), || _ = Shared::allocate(limit, 1)), Ok(()));
        assert_refused(load(gpu, portable.clone(), || _ = Shared::allocate(limit + 1, 1)), "shared memory");
    }
    let large: Kernel = kernel(hopper(), |_: Param<[u64; 500]>| _ = Tensor::declare());
    assert_refused(Program::new(large, sm90).map(drop), "4128 bytes");
}

#[test]
fn launches_and_tensor_maps_against_the_rules() {
    let kernel = kernel(Header { cluster: 2, ..hopper() }, |_: Param<u32>| _ = Tensor::declare());
    let (program, map) = (Program::new(kernel, Gpu::sm90(1)).unwrap(), matrix_map(4096, [64, 64], 64));
    let launch = |blocks, maps: &[TensorMap]| Launch { tensor_maps: maps.into(), ..Launch::new(blocks, &0u32) };
    assert_eq!(program.check(&launch(2, &[map])), Ok(()));
    assert_refused(program.check(&launch(3, &[map])), "do not divide");
    assert_refused(program.check(&launch(1 << 31, &[map])), "a grid cannot");
    assert_refused(program.check(&launch(2, &[])), "1 tensor maps");
    assert_refused(program.check(&Launch::new(2, &0u64)), "4 bytes of parameters");
    let wrong = [
        (TensorMap { address: 4104, ..map }, "address must"),
        (TensorMap { element_bytes: 3, ..map }, "elements must"),
        (TensorMap { sizes: [64, 0, 1], ..map }, "sizes must"),
        (TensorMap { sizes: [(1 << 32) + 1, 1, 1], ..map }, "sizes must"),
        (TensorMap { strides: [136, 0], ..map }, "strides must"),
        (TensorMap { strides: [128, 1 << 40], ..map }, "strides must"),
        (TensorMap { box_sizes: [64, 257, 1], ..map }, "box sizes must"),
        (TensorMap { box_sizes: [60, 8, 1], ..map }, "multiple of 16 bytes"),
        (TensorMap { box_sizes: [128, 8, 1], ..map }, "at most 128 bytes"),
        (TensorMap { box_sizes: [64, 256, 8], ..map }, "must fit"),
    ];
    for (map, text) in wrong {
        assert_refused(program.check(&launch(2, &[map])), text);
    }
}
