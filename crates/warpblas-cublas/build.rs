//! Names the library, and keeps it loaded.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // Its kernels and counts last as long as the process, so a `dlclose` must not take its state away.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwarpblas_cublas.so.1,-z,nodelete");
    }
}
