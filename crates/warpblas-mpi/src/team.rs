//! Messages. This is the only place that sends any.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytemuck::Pod;
use mpi::collective::SystemOperation;
use mpi::request::{Request, Scope, scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Root, Source};

/// MPI counts in 31 bits, so a longer message is sent in parts. They arrive in order.
const PART_BYTES: usize = 1 << 30;
/// How long a waiting rank only yields, and how long it then sleeps between looks.
const ALERT: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_micros(50);

/// Some ranks that talk to each other: a whole grid, or one row or column of it.
pub struct Team {
    pub communicator: SimpleCommunicator,
    /// Whether this rank computes on the host, whose cores a wait should leave alone.
    pub naps: bool,
    pub bytes_received: Cell<u64>,
}

/// Elements that go from one rank to all the others of its team.
pub struct Broadcast<'a> {
    team: &'a Team,
    root: usize,
    bytes: &'a mut [u8],
}

impl Team {
    pub fn new(communicator: SimpleCommunicator, naps: bool) -> Self {
        Self { communicator, naps, bytes_received: Cell::new(0) }
    }

    pub fn rank(&self) -> usize {
        self.communicator.rank() as usize
    }

    pub fn size(&self) -> usize {
        self.communicator.size() as usize
    }

    /// The least of each value over the team.
    pub fn least<const N: usize>(&self, values: [i64; N]) -> [i64; N] {
        let mut least = values;
        scope(|scope| {
            let min = SystemOperation::min();
            self.wait([self.communicator.immediate_all_reduce_into(scope, &values[..], &mut least[..], min)]);
        });
        self.count(if self.size() > 1 { size_of_val(&values) } else { 0 });
        least
    }

    /// Fills `all` with every rank's `own`, in the order of the ranks.
    pub fn all_gather(&self, own: &[u64], all: &mut [u64]) {
        self.count(size_of_val(all) - size_of_val(own));
        scope(|scope| self.wait([self.communicator.immediate_all_gather_into(scope, own, all)]));
    }

    /// A broadcast that has yet to be [run](Broadcast::run).
    pub fn broadcast<'a, T: Pod>(&'a self, root: usize, elements: &'a mut [T]) -> Broadcast<'a> {
        Broadcast { team: self, root, bytes: bytemuck::cast_slice_mut(elements) }
    }

    /// The `bytes` of `root`, whatever the others have.
    pub fn bytes_of(&self, root: usize, bytes: &[u8]) -> Vec<u8> {
        let (mut len, mut bytes) = ([bytes.len()], bytes.to_vec());
        self.broadcast(root, &mut len).run();
        bytes.resize(len[0], 0);
        self.broadcast(root, &mut bytes).run();
        bytes
    }

    /// Sends and receives at once. Each message comes with its peer's rank.
    pub fn exchange(&self, sends: Vec<(usize, &[u8])>, receives: Vec<(usize, &mut [u8])>) {
        let peer = |rank: usize| self.communicator.process_at_rank(rank as i32);
        scope(|scope| {
            let mut requests = Vec::new();
            for (rank, bytes) in receives {
                self.count(bytes.len());
                requests
                    .extend(bytes.chunks_mut(PART_BYTES).map(|part| peer(rank).immediate_receive_into(scope, part)));
            }
            for (rank, bytes) in sends {
                requests.extend(bytes.chunks(PART_BYTES).map(|part| peer(rank).immediate_send(scope, part)));
            }
            self.wait(requests);
        });
    }

    fn count(&self, bytes: usize) {
        self.bytes_received.update(|count| count + bytes as u64);
    }

    /// MPI's own wait spins, which would take half a core from the thread that computes meanwhile.
    fn wait<'a, D: ?Sized + 'a, S: Scope<'a>>(&self, requests: impl IntoIterator<Item = Request<'a, D, S>>) {
        let start = Instant::now();
        for mut request in requests {
            // Several looks to a pause, since each moves only a few fragments of a message along.
            for look in (0..8).cycle() {
                let Err(pending) = request.test() else { break };
                request = pending;
                match look {
                    7 if self.naps && start.elapsed() > ALERT => std::thread::sleep(NAP),
                    7 => std::thread::yield_now(),
                    _ => {}
                }
            }
        }
    }
}

impl Broadcast<'_> {
    pub fn run(self) {
        Self::run_together([self]);
    }

    pub fn run_together<const N: usize>(broadcasts: [Self; N]) {
        let waiter = broadcasts[0].team;
        scope(|scope| {
            let mut requests = Vec::new();
            for Broadcast { team, root, bytes } in broadcasts.into_iter().filter(|each| each.team.size() > 1) {
                team.count(if team.rank() == root { 0 } else { bytes.len() });
                let root = team.communicator.process_at_rank(root as i32);
                requests.extend(bytes.chunks_mut(PART_BYTES).map(|part| root.immediate_broadcast_into(scope, part)));
            }
            waiter.wait(requests);
        });
    }
}

/// The first `len` of the elements, which lose them.
pub fn take<'a, T>(elements: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    elements.split_off_mut(..len).expect("a buffer is sized for its largest step")
}
