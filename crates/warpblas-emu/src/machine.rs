//! Runs a grid: starts clusters in a seeded order as room comes free, and interleaves them.

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use warpblas_ptx::Launch;

use crate::cluster::{Cluster, Grid};
use crate::fault::Fault;
use crate::global::GlobalAccesses;
use crate::memory::Memory;
use crate::program::Program;

/// The most rounds that a cluster runs before another is picked.
const LONGEST_STAY: u32 = 8;

/// Runs kernels. It keeps its register files and records from launch to launch, which makes small ones cheap.
pub struct Machine {
    random: SmallRng,
    /// The resident ones come first.
    clusters: Vec<Cluster>,
}

impl Machine {
    /// The seed decides the order of warps and blocks.
    pub fn new(seed: u64) -> Self {
        Self { random: SmallRng::seed_from_u64(seed), clusters: Vec::new() }
    }

    /// Runs a launch to its end, or to its first fault.
    pub fn run(&mut self, program: &Program, launch: &Launch, memory: &mut Memory) -> Result<(), Fault> {
        program.check(launch)?;
        let mut grid = Grid { program, launch, memory, global: GlobalAccesses::default() };
        let mut unstarted: Vec<u32> = (0..launch.blocks / program.kernel.header.cluster).collect();
        unstarted.shuffle(&mut self.random);
        let room = program.gpu.resident_clusters(&program.kernel);
        // The first `stuck` of the resident clusters have been found unable to go on since any other did.
        let (mut resident, mut stuck) = (0, 0);
        while resident > 0 || !unstarted.is_empty() {
            let choices = resident + usize::from(resident < room && !unstarted.is_empty());
            if stuck == choices {
                return Err(self.clusters[0].deadlock(&grid));
            }
            let chosen = self.random.random_range(stuck..choices);
            if chosen == resident {
                resident += 1;
                self.clusters.resize_with(self.clusters.len().max(resident), Cluster::default);
                self.clusters[chosen].restart(program, unstarted.pop().expect("it was a choice"));
            }
            let mut advanced = false;
            for _ in 0..self.random.random_range(1..=LONGEST_STAY) {
                if !self.clusters[chosen].run_round(&mut grid, &mut self.random)? {
                    break;
                }
                advanced = true;
            }
            if !advanced {
                self.clusters.swap(chosen, stuck);
                stuck += 1;
                continue;
            }
            stuck = 0;
            if self.clusters[chosen].has_ended() {
                resident -= 1;
                self.clusters.swap(chosen, resident);
            }
        }
        Ok(())
    }
}
