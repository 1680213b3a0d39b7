//! The time that a call takes on a GPU, by events.

use std::time::Duration;

use warpblas::{Event, Graph, Handle, internal};

use super::direct::Direct;
use super::measurement::{Measurement, Missing, Outcome, Spread, take_turns};
use crate::Result;
use crate::trial::Trial;

/// How long each side works in its turn.
pub const SAMPLE: Duration = Duration::from_millis(20);
/// The same in a sweep, which has many calls to get through.
pub const SHORT_SAMPLE: Duration = Duration::from_millis(2);
/// Shorter calls are replayed from a graph, or the host's time would be measured.
const SHORT_CALL: f64 = 100e-6;
const CALLS_PER_GRAPH: usize = 128;

/// Who makes a call.
pub enum Caller {
    /// The handle of one of the two engines.
    Engine(Handle),
    /// Built for the trial that it is timed on.
    Direct(Direct),
}

/// Times `ours` with each forced kernel, or none, beside the fastest of `peers`. All use one stream.
pub fn measure(
    trial: &mut dyn Trial,
    ours: &Handle,
    variants: &[Option<&'static str>],
    peers: Vec<Caller>,
    rounds: usize,
    sample: Duration,
) -> Outcome<Vec<Outcome>> {
    let peers: Outcome<Vec<_>> = peers.into_iter().map(|peer| Side::new(trial, ours, peer, None)).collect();
    let mut peers = peers.map_err(|(Missing::Failed(why) | Missing::NotRun(why))| Missing::of_peer(why))?;
    let variant = |&forced: &Option<&'static str>| {
        let blas = forced.map_or_else(|| ours.clone(), |part| internal::forcing(ours.clone(), part));
        Side::new(trial, ours, Caller::Engine(blas), forced)
    };
    let mut ours: Vec<_> = variants.iter().map(variant).collect();
    let mut sides: Vec<&mut Side> = ours.iter_mut().flatten().chain(&mut peers).collect();

    let replayed = sides.iter().any(|side| side.estimate < SHORT_CALL);
    for side in &mut sides {
        side.calibrate(trial, replayed, sample.as_secs_f64())?;
    }
    // Nothing waits until the end, so the card never idles between turns. The first round warms it up.
    let turns = take_turns(sides.len(), rounds + 1, |side| Ok(sides[side].queue_turn(trial)?))?;
    for (side, turns) in sides.iter_mut().zip(turns) {
        side.seconds = turns[1..].iter().map(Turn::seconds_per_call).collect::<Result<_>>()?;
    }

    let median = |side: &Side| Spread::of(side.seconds.iter().copied()).map_or(0.0, |spread| spread.median);
    peers.sort_by(|a, b| median(a).total_cmp(&median(b)));
    let mut notes = Vec::from_iter(replayed.then(|| "replayed from a graph".to_string()));
    if let [fastest, next, ..] = &peers[..] {
        let [first, second] = [fastest, next].map(|peer| peer.kernels.join(" "));
        notes.push(format!("against {first}; {second} took {:.2} of its time", median(next) / median(fastest)));
    }
    let peer = peers.first();
    let measurement = |side: Side| Measurement {
        ours: side.seconds,
        peer: peer.map(|peer| peer.seconds.clone()).unwrap_or_default(),
        kernels: side.kernels,
        peer_kernels: peer.map(|peer| peer.kernels.clone()).unwrap_or_default(),
        errors: peer.map(|peer| [side.error, peer.error]),
        note: (!notes.is_empty()).then(|| notes.join("; ")),
    };
    Ok(ours.into_iter().map(|side| side.map(measurement)).collect())
}

struct Side {
    /// For events, and for all work on the operands but the call.
    blas: Handle,
    caller: Caller,
    kernels: Vec<String>,
    error: f64,
    /// Roughly the seconds of one call.
    estimate: f64,
    /// An engine's. A direct caller keeps its own.
    graph: Option<Graph>,
    /// `None` if it is not replayed.
    calls_per_graph: Option<usize>,
    /// The calls, or the replays, of one turn.
    repeats: usize,
    seconds: Vec<f64>,
}

impl Side {
    /// A side that has given a right result, and so has loaded its kernels.
    fn new(trial: &mut dyn Trial, blas: &Handle, caller: Caller, forced: Option<&str>) -> Outcome<Self> {
        let (kernels, error) = match &caller {
            Caller::Engine(engine) => {
                let kernels = engine.explain(|engine| trial.call(engine))?;
                let runs = |word: &str| kernels.iter().any(|name| name.contains(word));
                if let Some(part) = forced.filter(|part| !part.split(' ').all(runs)) {
                    return Err(Missing::NotRun(format!("no kernel named like {part} can run it")));
                }
                trial.reset(blas)?;
                trial.call(engine)?;
                (kernels, trial.judge(engine)?)
            }
            Caller::Direct(direct) => {
                trial.reset(blas)?;
                // SAFETY: it was built for this trial.
                unsafe { direct.call(trial.addresses()) }?;
                blas.record_event()?.synchronize()?;
                (vec![direct.name.clone()], trial.judge(blas)?)
            }
        };
        let (blas, seconds) = (blas.clone(), Vec::new());
        let mut side = Self {
            blas,
            caller,
            kernels,
            error,
            estimate: 0.0,
            graph: None,
            calls_per_graph: None,
            repeats: 1,
            seconds,
        };
        side.estimate = side.queue_turn(trial)?.seconds_per_call()?;
        // One short call on an idle card is mostly the host's time.
        if side.estimate < 10.0 * SHORT_CALL {
            side.repeats = 4;
            side.estimate = side.estimate.min(side.queue_turn(trial)?.seconds_per_call()?);
        }
        Ok(side)
    }

    /// Makes a turn last about `seconds`.
    fn calibrate(&mut self, trial: &mut dyn Trial, replayed: bool, seconds: f64) -> Result<()> {
        let calls_that_fit = |estimate: f64| ((seconds / estimate.max(1e-6)).ceil() as usize).max(1);
        self.repeats = calls_that_fit(self.estimate);
        if replayed {
            let calls = self.repeats.min(CALLS_PER_GRAPH);
            match &mut self.caller {
                Caller::Engine(blas) => {
                    self.graph = Some(blas.capture(|blas| (0..calls).try_for_each(|_| trial.call(blas)))?)
                }
                Caller::Direct(direct) => {
                    // SAFETY: it was built for this trial.
                    unsafe { direct.capture(&(0..calls).map(|_| trial.addresses()).collect::<Vec<_>>()) }?
                }
            }
            (self.calls_per_graph, self.repeats) = (Some(calls), 1);
            // The first replay also uploads the graph.
            self.queue_turn(trial)?;
            self.repeats = calls_that_fit(self.queue_turn(trial)?.seconds_per_call()?).div_ceil(calls);
        }
        Ok(())
    }

    fn queue_turn(&self, trial: &mut dyn Trial) -> Result<Turn> {
        trial.refresh(&self.blas)?;
        let start = self.blas.record_event()?;
        for _ in 0..self.repeats {
            match (&self.caller, &self.graph) {
                (Caller::Engine(blas), Some(graph)) => blas.replay(graph)?,
                (Caller::Engine(blas), None) => trial.call(blas)?,
                (Caller::Direct(direct), _) if self.calls_per_graph.is_some() => direct.replay()?,
                // SAFETY: it was built for this trial.
                (Caller::Direct(direct), _) => unsafe { direct.call(trial.addresses()) }?,
            }
        }
        Ok(Turn { start, end: self.blas.record_event()?, calls: self.repeats * self.calls_per_graph.unwrap_or(1) })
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
        let lines =
            measure(&mut gemm, &blas, &variants, vec![Caller::Engine(blas.clone())], 3, Duration::ZERO).unwrap();
        let [Ok(plain), Err(Missing::NotRun(_)), Ok(forced)] = &lines[..] else { panic!("{lines:?}") };
        assert_eq!([plain.ours.len(), plain.peer.len(), forced.ours.len()], [3; 3]);
        assert!(plain.ours.iter().all(|&seconds| seconds > 0.0));
        assert!(forced.kernels[0].contains("portable"));
    }

    #[test]
    fn a_variant_may_be_forced_by_several_words() {
        let (blas, mut gemm) = emulated();
        let variants = [Some("64x64_ _fused swapped"), Some("64x64_ portable")];
        let lines = measure(&mut gemm, &blas, &variants, Vec::new(), 1, Duration::ZERO).unwrap();
        let [Ok(swapped), Err(Missing::NotRun(_))] = &lines[..] else { panic!("{lines:?}") };
        assert_eq!(swapped.kernels, ["gemm_hopper_64x64_bf16_kk_fused swapped"]);
    }

    #[test]
    fn a_replayed_turn_makes_the_product() {
        let (blas, mut gemm) = emulated();
        let mut side = Side::new(&mut gemm, &blas, Caller::Engine(blas.clone()), None).unwrap();
        side.calibrate(&mut gemm, true, 0.0).unwrap();
        assert!(side.graph.is_some());
        gemm.check_with(&blas, &mut |gemm| side.queue_turn(gemm).map(drop)).unwrap();
    }
}
