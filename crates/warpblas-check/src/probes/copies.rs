//! Tensor copies: the layout of a box, and what happens at a tensor's edges.
//!
//! Every 16 bits of a source hold their own index plus one, so that a wrong value says where it came from.

use warpblas_ptx::build::*;
use warpblas_ptx::ir::{Header, Target};
use warpblas_ptx::{Swizzle, TensorMap};

use super::Probe;
use super::case::{Buffer, Case, Expected, UNTOUCHED, at, probe_kernel};
use super::formats::awkward_for_tf32;

const THREADS: u32 = 128;

/// A box of a tensor, and its place in shared memory.
#[derive(Clone, Copy)]
struct Transfer {
    map: TensorMap,
    corner: [i32; 3],
    /// From a multiple of 1024.
    shared_offset: u32,
    streaming: bool,
}

pub(super) fn probes() -> Vec<Probe> {
    let (sizes, strides, box_sizes) = ([136, 40, 3], [288, 288 * 41], [64, 16, 1]);
    let map = TensorMap {
        address: 48,
        element_bytes: 2,
        sizes,
        strides,
        box_sizes,
        swizzle: Swizzle::Bytes128,
        rounds_to_tf32: false,
        fetches_ahead: false,
    };
    let swizzled = Transfer { map, corner: [8, 3, 1], shared_offset: 0, streaming: false };
    let with = |map, corner| Transfer { map, corner, ..swizzled };
    let plain = TensorMap { swizzle: Swizzle::None, box_sizes: [24, 4, 2], ..map };
    let both_ways = [
        ("plain", with(plain, [16, 7, 1])),
        ("swizzled", swizzled),
        ("swizzled_mid_pattern", Transfer { shared_offset: 384, ..swizzled }),
        (
            "swizzled_32_bit",
            with(TensorMap { element_bytes: 4, sizes: [68, 40, 3], box_sizes: [32, 8, 2], ..map }, [4, 1, 0]),
        ),
        (
            "swizzled_8_bit",
            with(TensorMap { element_bytes: 1, sizes: [200, 40, 3], box_sizes: [128, 8, 1], ..map }, [96, 1, 0]),
        ),
        ("swizzled_56_rows", with(TensorMap { box_sizes: [64, 56, 1], ..map }, [0, 0, 1])),
        ("plain_64_bit", with(TensorMap { element_bytes: 8, sizes: [34, 40, 3], ..plain }, [2, 1, 0])),
        ("over_the_edges", with(map, [96, 30, 2])),
        ("over_the_last_layer", with(plain, [0, 0, 2])),
        // The tensor's rows end in the middle of a 16-byte chunk.
        ("ragged_plain", with(TensorMap { sizes: [37, 40, 3], ..plain }, [24, 38, 0])),
        ("ragged_swizzled", with(TensorMap { sizes: [101, 40, 3], ..map }, [64, 0, 0])),
        (
            "ragged_32_bit",
            with(TensorMap { element_bytes: 4, sizes: [35, 40, 3], box_sizes: [32, 8, 1], ..map }, [32, 0, 0]),
        ),
        ("box_larger_than_tensor", with(TensorMap { sizes: [3, 5, 1], ..map }, [0, 0, 0])),
        ("beyond_the_columns", with(map, [192, 0, 0])),
        ("beyond_the_rows", with(map, [0, 64, 0])),
    ];
    let probe = |name: String, cluster, transfer, case: fn(Header, Transfer) -> Case| {
        Probe::new(&name, Target::Sm90a, THREADS, move |header| case(Header { cluster, ..header }, transfer))
    };
    let mut probes = Vec::new();
    for (name, transfer) in both_ways {
        probes.push(probe(format!("tma_load_{name}"), 1, transfer, load));
        probes.push(probe(format!("tma_store_{name}"), 1, transfer, store));
    }
    probes.push(probe("tma_load_before_the_start".into(), 1, with(map, [-8, -3, 0]), load));
    probes.push(probe("tma_load_multicast".into(), 2, swizzled, load));
    probes.push(probe("tma_load_multicast_over_the_edges".into(), 2, with(map, [96, 30, 2]), load));
    probes.push(probe("tma_load_streaming_multicast".into(), 2, Transfer { streaming: true, ..swizzled }, load));
    let floats =
        TensorMap { element_bytes: 4, sizes: [256, 1, 1], strides: [1024; 2], box_sizes: [256, 1, 1], ..plain };
    let rounding = with(TensorMap { address: 0, rounds_to_tf32: true, ..floats }, [0; 3]);
    probes.push(probe("tma_load_rounding_to_tf32".into(), 1, rounding, rounding_load));
    probes
}

impl Transfer {
    fn box_bytes(&self) -> u32 {
        self.map.box_sizes.iter().product::<u32>() * self.map.element_bytes
    }

    fn tensor_bytes(&self) -> usize {
        (self.map.address + self.map.strides[1] * self.map.sizes[2]) as usize
    }

    /// The box that lies `count` boxes further down, both in the tensor and in shared memory.
    fn below(mut self, count: u32) -> Self {
        self.corner[1] += (count * self.map.box_sizes[1]) as i32;
        self.shared_offset += count * self.box_bytes();
        self
    }

    /// The offset in the tensor's buffer of the byte at `offset` in shared memory, unless it is out of range.
    fn global_offset(&self, offset: u32) -> Option<usize> {
        let TensorMap { address, element_bytes, sizes, strides, box_sizes, swizzle, .. } = self.map;
        let chunk = if swizzle == Swizzle::Bytes128 { (offset / 16 % 8) ^ (offset / 128 % 8) } else { offset / 16 % 8 };
        let packed = offset / 128 * 128 + chunk * 16 + offset % 16 - self.shared_offset;
        let element = packed / element_bytes;
        let index =
            [element % box_sizes[0], element / box_sizes[0] % box_sizes[1], element / box_sizes[0] / box_sizes[1]];
        let strides = [element_bytes.into(), strides[0], strides[1]];
        let step = |d: usize| {
            u64::try_from(self.corner[d] + index[d] as i32).ok().filter(|&i| i < sizes[d]).map(|i| i * strides[d])
        };
        Some((address + step(0)? + step(1)? + step(2)?) as usize + (packed % element_bytes) as usize)
    }

    fn coordinates(&self) -> [Val<u32>; 3] {
        self.corner.map(|coordinate| val(coordinate.cast_unsigned()))
    }
}

fn numbered(bytes: usize) -> Vec<u8> {
    (1..=(bytes / 2) as u16).flat_map(u16::to_le_bytes).collect()
}

/// Each block of the cluster loads one box into all of them, and then copies out its shared memory as it lies.
fn load(header: Header, transfer: Transfer) -> Case {
    let (blocks, box_bytes) = (header.cluster, transfer.box_bytes());
    let bytes = blocks * box_bytes;
    let kernel = probe_kernel(header, |_, output| {
        let (tensor, rank) = (Tensor::declare(), block_index());
        let boxes = Shared::allocate(transfer.shared_offset + bytes, 1024).offset(transfer.shared_offset);
        let loaded = Mbarrier(Shared::allocate(8, 8));
        let sync = if blocks > 1 { sync_cluster } else { sync_block };
        when(thread_index().eq(0), || {
            loaded.init(1);
            fence_barrier_init();
            fence_async_proxy();
        });
        sync();
        when(thread_index().eq(0), || {
            let [x, y, z] = transfer.coordinates();
            let everyone = (blocks > 1).then_some((1 << blocks) - 1);
            loaded.arrive_expecting(bytes);
            let load = if transfer.streaming { Tensor::load_streaming } else { Tensor::load };
            load(
                tensor,
                [x, y + rank * transfer.map.box_sizes[1], z],
                boxes.offset(rank * box_bytes),
                loaded,
                everyone,
            );
        });
        loaded.wait(0);
        for_range(thread_index() * 4, val(bytes), 4 * THREADS, |offset| {
            at(output, rank * bytes + offset).store(boxes.offset(offset).load::<u32>());
        });
        sync();
    });
    let shared_offset = move |i: usize| transfer.shared_offset + 2 * i as u32 % bytes;
    let value = |i: usize| {
        let source = transfer.below(2 * i as u32 % bytes / box_bytes).global_offset(shared_offset(i));
        Expected::exactly(source.map_or(0, |offset| offset as u16 / 2 + 1))
    };
    Case {
        kernel,
        input: numbered(transfer.tensor_bytes()),
        tensor_map: Some((Buffer::Input, transfer.map)),
        slot_bytes: 2,
        expected: (0..(blocks * bytes / 2) as usize).map(value).collect(),
        describe: Box::new(move |i, _| format!("shared offset {} of block {}", shared_offset(i), 2 * i as u32 / bytes)),
    }
}

/// Ties go to even, subnormals are kept, and every NaN becomes the same one.
fn rounding_load(header: Header, transfer: Transfer) -> Case {
    let words: Vec<u32> = (0..256).map(awkward_for_tf32).collect();
    let rounded = |&bits: &u32| {
        let nearest = (f64::from(bits) / 8192.0).round_ties_even() as u32;
        Expected::exactly(if f32::from_bits(bits).is_nan() { 0x7FFF_E000 } else { nearest << 13 })
    };
    Case {
        input: bytemuck::cast_slice(&words).to_vec(),
        slot_bytes: 4,
        expected: words.iter().map(rounded).collect(),
        describe: Box::new(|i, _| format!("a load of {:#010x}", awkward_for_tf32(i))),
        ..load(header, transfer)
    }
}

/// The output is the whole tensor with its padding, so that a store beyond the edge shows.
fn store(header: Header, transfer: Transfer) -> Case {
    let (bytes, map) = (transfer.box_bytes(), transfer.map);
    let kernel = probe_kernel(header, |input, _| {
        let tensor = Tensor::declare();
        let source = Shared::allocate(transfer.shared_offset + bytes, 1024).offset(transfer.shared_offset);
        for_range(thread_index() * 4, val(bytes), 4 * THREADS, |offset| {
            source.offset(offset).store(at(input, offset).load::<u32>());
        });
        fence_async_proxy();
        sync_block();
        when(thread_index().eq(0), || {
            tensor.store(transfer.coordinates(), source);
            commit_tensor_stores();
            wait_tensor_stores(0);
        });
    });
    let mut expected = vec![Expected::exactly(u16::from_le_bytes([UNTOUCHED; 2])); transfer.tensor_bytes() / 2];
    // A store clips a row only to whole 16-byte chunks.
    let mut written = transfer;
    written.map.sizes[0] = map.sizes[0].next_multiple_of((16 / map.element_bytes).into());
    for i in 0..bytes / 2 {
        if let Some(offset) = written.global_offset(transfer.shared_offset + 2 * i) {
            expected[offset / 2] = Expected::exactly(i as u16 + 1);
        }
    }
    let describe = move |i: usize, _: &[u64]| {
        let (offset, [row, layer]) = (2 * i as i64 - map.address as i64, map.strides.map(|stride| stride as i64));
        let (byte, row, layer) = (offset % layer % row, offset % layer / row, offset / layer);
        let row_bytes = map.sizes[0] * u64::from(map.element_bytes);
        format!("byte {byte} of row {row}, which has {row_bytes}, in layer {layer}")
    };
    let (input, tensor_map) = (numbered(bytes as usize), Some((Buffer::Output, map)));
    Case { kernel, input, tensor_map, slot_bytes: 2, expected, describe: Box::new(describe) }
}
