//! Names the library, and keeps it loaded.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // Our threads outlive a `dlclose`, so their code must too.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwarpblas_offload.so,-z,nodelete");
    }
}
