//! Multi-head attention on tensors of the shape `[batch, token, head, depth]`. Each product is one batched call on all
//! heads of all sequences, and no tensor is transposed or copied for it.

use warpblas::{Device, Handle, Layout, Result, Vector};

const BATCH: usize = 2;
const TOKENS: usize = 12;
const HEADS: usize = 4;
const DEPTH: usize = 16;
const ELEMENTS: usize = BATCH * TOKENS * HEADS * DEPTH;

/// One head of one sequence is a matrix with a row for each token.
const HEAD: Layout = Layout::strided(TOKENS, DEPTH, (HEADS * DEPTH) as isize, 1);
const COUNTS: [usize; 2] = [BATCH, HEADS];
/// From one sequence to the next, and from one head to the next.
const STRIDES: [isize; 2] = [(TOKENS * HEADS * DEPTH) as isize, DEPTH as isize];

/// `softmax(q kᵀ / √depth) v`.
fn attention(blas: &Handle, inputs: [&Vector<f32>; 3]) -> Result<Vector<f32>> {
    let [q, k, v] = inputs.map(|tensor| tensor.view().as_batch_2d(HEAD, COUNTS, STRIDES));
    // The scores are `[batch, head, token, token]`, which one stride walks.
    let (square, count, stride) = (Layout::row_major(TOKENS, TOKENS), BATCH * HEADS, (TOKENS * TOKENS) as isize);
    let mut scores = Vector::zeros(blas, count * TOKENS * TOKENS)?;
    let scale = (DEPTH as f32).sqrt().recip();
    blas.gemm_batched(scale, q?, k?.t(), 0.0, scores.view_mut().as_batch(square, count, stride)?)?;

    // A BLAS has no softmax. A real program runs a kernel of its own here, and stays on the GPU.
    let mut weights = scores.to_vec(blas)?;
    weights.chunks_mut(TOKENS).for_each(softmax);
    let weights = Vector::from_slice(blas, &weights)?;

    let mut output = Vector::zeros(blas, ELEMENTS)?;
    let heads = output.view_mut().as_batch_2d(HEAD, COUNTS, STRIDES)?;
    blas.gemm_batched(1.0, weights.view().as_batch(square, count, stride)?, v?, 0.0, heads)?;
    Ok(output)
}

fn softmax(row: &mut [f32]) {
    let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    row.iter_mut().for_each(|score| *score = (*score - largest).exp());
    let sum: f32 = row.iter().sum();
    row.iter_mut().for_each(|weight| *weight /= sum);
}

/// One element of the output, by the definition.
fn by_definition([q, k, v]: &[Vec<f32>; 3], index: usize) -> f32 {
    let (own, token) = (index - index % DEPTH, index / (HEADS * DEPTH) % TOKENS);
    let start = |other: usize| own + other * HEADS * DEPTH - token * HEADS * DEPTH;
    let score = |other| (0..DEPTH).map(|d| q[own + d] * k[start(other) + d]).sum::<f32>() / (DEPTH as f32).sqrt();
    let mut weights: [f32; TOKENS] = std::array::from_fn(score);
    softmax(&mut weights);
    (0..TOKENS).map(|other| weights[other] * v[start(other) + index % DEPTH]).sum()
}

fn main() -> Result<()> {
    let blas = Handle::new(&Device::best()?)?;
    let inputs = [0.3, 0.7, 1.1].map(|step| Vec::from_iter((0..ELEMENTS).map(|i| (step * i as f32).sin())));
    let [q, k, v] = inputs.each_ref().map(|values| Vector::from_slice(&blas, values));
    let output = attention(&blas, [&q?, &k?, &v?])?.to_vec(&blas)?;

    let errors = output.iter().enumerate().map(|(index, value)| (value - by_definition(&inputs, index)).abs());
    let largest = errors.max_by(f32::total_cmp).unwrap_or_default();
    println!("on {}, the largest error is {largest:.1e}", blas.device().model());
    assert!(largest < 1e-5);
    Ok(())
}

#[test]
fn it_agrees_with_the_definition() -> Result<()> {
    main()
}
