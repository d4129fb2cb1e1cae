//! Compiles the .proto files with protox, so that building needs no protoc.

use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=offerd");
    println!("cargo::rerun-if-changed=internal");
    let public = [
        "framework",
        "agent",
        "operator",
        "leader",
        "job",
        "access",
        "secret",
        "volume",
        "artifact",
        "stream",
        "service",
        "schedule",
    ]
    .map(|name| format!("offerd/v1/{name}.proto"));

    // Reflection serves only the public API.
    let descriptors = protox::compile(&public, ["."])?;
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out_dir.join("descriptors.bin"), prost::Message::encode_to_vec(&descriptors))?;

    let internal = ["internal/history.proto", "internal/keeper.proto"];
    let all = public.iter().map(String::as_str).chain(internal);
    tonic_prost_build::configure()
        .btree_map(".")
        .bytes(".offerd.v1.FilesPiece.data")
        .bytes(".offerd.v1.Frame.data")
        .bytes(".offerd.v1.ResultPiece.data")
        .bytes(".offerd.v1.StoreResultPiece.data")
        .build_transport(false)
        .compile_fds(protox::compile(all, ["."])?)?;
    Ok(())
}
