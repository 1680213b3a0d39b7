//! What our threads owe the process that they run in: its floating-point environment, its signals and its limits.

/// A thread's floating-point environment: how it rounds, flushes and traps, and which exceptions it has raised.
#[derive(Clone, Copy)]
pub struct Environment {
    pub mode: u64,
    pub raised: u64,
}

#[cfg(target_arch = "x86_64")]
impl Environment {
    /// The bits of MXCSR that record exceptions.
    const RAISED: u64 = 0x3f;

    fn without_traps(self) -> Self {
        Self { mode: self.mode | 0x1f80, ..self }
    }

    pub fn get() -> Self {
        let mut register = 0u32;
        // SAFETY: it writes a local.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut register, options(nostack, preserves_flags)) };
        Self { mode: u64::from(register) & !Self::RAISED, raised: u64::from(register) & Self::RAISED }
    }

    pub fn set(self) {
        let register = (self.mode | self.raised) as u32;
        // SAFETY: the mode is one that the same code already runs under, on the thread that it came from.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const register, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
impl Environment {
    fn without_traps(self) -> Self {
        Self { mode: self.mode & !0x9f00, ..self }
    }

    pub fn get() -> Self {
        let (mode, raised);
        // SAFETY: it only reads registers.
        unsafe { std::arch::asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) mode, out(reg) raised, options(nostack)) };
        Self { mode, raised }
    }

    pub fn set(self) {
        let Self { mode, raised } = self;
        // SAFETY: the mode is one that the same code already runs under, on the thread that it came from.
        unsafe { std::arch::asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) mode, in(reg) raised, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
impl Environment {
    fn without_traps(self) -> Self {
        self
    }

    pub fn get() -> Self {
        Self { mode: 0, raised: 0 }
    }

    pub fn set(self) {}
}

/// Runs work whose floating-point exceptions say nothing of the caller's numbers, such as a planner's or a driver's.
/// They neither trap nor stay raised: NumPy would warn of them.
pub fn quietly<R>(work: impl FnOnce() -> R) -> R {
    let own = Environment::get();
    own.without_traps().set();
    let result = work();
    own.set();
    result
}

/// Runs `spawn` so that the threads that it starts take none of the signals that are sent to the process. A program
/// that blocks a signal in its own threads, to wait for it, would otherwise be killed through one of ours.
#[cfg(unix)]
pub fn without_signals(spawn: impl FnOnce()) {
    // SAFETY: the sets are locals, and the thread gets its own mask back.
    unsafe {
        let (mut blocked, mut own) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&raw mut blocked);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigdelset(&raw mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut own);
        spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const own, std::ptr::null_mut());
    }
}

#[cfg(not(unix))]
pub fn without_signals(spawn: impl FnOnce()) {
    spawn();
}

/// Whether the process's limits let us reserve `bytes` of address space and still leave it as much again.
#[cfg(target_os = "linux")]
pub fn can_spare(bytes: usize) -> bool {
    let (access, bytes) = (libc::PROT_READ | libc::PROT_WRITE, bytes.saturating_mul(2));
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new, and is never touched.
    unsafe {
        let mapping = libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0);
        mapping != libc::MAP_FAILED && libc::munmap(mapping, bytes) == 0
    }
}

#[cfg(not(target_os = "linux"))]
pub fn can_spare(bytes: usize) -> bool {
    std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes.saturating_mul(2)).is_ok()
}
