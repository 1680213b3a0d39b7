//! The time that a call takes on a GPU, by events.

use std::time::Duration;

use warpblas::{Event, Graph, Handle, Result, internal};

use super::measurement::{Measurement, Missing, Outcome, take_turns};
use crate::trial::Trial;

/// How long each side works in its turn.
pub const SAMPLE: Duration = Duration::from_millis(20);
/// The same in a sweep, which has many calls to get through.
pub const SHORT_SAMPLE: Duration = Duration::from_millis(2);
/// Shorter calls are replayed from a graph, or the host's time would be measured.
const SHORT_CALL: f64 = 100e-6;
const CALLS_PER_GRAPH: usize = 128;

/// Times `ours` with each forced kernel, or none, beside `peer`. All use one stream.
pub fn measure(
    trial: &mut dyn Trial,
    ours: &Handle,
    variants: &[Option<&'static str>],
    peer: Option<&Handle>,
    rounds: usize,
    sample: Duration,
) -> Outcome<Vec<Outcome>> {
    let peer = peer.map(|peer| Side::new(trial, peer, None)).transpose();
    let mut peer = peer.map_err(|(Missing::Failed(why) | Missing::NotRun(why))| Missing::of_peer(why))?;
    let mut ours: Vec<_> = variants.iter().map(|&forced| Side::new(trial, ours, forced)).collect();
    let mut sides: Vec<&mut Side> = ours.iter_mut().flatten().chain(&mut peer).collect();

    let replayed = sides.iter().any(|side| side.estimate < SHORT_CALL);
    for side in &mut sides {
        side.calibrate(trial, replayed, sample.as_secs_f64())?;
    }
    // Nothing waits until the end, so the card never idles between turns. The first round warms it up.
    let turns = take_turns(sides.len(), rounds + 1, |side| Ok(sides[side].queue_turn(trial)?))?;
    for (side, turns) in sides.iter_mut().zip(turns) {
        side.seconds = turns[1..].iter().map(Turn::seconds_per_call).collect::<Result<_>>()?;
    }

    let peer_error = peer.as_ref().map(|peer| peer.error);
    let (peer, peer_kernels) = peer.map(|peer| (peer.seconds, peer.kernels)).unwrap_or_default();
    let measurement = |side: Side| Measurement {
        ours: side.seconds,
        peer: peer.clone(),
        kernels: side.kernels,
        peer_kernels: peer_kernels.clone(),
        errors: peer_error.map(|peer| [side.error, peer]),
        note: replayed.then(|| "replayed from a graph".into()),
    };
    Ok(ours.into_iter().map(|side| side.map(measurement)).collect())
}

struct Side {
    blas: Handle,
    kernels: Vec<String>,
    error: f64,
    /// Roughly the seconds of one call.
    estimate: f64,
    /// A graph, and the calls in it.
    graph: Option<(Graph, usize)>,
    /// The calls, or the replays, of one turn.
    repeats: usize,
    seconds: Vec<f64>,
}

impl Side {
    /// A side that has given a right result, and so has loaded its kernels.
    fn new(trial: &mut dyn Trial, blas: &Handle, forced: Option<&'static str>) -> Outcome<Self> {
        let blas = forced.map_or_else(|| blas.clone(), |part| internal::forcing(blas.clone(), part));
        let kernels = blas.explain(|blas| trial.call(blas))?;
        if let Some(part) = forced.filter(|part| !kernels.iter().any(|name| name.contains(part))) {
            return Err(Missing::NotRun(format!("no kernel named like {part} can run it")));
        }
        let error = trial.check(&blas)?;
        let mut side = Self { blas, kernels, error, estimate: 0.0, graph: None, repeats: 2, seconds: Vec::new() };
        side.estimate = side.queue_turn(trial)?.seconds_per_call()?;
        Ok(side)
    }

    /// Makes a turn last about `seconds`.
    fn calibrate(&mut self, trial: &mut dyn Trial, replayed: bool, seconds: f64) -> Result<()> {
        let calls_that_fit = |estimate: f64| ((seconds / estimate.max(1e-6)).ceil() as usize).max(1);
        self.repeats = calls_that_fit(self.estimate);
        if replayed {
            let calls = self.repeats.min(CALLS_PER_GRAPH);
            let graph = self.blas.capture(|blas| (0..calls).try_for_each(|_| trial.call(blas)))?;
            // The first replay also uploads the graph.
            self.blas.replay(&graph)?;
            (self.graph, self.repeats) = (Some((graph, calls)), 1);
            self.repeats = calls_that_fit(self.queue_turn(trial)?.seconds_per_call()?).div_ceil(calls);
        }
        Ok(())
    }

    fn queue_turn(&self, trial: &mut dyn Trial) -> Result<Turn> {
        trial.refresh(&self.blas)?;
        let start = self.blas.record()?;
        for _ in 0..self.repeats {
            match &self.graph {
                Some((graph, _)) => self.blas.replay(graph)?,
                None => trial.call(&self.blas)?,
            }
        }
        let calls = self.repeats * self.graph.as_ref().map_or(1, |(_, calls)| *calls);
        Ok(Turn { start, end: self.blas.record()?, calls })
    }
}

struct Turn {
    start: Event,
    end: Event,
    calls: usize,
}

impl Turn {
    fn seconds_per_call(&self) -> Result<f64> {
        Ok(self.end.elapsed_since(&self.start)?.as_secs_f64() / self.calls as f64)
    }
}

#[cfg(test)]
mod tests {
    use warpblas::{Device, bf16};

    use super::*;
    use crate::trial::{Fill, Gemm, Shape};

    fn emulated() -> (Handle, Gemm<bf16>) {
        let blas = Handle::new(&Device::open("emu:sm90").unwrap()).unwrap();
        let gemm = Gemm::new(&blas, Shape { m: 24, n: 16, k: 8, transposed: [true, false] }, Fill::Copies).unwrap();
        (blas, gemm)
    }

    #[test]
    fn each_variant_that_can_run_gets_a_sample_a_round() {
        let (blas, mut gemm) = emulated();
        let variants = [None, Some("no such kernel"), Some("portable")];
        let lines = measure(&mut gemm, &blas, &variants, Some(&blas), 3, Duration::ZERO).unwrap();
        let [Ok(plain), Err(Missing::NotRun(_)), Ok(forced)] = &lines[..] else { panic!("{lines:?}") };
        assert_eq!([plain.ours.len(), plain.peer.len(), forced.ours.len()], [3; 3]);
        assert!(plain.ours.iter().all(|&seconds| seconds > 0.0));
        assert!(forced.kernels[0].contains("portable"));
    }

    #[test]
    fn a_replayed_turn_makes_the_product() {
        let (blas, mut gemm) = emulated();
        let mut side = Side::new(&mut gemm, &blas, None).unwrap();
        side.calibrate(&mut gemm, true, 0.0).unwrap();
        assert!(side.graph.is_some());
        gemm.check_with(&blas, &mut |gemm| Ok(side.queue_turn(gemm).map(drop)?)).unwrap();
    }
}
