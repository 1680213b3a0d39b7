//! A piece of memory, and who is using it.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::history::History;
use super::pool::{Block, Class, Request};
use crate::{Device, Error, ErrorKind, MemoryKind, Result};

/// Memory from a device's pool, or a stand-in that orders the uses of someone else's.
///
/// Matrices and graphs share it through an `Arc`. Queued work does not: the pool takes the history
/// along with the memory, and orders whoever gets it next.
pub(crate) struct Buffer {
    device: Device,
    address: u64,
    /// What the pool gave, if the memory is its own.
    class: Option<Class>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub history: History,
    /// Host threads at work on the memory now, by [`Claimant`] and then by whether they write.
    claims: [[usize; 2]; 2],
}

/// The borrow checker keeps borrowers from racing with each other, but knows nothing of graphs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claimant {
    Borrower,
    Graph,
}

impl Buffer {
    pub fn allocate(device: &Device, request: Request<'_>) -> Result<Arc<Self>> {
        let Block { class, address, history } = device.pool().take(request).map_err(|error| error.during(device))?;
        let state = Mutex::new(State { history, ..State::default() });
        Ok(Arc::new(Self { device: device.clone(), address, class: Some(class), state }))
    }

    /// A stand-in for device memory that another library or the tile runtime owns.
    pub fn foreign(device: &Device) -> Arc<Self> {
        Arc::new(Self { device: device.clone(), address: 0, class: None, state: Mutex::default() })
    }

    /// Drops it, and does not let the pool keep the memory if no work is using that.
    pub fn release(self: Arc<Self>) {
        if let Some(mut buffer) = Arc::into_inner(self)
            && buffer.state.get_mut().history.is_free_for(None)
            && let Some(class) = buffer.class.take()
        {
            let block = Block { class, address: buffer.address, history: History::default() };
            buffer.device.pool().discard(&block);
        }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn kind(&self) -> MemoryKind {
        self.class.map_or(MemoryKind::Device, |class| class.kind)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size, which may be more than was asked for; `None` if the memory is not ours.
    pub fn capacity(&self) -> Option<usize> {
        self.class.map(|class| class.bytes)
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Waits for queued work that conflicts, and keeps graphs away until the result is dropped.
    pub fn claim(&self, claimant: Claimant, writes: bool) -> Result<Claim<'_>> {
        let mut state = self.lock();
        state.admit(claimant, writes)?;
        state.claims[claimant as usize][usize::from(writes)] += 1;
        let (claim, history) = (Claim { buffer: self, claimant, writes }, state.history.clone());
        drop(state);
        history.wait(writes)?;
        Ok(claim)
    }
}

impl State {
    /// Refuses a use that would race with the host.
    pub fn admit(&self, claimant: Claimant, writes: bool) -> Result<()> {
        let rivals = if claimant == Claimant::Graph { &self.claims[..] } else { &self.claims[1..] };
        if rivals.iter().any(|&[readers, writers]| writers > 0 || (writes && readers > 0)) {
            return Err(Error::new(
                ErrorKind::Busy,
                "a graph and the host are using the same buffer, and one of them writes it",
            ));
        }
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(class) = self.class {
            let history = std::mem::take(&mut self.state.get_mut().history);
            self.device.pool().give_back(Block { class, address: self.address, history });
        }
    }
}

/// The host's use of a buffer. Forgetting it only keeps graphs away for good.
pub(crate) struct Claim<'a> {
    buffer: &'a Buffer,
    claimant: Claimant,
    writes: bool,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.buffer.lock().claims[self.claimant as usize][usize::from(self.writes)] -= 1;
    }
}
