//! The kinds of memory, copies, and running out.

use std::sync::Arc;

use parking_lot::Mutex;
use warpblas::{ErrorKind, Layout, Matrix, MatrixMut, MatrixRef, MemoryKind, Side, Vector};

use super::contexts::on_fresh_device;
use super::{Checked, as_if_large, filled, require_all, require_elements, sibling, slow_order};
use crate::expect::equal;
use crate::{Context, Failure};

/// The host and two streams take turns on memory that all can reach, and nobody asks for a wait.
pub(super) fn on_host(context: &Context, kind: MemoryKind) -> Checked {
    let (blas, other, order) = (&context.handle, sibling(&context.handle)?, slow_order(context).min(128));
    let mut a = match Matrix::zeros_in(blas, order, order, kind) {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Err(Failure::skip(error)),
        a => a?,
    };
    let (ones, mut c) = (filled(blas, order, order, 1.0)?, Matrix::zeros_in(blas, order, order, kind)?);
    let mut copy = Matrix::zeros(blas, order, order)?;
    require_elements("a new matrix", &c.host()?, |_| 0.0)?;
    for value in [1.0, 2.0, 3.0] {
        a.host_mut()?.fill(value);
        blas.gemm(1.0, &a, &ones, 0.0, &mut c)?;
        other.gemm(1.0, &a, &ones, 1.0, &mut c)?;
        a.host_mut()?.fill(f32::NAN);
        blas.copy(&c, &mut copy)?;
        other.scal(-1.0, &mut copy)?;
        blas.copy(&copy, &mut c)?;
        require_elements("c", &c.host()?, |_| -2.0 * value * order as f32)?;
    }
    Ok(())
}

/// Every pair of dense, padded, spread out and reversed layouts, in both directions.
pub(super) fn strided_transfers(context: &Context) -> Checked {
    let blas = &context.handle;
    let (rows, cols) = if context.emulator.is_some() { (5, 3) } else { (67, 45) };
    let (r, c, len) = (rows as isize, cols as isize, 4 * rows * cols);
    let layouts =
        [(1, r), (c, 1), (1, r + 3), (c + 1, 1), (2, 2 * r + 1), (1, -r), (-2 * c, -1)].map(|(down, across)| {
            let offset = 1 - (r - 1) * down.min(0) - (c - 1) * across.min(0);
            Layout::strided(rows, cols, down, across).with_offset(offset as usize)
        });
    let place = |layout: Layout, index: usize| {
        let (row, col) = ((index % rows) as isize, (index / rows) as isize);
        layout.offset().wrapping_add_signed(row * layout.row_stride() + col * layout.col_stride())
    };
    let (source, blank): (Vec<f32>, _) = ((0..len).map(|i| i as f32).collect(), vec![-1.0; len]);
    let on_device = Vector::from_slice(blas, &source)?;
    for (from, to) in layouts.into_iter().flat_map(|from| layouts.map(|to| (from, to))) {
        let (mut expected, mut down) = (blank.clone(), blank.clone());
        (0..rows * cols).for_each(|index| expected[place(to, index)] = source[place(from, index)]);
        let mut up = Vector::from_slice(blas, &blank)?;
        blas.upload(MatrixRef::from_slice(&source, from)?, up.view_mut().as_matrix(to)?)?;
        require_elements(&format!("an upload from {from} to {to}"), &up.to_vec(blas)?, |i| expected[i])?;
        blas.download(on_device.view().as_matrix(from)?, MatrixMut::from_slice(&mut down, to)?)?;
        require_elements(&format!("a download from {from} to {to}"), &down, |i| expected[i])?;
    }
    Ok(())
}

/// Under a limit, workspace shrinks with no change of bits, the hook can make room, and a refusal harms nothing.
pub(super) fn limit(context: &Context) -> Checked {
    if context.handle.engine() == warpblas::Engine::Cublas {
        return Err(crate::Failure::skip("cuBLAS's workspace has one size, so that its bits stay the same"));
    }
    on_fresh_device(context, |blas| {
        let blas = &if context.emulator.is_some() { as_if_large(blas) } else { blas.clone() };
        // On tensor cores the least workspace is 256 columns and their pieces, which must fit in a third of a matrix.
        let (device, order) =
            (blas.device(), if context.emulator.is_some() { 3 * slow_order(context) / 2 } else { 3328 });
        let bytes = 4 * order * order;
        let inexact: Vec<f32> = (0..order * order).map(|i| (i as f32).sin()).collect();
        let [a, b, c] = [(); 3].map(|()| Matrix::from_col_major(blas, order, order, &inexact));
        let (a, mut roomy, mut tight) = (a?, b?, c?);
        blas.trmm(Side::Left, 1.5, a.lower(), &mut roomy)?;
        let ballast = Arc::new(Mutex::new(Some(filled(blas, order, order, 0.0)?)));

        device.trim();
        device.set_memory_limit(Some(device.memory_usage().in_use + bytes / 3));
        blas.trmm(Side::Left, 1.5, a.lower(), &mut tight)?;
        let expected = roomy.to_col_major(blas)?;
        require_elements("a product with little workspace", &tight.to_col_major(blas)?, |i| expected[i])?;

        let refusal = Matrix::<f32>::zeros(blas, order, order).err().ok_or("the limit was not kept")?;
        equal("the error's kind", refusal.kind(), ErrorKind::OutOfMemory)?;
        equal(&format!("whether {refusal:?} has the size"), refusal.to_string().contains(&bytes.to_string()), true)?;

        let held = Arc::downgrade(&ballast);
        device.on_out_of_memory(move |_| drop(held.upgrade().and_then(|ballast| ballast.lock().take())));
        require_all("a matrix that the hook made room for", blas, &Matrix::zeros(blas, order, order)?, 0.0)?;

        device.set_memory_limit(None);
        let all = device.total_memory().ok_or("the GPU has no memory")?;
        let too_much = Vector::<f32>::zeros(blas, all / 2).map(drop).map_err(|error| error.kind());
        equal("an allocation of twice the GPU", too_much, Err(ErrorKind::OutOfMemory))?;
        require_all("a matrix made afterwards", blas, &filled(blas, order, order, 2.0)?, 2.0)
    })
}
