//! Prints the PTX of the kernel with the given name, or lists the names.

use std::process::ExitCode;

use warpblas_kernels::Variant;

fn main() -> ExitCode {
    let Some(wanted) = std::env::args().nth(1) else {
        Variant::all().into_iter().for_each(|variant| println!("{}", variant.name()));
        return ExitCode::SUCCESS;
    };
    let Some(variant) = Variant::all().into_iter().find(|variant| variant.name() == wanted) else {
        eprintln!("no kernel is named {wanted}; run without arguments for the list");
        return ExitCode::FAILURE;
    };
    print!("{}", warpblas_ptx::print(&variant.build()));
    ExitCode::SUCCESS
}
