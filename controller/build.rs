//! The console's files are part of the binary, and cargo would not notice a new one.

fn main() {
    println!("cargo:rerun-if-changed=../console/public");
}
