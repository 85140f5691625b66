fn main() {
    println!("cargo:rustc-check-cfg=cfg(fuzzing)");
    // These folders are compiled into the binary by macros that cannot tell Cargo about new files.
    println!("cargo:rerun-if-changed=migrations");
    println!("cargo:rerun-if-changed=config");
    println!("cargo:rerun-if-changed=src/console");
}
