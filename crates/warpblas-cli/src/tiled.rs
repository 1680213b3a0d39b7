//! Running by tiles, for `matmul` and `solve`.

use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use warpblas::tiles::{Runtime, Scope};
use warpblas::{Engine, MathMode};

use crate::Result;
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

    /// Where the result will be saved, once it is known that this and the timeline can be.
    pub fn destination(&self, output: &Path) -> Result<Destination> {
        if output.extension().is_some_and(|extension| extension == "safetensors" || extension == "npz") {
            return Err(format!("cannot write {}: results are saved as .npy", output.display()).into());
        }
        let destination = Destination::new(output)?;
        // Opening a pipe twice would end its reader's input.
        if let Some(timeline) = self.timeline.as_deref().filter(|path| path.is_file() || !path.exists()) {
            destination.require_apart_from(&Destination::new(timeline)?)?;
        }
        Ok(destination)
    }

    /// Runs a scope, with a progress bar if standard error is a terminal.
    pub fn run<'env>(&self, calls: impl FnOnce(&Scope<'env>) -> warpblas::Result<()>) -> Result<()> {
        const STEPS: u64 = 1000;
        let timeline = self.timeline.as_deref().map(Destination::new).transpose()?;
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
            let mut json = Vec::new();
            report.write_timeline(&mut json)?;
            timeline.write(&[&json])?;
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
