//! Probes in which each thread works out a row of a table.

use std::fmt::Debug;

use warpblas_ptx::build::{Bits, Global, Val, thread_index};
use warpblas_ptx::ir::Header;

use super::case::{Case, Expected, at, probe_kernel};

const SLOT_BYTES: u32 = 8;

/// Keeps each expression next to its twin in plain Rust.
pub(super) struct Sheet {
    threads: usize,
    buffers: [Global; 2],
    input: Vec<u64>,
    /// For each thread, its inputs as text.
    inputs_shown: Vec<String>,
    names: Vec<String>,
    expected: Vec<Expected>,
}

impl Sheet {
    pub fn case(header: Header, fill: impl FnOnce(&mut Self)) -> Case {
        let (threads, mut filled) = (header.threads as usize, None);
        let kernel = probe_kernel(header, |input, output| {
            let (buffers, inputs_shown) = ([input, output], vec![String::new(); threads]);
            let sheet = Self { threads, buffers, input: vec![], inputs_shown, names: vec![], expected: vec![] };
            fill(filled.insert(sheet));
        });
        let Self { input, inputs_shown, names, expected, .. } = filled.expect("the builder runs its closure");
        Case {
            kernel,
            input: bytemuck::cast_slice(&input).to_vec(),
            tensor_map: None,
            slot_bytes: SLOT_BYTES as usize,
            expected,
            describe: Box::new(move |i, _| {
                format!("{} in thread {}{}", names[i / threads], i % threads, inputs_shown[i % threads])
            }),
        }
    }

    /// A value that each thread loads, so that the compiler cannot fold it.
    pub fn input<T: Bits + Debug>(&mut self, name: &str, of_thread: &dyn Fn(usize) -> T) -> Val<T> {
        let slot = self.slot(self.buffers[0], self.input.len());
        for (thread, shown) in self.inputs_shown.iter_mut().enumerate() {
            self.input.push(of_thread(thread).bits());
            *shown += &format!(", {name} = {:?}", of_thread(thread));
        }
        slot.load()
    }

    /// Global memory that holds `bytes`, which are a multiple of 16, at an address that is one too.
    pub fn memory(&mut self, bytes: &[u8]) -> Global {
        let start = self.buffers[0].offset(8 * self.input.len() as i64);
        self.input.extend(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
        start
    }

    pub fn column<T: Bits>(&mut self, name: &str, value: Val<T>, of_thread: &dyn Fn(usize) -> T) {
        self.column_of(name, value, &|thread| Expected::exactly(of_thread(thread)));
    }

    pub fn column_of<T: Bits>(&mut self, name: &str, value: Val<T>, of_thread: &dyn Fn(usize) -> Expected) {
        self.slot(self.buffers[1], self.expected.len()).store(value);
        self.names.push(name.into());
        self.expected.extend((0..self.threads).map(of_thread));
    }

    pub fn condition(&mut self, name: &str, holds: Val<bool>, of_thread: &dyn Fn(usize) -> bool) {
        self.column(name, holds.select(1u32.into(), 0), &|thread| of_thread(thread).into());
    }

    fn slot(&self, buffer: Global, first: usize) -> Global {
        at(buffer, (thread_index() + first as u32) * SLOT_BYTES)
    }
}
