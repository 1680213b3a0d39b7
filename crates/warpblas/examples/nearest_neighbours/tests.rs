use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

fn npy(descr: &str, order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}  \n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn search_bytes(
    device: &Device,
    corpus: &[u8],
    queries: &[u8],
    k: usize,
) -> Result<Vec<Vec<Neighbour>>, Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let paths = ["corpus.npy", "queries.npy"].map(|name| folder.path().join(name));
    std::fs::write(&paths[0], corpus)?;
    std::fs::write(&paths[1], queries)?;
    search_files(&Handle::new(device)?, &paths[0], &paths[1], k, 4)
}

/// The last of the three batches is short, and the lengths vary so that the largest products are not the nearest.
#[test]
fn it_agrees_with_a_plain_search() -> Result<(), Box<dyn Error>> {
    let (dimensions, k, mut rng) = (24, 5, SmallRng::seed_from_u64(1));
    let [corpus, queries]: [Vec<f16>; 2] = [150, 9].map(|rows| {
        let mut element = |index: usize| rng.random_range(-1.0..1.0) * (1 + index / dimensions % 7) as f32;
        (0..rows * dimensions).map(|index| f16::from_f32(element(index))).collect()
    });
    let dot = |u: &[f16], v: &[f16]| u.iter().zip(v).map(|(u, v)| u.to_f64() * v.to_f64()).sum::<f64>();
    let file = |descr, elements: &[f16]| {
        let wide: Vec<f32> = elements.iter().map(|element| element.to_f32()).collect();
        let data = if descr == "<f2" { bytemuck::cast_slice(elements) } else { bytemuck::cast_slice(&wide) };
        npy(descr, "False", &format!("{}, {dimensions}", elements.len() / dimensions), data)
    };
    let emulated = cfg!(feature = "emulator").then_some(("emu:sm90", "<f2"));
    for (device, descr) in [("cpu", "<f2"), ("cpu", "<f4")].into_iter().chain(emulated) {
        let found = search_bytes(&Device::open(device)?, &file(descr, &corpus), &file(descr, &queries), k)?;
        assert_eq!(found.len(), 9);
        for (query, nearest) in queries.chunks(dimensions).zip(found) {
            let cosine = |row| dot(row, query) / (dot(row, row) * dot(query, query)).sqrt();
            let mut all: Vec<_> = corpus.chunks(dimensions).map(cosine).enumerate().collect();
            all.sort_by(|a, b| b.1.total_cmp(&a.1));
            assert_eq!(nearest.len(), k);
            for (found, (row, similarity)) in nearest.iter().zip(all) {
                assert!(found.row == row && (f64::from(found.similarity) - similarity).abs() < 1e-5, "{found:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let floats = |shape, values: &[f32]| npy("<f4", "False", shape, bytemuck::cast_slice(values));
    let good = floats("2, 2", &[1.0, 0.0, 0.0, 1.0]);
    let faults = [
        (b"0.5, 0.25\n".to_vec(), "queries.npy: this is not a .npy file"),
        (good[..30].to_vec(), "queries.npy: the file ends inside its header"),
        (good[..good.len() - 1].to_vec(), "promises 2x2 of f32, but 15 bytes follow"),
        (floats("4611686018427387904, 4", &[]), "but 0 bytes follow"),
        (floats("2,", &[1.0; 2]), "the shape is (2,)"),
        (floats("2, 0", &[]), "the shape is (2,0)"),
        (floats("1, 3", &[1.0; 3]), "the corpus has 2 dimensions, and the queries have 3"),
        (floats("2, 2", &[1.0, 1.0, 0.0, 0.0]), "queries.npy: row 1 has no direction, as its length is 0"),
        (floats("1, 2", &[1.0, f32::NAN]), "its length is NaN"),
        (npy("<f8", "False", "1, 2", &[0; 16]), "the elements are <f8"),
        (npy("<f2", "False", "1, 2", &[1; 4]), "the elements are f16, and f32 is needed"),
        (npy("<f4", "True", "1, 2", &[0; 8]), "not in C order"),
    ];
    let refusal = |queries: &[u8], k| search_bytes(&Device::cpu(), &good, queries, k).unwrap_err().to_string();
    for (queries, fault) in faults {
        assert!(refusal(&queries, 1).contains(fault), "{}", refusal(&queries, 1));
    }
    assert_eq!(refusal(&good, 3), "K is 3; it must be from 1 to the corpus's 2 rows");
    assert!(search_bytes(&Device::cpu(), &good, &floats("0, 2", &[]), 1).unwrap().is_empty());
}
