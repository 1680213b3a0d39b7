//! Saving a result, in the format that its file's name asks for.

use std::io::{self, IsTerminal};
use std::path::Path;

use warpblas::Element;

use super::{Dtype, market, npy, shape_text};
use crate::Result;
use crate::output::{Destination, tell};

/// Extensions that promise a format which we do not write. Any other gets .npy.
const OTHER_FORMATS: &str = "arrow bz2 csv feather gguf gz h5 hdf5 json mat nc npz ods onnx parquet pickle pkl pt pth \
                             safetensors tar tgz tsv txt xls xlsx xz zip zst";

/// Where a result will be saved, and how.
pub struct Output {
    destination: Destination,
    is_matrix_market: bool,
}

impl Output {
    /// Finds out now, before any work, whether an array of this shape can be saved there.
    pub fn new(path: &Path, shape: &[usize]) -> Result<Self> {
        let (extension, name) = (super::extension(path), path.display());
        let is_matrix_market = extension == "mtx" || extension == "mm";
        if OTHER_FORMATS.split(' ').any(|other| other == extension) {
            return Err(format!("cannot write {name}: results are saved as .npy or as Matrix Market (.mtx)").into());
        } else if is_matrix_market && shape.len() > 2 {
            let shape = shape_text(shape);
            return Err(format!("cannot write {name}: it holds one matrix, and the result is {shape}; use .npy").into());
        } else if path.as_os_str() == "-" && io::stdout().is_terminal() {
            return Err("`-o -` writes a .npy file, and standard output is a terminal; redirect it".into());
        }
        Ok(Self { destination: Destination::new(path)?, is_matrix_market })
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    #[cfg(feature = "mpi")]
    pub fn is_matrix_market(&self) -> bool {
        self.is_matrix_market
    }

    /// Saves row-major elements.
    pub fn save<T: Element>(&self, shape: &[usize], elements: &[T]) -> Result<()> {
        let write = if self.is_matrix_market { market::write } else { npy::write };
        self.destination.write_with(&|file| write(file, shape, elements))?;
        if Dtype::of::<T>() == Dtype::Bf16 && !self.is_matrix_market {
            tell("note", ".npy has no bf16, so the result is saved as f32");
        }
        Ok(())
    }
}
