//! Lets a binary that links the prebuilt RocksDB find it at run time. Every crate that links it shares this script.

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    if let Ok(dir) = std::env::var("ROCKSDB_LIB_DIR") {
        // A release archive has the libraries beside the binary.
        println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/lib");
        println!("cargo::rustc-link-arg=-Wl,-rpath,{dir}");
    }
}
