//! The process's math mode, and each thread's handles.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU8, Ordering};

use super::Handle;
use crate::{Device, MathMode, Result};

const MODES: [MathMode; 3] = [MathMode::Default, MathMode::Pedantic, MathMode::Fast];
static MATH_MODE: AtomicU8 = AtomicU8::new(0);

/// The math mode of every handle that has none of its own.
pub fn default_math_mode() -> MathMode {
    MODES[usize::from(MATH_MODE.load(Ordering::Relaxed))]
}

/// Sets the math mode of every handle that has none of its own, existing ones included.
///
/// **Only a program should call this, never a library.** The setting is the whole process's, so a dependency that asks
/// for [`MathMode::Fast`] gives the accuracy of TF32 to all other code, the operators included. A library should use
/// [`Handle::with_math_mode`], which also pins a handle against this function:
///
/// ```
/// # use warpblas::*;
/// let follows = Handle::new(&Device::cpu())?;
/// let pinned = follows.with_math_mode(MathMode::Default);
/// set_default_math_mode(MathMode::Fast);
/// assert_eq!((follows.math_mode(), pinned.math_mode()), (MathMode::Fast, MathMode::Default));
/// # set_default_math_mode(MathMode::Default);
/// # Ok::<(), Error>(())
/// ```
pub fn set_default_math_mode(mode: MathMode) {
    let index = MODES.iter().position(|&known| known == mode).expect("every mode is listed");
    MATH_MODE.store(index as u8, Ordering::Relaxed);
}

thread_local! {
    /// One for each device that this thread has used.
    static DEFAULTS: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
    /// Innermost last.
    static OVERRIDES: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

impl Handle {
    /// This thread's handle for `device`: the innermost [override](Self::as_default) on that device, or
    /// else one that is made on first use and released with the thread.
    ///
    /// A task that moves to another thread gets that thread's handle. Its buffers keep their order all the same.
    pub fn default_for(device: &Device) -> Result<Self> {
        let find =
            |handles: &RefCell<Vec<Self>>| handles.borrow().iter().rfind(|handle| handle.device() == device).cloned();
        // A thread that is ending has no list any more, and gets a handle for the one call.
        if let Some(handle) = [&OVERRIDES, &DEFAULTS].into_iter().find_map(|handles| handles.try_with(find).ok()?) {
            return Ok(handle);
        }
        let handle = Self::new(device)?;
        DEFAULTS.try_with(|handles| handles.borrow_mut().push(handle.clone())).ok();
        Ok(handle)
    }

    /// The innermost [override](Self::as_default) on any device, or else this thread's handle for
    /// [`Device::current`], which follows the thread's CUDA context from call to call.
    pub fn current() -> Result<Self> {
        match OVERRIDES.try_with(|handles| handles.borrow().last().cloned()) {
            Ok(Some(handle)) => Ok(handle),
            _ => Self::default_for(&Device::current()?),
        }
    }

    /// Runs `body` with this handle as the thread's default. A closure cannot `.await`, so the override
    /// never leaks to another task.
    pub fn as_default<R>(&self, body: impl FnOnce() -> R) -> R {
        struct Restore;
        impl Drop for Restore {
            fn drop(&mut self) {
                OVERRIDES.try_with(|handles| handles.borrow_mut().pop()).ok();
            }
        }
        OVERRIDES.try_with(|handles| handles.borrow_mut().push(self.clone())).ok();
        let _restore = Restore;
        body()
    }

    /// Drops this thread's default handles now, as it must before a context of theirs is destroyed.
    pub fn release_defaults() {
        DEFAULTS.try_with(RefCell::take).ok();
    }
}
