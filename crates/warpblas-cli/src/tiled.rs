//! Running by tiles, for `matmul` and `solve`.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use warpblas::tiles::{Runtime, Scope};
use warpblas::{Engine, MathMode};

use crate::Result;
use crate::array::Output;
use crate::output::{Destination, duration, say};

/// The options that say where and how to compute.
#[derive(clap::Args)]
pub struct Options {
    /// cpu, cuda, cuda:N, emu:sm80 or emu:sm90, or a list such as cuda:0,cuda:1 [default: WARPBLAS_DEVICE, or the first GPU (by tiles, every GPU), or the CPU]
    #[arg(long)]
    device: Option<String>,
    /// The most memory to use on each device, such as 4GiB; the matrices may be larger
    #[arg(long, value_name = "SIZE", value_parser = warpblas_core::parse_size)]
    pub memory: Option<usize>,
    /// auto, native or cublas
    #[arg(long, default_value_t)]
    pub engine: Engine,
    /// default, pedantic (no tensor cores) or fast (may round f32 to TF32)
    #[arg(long, value_name = "MODE", default_value = "default", value_parser = warpblas_bench::math_mode)]
    pub math: MathMode,
    /// Work by tiles, and save when each task and copy ran, for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// It is opened once, since opening a pipe twice would end its reader's input.
    #[arg(skip)]
    timeline_file: OnceCell<Destination>,
    /// Print the devices, and the kernels or the tiles' traffic
    #[arg(long)]
    pub explain: bool,
    /// Spread the matrices over the ranks that mpirun or srun has started
    #[arg(long, conflicts_with = "timeline")]
    pub mpi: bool,
}

impl Options {
    /// The name or the list that was given.
    pub fn devices(&self) -> Option<&str> {
        self.device.as_deref()
    }

    /// Whether they ask for something that only the tile runtime does.
    pub fn need_tiles(&self) -> bool {
        self.memory.is_some() || self.timeline.is_some() || crate::listed_devices(self.devices()).is_some()
    }

    /// Where a result of this shape will be saved, once it is known that this and the timeline can be.
    pub fn output(&self, path: &Path, shape: &[usize]) -> Result<Output> {
        let output = Output::new(path, shape)?;
        if let Some(timeline) = self.timeline.as_deref().map(Destination::new).transpose()? {
            output.destination().require_apart_from(self.timeline_file.get_or_init(|| timeline))?;
        }
        Ok(output)
    }

    /// Runs a scope, with a progress bar if standard error is a terminal. [`Self::output`] comes first.
    pub fn run<'env>(&self, calls: impl FnOnce(&Scope<'env>) -> warpblas::Result<()>) -> Result<()> {
        const STEPS: u64 = 1000;
        let timeline = self.timeline_file.get();
        let runtime = self.devices().map_or_else(Runtime::new, Runtime::open)?;
        if self.engine == Engine::Cublas && runtime.devices().iter().all(warpblas::Device::is_cpu) {
            return Err("cuBLAS does not run on the CPU".into());
        }
        let runtime = self.memory.into_iter().fold(runtime, Runtime::with_memory);
        let runtime = if timeline.is_some() { runtime.with_timeline() } else { runtime };
        let bar = ProgressBar::new(STEPS).with_style(ProgressStyle::with_template("{bar:40} {percent}% {elapsed}")?);
        let shown = bar.clone();
        let runtime = (runtime.with_engine(self.engine).with_math_mode(self.math))
            .with_progress(move |progress| shown.set_position((progress.fraction() * STEPS as f64) as u64));
        bar.tick();
        let outcome = runtime.scope(calls);
        bar.finish_and_clear();
        let report = outcome?;

        if let Some(timeline) = timeline {
            timeline.write_with(&|file| report.write_timeline(file))?;
        }
        if !self.explain {
            return Ok(());
        }
        say(format_args!("tile size: {}\ntime: {}", runtime.tile_size(), duration(report.elapsed().as_secs_f64())))?;
        report.workers().try_for_each(|(device, counts)| {
            say(format_args!(
                "worker: {device} ({}), {} tasks, {} bytes up, {} down, {} cache hits, {} misses, at most {} bytes held",
                device.model(),
                counts.tasks,
                counts.bytes_uploaded,
                counts.bytes_downloaded,
                counts.cache_hits,
                counts.cache_misses,
                counts.peak_bytes,
            ))
        })
    }
}
