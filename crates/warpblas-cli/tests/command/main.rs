//! Runs the command as a user does, on files whose bytes are written here.
#![cfg(unix)]

mod formats;
mod outputs;
mod stacks;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Command, Output};

use half::{bf16, f16};
use tempfile::TempDir;

const A: [f64; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
const B: [f64; 6] = [7.0, 8.0, 9.0, 10.0, 11.0, 12.0];
/// `A` as 2x3 times `B` as 3x2.
const PRODUCT: [f64; 4] = [58.0, 64.0, 139.0, 154.0];

/// The values as the elements that a NumPy type string names. A complex one takes two.
fn encode(descr: &str, values: &[f64]) -> Vec<u8> {
    let element = |&value: &f64| {
        let mut bytes = match &descr[1..] {
            "bf" => bf16::from_f64(value).to_le_bytes().to_vec(),
            "f2" => f16::from_f64(value).to_le_bytes().to_vec(),
            "f4" | "c8" => (value as f32).to_le_bytes().to_vec(),
            "f8" | "c16" => value.to_le_bytes().to_vec(),
            integer => (value as i64).to_le_bytes()[..integer[1..].parse().unwrap()].to_vec(),
        };
        if descr.starts_with('>') {
            bytes.reverse();
        }
        bytes
    };
    values.iter().flat_map(element).collect()
}

fn npy_with(version: u8, dictionary: &str, data: &[u8]) -> Vec<u8> {
    let width = if version == 1 { 2 } else { 4 };
    let len = (9 + width + dictionary.len()).next_multiple_of(64) - 8 - width;
    let text = format!("{dictionary}{}\n", " ".repeat(len - 1 - dictionary.len()));
    [b"\x93NUMPY", &[version, 0][..], &len.to_le_bytes()[..width], text.as_bytes(), data].concat()
}

fn dictionary(descr: &str, fortran_order: &str, shape: &str) -> String {
    format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}")
}

fn npy(descr: &str, shape: &str, values: &[f64]) -> Vec<u8> {
    npy_with(1, &dictionary(descr, "False", shape), &encode(descr, values))
}

/// Tensors as name, type, shape and bytes. The header is not padded, so they need not be aligned.
fn safetensors(tensors: &[(&str, &str, &str, Vec<u8>)]) -> Vec<u8> {
    let (mut entries, mut data) = (Vec::new(), Vec::<u8>::new());
    for (name, dtype, shape, bytes) in tensors {
        let offsets = [data.len(), data.len() + bytes.len()];
        entries.push(format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets:?}}}"#));
        data.extend(bytes);
    }
    let header = format!("{{{}}}", entries.join(","));
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

/// A working directory that starts with `A` and `B` in f32.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.put("a.npy", npy("<f4", "(2, 3)", &A)).put("b.npy", npy("<f4", "(3, 2)", &B));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warpblas"));
        command.args(line.split_whitespace()).current_dir(self.0.path()).env("WARPBLAS_DEVICE", "cpu");
        command
    }

    /// What a run that succeeds prints to standard output and to standard error.
    #[track_caller]
    fn run(&self, line: &str) -> [String; 2] {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let printed = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(status.success(), "{line}: {printed:?}");
        printed
    }

    /// Checks the saved product byte for byte, and returns the notes.
    #[track_caller]
    fn gives(&self, operands: &str, descr: &str, shape: &str, values: &[f64]) -> String {
        let [_, notes] = self.run(&format!("matmul {operands} -o c.npy"));
        assert_eq!(self.get("c.npy"), npy(descr, shape, values), "{operands}");
        notes
    }

    /// Checks that a run fails with one line, and leaves the folder as it was.
    #[track_caller]
    fn refuses(&self, command: &mut Command, words: &str) {
        self.put("c.npy", "old");
        let files = || fs::read_dir(self.0.path()).unwrap().count();
        let (before, output) = (files(), command.output().unwrap());
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(message.starts_with("error: ") && message.contains(words), "{message:?} lacks {words:?}");
        assert_eq!((files(), self.get("c.npy")), (before, b"old".to_vec()));
    }

    /// The device does not exist, so the complaint shows that files are checked first.
    #[track_caller]
    fn refuses_operands(&self, operands: &str, words: &str) {
        self.refuses(&mut self.command(&format!("matmul {operands} -o c.npy --device none")), words);
    }
}

#[test]
fn reads_every_order_and_header_version() {
    let folder = Folder::new();
    let by_columns = [1.0, 4.0, 2.0, 5.0, 3.0, 6.0];
    for (version, descr, shape) in [(1, ">f4", "(2L, 3L)"), (2, "<f4", "(2, 3)"), (3, ">f2", "(2,3)")] {
        for (order, values) in [("False", &A), ("True", &by_columns)] {
            folder.put("a.npy", npy_with(version, &dictionary(descr, order, shape), &encode(descr, values)));
            for device in ["cpu", "emu:sm90"] {
                assert_eq!(folder.gives(&format!("a.npy b.npy --device {device}"), "<f4", "(2, 2)", &PRODUCT), "");
            }
            folder.gives("b.npy a.npy --transpose-a --transpose-b", "<f4", "(2, 2)", &[58.0, 139.0, 64.0, 154.0]);
        }
    }
}

#[test]
fn vectors_and_empty_matrices_behave_as_in_numpy() {
    let folder = Folder::new();
    folder.put("v.npy", npy("<f4", "(3,)", &A[..3]));
    folder.put("20.npy", npy("<f4", "(2, 0)", &[])).put("03.npy", npy("<f4", "(0, 3)", &[]));
    folder.put("0.npy", npy("<f4", "(0,)", &[])).put("long.npy", npy("<f4", "(1099511627776, 0)", &[]));
    for device in ["cpu", "emu:sm80"] {
        let gives =
            |operands, shape, values| folder.gives(&format!("{operands} --device {device}"), "<f4", shape, values);
        gives("a.npy v.npy", "(2,)", &[14.0, 32.0]);
        gives("v.npy b.npy --transpose-a", "(2,)", &[58.0, 64.0]);
        gives("v.npy v.npy", "()", &[14.0]);
        gives("20.npy 03.npy", "(2, 3)", &[0.0; 6]);
        gives("03.npy b.npy", "(0, 2)", &[]);
        gives("0.npy 0.npy", "()", &[0.0]);
        gives("long.npy long.npy --transpose-a", "(0, 0)", &[]);
    }
}

#[test]
fn types_are_promoted_and_integers_are_noted() {
    let folder = Folder::new();
    for (descr, result) in [("|u1", "<f4"), (">i2", "<f4"), ("<u4", "<f8"), (">i8", "<f8")] {
        let notes = folder.put("a.npy", npy(descr, "(2, 3)", &A)).gives("a.npy b.npy", result, "(2, 2)", &PRODUCT);
        assert!(notes.starts_with("note: a.npy holds") && notes.contains("as floats"), "{notes}");
    }
    folder.put("i.npy", npy("|i1", "(2,)", &[-128.0, 3.0])).put("t.npy", npy("|b1", "(2,)", &[1.0, 1.0]));
    assert_eq!(folder.gives("i.npy t.npy", "<f8", "()", &[-125.0]).lines().count(), 2);

    folder.put("z.npy", npy(">c8", "(1, 1)", &[1.0, 2.0])).put("d.npy", npy("<f8", "(1, 1)", &[3.0]));
    folder.gives("z.npy z.npy --transpose-a", "<c8", "(1, 1)", &[-3.0, 4.0]);
    folder.gives("z.npy d.npy", "<c16", "(1, 1)", &[3.0, 6.0]);
    folder.gives("d.npy d.npy --dtype c32", "<c8", "(1, 1)", &[9.0, 0.0]);
    folder.gives("d.npy d.npy --dtype complex64", "<c8", "(1, 1)", &[9.0, 0.0]);
    folder.refuses_operands("z.npy d.npy --dtype f64", "imaginary");
}

#[test]
fn dtype_rounds_once() {
    let folder = Folder::new();
    // By way of f32 this would become a tie, and go down to 1.
    folder.put("x.npy", npy("<f8", "(1,)", &[1.0 + 2f64.powi(-8) + 2f64.powi(-40)]));
    folder.put("one.npy", npy("<f8", "(1,)", &[1.0])).put("big.npy", npy("<f8", "(1,)", &[1e6]));
    assert!(folder.gives("x.npy one.npy --dtype bf16", "<f4", "()", &[1.0 + 2f64.powi(-7)]).contains("saved as f32"));
    assert!(folder.gives("big.npy one.npy --dtype f16", "<f2", "()", &[f64::INFINITY]).contains("too large for f16"));
}

#[test]
fn reads_tensors_by_name() {
    let folder = Folder::new();
    let file = safetensors(&[
        ("scale", "F8_E8M0", "[1]", vec![0]),
        ("h.0:w", "BF16", "[2,3]", encode("<bf", &A)),
        ("b", "F32", "[3,2]", encode("<f4", &B)),
        ("cube", "U8", "[1,1,1]", vec![0]),
    ]);
    folder.put("m.safetensors", &file).put("v:1.bin", &file).put("cut.safetensors", &file[..file.len() - 1]);
    folder.gives("m.safetensors:h.0:w v:1.bin:b", "<f4", "(2, 2)", &PRODUCT);
    let notes = folder.gives("v:1.bin:h.0:w v:1.bin:h.0:w --transpose-b", "<f4", "(2, 2)", &[14.0, 32.0, 32.0, 77.0]);
    assert!(notes.contains("bf16"));

    folder.put("long.safetensors", [0xff; 64]).put("bad.safetensors", safetensors(&[("w", "F32", "[9,9]", vec![0])]));
    for (operand, words) in [
        ("m.safetensors:w", r#"no tensor is named "w"; the file has b, cube, h.0:w, scale"#),
        ("m.safetensors", "name a tensor"),
        ("m.safetensors:scale", "F8_E8M0"),
        ("m.safetensors:cube", "is a (1,) stack of 1x1"),
        ("cut.safetensors:b", "cut short"),
        ("long.safetensors:b", "cut short"),
        ("bad.safetensors:w", "not valid"),
        ("gone.safetensors:w", "gone.safetensors: No such file"),
        ("a.npy:w", "holds one array"),
    ] {
        folder.refuses_operands(&format!("{operand} b.npy"), words);
    }
}

#[test]
fn a_bad_file_gets_one_line() {
    let folder = Folder::new();
    let whole = folder.get("a.npy");
    let raw = |dictionary: &str| npy_with(1, dictionary, &[0; 64]);
    let mut cases = vec![
        (vec![], "empty"),
        (b"1,2,3\n4,5,6\n".to_vec(), "warpblas reads .npy, .npz, .safetensors and Matrix Market"),
        (b"PK\x03\x04 and so on".to_vec(), "cut short or damaged"),
        (b"\x1f\x8b\x08".to_vec(), "gzip"),
        (b"{\"rows\":{\"0\": 1}}".to_vec(), "warpblas reads"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "cut short"),
        (npy_with(4, "{}", &[]), "version 4.0"),
        (npy("<f4", "()", &[1.0]), "0-D"),
        (npy("<f4", "(3, 2)", &A), "x.npy is 3x2 and b.npy is 3x2"),
        (npy("<f4", "(100000, 100000)", &A), "needs 40000000000 bytes, and it has 24"),
        (npy("<f4", "(4294967296, 4294967296)", &A), "too large"),
        (npy("<f4", "(0, 18446744073709551615)", &[]), "too large"),
        (npy("<f4", "(99999999999999999999999, 3)", &A), "not a possible size"),
        (npy("<f4", "(-2, 3)", &A), "not a possible size"),
        (raw("{'descr': [('x', '<f4')], 'fortran_order': False, 'shape': (2, 3), }"), "structured"),
        (raw("{'descr': '<f4', 'shape': (2, 3), }"), "not a dictionary"),
        (raw(&"(".repeat(9000)), "not a dictionary"),
    ];
    let types =
        [("|O", "pickled"), ("<U3", "strings"), ("<M8[s]", "dates"), ("<f16", "long doubles"), (r"<\n", "unknown")];
    cases.extend(types.map(|(descr, words)| (raw(&dictionary(descr, "False", "(2, 3)")), words)));
    cases.extend([3, 7, 9, 40, whole.len() - 1].map(|len| (whole[..len].to_vec(), "cut short")));
    for (bytes, words) in cases {
        folder.put("x.npy", bytes).refuses_operands("x.npy b.npy", words);
    }
    folder.refuses_operands(". b.npy", "directory");
    folder.refuses_operands("a.npy gone.npy", "gone.npy: No such file");
}

#[test]
fn a_result_that_cannot_fit_is_refused() {
    let folder = Folder::new();
    for (rows, words) in [(100_000_000u64, "GiB of memory"), (1 << 40, "too large")] {
        folder.put("x.npy", npy("<f4", &format!("({rows}, 0)"), &[]));
        folder.refuses_operands("x.npy x.npy --transpose-b", words);
        folder.refuses(&mut folder.command(&format!("matmul --random {rows}")), "GiB of memory");
    }
}

#[test]
fn the_output_is_replaced_whole() {
    let folder = Folder::new();
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode();
    folder.gives("a.npy b.npy", "<f4", "(2, 2)", &PRODUCT);
    assert_eq!(mode("c.npy"), mode("b.npy"));

    // An input is the output, by way of a link. Its second name shows that it was not written into.
    let input = folder.get("a.npy");
    fs::set_permissions(folder.path("a.npy"), Permissions::from_mode(0o640)).unwrap();
    fs::hard_link(folder.path("a.npy"), folder.path("before.npy")).unwrap();
    symlink("a.npy", folder.path("link.npy")).unwrap();
    folder.run("matmul a.npy b.npy -o link.npy");
    assert_eq!((folder.get("a.npy"), mode("a.npy") & 0o777), (folder.get("c.npy"), 0o640));
    assert_eq!(folder.get("before.npy"), input);

    for output in ["gone/c.npy", ".", "new/", "b.npy/c.npy"] {
        folder.refuses(&mut folder.command(&format!("matmul b.npy a.npy --device none -o {output}")), "cannot write");
    }
    folder.refuses(&mut folder.command("matmul b.npy a.npy -o c.npy --device none"), "no device is named");
    folder.refuses(&mut folder.command("matmul b.npy a.npy -o c.npy --engine cublas"), "cuBLAS");
}

#[test]
fn a_closed_pipe_is_an_error() {
    let folder = Folder::new();
    for line in ["info", "bench size", "matmul --random 4", "matmul a.npy b.npy -o c.npy --explain"] {
        let (_, writer) = std::io::pipe().unwrap();
        folder.refuses(folder.command(line).stdout(writer), "standard output");
    }
}

#[test]
fn a_listing_ends_quietly_when_its_reader_has_had_enough() {
    let folder = Folder::new();
    for line in ["show a.npy", "check --list", "bench --list"] {
        let (_, writer) = std::io::pipe().unwrap();
        let Output { status, stderr, .. } = folder.command(line).stdout(writer).output().unwrap();
        assert_eq!((status.code(), &*String::from_utf8_lossy(&stderr)), (Some(0), ""), "{line}");
        #[cfg(target_os = "linux")]
        folder.refuses(folder.command(line).stdout(fs::File::create("/dev/full").unwrap()), "standard output");
    }
}

#[test]
fn random_products_are_checked_and_explained() {
    let folder = Folder::new();
    assert!(folder.run("matmul --random 40")[0].starts_with("f32 NN 40x40x40 on cpu"));
    for dtype in ["f16", "bf16", "f64", "c32", "c64"] {
        let [report, _] =
            folder.run(&format!("matmul --random 9 --dtype {dtype} --transpose-b --device emu:sm90 --explain"));
        assert!(report.contains("kernel: ") && report.contains(&format!("{dtype} NT 9x9x9 on emu:sm90")), "{report}");
    }
}

#[test]
fn info_names_the_default_device() {
    assert!(Folder::new().run("info")[0].ends_with("default: cpu, with the native engine\n"));
}

#[test]
fn bench_lists_what_it_cannot_run() {
    let folder = Folder::new();
    let output =
        folder.command("bench A/ --json out.json").env("WARPBLAS_OPENBLAS", folder.path("gone.so")).output().unwrap();
    assert!(output.status.success());
    let json: serde_json::Value = serde_json::from_slice(&folder.get("out.json")).unwrap();
    let rows = json["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 19);
    assert!(rows.iter().all(|row| row["verdict"] == "not_run" && row["reason"].as_str().unwrap().starts_with("needs")));
    folder.refuses(&mut folder.command("bench A/ nonesuch"), "no row");

    let [tables, _] = folder.run("bench --from out.json --markdown --chart out.svg");
    assert_eq!(tables.matches("| not run |").count(), 19);
    assert!(rows.iter().all(|row| row["must"].is_object() && row["goal"].is_object()));
    let [table, _] = folder.run("bench --from out.json");
    assert!(table.starts_with("\nLarge 16-bit products") && table.ends_with("0 measured, 19 not run, 0 failed\n"));
    assert!(["A/", "must", "goal"].iter().all(|word| !table.contains(word) && !tables.contains(word)), "{table}");
    assert_eq!(folder.run("bench --list LARGE"), folder.run("bench --list A/"));
    assert!(folder.get("out.svg").starts_with(b"<svg"));
    folder.refuses(&mut folder.command("bench --from out.svg"), "not a file from");
}

#[test]
fn a_first_result_is_timed_before_any_kernel_is_loaded() {
    let [sample, _] = Folder::new().run("first-result emu:sm90 native 24");
    let sample: serde_json::Value = serde_json::from_str(&sample).unwrap();
    assert!(sample["seconds"].as_f64() > Some(0.0) && sample["kernels"][0].is_string(), "{sample}");
}

#[test]
fn multiplies_by_tiles_under_a_budget_and_on_a_list_of_devices() {
    const N: usize = 70;
    let (folder, value) = (Folder::new(), |index: usize| (index * 7 % 11) as f64 - 5.0);
    let a: Vec<f64> = (0..N * N).map(value).collect();
    let element = |index: usize| (0..N).map(|k| value(k * N + index / N) * value(k * N + index % N)).sum();
    let product: Vec<f64> = (0..N * N).map(element).collect();
    for (descr, options) in [("<f4", "--device emu:sm90,emu:sm90,cpu --memory 256KiB"), ("<f2", "--memory 1MiB")] {
        folder.put("a.npy", npy(descr, "(70, 70)", &a));
        assert_eq!(folder.gives(&format!("a.npy a.npy --transpose-a {options}"), descr, "(70, 70)", &product), "");
    }
    let [printed, _] = folder.run("matmul a.npy a.npy -o c.npy --device cpu,cpu --explain --timeline t.json");
    assert_eq!(printed.lines().filter(|line| line.starts_with("worker: cpu")).count(), 2, "{printed}");
    let trace: serde_json::Value = serde_json::from_slice(&folder.get("t.json")).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == "gemm"));

    folder.refuses(&mut folder.command("matmul a.npy a.npy -o c.npy --memory 1KiB"), "12288 bytes are needed");
    folder.refuses(&mut folder.command("matmul a.npy a.npy -o c.npy --device cpu,abacus"), "no device is named");
    folder.refuses(&mut folder.command("matmul a.npy a.npy -o c.npy --timeline ./c.npy"), "two outputs");
}

#[test]
fn a_matrix_times_a_vector_has_the_same_bits_on_any_number_of_threads() {
    let (folder, values) = (Folder::new(), Vec::from_iter((0..60_000).map(|index| f64::from(index).sin())));
    // Both ways of reading, with one panel of columns and with several.
    for (rows, cols, order) in [(100, 600, "True"), (300, 200, "True"), (300, 200, "False"), (12, 5000, "False")] {
        let header = dictionary("<f4", order, &format!("({rows}, {cols})"));
        folder.put("a.npy", npy_with(1, &header, &encode("<f4", &values)));
        folder.put("v.npy", npy("<f4", &format!("({cols},)"), &values[..cols]));
        let results = ["1", "2", "7"].map(|threads| {
            let status = folder.command("matmul a.npy v.npy -o c.npy").env("WARPBLAS_THREADS", threads).status();
            assert!(status.unwrap().success());
            folder.get("c.npy")
        });
        assert!(results.iter().all(|result| *result == results[0]), "{rows}x{cols}");
    }
}

#[test]
fn a_list_of_devices_is_refused_where_one_is_needed() {
    let folder = Folder::new();
    for line in ["matmul --random 8", "check dot", "bench size"] {
        folder.refuses(&mut folder.command(&format!("{line} --device cpu,cpu")), "works on one device");
        folder.refuses(folder.command(line).env("WARPBLAS_DEVICE", "cpu,cpu"), "works on one device");
    }
    let info = folder.command("info").env("WARPBLAS_DEVICE", "cpu,cpu").output().unwrap();
    assert!(info.stdout.ends_with(b"default: cpu,cpu, by tiles\n"));
}

#[test]
fn a_misused_option_has_status_two() {
    let folder = Folder::new();
    for (line, words) in [
        ("matmul --random 0", "from 1"),
        ("matmul --random 8 --memory 1GiB", "cannot be used with"),
        ("matmul --random 8 --timeline t.json", "cannot be used with"),
        ("solve a.npy b.npy -o c.npy --dtype f16", "a solve is in f32"),
        ("check --threads 0", "from 1"),
        ("bench --rounds 70000", "too large"),
        ("bench --count 3", "--sweep"),
    ] {
        let output = folder.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(words), "{line}: {message}");
    }
}

#[test]
fn check_takes_the_cases_of_any_filter() {
    let folder = Folder::new();
    assert_eq!(folder.run("check --list dotc/f32 dotc/c32")[0], "dotc/c32\ndotc/f32\nbusy/dotc/c32\nbusy/dotc/f32\n");
    folder.refuses(&mut folder.command("check dotc nonesuch"), "no case has \"nonesuch\"");
}

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_shows_a_progress_bar_that_rises_and_is_then_erased() {
    use std::io::Read;
    use std::os::fd::FromRawFd;
    use std::ptr::{null, null_mut};

    let [mut ours, mut theirs] = [0; 2];
    // SAFETY: the pointers are to locals, and the two descriptors that they get are nobody else's.
    let [mut screen, terminal] = unsafe {
        assert_eq!(libc::openpty(&raw mut ours, &raw mut theirs, null_mut(), null(), null()), 0);
        [ours, theirs].map(|descriptor| fs::File::from_raw_fd(descriptor))
    };
    let folder = Folder::new();
    folder.put("a.npy", npy("<f4", "(70, 70)", &[1.0; 70 * 70]));
    let mut command = folder.command("matmul a.npy a.npy -o c.npy --memory 256KiB");
    let mut child = command.env("TERM", "xterm").stderr(terminal).spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // A terminal's end is an error.
    screen.read_to_end(&mut shown).ok();
    assert!(child.wait().unwrap().success());

    let shown = String::from_utf8_lossy(&shown);
    let percents: Vec<u8> = shown.split(' ').filter_map(|word| word.strip_suffix('%')?.parse().ok()).collect();
    assert!(percents.is_sorted() && percents.first() < percents.last(), "{shown:?}");
    assert!(shown.ends_with("\x1b[2K"), "{shown:?}");
}

#[test]
fn solves_positive_definite_systems() {
    let folder = Folder::new();
    let solves = |options: &str, descr, shape, x: &[f64]| {
        assert_eq!(folder.run(&format!("solve a.npy b.npy -o x.npy {options}")), ["", ""]);
        assert_eq!(folder.get("x.npy"), npy(descr, shape, x), "{options}");
    };
    // The factor has ones on and just below the diagonal, so every step is exact.
    const N: usize = 70;
    let element = |index: usize| [if index == 0 { 1.0 } else { 2.0 }, 1.0, 0.0][(index / N).abs_diff(index % N).min(2)];
    let x: Vec<f64> = (0..2 * N).map(|index| (1 + index % 7) as f64).collect();
    let b: Vec<f64> = (0..2 * N).map(|at| (0..N).map(|k| element(at / 2 * N + k) * x[2 * k + at % 2]).sum()).collect();
    folder.put("a.npy", npy("<i4", "(70, 70)", &Vec::from_iter((0..N * N).map(element))));
    folder.put("b.npy", npy("<f2", "(70, 2)", &b));
    solves("", "<f8", "(70, 2)", &x);
    folder.refuses(&mut folder.command("solve a.npy b.npy -o c.npy --memory 1KiB"), "24576 bytes are needed");
    solves("--memory 24576", "<f8", "(70, 2)", &x);
    solves("--dtype f32 --memory 256KiB --device emu:sm80,emu:sm80", "<f4", "(70, 2)", &x);

    let by_columns = encode("<c8", &[4.0, 0.0, 0.0, 2.0, 0.0, -2.0, 5.0, 0.0]);
    folder.put("a.npy", npy_with(1, &dictionary("<c8", "True", "(2, 2)"), &by_columns));
    folder.put("b.npy", npy("<c8", "(2,)", &[6.0, 2.0, 3.0, 7.0]));
    solves("", "<c8", "(2,)", &[1.0, 1.0, 1.0, 1.0]);
    folder.put("a.npy", npy("<f2", "(0, 0)", &[])).put("b.npy", npy("<f2", "(0,)", &[]));
    solves("", "<f4", "(0,)", &[]);
}

#[test]
fn solves_any_other_system_and_names_its_method() {
    let folder = Folder::new();
    for (shape, a, b, x, method) in [
        ("(2, 2)", &[1.0, 4.0, 2.0, 2.0][..], &[9.0, 6.0][..], &[1.0, 2.0][..], "LU with partial pivoting"),
        ("(2, 2)", &[1.0, 2.0, 2.0, 1.0], &[5.0, 4.0], &[1.0, 2.0], "LU with partial pivoting"),
        ("(2, 2)", &[4.0, 1.0, 2.0, 4.0], &[6.0, 10.0], &[1.0, 2.0], "LU with partial pivoting"),
        ("(2, 2)", &[4.0, 2.0, 2.0, 17.0], &[6.0, 19.0], &[1.0, 1.0], "Cholesky"),
        ("(3, 2)", &[0.0, 0.0, 2.0, 0.0, 0.0, 4.0], &[7.0, 6.0, 4.0], &[3.0, 1.0], "least squares, by QR"),
        ("(2, 3)", &[0.0, 2.0, 0.0, 0.0, 0.0, 4.0], &[6.0, 4.0], &[0.0, 3.0, 1.0], "minimum norm, by QR"),
    ] {
        folder.put("a.npy", npy("<f8", shape, a)).put("b.npy", npy("<f8", &format!("({},)", b.len()), b));
        for device in ["cpu", "emu:sm90,emu:sm90 --memory 1MiB"] {
            let [output, errors] = folder.run(&format!("solve a.npy b.npy -o x.npy --explain --device {device}"));
            assert!(output.contains(&format!("method: {method}\ncondition number: about ")), "{output}");
            assert_eq!((folder.get("x.npy"), errors), (npy("<f8", &format!("({},)", x.len()), x), String::new()));
        }
    }
}

#[test]
fn warns_of_a_system_that_leaves_no_digit() {
    let folder = Folder::new();
    // By Cholesky, LU and QR.
    for (shape, a) in
        [("(2, 2)", &[2.0; 4][..]), ("(2, 2)", &[1.0, 1.0, 0.0, 1e-17]), ("(2, 3)", &[1.0, 0.0, 0.0, 1.0, 1e-17, 0.0])]
    {
        folder.put("a.npy", npy("<f8", shape, a)).put("b.npy", npy("<f8", "(2,)", &[1.0, 2.0]));
        let [_, errors] = folder.run("solve a.npy b.npy -o x.npy");
        assert!(errors.starts_with("warning: a.npy has a condition number of about "), "{errors}");
    }
}

#[test]
fn refuses_a_system_that_it_cannot_solve() {
    let folder = Folder::new();
    let refuses = |options: &str, words| {
        folder.refuses(&mut folder.command(&format!("solve a.npy b.npy -o c.npy {options}")), words)
    };
    refuses("", "a.npy is 2x3 and b.npy is 3x2; the right-hand side must have 2 rows");
    folder.put("b.npy", npy("<f4", "(2,)", &[1.0, 1.0]));
    folder.put("a.npy", npy("<f4", "(2, 2)", &[1.0, 2.0, 2.0, 4.0]));
    refuses("", "a.npy is singular in f32: its factor has a zero in column 1, counted from 0");
    folder.put("a.npy", npy("<f4", "(2, 1)", &[0.0, 0.0]));
    refuses("", "a.npy does not have full rank in f32");
    folder.put("a.npy", npy("<f8", "(2, 2)", &[4.0, f64::NAN, 2.0, 4.0]));
    refuses("", "a.npy is not finite in f64: element [0, 1] is NaN");
}

#[test]
fn solves_a_system_that_is_only_nearly_symmetric() {
    // As the computed inverse of an ill-conditioned matrix is, by far more than a rounding.
    let (folder, skew) = (Folder::new(), 2f64.powi(-30));
    folder.put("a.npy", npy("<f8", "(2, 2)", &[4.0, 2.0 + skew, 2.0, 4.0]));
    folder.put("b.npy", npy("<f8", "(2,)", &[6.0 + skew, 6.0]));
    assert_eq!(folder.run("solve a.npy b.npy -o x.npy"), ["", ""]);
    assert_eq!(folder.get("x.npy"), npy("<f8", "(2,)", &[1.0, 1.0]));
}

#[test]
fn warns_of_a_result_that_overflows() {
    let folder = Folder::new();
    for (descr, value, dtype) in [("<f2", 300.0, "f16"), ("<f4", 1e30, "f32"), ("<f8", 1e200, "f64")] {
        folder.put("a.npy", npy(descr, "(2, 2)", &[value; 4]));
        for options in ["", "--memory 1MiB", "--device emu:sm80"] {
            let warning = folder.gives(&format!("a.npy a.npy {options}"), descr, "(2, 2)", &[f64::INFINITY; 4]);
            assert!(warning.starts_with(&format!("warning: the result overflowed {dtype}")), "{warning}");
        }
    }
    folder.put("a.npy", npy("<f4", "(1,)", &[f64::INFINITY]));
    assert_eq!(folder.gives("a.npy a.npy", "<f4", "()", &[f64::INFINITY]), "");

    folder.put("a.npy", npy("<f4", "(1, 1)", &[1e-30])).put("b.npy", npy("<f4", "(1,)", &[1e30]));
    assert!(folder.run("solve a.npy b.npy -o x.npy")[1].starts_with("warning: the result overflowed f32"));
}

#[test]
fn suggests_a_transpose_that_would_fit() {
    let folder = Folder::new();
    folder.put("row.npy", npy("<f4", "(1, 3)", &A[..3])).put("v.npy", npy("<f4", "(2,)", &A[..2]));
    for (operands, words) in [
        ("a.npy row.npy", "the inner sizes, 3 and 1, must be equal, as they are with --transpose-b\n"),
        ("a.npy a.npy", "as they are with --transpose-b, or with --transpose-a\n"),
        ("a.npy v.npy", "as they are with --transpose-a\n"),
        ("row.npy b.npy --transpose-b", "as they are without --transpose-b\n"),
        ("b.npy row.npy", "as they are with --transpose-a and with --transpose-b\n"),
        ("row.npy v.npy", "must be equal\n"),
    ] {
        folder.refuses_operands(operands, words);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn works_where_no_thread_can_start() {
    // `ulimit -u` does not bind root, but nobody gets a stack of this size.
    let folder = Folder::new();
    let run = |line: &str| {
        let output = folder.command(line).env("RUST_MIN_STACK", (1u64 << 60).to_string()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    };
    const N: usize = 100;
    let diagonal = Vec::from_iter((0..N * N).map(|at| if at % (N + 1) == 0 { 4.0 } else { 0.0 }));
    folder.put("a.npy", npy(">f4", "(100, 100)", &diagonal)).put("b.npy", npy("<f2", "(100, 100)", &[8.0; N * N]));
    for (job, value) in [("matmul", 32.0), ("solve", 2.0)] {
        for options in ["", "--memory 256KiB --device cpu,cpu"] {
            run(&format!("{job} a.npy b.npy -o c.npy {options}"));
            assert!(folder.get("c.npy") == npy("<f4", "(100, 100)", &[value; N * N]), "{job} {options}");
        }
    }
    run("matmul --random 200");
    run("check --quick nrm2/f32 --threads 2");
}
