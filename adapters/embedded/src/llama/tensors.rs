//! Reads safetensors files a row at a time, so that the weights are never in memory at their full
//! size.
//!
//! Such a file has the length of its header in 8 bytes, then the header as JSON, and then the data.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use pulp::bytemuck::cast_slice_mut;
use serde::Deserialize;
use serde_json::Value;

use super::math::vectorized;
use super::matrix::Matrix;
use crate::Fallible;
use crate::files::is_weights;

/// This is the format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const READ_BUFFER_BYTES: usize = 128 << 10;

/// An index of the tensors in a model's folder, by their names.
pub(super) struct Tensors(HashMap<String, Tensor>);

/// Where one tensor's data is, and how to read it.
struct Tensor {
    path: PathBuf,
    /// The offset of the data from the start of the file.
    start: u64,
    dtype: String,
    shape: Vec<usize>,
}

/// A tensor as a file's header describes it.
#[derive(Deserialize)]
#[serde(expecting = "struct Tensor")]
struct HeaderEntry {
    dtype: String,
    shape: Vec<usize>,
    /// The start and the end of the data, from the end of the header.
    data_offsets: [u64; 2],
}

impl Tensors {
    /// Reads the header of each weights file in a folder.
    pub(super) fn open(folder: &Path) -> Fallible<Self> {
        let mut tensors = HashMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_str()
                && is_weights(name)
            {
                let listed = read_header(&entry.path())
                    .map_err(|error| format!("`{name}` is damaged: {error}"))?;
                tensors.extend(listed);
            }
        }

        if tensors.is_empty() {
            return Err("it has no `model.safetensors`".into());
        }
        Ok(Self(tensors))
    }

    pub(super) fn vector(&self, name: &str, length: usize) -> Fallible<Vec<f32>> {
        let mut vector = Vec::new();
        self.read_rows(name, &[length], |numbers| vector.extend(numbers))?;
        Ok(vector)
    }

    /// Stacks tensors into one quantized matrix. Each part is a name, and that tensor's number of
    /// rows.
    pub(super) fn matrix(
        &self,
        parts: &[(impl AsRef<str>, usize)],
        columns: usize,
    ) -> Fallible<Matrix> {
        // The shapes are checked first, so that a wrong `config.json` cannot ask for any amount of
        // memory.
        let mut total_rows = 0;
        for (name, rows) in parts {
            self.find(name.as_ref(), &[*rows, columns])?;
            total_rows += rows;
        }

        let mut matrix = Matrix::zeros(total_rows, columns);
        let mut next_row = 0;
        for (name, rows) in parts {
            self.read_rows(name.as_ref(), &[*rows, columns], |numbers| {
                matrix.set_row(next_row, numbers);
                next_row += 1;
            })?;
        }
        Ok(matrix)
    }

    /// Returns the weights of the module `name`, which must have this shape.
    fn find(&self, name: &str, shape: &[usize]) -> Fallible<&Tensor> {
        let Some(tensor) = self.0.get(&format!("{name}.weight")) else {
            return Err(format!("its weights have no `{name}`").into());
        };
        if tensor.shape != shape {
            let actual = &tensor.shape;
            let message =
                format!("`{name}` has the shape {actual:?}, but `config.json` implies {shape:?}");
            return Err(message.into());
        }
        Ok(tensor)
    }

    /// Calls `on_row` with each row of a tensor, as 32-bit floats.
    fn read_rows(
        &self,
        name: &str,
        shape: &[usize],
        mut on_row: impl FnMut(&[f32]),
    ) -> Fallible<()> {
        let tensor = self.find(name, shape)?;
        let Some((&columns, outer_sizes)) = shape.split_last() else {
            return Ok(());
        };
        let rows: usize = outer_sizes.iter().product();

        let mut file = BufReader::with_capacity(READ_BUFFER_BYTES, File::open(&tensor.path)?);
        file.seek(SeekFrom::Start(tensor.start))?;

        let mut row = vec![0.0; columns];
        let mut halves = vec![0_u16; columns];
        for _ in 0..rows {
            match tensor.dtype.as_str() {
                "F32" => file.read_exact(cast_slice_mut(&mut row))?,
                "F16" => {
                    file.read_exact(cast_slice_mut(&mut halves))?;
                    halves
                        .reinterpret_cast::<f16>()
                        .convert_to_f32_slice(&mut row);
                }
                "BF16" => {
                    file.read_exact(cast_slice_mut(&mut halves))?;
                    widen_bf16(&halves, &mut row);
                }
                other => {
                    let message =
                        format!("`{name}` is {other}, but only F32, F16 and BF16 are supported");
                    return Err(message.into());
                }
            }
            on_row(&row);
        }
        Ok(())
    }
}

/// A bfloat16 is the upper half of a 32-bit float.
fn widen_bf16(halves: &[u16], floats: &mut [f32]) {
    vectorized(|| {
        let pairs = floats.iter_mut().zip(halves);
        pairs.for_each(|(float, &half)| *float = f32::from_bits(u32::from(half) << 16));
    });
}

/// Returns the tensors that a file's header lists, by their names.
fn read_header(path: &Path) -> Fallible<HashMap<String, Tensor>> {
    let mut file = File::open(path)?;
    let mut length_bytes = [0; 8];
    file.read_exact(&mut length_bytes)?;
    let header_length = u64::from_le_bytes(length_bytes).min(MAX_HEADER_BYTES);
    let data_start = length_bytes.len() as u64 + header_length;
    let file_size = file.metadata()?.len();

    let mut header: HashMap<String, Value> =
        serde_json::from_reader(BufReader::new(file.take(header_length)))?;
    header.remove("__metadata__");

    let mut tensors = HashMap::new();
    for (name, entry) in header {
        let entry = HeaderEntry::deserialize(entry)?;
        let [start, end] = entry.data_offsets;
        // Each element takes at least one byte.
        if end.saturating_add(data_start) > file_size || entry.element_count() > file_size {
            return Err("the file is truncated".into());
        }

        let tensor = Tensor {
            path: path.to_owned(),
            start: start.saturating_add(data_start),
            dtype: entry.dtype,
            shape: entry.shape,
        };
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

impl HeaderEntry {
    fn element_count(&self) -> u64 {
        self.shape
            .iter()
            .fold(1, |count: u64, &size| count.saturating_mul(size as u64))
    }
}
