//! Where a result goes, and what is left if it does not get there.

use std::os::unix::process::ExitStatusExt;

use super::*;

impl Folder {
    /// Runs a shell's line, in which `$0` is the command.
    fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-c", line, env!("CARGO_BIN_EXE_warpblas")])
            .current_dir(self.0.path())
            .env("WARPBLAS_DEVICE", "cpu");
        command
    }

    fn has_draft(&self) -> bool {
        let is_draft = |entry: fs::DirEntry| {
            entry.file_name().to_string_lossy().starts_with('.') && entry.metadata().is_ok_and(|about| about.len() > 0)
        };
        fs::read_dir(self.0.path()).unwrap().flatten().any(is_draft)
    }
}

#[test]
fn a_name_gets_its_format_or_a_refusal() {
    let folder = Folder::new();
    for name in ["c.csv", "c.CSV", "c.txt", "c.npz", "c.safetensors", "c.mtx.gz"] {
        for job in ["matmul a.npy b.npy", "solve a.npy a.npy"] {
            folder.refuses(&mut folder.command(&format!("{job} -o {name}")), "saved as .npy or as Matrix Market");
        }
    }
    for name in ["c.dat", "c"] {
        folder.run(&format!("matmul a.npy b.npy -o {name}"));
        assert_eq!(folder.get(name), npy("<f4", "(2, 2)", &PRODUCT));
    }
}

#[test]
fn an_open_descriptor_gets_the_bytes_alone_where_it_stands() {
    let (folder, product) = (Folder::new(), npy("<f4", "(2, 2)", &PRODUCT));
    symlink("/dev/stdout", folder.path("link")).unwrap();
    for redirected in ["- >>log", "/dev/stdout >>log", "link >>log", "/dev/fd/1 | cat >>log", "/dev/fd/3 3>>log >&2"] {
        folder.put("log", "before");
        let output = folder.shell(&format!("$0 matmul a.npy b.npy --explain -o {redirected}")).output().unwrap();
        assert!(output.status.success() && output.stderr.starts_with(b"device: cpu"), "{output:?}");
        assert_eq!(folder.get("log"), [b"before", &product[..]].concat(), "{redirected}");
    }
    let [json, table] = folder.run("bench size --json -");
    assert!(serde_json::from_str::<serde_json::Value>(&json).is_ok() && table.contains("not run"), "{json}");
    folder.refuses(&mut folder.command("matmul a.npy b.npy -o - --timeline /dev/stdout"), "two outputs");
    folder.refuses(&mut folder.shell("$0 matmul a.npy b.npy --device none -o /dev/stdin <c.npy"), "cannot write");
    assert!(!folder.path("-").exists());
}

#[test]
fn a_write_that_is_stopped_leaves_nothing() {
    let folder = Folder::new();
    folder.put("v.npy", npy("<f8", "(1500, 1)", &[0.1; 1500])).put("c.mtx", "old");
    let line = "exec $0 matmul v.npy v.npy --transpose-b -o c.mtx";
    folder.refuses(&mut folder.shell(&format!("ulimit -f 8; {line}")), "File too large");

    // A shell's job in the background starts with SIGINT ignored.
    let stop = |line: &str, signal| {
        let mut command = folder.shell(line);
        // SAFETY: `signal` may be called between a fork and an exec.
        let mut child = unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        }
        .spawn()
        .unwrap();
        while !folder.has_draft() {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        // SAFETY: the child has not been waited for, so the id is still its own.
        assert_eq!(unsafe { libc::kill(child.id().cast_signed(), signal) }, 0);
        let status = child.wait().unwrap();
        assert!(!folder.has_draft());
        status
    };
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        assert_eq!((stop(line, signal).signal(), folder.get("c.mtx")), (Some(signal), b"old".to_vec()));
    }
    assert!(stop(&format!("trap '' HUP; {line}"), libc::SIGHUP).success());
}
