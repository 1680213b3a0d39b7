//! Happens-before within a cluster, by vector clocks.
//!
//! Whatever touches shared memory is an *agent*: a warp, a warp's wgmmas or `cp.async`s, a thread's tensor stores, or the
//! copies that an mbarrier counts. Each stamps its accesses with its present time, and takes a new time when
//! it publishes them. An access is ordered before a thread if the thread's clock has reached its stamp.
//! So a race is found whichever order the warps happened to run in.

use crate::registers::ALL_LANES;

/// Times come from one counter for each cluster, which runs on from launch to launch so that old stamps need
/// no clearing. Zero is before everything.
pub(crate) type Time = u32;

/// An index into a [`Clock`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Agent(u16);

impl Agent {
    /// The kernel ahead in the stream.
    pub const PREVIOUS_GRID: Self = Self(0);
    /// Holds the bytes of every mbarrier, and never lets go of them.
    pub const MBARRIERS: Self = Self(1);
}

/// What an agent is. Threads and warps are numbered within their block.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    PreviousGrid,
    Mbarriers,
    Warp { warp: u32 },
    Products { warp: u32 },
    Copies { warp: u32 },
    TensorStores { thread: u32 },
    TensorLoads { barrier: u32 },
}

/// A time and a lane, in an order that follows the time's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(pub u32);

impl Stamp {
    /// Set in place of a lane if there were several.
    pub const MANY_LANES: u32 = 32;
    pub const LANE_BITS: u32 = 6;
    /// Marks a write that no warp made, which a barrier alone does not order.
    pub const ASYNCHRONOUS: u32 = 1 << 31;
    /// A little short of what fits, as it is checked only between a warp's turns.
    pub const LAST_TIME: Time = (1 << 25) - (1 << 20);

    #[inline(always)]
    pub fn new(time: Time, lane: usize) -> Self {
        Self(time << Self::LANE_BITS | lane as u32)
    }

    #[inline(always)]
    pub fn time(self) -> Time {
        (self.0 & !Self::ASYNCHRONOUS) >> Self::LANE_BITS
    }

    #[inline(always)]
    pub fn lane(self) -> Option<u32> {
        (self.0 & Self::MANY_LANES == 0).then_some(self.0 % 32)
    }
}

/// A cluster's agents and its counter.
#[derive(Default)]
pub(crate) struct Timeline {
    pub now: Time,
    roles: Vec<Role>,
}

impl Timeline {
    /// Forgets the agents, and gives the first time of a new cluster.
    pub fn restart(&mut self) -> Time {
        self.roles.clear();
        self.roles.extend([Role::PreviousGrid, Role::Mbarriers]);
        self.tick()
    }

    pub fn tick(&mut self) -> Time {
        self.now += 1;
        self.now
    }

    pub fn enrol(&mut self, role: Role) -> Agent {
        self.roles.push(role);
        Agent(u16::try_from(self.roles.len() - 1).expect("a cluster has fewer threads and mbarriers"))
    }

    pub fn role(&self, agent: Agent) -> Role {
        self.roles[agent.0 as usize]
    }
}

/// How much of one agent's work is ordered before the holder of a clock.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known {
    /// All that it did up to this time.
    pub all: Time,
    /// What `lanes` did up to this later time: a lane that arrives alone publishes only its own accesses.
    some: Time,
    lanes: u32,
    /// A proxy fence has followed its writes up to this time.
    pub fenced: Time,
    /// The whole warp has itself run one after its reads up to this time. Another's cannot wait for its loads.
    pub drained: Time,
}

impl Known {
    #[inline(always)]
    pub fn covers(self, stamp: Stamp) -> bool {
        let has_lane = || stamp.lane().map_or(self.lanes.count_ones() > 1, |lane| self.lanes >> lane & 1 == 1);
        stamp.time() <= self.all || (stamp.time() <= self.some && has_lane())
    }

    /// Two sets of lanes are merged under the later time, which can hide a race but never invents one.
    #[inline(always)]
    fn join(&mut self, other: Self) {
        self.all = self.all.max(other.all);
        let still_needed = |known: Self| if known.some > self.all { known.lanes } else { 0 };
        self.lanes = still_needed(*self) | still_needed(other);
        self.some = self.some.max(other.some);
        self.fenced = self.fenced.max(other.fenced);
        self.drained = self.drained.max(other.drained);
    }
}

#[derive(Default)]
pub(crate) struct Clock {
    agents: Vec<Known>,
    /// For each of the launch's counters in global memory, how many of its additions.
    counters: Vec<u32>,
}

impl Clock {
    pub fn clear(&mut self) {
        self.agents.clear();
        self.counters.clear();
    }

    #[inline(always)]
    pub fn of(&self, agent: Agent) -> Known {
        self.agents.get(agent.0 as usize).copied().unwrap_or_default()
    }

    /// Learns what the lanes of `mask` in `agent` did up to `time`.
    pub fn learn(&mut self, agent: Agent, time: Time, mask: u32) {
        let all = if mask == ALL_LANES { time } else { 0 };
        entry(&mut self.agents, agent.0.into()).join(Known { all, some: time, lanes: mask, ..Known::default() });
    }

    pub fn join(&mut self, other: &Self) {
        join_each(&mut self.agents, &other.agents, Known::join);
        self.join_counters(other);
    }

    /// All that passes between clusters, whose agents and times mean nothing to each other.
    pub fn join_counters(&mut self, other: &Self) {
        join_each(&mut self.counters, &other.counters, |mine, theirs| *mine = theirs.max(*mine));
    }

    pub fn additions_seen(&self, counter: usize) -> u32 {
        self.counters.get(counter).copied().unwrap_or_default()
    }

    /// Gives the new count.
    pub fn count_addition(&mut self, counter: usize) -> u32 {
        let count = entry(&mut self.counters, counter);
        *count += 1;
        *count
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.agents.clone_from(&other.agents);
        self.counters.clone_from(&other.counters);
    }

    /// A proxy fence by the lanes of `mask` in `agent` at `time`. It covers their own writes and all those ordered
    /// before them.
    pub fn fence(&mut self, agent: Agent, time: Time, mask: u32) {
        self.agents.iter_mut().for_each(|known| known.fenced = known.fenced.max(known.all).max(known.some));
        let own = entry(&mut self.agents, agent.0.into());
        own.fenced = time;
        if mask == ALL_LANES {
            own.drained = time;
        }
    }
}

fn entry<T: Copy + Default>(entries: &mut Vec<T>, index: usize) -> &mut T {
    if entries.len() <= index {
        entries.resize(index + 1, T::default());
    }
    &mut entries[index]
}

#[inline(always)]
fn join_each<T: Copy + Default>(mine: &mut Vec<T>, theirs: &[T], join: impl Fn(&mut T, T)) {
    if mine.len() < theirs.len() {
        mine.resize(theirs.len(), T::default());
    }
    mine.iter_mut().zip(theirs).for_each(|(mine, theirs)| join(mine, *theirs));
}

/// A warp's place in the order. Lanes that wait alone know more than the rest until the warp next meets.
#[derive(Default)]
pub(crate) struct Knowledge {
    pub agent: Agent,
    pub time: Time,
    /// What every lane knows.
    pub common: Clock,
    /// What `informed_lanes` know, which includes all that is common.
    informed: Clock,
    informed_lanes: u32,
}

impl Knowledge {
    pub fn restart(&mut self, agent: Agent, time: Time) {
        (self.agent, self.time, self.informed_lanes) = (agent, time, 0);
        self.common.clear();
    }

    /// What any of the lanes of `mask` knows.
    #[inline(always)]
    pub fn clock(&self, mask: u32) -> &Clock {
        if self.informed_lanes & mask == 0 { &self.common } else { &self.informed }
    }

    /// Whether an access by `agent` is ordered before what `lane` does next.
    #[inline(always)]
    pub fn has_seen(&self, lane: usize, agent: Agent, stamp: Stamp) -> bool {
        (agent == self.agent && stamp.lane() == Some(lane as u32)) || self.clock(1 << lane).of(agent).covers(stamp)
    }

    /// Changes what the lanes of `mask` know.
    pub fn update(&mut self, mask: u32, change: impl Fn(&mut Clock)) {
        if mask == ALL_LANES {
            change(&mut self.common);
        } else {
            if self.informed_lanes == 0 {
                self.informed.copy_from(&self.common);
            }
            self.informed_lanes |= mask;
        }
        if self.informed_lanes != 0 {
            change(&mut self.informed);
        }
    }

    /// Publishes in `target` what the lanes of `mask` know and have done.
    pub fn release(&mut self, mask: u32, target: &mut Clock, timeline: &mut Timeline) {
        target.join(self.clock(mask));
        target.learn(self.agent, self.time, mask);
        self.time = timeline.tick();
    }

    /// The lanes meet, and each learns what the others know and have done.
    pub fn meet(&mut self, timeline: &mut Timeline) {
        if std::mem::take(&mut self.informed_lanes) != 0 {
            std::mem::swap(&mut self.common, &mut self.informed);
        }
        self.common.learn(self.agent, self.time, ALL_LANES);
        self.time = timeline.tick();
    }
}
