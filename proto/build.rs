//! Compiles the contract with protox, so that building needs no `protoc`.

use prost::Message;

/// In `FieldDescriptorProto.Type`.
const TYPE_BYTES: i32 = 12;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=spillway");
    let files = [
        "agent",
        "backup",
        "changes",
        "console",
        "control",
        "doctor",
        "fleet",
        "log",
        "peer",
        "restart",
        "scan",
        "transform",
    ];
    let mut descriptors = protox::compile(files.map(|file| format!("spillway/v1/{file}.proto")), ["."])?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    // To Rust a response's changes are bytes, which is the same on the wire. So the controller can write them
    // straight from the log, with no allocation for each value.
    let messages = descriptors.file.iter_mut().flat_map(|file| &mut file.message_type);
    let fields = messages.filter(|message| message.name() == "StreamChangesResponse").flat_map(|it| &mut it.field);
    for changes in fields.filter(|field| field.name() == "changes") {
        (changes.r#type, changes.type_name) = (Some(TYPE_BYTES), None);
    }
    let serde = "#[derive(serde::Serialize, serde::Deserialize)]";
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .type_attribute(".spillway.v1.TableName", format!("{serde} #[derive(PartialOrd, Ord)]"))
        .type_attribute(".spillway.v1.Fault", serde)
        .type_attribute(".spillway.v1.RefreshReport", serde)
        .compile_fds(descriptors)?;
    Ok(())
}
