//! .npy files.

use std::fs;
use std::path::PathBuf;

use warpblas::{Complex, ErrorKind};
use warpblas_mpi::mpi::traits::Communicator;
use warpblas_mpi::mpi::traits::{CommunicatorCollectives, Root};
use warpblas_mpi::{DistMatrix, Distribution, Grid, Options};

use crate::failures::refused;
use crate::rig::on_ranks;

fn npy(dictionary: &str, elements: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{dictionary:<117}\n").as_bytes(), elements].concat()
}

#[test]
fn each_rank_reads_and_writes_its_part() {
    on_ranks(&[1, 4, 6], |world| {
        let mut id = std::process::id();
        world.process_at_rank(0).broadcast_into(&mut id);
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("npy-{id}"));
        let (path, is_root) = (folder.join("a.npy"), world.rank() == 0);
        fs::create_dir_all(&folder).unwrap();
        let prepare = |bytes: &[u8]| {
            world.barrier();
            is_root.then(|| fs::write(&path, bytes).unwrap());
            world.barrier();
        };

        let grid = Grid::with_options(world, Options::new().with_devices("cpu,emu:sm90"))?;
        let element = |row: usize, col: usize| Complex::new(row as f32, col as f32);
        let by_rows = Vec::from_iter((0..7 * 11).map(|index| element(index / 11, index % 11)));
        let by_cols = Vec::from_iter((0..7 * 11).map(|index| element(index % 7, index / 7)));
        let dictionary = |order, shape| format!("{{'descr': '<c8', 'fortran_order': {order}, 'shape': {shape}, }}");
        let expected = npy(&dictionary("False", "(7, 11)"), bytemuck::cast_slice(&by_rows));
        for block in [2, 20] {
            let mut a = DistMatrix::zeros_on_device(&grid, Distribution::new(7, 11, block))?;
            grid.fill(&mut a, element)?;
            grid.write_npy(&path, &a)?;
            assert!(fs::read(&path).unwrap() == expected);
        }
        prepare(&npy(
            "{u'descr': u'complex64', u'fortran_order': True, u'shape': (7L, 11L)}",
            bytemuck::cast_slice(&by_cols),
        ));
        assert_eq!(grid.gather(0, &grid.read_npy(&path, 3)?)?, is_root.then(|| by_cols.clone()));
        for (order, shape, elements) in
            [("False", "(7, 11)", &by_rows), ("True", "(7, 11)", &by_cols), ("False", "(77,)", &by_cols)]
        {
            prepare(&npy(&dictionary(order, shape), bytemuck::cast_slice(elements)));
            assert_eq!(grid.gather(0, &grid.read_npy(&path, 3)?)?, is_root.then(|| by_cols.clone()));
        }

        let read = || grid.read_npy::<Complex<f32>>(&path, 3);
        refused(world, grid.read_npy::<f64>(&path, 3), ErrorKind::InvalidArgument, "holds <c8, and f64 is <f8");
        for (bytes, words) in [
            (&expected[..expected.len() - 1], "cut short"),
            (&expected[..50], "cut short in its header"),
            (&expected[1..], "not a .npy file"),
            (&npy(&dictionary("False", "(1, 1, 1)"), &[0; 8]), "3-D"),
            (&npy(&dictionary("False", "(18446744073709551615, 18446744073709551615)"), &[]), "cut short"),
        ] {
            prepare(bytes);
            refused(world, read(), ErrorKind::InvalidArgument, words);
        }
        let a = DistMatrix::<f32>::zeros(&grid, Distribution::new(3, 3, 1))?;
        refused(world, grid.read_npy::<f32>(folder.join("missing.npy"), 3), ErrorKind::Unavailable, "missing.npy");
        refused(world, grid.write_npy(folder.join("missing/a.npy"), &a), ErrorKind::Unavailable, "cannot write");
        refused(world, grid.write_npy(&folder, &a), ErrorKind::Unavailable, "not a regular file");
        if is_root {
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
            fs::remove_dir_all(&folder).unwrap();
        }
        Ok(())
    });
}
