//! Reading each format, and `show`.

use std::io::{Cursor, Write};

use zip::CompressionMethod::{self, Deflated, Stored};
use zip::write::{SimpleFileOptions, ZipWriter};

use super::*;

/// NumPy always writes zip64's fields.
fn npz(method: CompressionMethod, is_zip64: bool, members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(name, SimpleFileOptions::default().compression_method(method).large_file(is_zip64)).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn reads_a_type_by_any_of_numpys_names() {
    let folder = Folder::new();
    for (descr, stored, result) in
        [("<f", "<f4", "<f4"), ("float32", "<f4", "<f4"), (">d", ">f8", "<f8"), ("b", "|i1", "<f4")]
    {
        folder.put("a.npy", npy_with(1, &dictionary(descr, "False", "(2, 3)"), &encode(stored, &A)));
        folder.gives("a.npy b.npy", result, "(2, 2)", &PRODUCT);
    }
    folder.put("a.npy", npy_with(1, "{u'descr': u'|?', u'fortran_order': False, u'shape': (3L,)}", &[1, 0, 1]));
    folder.gives("a.npy b.npy", "<f4", "(2,)", &[18.0, 20.0]);
}

#[test]
fn reads_arrays_of_an_archive_by_name() {
    let folder = Folder::new();
    let members = [
        ("arr_0.npy", folder.get("a.npy")),
        ("h/b:1.npy", npy(">i2", "(3, 2)", &B)),
        ("pickle.npy", npy_with(1, &dictionary("|O", "False", "(2,)"), &[0])),
        ("short.npy", npy("<f4", "(100000, 100000)", &A)),
        ("text.npy", b"1 2 3 4 5 6".to_vec()),
        ("notes.txt", Vec::new()),
    ];
    for (method, is_zip64) in [(Stored, false), (Stored, true), (Deflated, false), (Deflated, true)] {
        folder.put("m.npz", npz(method, is_zip64, &members));
        folder.gives("m.npz:arr_0 m.npz:h/b:1.npy", "<f4", "(2, 2)", &PRODUCT);
    }
    let mut stored = npz(Stored, true, &members[..1]);
    folder.put("cut.npz", &stored[..stored.len() / 2]).put("none.npz", npz(Stored, false, &[]));
    let element = stored.windows(4).position(|bytes| bytes == 5f32.to_le_bytes()).unwrap();
    stored[element] ^= 1;
    folder.put("flipped.npz", stored).put("model.pt", npz(Stored, false, &[("model/data.pkl", Vec::new())]));
    for (operand, words) in [
        ("m.npz", "name a tensor, as in FILE:NAME; the file has arr_0, h/b:1, pickle, short, text\n"),
        ("m.npz:pickle", "m.npz:pickle: the array holds pickled Python objects"),
        ("m.npz:short", "needs 40000000000 bytes, and it has 24"),
        ("m.npz:text", "m.npz:text: this is not a .npy file"),
        ("cut.npz:arr_0", "cut short or damaged"),
        ("flipped.npz:arr_0", "damaged"),
        ("none.npz:a", "has no tensors"),
        ("gone.npz:a", "gone.npz: No such file"),
        ("model.pt", "warpblas reads .npy, .npz"),
    ] {
        folder.refuses_operands(&format!("{operand} b.npy"), words);
    }
}

#[test]
fn multiplies_and_solves_matrix_market_files() {
    let folder = Folder::new();
    folder.put("a.mtx", "%%MatrixMarket matrix array real general\n2 3\n1\n4\n2\n5\n3\n6\n");
    for options in ["", "--memory 1MiB"] {
        assert_eq!(folder.gives(&format!("a.mtx b.npy {options}"), "<f8", "(2, 2)", &PRODUCT), "");
    }
    assert_eq!(folder.run("matmul a.mtx b.npy --dtype bf16 -o c.MTX"), ["", ""]);
    assert_eq!(folder.get("c.MTX"), b"%%MatrixMarket matrix array real general\n2 2\n58.0\n139.0\n64.0\n154.0\n");

    folder.put("h.txt", "%%MatrixMarket matrix coordinate complex hermitian\n2 2 3\n1 1 4 0\n2 1 0 2\n2 2 5 0\n");
    folder.put("y.npy", npy("<c8", "(2,)", &[6.0, 2.0, 3.0, 7.0])).run("solve h.txt y.npy -o x.mtx");
    assert_eq!(folder.get("x.mtx"), b"%%MatrixMarket matrix array complex general\n2 1\n1.0 1.0\n1.0 1.0\n");

    for (text, words) in [
        ("%%MatrixMarket matrix coordinate real general\n2 3 1\n1 1 x\n", r#"a.mtx: line 3: "x" is not a number"#),
        ("%%MatrixMarket matrix coordinate real general\n90000000 90000000 0\n", "a.mtx: a dense (90000000, 90000000)"),
        ("%%MatrixMarket matrix array real symmetric\n4294967296 4294967296\n", "too large for any array"),
        ("2 3 1\n1 1 1\n", "does not start with %%MatrixMarket"),
    ] {
        folder.put("a.mtx", text).refuses_operands("a.mtx b.npy", words);
    }
}

#[test]
fn fp8_takes_the_other_operands_type() {
    let folder = Folder::new();
    let file = safetensors(&[
        ("a", "F8_E4M3", "[2,3]", vec![0x38, 0x40, 0x44, 0x48, 0x4a, 0x4c]),
        ("a5", "F8_E5M2", "[2,3]", vec![0x3c, 0x40, 0x42, 0x44, 0x45, 0x46]),
        ("amd", "F8_E4M3FNUZ", "[2,3]", vec![0x40, 0x48, 0x4c, 0x50, 0x52, 0x54]),
        ("b", "F16", "[3,2]", encode("<f2", &B)),
    ]);
    folder.put("m.safetensors", file);
    for name in ["a", "a5", "amd"] {
        assert_eq!(folder.gives(&format!("m.safetensors:{name} m.safetensors:b"), "<f2", "(2, 2)", &PRODUCT), "");
    }
    folder.gives("m.safetensors:a m.safetensors:a5 --transpose-b", "<f4", "(2, 2)", &[14.0, 32.0, 32.0, 77.0]);
}

#[test]
fn a_wrong_name_among_many_gets_the_nearest_few() {
    let (folder, names) = (Folder::new(), Vec::from_iter((0..5000).map(|layer| format!("model.h.{layer}.weight"))));
    folder.put(
        "m.safetensors",
        safetensors(&Vec::from_iter(names.iter().map(|name| (&**name, "U8", "[0]", Vec::new())))),
    );
    for (name, words) in [
        (":model.h.4711.wieght", "the nearest are model.h.4711.weight, "),
        (":h.12.weight", "the nearest are model.h.12.weight, "),
        ("", "model.h.2.weight, and so on; `warpblas show` lists all 5000\n"),
    ] {
        let mut command = folder.command(&format!("matmul m.safetensors{name} b.npy -o c.npy"));
        folder.refuses(&mut command, words);
        assert!(command.output().unwrap().stderr.len() < 200);
    }
    folder.put("x.mtx", format!("%%MatrixMarket matrix array real general\n{}", "1 ".repeat(100_000)));
    assert!(folder.command("show x.mtx").output().unwrap().stderr.len() < 2100);
}

#[test]
fn show_lists_names_shapes_and_types() {
    let folder = Folder::new();
    let tensors =
        [("h.10", "F8_E4M3", "[2]", vec![0; 2]), ("h.9", "F4", "[1,2]", vec![0]), ("a\\nb", "I8", "[]", vec![0])];
    let words = npy_with(1, &dictionary("<U1", "False", "(0,)"), &[]);
    folder.put("m.safetensors", safetensors(&tensors));
    folder.put("m.npz", npz(Deflated, true, &[("x.npy", words), ("b.npy", folder.get("b.npy")), ("y.npy", vec![])]));
    folder.put("m.mtx", "%%MatrixMarket matrix coordinate complex general\n90000000 90000000 0\n");
    for (file, listing) in [
        ("a.npy", "a.npy  (2, 3)  f32\n"),
        ("m.mtx", "m.mtx  (90000000, 90000000)  c64\n"),
        ("m.safetensors", "a\\nb  ()      i8\nh.9   (1, 2)  F4\nh.10  (2,)    e4m3\n"),
        ("m.npz", "b  (3, 2)  f32\nx  (0,)    strings (<U1)\ny  ?       the file is cut short in its header\n"),
        ("m.npz:b", "b  (3, 2)  f32\n"),
    ] {
        assert_eq!(folder.run(&format!("show {file}")), [listing, ""]);
    }
    folder.put("cut.npy", npy("<f4", "(9, 9)", &A)).put("m.csv", "1,2\n");
    for (file, words) in [("cut.npy", "cut short"), ("m.csv", "warpblas reads"), ("m.npz:c", "no tensor is named")] {
        folder.refuses(&mut folder.command(&format!("show {file}")), words);
    }
}
