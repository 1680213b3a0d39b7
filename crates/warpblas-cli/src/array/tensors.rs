//! The .safetensors format: the length of a JSON header, that header, and row-major little-endian tensors.

use std::path::Path;

use safetensors::Dtype as Stored;
use safetensors::tensor::Metadata;

use super::format::Fp8;
use super::{Contents, Dtype, Format, Header, Storage};
use crate::Result;

/// The format's own limit.
const MOST_HEADER_BYTES: usize = 100_000_000;

pub fn recognises(path: &Path, file: &[u8]) -> bool {
    super::extension(path) == "safetensors" || file.get(4..9) == Some(b"\0\0\0\0{")
}

pub fn read_headers(file: &[u8]) -> Result<Contents> {
    let split = file.split_first_chunk().and_then(|(len, rest)| {
        let len = usize::try_from(u64::from_le_bytes(*len)).ok().filter(|&len| len <= MOST_HEADER_BYTES)?;
        rest.split_at_checked(len)
    });
    let (json, data) = split.ok_or("the file is cut short in its header, or is not a .safetensors file")?;
    let metadata: Metadata =
        serde_json::from_slice(json).map_err(|error| format!("the header is not valid: {error}"))?;
    if metadata.data_len() > data.len() {
        let (needed, present) = (metadata.data_len(), data.len());
        return Err(format!("the file is cut short: its tensors need {needed} bytes, and it has {present}").into());
    }
    let tensors = metadata.tensors().into_iter().map(|(name, tensor)| {
        let ((start, end), format, shape) = (tensor.data_offsets, format_of(tensor.dtype), tensor.shape.clone());
        let storage = Storage::Binary { member: None, offset: file.len() - data.len() + start, len: end - start };
        (name, Ok(Header { format, big_endian: false, column_major: false, shape, storage }))
    });
    Ok(Contents::Named(tensors.collect()))
}

fn format_of(dtype: Stored) -> Result<Format, String> {
    let bytes = dtype.bitsize() / 8;
    Ok(match dtype {
        Stored::BOOL => Format::Bool,
        Stored::I8 | Stored::I16 | Stored::I32 | Stored::I64 => Format::Signed(bytes),
        Stored::U8 | Stored::U16 | Stored::U32 | Stored::U64 => Format::Unsigned(bytes),
        Stored::F8_E4M3 => Format::Fp8(Fp8::E4m3),
        Stored::F8_E5M2 => Format::Fp8(Fp8::E5m2),
        Stored::F8_E4M3FNUZ => Format::Fp8(Fp8::E4m3Fnuz),
        Stored::F8_E5M2FNUZ => Format::Fp8(Fp8::E5m2Fnuz),
        Stored::F16 => Format::Float(Dtype::F16),
        Stored::BF16 => Format::Float(Dtype::Bf16),
        Stored::F32 => Format::Float(Dtype::F32),
        Stored::F64 => Format::Float(Dtype::F64),
        // The format counts the bits of both parts.
        Stored::C64 => Format::Float(Dtype::C32),
        other => return Err(other.to_string()),
    })
}
