//! What was measured, and its file: gzipped CSV, with a line for the GPU and then one for each time.
//!
//! It holds calls and not their quantities, so that the model can change and be fitted again with no GPU.

use std::error::Error;
use std::io::{self, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use warpblas_kernels::Gpu;

use crate::Case;

/// The times of many calls on one GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Timings {
    /// Its model.
    pub gpu: String,
    /// Its compute capability.
    pub capability: (u32, u32),
    /// Its streaming multiprocessors.
    pub multiprocessors: u32,
    /// In the order of their measuring.
    pub calls: Vec<Timed>,
}

/// One call.
#[derive(Clone, Debug, PartialEq)]
pub struct Timed {
    /// What it was.
    pub case: Case,
    /// The label of each candidate that was timed, and its nanoseconds.
    pub times: Vec<(String, u64)>,
}

const HEADING: [&str; 2] = ["warpblas timings", "version 1"];

impl Timings {
    /// The GPU that a case is planned for.
    pub fn gpu_for(&self, case: &Case) -> Gpu {
        Gpu::new(if case.as_sm80 { (8, 0) } else { self.capability }, self.multiprocessors)
    }

    /// The file's bytes.
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut zipped = GzEncoder::new(Vec::new(), Compression::best());
        let mut file = csv::WriterBuilder::new().has_headers(false).flexible(true).from_writer(&mut zipped);
        file.serialize((HEADING, &self.gpu, self.capability, self.multiprocessors))?;
        file.write_record(Case::FIELDS.split(',').chain(["candidate", "nanoseconds"]))?;
        for Timed { case, times } in &self.calls {
            times.iter().try_for_each(|time| file.serialize((case, time)))?;
        }
        file.into_inner().map_err(|error| error.into_error())?.flush()?;
        zipped.finish()
    }

    /// Reads them.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Box<dyn Error>> {
        let mut records = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .from_reader(GzDecoder::new(bytes))
            .into_records();
        let first = records.next().transpose()?.filter(|first| first.iter().take(2).eq(HEADING));
        let (_, gpu, capability, multiprocessors): ([String; 2], _, _, std::num::NonZeroU32) =
            first.ok_or("it is not a file of timings of version 1")?.deserialize(None)?;
        let mut calls = Vec::<Timed>::new();
        for record in records.skip(1) {
            let (case, time): (Case, (String, u64)) = record?.deserialize(None)?;
            // A call that was drawn twice running starts with a label that it has had.
            match calls
                .last_mut()
                .filter(|last| last.case == case && last.times.iter().all(|(label, _)| *label != time.0))
            {
                Some(last) => last.times.push(time),
                None => calls.push(Timed { case, times: vec![time] }),
            }
        }
        Ok(Self { gpu, capability, multiprocessors: multiprocessors.get(), calls })
    }
}
