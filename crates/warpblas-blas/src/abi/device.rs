//! The process's device, and each thread's handle on it. A fork can leave no lock here held for a child to wait on.

use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use once_cell::race::OnceBox;
use warpblas::c_support::{Offload, offloading};
use warpblas::{Device, Handle};
use warpblas_classic::guest::{Host, end_program};
use warpblas_classic::offload;
use warpblas_classic::summary::{self, Fate, variable};
use warpblas_cpu::quietly;

/// What the environment said at the first call.
pub struct Settings {
    choice: Choice,
    counts_calls: bool,
}

enum Choice {
    /// With what takes the large calls from it, if no device is named.
    Cpu(Option<Offload>),
    /// Only the `process` that chose it may open it or use it.
    Gpu { name: String, process: u32, opened: OnceLock<Result<(Device, Offload), String>> },
}

impl Settings {
    #[inline(always)]
    pub fn get() -> &'static Self {
        static SETTINGS: OnceBox<Settings> = OnceBox::new();
        SETTINGS.get_or_init(Self::read)
    }

    #[cold]
    fn read() -> Box<Self> {
        let choice = match variable("WARPBLAS_DEVICE") {
            None => Choice::Cpu(Some(Offload::new(offload::beside_the_cpu()))),
            Some(name) if name == "cpu" => Choice::Cpu(None),
            Some(name) => Choice::Gpu { name, process: std::process::id(), opened: OnceLock::new() },
        };
        Box::new(Self { choice, counts_calls: summary::is_wanted() })
    }

    #[inline(always)]
    pub fn is_on_cpu(&self) -> bool {
        matches!(self.choice, Choice::Cpu(_))
    }

    #[inline(always)]
    pub fn count(&self, symbol: &'static str, fate: Fate) {
        if self.counts_calls {
            summary::count(symbol, fate);
        }
    }

    /// Whether this is a child that was forked after its parent turned to a GPU.
    fn has_lost_gpu(&self) -> bool {
        matches!(self.choice, Choice::Gpu { process, .. } if process != std::process::id())
    }

    /// Calls `body` with a handle that takes host memory.
    pub fn with_handle<R>(&self, body: impl Fn(&Handle, &Host) -> R) -> R {
        thread_local! {
            static CALLER: Caller = Caller::new();
        }
        if self.has_lost_gpu() {
            end_forked_child();
        }
        let call = |caller: &Caller| body(&caller.blas, &caller.host);
        // An exit handler runs after the thread's own handle is gone.
        CALLER.try_with(call).unwrap_or_else(|_| call(&Caller::new()))
    }
}

struct Caller {
    blas: ManuallyDrop<Handle>,
    host: Host,
}

impl Caller {
    fn new() -> Self {
        let (device, offload) = match &Settings::get().choice {
            Choice::Cpu(offload) => (&Device::cpu(), offload.as_ref()),
            Choice::Gpu { name, opened, .. } => {
                let open = || {
                    let gpu = Device::open(name).map_err(|error| format!("WARPBLAS_DEVICE={name}: {error}"))?;
                    Ok((gpu.clone(), Offload::new(offload::on(gpu))))
                };
                // The program ends outside the lock, as its exit handlers may call BLAS again.
                let (gpu, offload) =
                    opened.get_or_init(|| quietly(open)).as_ref().unwrap_or_else(|reason| end_program(reason));
                (gpu, Some(offload))
            }
        };
        let blas =
            Handle::new(device).unwrap_or_else(|error| end_program(format_args!("cannot use {device}: {error}")));
        Self { blas: ManuallyDrop::new(offload.into_iter().fold(blas, offloading)), host: Host(Device::cpu()) }
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if !Settings::get().has_lost_gpu() {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.blas) };
        }
    }
}

/// It skips the exit handlers: the driver's would wait for threads that the child does not have.
#[cold]
fn end_forked_child() -> ! {
    let text = "warpblas: BLAS was called in a forked child of a process that uses a GPU, which a fork does not \
                inherit; fork before the first BLAS call, start a new program, or set WARPBLAS_DEVICE=cpu\n";
    // SAFETY: the pointer and the length are the text's.
    unsafe {
        libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len());
        libc::_exit(1)
    }
}
