//! The .safetensors format: the length of a JSON header, that header, and row-major little-endian tensors.

use std::path::Path;

use safetensors::Dtype as Stored;
use safetensors::tensor::Metadata;

use super::{Dtype, Format, Header};
use crate::Result;

/// The format's own limit.
const MOST_HEADER_BYTES: usize = 100_000_000;

pub fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "safetensors")
}

pub fn recognises(path: &Path, file: &[u8]) -> bool {
    has_extension(path) || file.get(size_of::<u64>()) == Some(&b'{')
}

pub fn read_header(file: &[u8], name: Option<&str>) -> Result<Header> {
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

    let Some((name, tensor)) = name.and_then(|name| Some((name, metadata.info(name)?))) else {
        let mut names = metadata.offset_keys();
        names.sort();
        let names = if names.is_empty() { "no tensors".into() } else { names.join(", ") };
        let problem =
            name.map_or("name a tensor, as in FILE:NAME".into(), |name| format!("no tensor is named {name:?}"));
        return Err(format!("{problem}; the file has {names}").into());
    };
    let bytes = tensor.dtype.bitsize() / 8;
    let format = match tensor.dtype {
        Stored::BOOL => Format::Bool,
        Stored::I8 | Stored::I16 | Stored::I32 | Stored::I64 => Format::Signed(bytes),
        Stored::U8 | Stored::U16 | Stored::U32 | Stored::U64 => Format::Unsigned(bytes),
        Stored::F16 => Format::Float(Dtype::F16),
        Stored::BF16 => Format::Float(Dtype::Bf16),
        Stored::F32 => Format::Float(Dtype::F32),
        Stored::F64 => Format::Float(Dtype::F64),
        // The format counts the bits of both parts.
        Stored::C64 => Format::Float(Dtype::C32),
        other => return Err(format!("the tensor {name:?} holds {other}, which cannot be multiplied").into()),
    };
    let offset = file.len() - data.len() + tensor.data_offsets.0;
    Ok(Header { format, big_endian: false, column_major: false, shape: tensor.shape.clone(), offset })
}
