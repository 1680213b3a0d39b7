//! What cuBLASLt's descriptors say. They are opaque, so its own functions are asked.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use warpblas::{Activation, Layout};
use warpblas_classic::{Outcome, Transpose};
use warpblas_core::DType;

use crate::Word;
use crate::call::data_type;
use crate::dispatch::symbol;
use crate::nvidia::Nvidia;
use crate::routines::typed::mixture;
use crate::status::{self, ILLEGAL, Status, require, unsupported};

/// `cublasLtMatmulDescAttributes_t`.
mod of_operation {
    pub const COMPUTE_TYPE: u32 = 0;
    pub const SCALE_TYPE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const TRANSPOSES: [u32; 3] = [3, 4, 5];
    pub const FILL_MODE: u32 = 6;
    pub const EPILOGUE: u32 = 7;
    pub const BIAS_POINTER: u32 = 8;
    pub const BIAS_BATCH_STRIDE: u32 = 10;
    pub const SCALE_POINTERS: [u32; 2] = [17, 18];
    pub const BIAS_DATA_TYPE: u32 = 26;
    pub const SCALE_MODES: [u32; 2] = [31, 32];
    /// The scales of C and D, D's largest value, cuBLAS 12's two atomic counters, and D's block scales.
    pub const POINTERS_THAT_WE_LACK: [u32; 6] = [19, 20, 21, 29, 30, 36];
}

/// `cublasLtMatrixLayoutAttribute_t`.
mod of_matrix {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLS: u32 = 3;
    pub const LD: u32 = 4;
    pub const BATCH_COUNT: u32 = 5;
    pub const BATCH_STRIDE: u32 = 6;
    pub const PLANE_OFFSET: u32 = 7;
    pub const BATCH_MODE: u32 = 8;
}

const FILL_MODE_FULL: c_int = 2;
/// The flags of `cublasLtEpilogue_t`.
const EPILOGUE_DEFAULT: u32 = 1;
const EPILOGUE_RELU: u32 = 2;
const EPILOGUE_BIAS: u32 = 4;
const EPILOGUE_GELU: u32 = 32;

/// A `cublasLtMatmulDesc_t` that asks for nothing that we lack.
#[derive(Clone, Copy)]
pub struct Operation {
    pub compute: c_int,
    pub scalars: DType,
    pub scalars_on_device: bool,
    pub transposes: [Transpose; 2],
    pub scales: [Option<Scale>; 2],
    pub bias: Option<Bias>,
    pub activation: Activation,
}

/// `f32` on the device.
#[derive(Clone, Copy)]
pub struct Scale {
    pub address: Word,
    pub mode: ScaleMode,
}

/// The `cublasLtMatmulMatrixScale_t` that are `f32`. A line is a row of D for A, and a column of D for B.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScaleMode {
    Scalar,
    /// One for each line.
    OuterVector,
    /// One for each line and each 128 of k. The lines' are side by side.
    Vector128,
    /// One for each 128 lines and each 128 of k. Those along k are side by side, and padded to a multiple of four.
    Block128,
}

/// A value for each row of D.
#[derive(Clone, Copy)]
pub struct Bias {
    pub address: Word,
    /// `None` leaves it to the types of the product.
    pub dtype: Option<DType>,
    pub batch_stride: i64,
}

/// A `cublasLtMatrixLayout_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Matrix {
    pub dtype: DType,
    pub layout: Layout,
    pub count: usize,
    /// `None` if the batch is a table of pointers.
    pub batch_stride: Option<i64>,
}

type GetAttribute = unsafe extern "C" fn(Word, u32, *mut c_void, usize, *mut usize) -> Status;

/// One kind of descriptor.
#[derive(Clone, Copy)]
struct Getter {
    function: GetAttribute,
    /// A bit for each attribute that this version of cuBLASLt has been found to lack. A refusal is slow, and is logged.
    missing: &'static AtomicU64,
}

impl Getter {
    unsafe fn get<T: Default>(self, descriptor: Word, attribute: u32) -> Outcome<T> {
        let (mut value, mut written) = (T::default(), 0);
        // SAFETY: the caller's promise, and the place has the size that is given.
        let status = unsafe {
            (self.function)(descriptor, attribute, (&raw mut value).cast(), size_of::<T>(), &raw mut written)
        };
        require(status == status::SUCCESS).map(|()| value)
    }

    /// An attribute that some versions lack. Another must have been read first, to show that the descriptor is good.
    unsafe fn get_if_known<T: Default>(self, descriptor: Word, attribute: u32) -> Option<T> {
        if self.missing.load(Ordering::Relaxed) & (1 << attribute) != 0 {
            return None;
        }
        // SAFETY: the caller's promise.
        let value = unsafe { self.get(descriptor, attribute) }.ok();
        if value.is_none() {
            self.missing.fetch_or(1 << attribute, Ordering::Relaxed);
        }
        value
    }
}

pub struct Reader {
    operations: Getter,
    matrices: Getter,
}

impl Reader {
    pub fn new(nvidia: Nvidia) -> Option<Self> {
        static MISSING: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
        let getter = |symbol, missing| {
            // SAFETY: both functions have this signature.
            let function = unsafe { std::mem::transmute::<*mut c_void, GetAttribute>(nvidia.function(symbol)?) };
            Some(Getter { function, missing })
        };
        Some(Self {
            operations: getter(symbol!("cublasLtMatmulDescGetAttribute"), &MISSING[0])?,
            matrices: getter(symbol!("cublasLtMatrixLayoutGetAttribute"), &MISSING[1])?,
        })
    }

    pub unsafe fn operation(&self, descriptor: Word) -> Outcome<Operation> {
        use of_operation::*;
        let getter = self.operations;
        // SAFETY: the caller's promise.
        unsafe {
            let number = |attribute| getter.get::<c_int>(descriptor, attribute);
            let pointer =
                |attribute| getter.get_if_known::<Word>(descriptor, attribute).filter(|&pointer| pointer != 0);
            let (compute, scalars) = (number(COMPUTE_TYPE)?, element_type(number(SCALE_TYPE)?)?);
            let scalars_on_device = match number(POINTER_MODE)? {
                mode @ (0 | 1) => mode == 1,
                _ => return Err(unsupported("a vector of alphas")),
            };
            let [a, b, c] = TRANSPOSES.map(|attribute| {
                let transposes = [Transpose::No, Transpose::Yes, Transpose::Conjugate];
                transposes.get(number(attribute)? as usize).copied().ok_or(ILLEGAL)
            });
            if c? != Transpose::No || number(FILL_MODE)? != FILL_MODE_FULL {
                return Err(unsupported("a transposed or triangular C"));
            }
            if POINTERS_THAT_WE_LACK.into_iter().any(|attribute| pointer(attribute).is_some()) {
                return Err(unsupported("a scale of C or D, D's largest value or a counter"));
            }

            let epilogue = number(EPILOGUE)? as u32;
            let activation = match epilogue & !EPILOGUE_BIAS {
                EPILOGUE_RELU => Activation::Relu,
                EPILOGUE_GELU => Activation::Gelu,
                _ if matches!(epilogue, EPILOGUE_DEFAULT | EPILOGUE_BIAS) => Activation::None,
                _ => return Err(unsupported("an epilogue with a gradient or an auxiliary output")),
            };
            let bias = (epilogue & EPILOGUE_BIAS != 0).then(|| -> Outcome<Bias> {
                let dtype = getter.get_if_known::<c_int>(descriptor, BIAS_DATA_TYPE).filter(|&number| number != -1);
                Ok(Bias {
                    address: pointer(BIAS_POINTER).ok_or(ILLEGAL)?,
                    dtype: dtype.map(element_type).transpose()?,
                    batch_stride: getter.get_if_known(descriptor, BIAS_BATCH_STRIDE).unwrap_or(0),
                })
            });
            let [scale_a, scale_b] = [0, 1].map(|input| {
                let mode = match getter.get_if_known::<c_int>(descriptor, SCALE_MODES[input]).unwrap_or(0) {
                    0 => Some(ScaleMode::Scalar),
                    3 => Some(ScaleMode::OuterVector),
                    4 => Some(ScaleMode::Vector128),
                    5 => Some(ScaleMode::Block128),
                    _ => None,
                };
                match (mode, pointer(SCALE_POINTERS[input])) {
                    (Some(ScaleMode::Scalar), None) => Ok(None),
                    (Some(mode), Some(address)) => Ok(Some(Scale { address, mode })),
                    _ => Err(unsupported("this kind of scale")),
                }
            });
            let (transposes, scales, bias) = ([a?, b?], [scale_a?, scale_b?], bias.transpose()?);
            Ok(Operation { compute, scalars, scalars_on_device, transposes, scales, bias, activation })
        }
    }

    pub unsafe fn matrix(&self, descriptor: Word) -> Outcome<Matrix> {
        use of_matrix::*;
        let getter = self.matrices;
        // SAFETY: the caller's promise.
        unsafe {
            let number = |attribute| getter.get::<c_int>(descriptor, attribute);
            let size = |attribute| usize::try_from(getter.get::<i64>(descriptor, attribute)?).map_err(|_| ILLEGAL);
            let (dtype, rows, cols, ld) = (element_type(number(TYPE)?)?, size(ROWS)?, size(COLS)?, size(LD)?);
            let (layout, [run, runs]) = match (number(ORDER)?, size(PLANE_OFFSET)?) {
                (0, 0) => (Layout::strided(rows, cols, 1, ld as isize), [rows, cols]),
                (1, 0) => (Layout::strided(rows, cols, ld as isize, 1), [cols, rows]),
                _ => return Err(unsupported("a tiled or planar matrix")),
            };
            // Zero repeats a vector.
            require(ld >= run || ld == 0 || runs <= 1)?;
            let count = usize::try_from(number(BATCH_COUNT)?).ok().filter(|&count| count > 0).ok_or(ILLEGAL)?;
            let batch_stride = match getter.get_if_known::<u32>(descriptor, BATCH_MODE).unwrap_or(0) {
                0 => Some(getter.get(descriptor, BATCH_STRIDE)?),
                1 => None,
                _ => return Err(unsupported("a grouped batch")),
            };
            Ok(Matrix { dtype, layout, count, batch_stride })
        }
    }
}

/// A `cudaDataType`. Only cuBLASLt has FP8.
fn element_type(number: c_int) -> Outcome<DType> {
    match number {
        28 => Ok(DType::E4M3),
        29 => Ok(DType::E5M2),
        _ => data_type(number).ok_or_else(mixture),
    }
}
