//! A probe's kernel, its input, and what it should give.

use std::fmt::{self, Display};

use warpblas::internal::driver::{CopyRegion, Direction, Driver, MemoryKind, Start, StreamId};
use warpblas::{bf16, f16};
use warpblas_core::Result;
use warpblas_ptx::build::{Bits, Global, Param, Val, kernel};
use warpblas_ptx::ir::{Header, Kernel, Ty};
use warpblas_ptx::{Launch, TensorMap};

/// What each byte of the output holds until the kernel writes it.
pub(super) const UNTOUCHED: u8 = 0xCD;

#[derive(Clone, Copy)]
pub(super) enum Buffer {
    Input,
    Output,
}

/// Says what a value is and what went into it, given its index and all the values.
pub(super) type Describe = Box<dyn Fn(usize, &[u64]) -> String>;

/// One cluster's work.
pub(super) struct Case {
    /// Made by [`probe_kernel`].
    pub kernel: Kernel,
    pub input: Vec<u8>,
    /// Its address is an offset into the buffer.
    pub tensor_map: Option<(Buffer, TensorMap)>,
    /// The output has a slot of this size for each expected value, which lies at its start.
    pub slot_bytes: usize,
    pub expected: Vec<Expected>,
    pub describe: Describe,
}

/// A kernel that is given its input and its output.
pub(super) fn probe_kernel(header: Header, body: impl FnOnce(Global, Global)) -> Kernel {
    kernel(header, |args: Param<[u64; 2]>| {
        body(Global::at(args.get(|args| &args[0])), Global::at(args.get(|args| &args[1])));
    })
}

pub(super) fn at(buffer: Global, offset: Val<u32>) -> Global {
    buffer.offset(offset.cast::<i64>())
}

impl Case {
    /// The bits of each value.
    pub fn run(&self, driver: &dyn Driver) -> Result<Vec<u64>> {
        let output_at = self.input.len().next_multiple_of(256);
        let mut image = self.input.clone();
        image.resize(output_at + self.expected.len() * self.slot_bytes, UNTOUCHED);
        let stream = driver.create_stream()?;
        let outcome = driver.allocate(MemoryKind::Device, image.len()).and_then(|memory| {
            // SAFETY: the stream and the memory are ours, and both the memory and the image outlast the wait.
            unsafe {
                let queued = self.queue(driver, stream, [memory, memory + output_at as u64], &mut image);
                queued.and(driver.synchronize(stream)).and(driver.free(MemoryKind::Device, memory))
            }
        });
        // SAFETY: the stream is ours.
        outcome.and(unsafe { driver.destroy_stream(stream) })?;
        let value = |(slot, expected): (&[u8], &Expected)| {
            slot[..expected.ty.width().bytes() as usize].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
        };
        Ok(image[output_at..].chunks(self.slot_bytes).zip(&self.expected).map(value).collect())
    }

    /// # Safety
    ///
    /// That of [`Driver`]. The first of `buffers` starts an allocation as large as `image`.
    unsafe fn queue(&self, driver: &dyn Driver, stream: StreamId, buffers: [u64; 2], image: &mut [u8]) -> Result<()> {
        let function = driver.load(self.kernel.clone())?;
        let mut launch = Launch::new(self.kernel.header.cluster, &buffers);
        if let Some((buffer, map)) = self.tensor_map {
            launch.tensor_maps.push(TensorMap { address: buffers[buffer as usize] + map.address, ..map });
        }
        let (host, device, bytes) = (image.as_mut_ptr().expose_provenance() as u64, buffers[0], image.len());
        // SAFETY: the caller vouches for the memory, and every probe stays within its input and output.
        unsafe {
            driver.copy(stream, &CopyRegion::contiguous(Direction::HostToDevice, host, device, bytes))?;
            driver.launch(stream, function, &launch, Start::Early)?;
            driver.copy(stream, &CopyRegion::contiguous(Direction::DeviceToHost, device, host, bytes))
        }
    }
}

/// A sum that the tensor cores do not get exactly.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    pub exact: f64,
    pub bound: f64,
}

/// A value as plain Rust works it out.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    ty: Ty,
    bits: u64,
    pub rounding: Option<Rounding>,
}

impl Expected {
    pub fn exactly<T: Bits>(value: T) -> Self {
        Self { ty: T::TY, bits: value.bits(), rounding: None }
    }

    pub fn rounded(rounding: Rounding) -> Self {
        Self { rounding: Some(rounding), ..Self::exactly(rounding.exact as f32) }
    }

    /// Whether two values of this type have the same bits, or are both NaNs.
    pub fn is_same(&self, a: u64, b: u64) -> bool {
        a == b || [a, b].iter().all(|&bits| self.float(bits).is_some_and(f64::is_nan))
    }

    pub fn admits(&self, bits: u64) -> bool {
        match (self.rounding, self.float(bits)) {
            (Some(Rounding { exact, bound }), Some(value)) => (value - exact).abs() <= bound,
            _ => self.is_same(bits, self.bits),
        }
    }

    pub fn show(&self, bits: u64) -> String {
        self.float(bits).map_or_else(|| format!("{bits:#x}"), |value| format!("{bits:#x} ({value:e})"))
    }

    fn float(&self, bits: u64) -> Option<f64> {
        match self.ty {
            Ty::F16 => Some(f16::from_bits(bits as u16).into()),
            Ty::BF16 => Some(bf16::from_bits(bits as u16).into()),
            Ty::F32 => Some(f32::from_bits(bits as u32).into()),
            Ty::F64 => Some(f64::from_bits(bits)),
            _ => None,
        }
    }
}

impl Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rounding {
            Some(Rounding { exact, bound }) => write!(f, "{exact:e} within {bound:.1e}"),
            None => f.write_str(&self.show(self.bits)),
        }
    }
}
