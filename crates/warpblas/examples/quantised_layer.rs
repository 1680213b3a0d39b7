//! Quantises one layer of a language model to 4 bits, 8 bits and FP8, and compares their errors and times with `bf16`'s.
//!
//! `cargo run --release --example quantised_layer [MODEL] [TENSOR]`. The model is a .safetensors file, or a name on the
//! Hugging Face Hub, which `curl` downloads once. `WARPBLAS_DEVICE` chooses the device.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use safetensors::{Dtype, SafeTensors};
use warpblas::{Handle, Matrix, QuantizedMatrix, WeightFormat, bf16, f16};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const TENSOR: &str = "model.layers.10.mlp.down_proj.weight";
const TOKENS: [usize; 2] = [1, 16];

/// One way to keep the layer.
struct Outcome {
    name: &'static str,
    bytes: usize,
    /// The norm of the output's error over the output's, for the most tokens.
    error: f32,
    times: Vec<Duration>,
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let [model, tensor] = [MODEL, TENSOR].map(|default| arguments.next().unwrap_or(default.into()));
    let path = if model.ends_with(".safetensors") { PathBuf::from(&model) } else { download(&model)? };
    let blas = Handle::current()?;
    let layer = load(&blas, &path, &tensor)?;
    println!("{tensor} of {model}: {} outputs of {} inputs, on {}\n", layer.rows(), layer.cols(), blas.device());
    println!("{:<30}{:>10}{:>9}{:>12}{:>12}", "weights", "bytes", "error", "1 token", "16 tokens");
    for Outcome { name, bytes, error, times } in compare(&blas, &layer)? {
        println!("{name:<30}{bytes:>10}{:>8.2}%{:>12.1?}{:>12.1?}", 100.0 * error, times[0], times[1]);
    }
    Ok(())
}

/// The model's file in the user's cache. `HF_ENDPOINT` names another hub.
fn download(model: &str) -> Result<PathBuf> {
    let folder = dirs::cache_dir().ok_or("there is no folder for caches")?.join("warpblas/models");
    let path = folder.join(format!("{}.safetensors", model.replace('/', "--")));
    if !path.exists() {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let (url, partial) = (format!("{hub}/{model}/resolve/main/model.safetensors"), path.with_extension("partial"));
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--location", "--create-dirs", "--progress-bar", "--url", &url, "--output"]).arg(&partial);
        if !curl.status().map_err(|error| format!("running curl: {error}"))?.success() {
            return Err(format!("could not download {url}").into());
        }
        std::fs::rename(partial, &path)?;
    }
    Ok(path)
}

/// A linear layer's weights, with a row for each output.
fn load(blas: &Handle, path: &Path, name: &str) -> Result<Matrix<f32>> {
    let file = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let tensor = SafeTensors::deserialize(&file)?.tensor(name)?;
    let (&[outputs, inputs], bytes) = (tensor.shape(), tensor.data()) else {
        return Err(format!("{name} is not a matrix").into());
    };
    let weights: Vec<f32> = match tensor.dtype() {
        Dtype::BF16 => bytes.as_chunks().0.iter().map(|&bits| bf16::from_le_bytes(bits).into()).collect(),
        Dtype::F16 => bytes.as_chunks().0.iter().map(|&bits| f16::from_le_bytes(bits).into()).collect(),
        Dtype::F32 => bytes.as_chunks().0.iter().map(|&bits| f32::from_le_bytes(bits)).collect(),
        other => return Err(format!("{name} holds {other}").into()),
    };
    Ok(Matrix::from_row_major(blas, outputs, inputs, &weights)?)
}

fn compare(blas: &Handle, layer: &Matrix<f32>) -> Result<Vec<Outcome>> {
    let (outputs, inputs, tokens, mut random) = (layer.rows(), layer.cols(), TOKENS[1], SmallRng::seed_from_u64(0));
    let x = Vec::from_iter((0..tokens * inputs).map(|_| bf16::from_f32(random.random_range(-1.0..1.0))));
    let wide_x = Matrix::from_row_major(blas, tokens, inputs, &Vec::from_iter(x.iter().map(|x| x.to_f32())))?;
    let (x, mut exact) = (Matrix::from_row_major(blas, tokens, inputs, &x)?, Matrix::zeros(blas, tokens, outputs)?);
    blas.gemm(1.0, &wide_x, layer.t(), 0.0, &mut exact)?;
    let exact = exact.to_row_major(blas)?;

    let mut dense = Matrix::<bf16>::zeros(blas, inputs, outputs)?;
    blas.convert(layer.t(), &mut dense)?;
    let quantize = |format, group| QuantizedMatrix::quantize(blas, format, group, layer.t());
    let with_offsets = QuantizedMatrix::quantize_with_offsets(blas, WeightFormat::Int4, 32, layer.t())?;
    let ways = [
        ("bf16", None),
        ("8 bits, a scale an output", Some(quantize(WeightFormat::Int8, inputs)?)),
        ("FP8, a scale an output", Some(quantize(WeightFormat::E4m3, inputs)?)),
        ("4 bits, groups of 32, offsets", Some(with_offsets)),
        ("4 bits, groups of 128", Some(quantize(WeightFormat::Int4, 128)?)),
    ];

    let mut y = Matrix::<bf16>::zeros(blas, outputs, tokens)?.into_transpose();
    let measure = |(name, weights): (_, Option<QuantizedMatrix>)| {
        let mut forward = |blas: &Handle, tokens: usize| {
            let (x, y) = (x.block(..tokens, ..)?, y.view_mut().block(..tokens, ..)?);
            match &weights {
                Some(weights) => blas.matmul_quantized(x, weights).store(y),
                None => blas.matmul(x, &dense).store(y),
            }
        };
        let times = TOKENS.into_iter().map(|tokens| time(blas, |blas| forward(blas, tokens))).collect::<Result<_>>()?;
        let pairs = y.to_row_major(blas)?.into_iter().zip(&exact);
        let [error, size] =
            pairs.fold([0.0; 2], |[e, s], (y, exact)| [e + (y.to_f32() - exact).powi(2), s + exact * exact]);
        let bytes = weights.as_ref().map_or(2 * inputs * outputs, QuantizedMatrix::bytes);
        Ok(Outcome { name, bytes, error: f32::sqrt(error / size), times })
    };
    ways.into_iter().map(measure).collect()
}

/// The time of one call, from a graph of many so that the host's part is left out. The weights stay in the cache.
fn time(blas: &Handle, mut call: impl FnMut(&Handle) -> warpblas::Result<()>) -> Result<Duration> {
    const CALLS: u32 = 100;
    let graph = blas.capture(|blas| (0..CALLS).try_for_each(|_| call(blas)))?;
    let replay = || {
        let start = Instant::now();
        blas.replay(&graph).and_then(|()| blas.synchronize()).map(|()| start.elapsed() / CALLS)
    };
    Ok(replay()?.min(replay()?))
}

#[test]
fn fewer_bits_give_larger_errors() {
    let (mut random, file) = (SmallRng::seed_from_u64(1), tempfile::NamedTempFile::new().unwrap());
    let bytes = Vec::from_iter((0..24 * 200).flat_map(|_| random.random_range(-1f32..1.0).to_le_bytes()));
    let tensor = safetensors::tensor::TensorView::new(Dtype::F32, vec![24, 200], &bytes).unwrap();
    std::fs::write(&file, safetensors::serialize([("layer", tensor)], None).unwrap()).unwrap();
    let blas = Handle::new(&warpblas::Device::cpu()).unwrap();
    let outcomes = compare(&blas, &load(&blas, file.path(), "layer").unwrap()).unwrap();
    let errors = Vec::from_iter(outcomes.iter().map(|outcome| outcome.error));
    assert!(errors.is_sorted() && errors[0] < 0.005 && errors[4] < 0.1, "{errors:?}");
}
