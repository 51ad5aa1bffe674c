//! Reading safetensors files a row at a time, so that the weights are never in memory at their full
//! size.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use half::slice::HalfFloatSliceExt;
use pulp::bytemuck::cast_slice_mut;
use serde::Deserialize;
use serde_json::Value;

use super::matrix::{Matrix, widely};
use crate::Fallible;

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;

pub(super) struct Tensors(HashMap<String, (PathBuf, Tensor)>);

#[derive(Deserialize)]
struct Tensor {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
}

pub(crate) fn is_weights(name: &str) -> bool {
    name.starts_with("model") && name.ends_with(".safetensors")
}

impl Tensors {
    pub(super) fn find(folder: &Path) -> Fallible<Self> {
        let mut all = HashMap::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if let Some(name) = path
                .file_name()
                .and_then(|name| name.to_str())
                .filter(|name| is_weights(name))
            {
                let listed = header(&path).map_err(|why| format!("`{name}` is damaged: {why}"))?;
                all.extend(
                    listed
                        .into_iter()
                        .map(|(name, tensor)| (name, (path.clone(), tensor))),
                );
            }
        }
        if all.is_empty() {
            Err("it has no `model.safetensors`".into())
        } else {
            Ok(Self(all))
        }
    }

    pub(super) fn vector(&self, name: &str, length: usize) -> Fallible<Vec<f32>> {
        let mut vector = Vec::new();
        self.read(name, &[length], |numbers| vector.extend(numbers))
            .map(|()| vector)
    }

    /// Several tensors, each with its number of rows, one below the other.
    pub(super) fn matrix(&self, parts: &[(String, usize)], columns: usize) -> Fallible<Matrix> {
        parts
            .iter()
            .try_for_each(|(name, rows)| self.get(name, &[*rows, columns]).map(drop))?;
        let (mut matrix, mut filled) = (
            Matrix::zeros(parts.iter().map(|(_, rows)| rows).sum(), columns),
            0,
        );
        for (name, rows) in parts {
            self.read(name, &[*rows, columns], |numbers| {
                matrix.set_row(filled, numbers);
                filled += 1;
            })?;
        }
        Ok(matrix)
    }

    fn get(&self, name: &str, shape: &[usize]) -> Fallible<&(PathBuf, Tensor)> {
        match self.0.get(&format!("{name}.weight")) {
            Some(found) if found.1.shape == shape => Ok(found),
            Some((_, other)) => Err(format!(
                "`{name}` is {:?}, but `config.json` makes it {shape:?}",
                other.shape
            )
            .into()),
            None => Err(format!("its weights have no `{name}`").into()),
        }
    }

    fn read(&self, name: &str, shape: &[usize], mut each_row: impl FnMut(&[f32])) -> Fallible<()> {
        let ((path, tensor), Some((&columns, rows))) = (self.get(name, shape)?, shape.split_last())
        else {
            return Ok(());
        };
        let mut file = BufReader::with_capacity(128 << 10, File::open(path)?);
        file.seek(SeekFrom::Start(tensor.data_offsets[0]))?;
        let (mut row, mut halves) = (vec![0.0; columns], vec![0_u16; columns]);
        for _ in 0..rows.iter().product() {
            file.read_exact(if tensor.dtype == "F32" {
                cast_slice_mut(&mut row)
            } else {
                cast_slice_mut(&mut halves)
            })?;
            match tensor.dtype.as_str() {
                "F32" => {}
                "F16" => half::slice::HalfBitsSliceExt::reinterpret_cast::<half::f16>(&*halves)
                    .convert_to_f32_slice(&mut row),
                "BF16" => widely(|| {
                    row.iter_mut()
                        .zip(&halves)
                        .for_each(|(it, &top)| *it = f32::from_bits(u32::from(top) << 16))
                }),
                other => {
                    return Err(format!(
                        "`{name}` is {other}, and only F32, F16 and BF16 are read"
                    )
                    .into());
                }
            }
            each_row(&row);
        }
        Ok(())
    }
}

/// With offsets from the start of the file.
fn header(path: &Path) -> Fallible<Vec<(String, Tensor)>> {
    let (mut file, mut length) = (File::open(path)?, [0; 8]);
    file.read_exact(&mut length)?;
    let (length, size) = (
        u64::from_le_bytes(length).min(MOST_HEADER_BYTES),
        file.metadata()?.len(),
    );
    let listed: HashMap<String, Value> =
        serde_json::from_reader(BufReader::new(file.take(length)))?;
    let placed = |(name, about): (String, Value)| {
        let mut tensor = Tensor::deserialize(about)?;
        tensor.data_offsets = tensor
            .data_offsets
            .map(|offset| offset.saturating_add(8 + length));
        let count = tensor
            .shape
            .iter()
            .fold(1_u64, |count, &side| count.saturating_mul(side as u64));
        if tensor.data_offsets[1].max(count) > size {
            Err("it is cut short".into())
        } else {
            Ok((name, tensor))
        }
    };
    listed
        .into_iter()
        .filter(|(name, _)| name != "__metadata__")
        .map(placed)
        .collect()
}
