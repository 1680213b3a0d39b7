//! `warpblas tune`: fits the planner's cost table to a GPU.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use warpblas::internal::kernels::cost::CostTable;
use warpblas::internal::{self, Costs};
use warpblas_tune::{FEWEST_CALLS, Quality, STEPS, Timings};

use crate::Result;
use crate::output::{Destination, say};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// cuda or cuda:N [default: WARPBLAS_DEVICE, or the first GPU]
    #[arg(long)]
    device: Option<String>,
    /// How long to measure. The GPU should be doing nothing else
    #[arg(long, default_value_t = 180, value_parser = crate::count::<u64>)]
    seconds: u64,
    /// The seed for the random calls that are timed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write the table here, and not where later processes look for it
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    // The rest are for refitting the built-in table. They follow the kernels' names, and so promise nothing.
    /// Time only calls that a kernel with this in its name might win, or `layers`. It may be given several times
    #[arg(long, value_name = "PART", hide = true)]
    only: Vec<String>,
    /// Keep the timings too, as gzipped CSV
    #[arg(long, value_name = "FILE", hide = true)]
    timings: Option<PathBuf>,
    /// Measure nothing, and fit the timings in these files, which needs no GPU
    #[arg(long, value_name = "FILE", num_args = 1.., hide = true)]
    #[arg(conflicts_with_all = ["device", "seconds", "seed", "only"])]
    from: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let kept = args.timings.as_deref().map(Destination::new).transpose()?;
    let destination = |model: &str| -> Result<(PathBuf, Destination)> {
        let path = args.output.clone().map_or_else(|| saved_path(model), Ok)?;
        let destination = Destination::new(&path)?;
        kept.iter().try_for_each(|kept| destination.require_apart_from(kept))?;
        Ok((path, destination))
    };
    let bar = |len: u64, work: &'static str| -> Result<ProgressBar> {
        let style = ProgressStyle::with_template("{bar:40} {percent}% {elapsed} {msg}")?;
        Ok(ProgressBar::new(len).with_style(style).with_message(work))
    };
    let ((path, destination), timings) = match read(&args.from)? {
        Some(timings) => (destination(&timings.gpu)?, timings),
        None => {
            let device = crate::open_device(args.device.as_deref())?;
            let driver =
                internal::driver_of(&device).ok_or("only a GPU has kernels to choose among, and this is the CPU")?;
            let destination = destination(&driver.properties().name)?;
            say(format_args!("timing random products on {device} ({}) for {} s", device.model(), args.seconds))?;
            let (bar, duration) = (bar(args.seconds, "measuring")?, Duration::from_secs(args.seconds));
            let table = CostTable::built_in_for(&driver.properties().name);
            let timings = warpblas_tune::measure(&*driver, table, args.seed, duration, &args.only, |time| {
                bar.set_position(time.as_secs())
            });
            bar.finish_and_clear();
            (destination, timings?)
        }
    };
    if timings.calls.is_empty() {
        return Err("no call was timed, so there is nothing to fit".into());
    }
    if let Some(kept) = kept {
        kept.write(&[&timings.to_bytes()?])?;
    }
    if timings.calls.len() < FEWEST_CALLS && args.output.is_none() {
        let calls = timings.calls.len();
        return Err(format!(
            "{calls} calls were timed, and a table to plan by needs {FEWEST_CALLS}; give more --seconds"
        )
        .into());
    }
    let (bar, built_in) = (bar(STEPS as u64, "fitting")?, CostTable::built_in_for(&timings.gpu));
    let table = warpblas_tune::fit(&timings, built_in, STEPS, |_| bar.inc(1));
    bar.finish_and_clear();

    let times = timings.calls.iter().map(|call| call.times.len()).sum::<usize>();
    say(format_args!("{times} times of {} calls. On those that were not fitted, the choice is", timings.calls.len()))?;
    say(format_args!("  with the built-in table  {}", Quality::of(built_in, &timings)))?;
    say(format_args!("  with the new table       {}", Quality::of(&table, &timings)))?;
    destination.write(&[table.to_string().as_bytes()])?;
    say(format_args!("saved {}", path.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn saved_path(model: &str) -> Result<PathBuf> {
    let path = Costs::path(model).ok_or("you have no folder for data; name one in WARPBLAS_COSTS")?;
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder).map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
    Ok(path)
}

/// All the files' calls, if there are any files.
fn read(paths: &[PathBuf]) -> Result<Option<Timings>> {
    let mut all = None::<Timings>;
    for path in paths {
        let timings = fs::read(path).map_err(Into::into).and_then(|bytes| Timings::from_bytes(&bytes));
        let timings = timings.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        match &mut all {
            None => all = Some(timings),
            Some(all) if all.gpu == timings.gpu => all.calls.extend(timings.calls),
            Some(all) => {
                return Err(format!("{} is from the {}, and not the {}", path.display(), timings.gpu, all.gpu).into());
            }
        }
    }
    Ok(all)
}
