//! Stores the images, audio and binary resources of a tool's result as files.

use percent_encoding::percent_decode_str;
use serde_json::Value;
use stipule_contracts::file::{decode_data_url, is_data_url};

use crate::file_values::FileStore;
use crate::file_values::names::last_part;

/// The key under which a block has its file.
pub(super) const FILE: &str = "file";

/// Gives each block that has bytes a file in their place.
///
/// With `includes_text`, a resource that is text becomes a file too.
pub(super) async fn store_all(
    result: &mut Value,
    store: FileStore<'_>,
    includes_text: bool,
) -> Result<(), String> {
    let Value::Array(mut blocks) = result["content"].take() else {
        return Ok(());
    };

    for block in &mut blocks {
        let Some(bytes) = bytes_of(block, includes_text)? else {
            continue;
        };
        let media_type = block["mimeType"].as_str();
        let media_type = media_type.or(block["resource"]["mimeType"].as_str());
        let name = name_of(block);
        let file = store.add_with_extension(&name, media_type, bytes).await?;

        let mut stored = block.clone();
        remove_key(&mut stored, "data");
        if let Some(resource) = stored.get_mut("resource") {
            remove_key(resource, "blob");
        }
        stored[FILE] = file.to_json();

        // Some servers repeat their blocks in the structured content.
        if let Some(structured) = result.get_mut("structuredContent") {
            replace_copies(structured, block, &stored);
        }
        *block = stored;
    }
    result["content"] = blocks.into();
    Ok(())
}

fn bytes_of(block: &Value, includes_text: bool) -> Result<Option<Vec<u8>>, String> {
    let kind = block["type"].as_str().unwrap_or_default();
    let encoded = match kind {
        "image" | "audio" => block["data"].as_str(),
        "resource" => block["resource"]["blob"].as_str(),
        _ => None,
    };
    let Some(encoded) = encoded else {
        return match block["resource"]["text"].as_str() {
            Some(text) if includes_text => Ok(Some(text.as_bytes().to_vec())),
            _ => Ok(None),
        };
    };

    // Some servers send a whole data URL.
    let decoded = if is_data_url(encoded) {
        decode_data_url(encoded)
    } else {
        decode_data_url(&format!("data:;base64,{encoded}"))
    };
    match decoded {
        Ok(bytes) => Ok(Some(bytes)),
        Err(_) => Err(format!("the tool's `{kind}` block is not valid base64")),
    }
}

/// Returns the end of a resource's address. Any other block is named after its type.
fn name_of(block: &Value) -> String {
    let uri = block["resource"]["uri"].as_str().unwrap_or_default();
    let path = uri.split(['?', '#']).next().unwrap_or_default();
    match last_part(path) {
        "" => block["type"].as_str().unwrap_or_default().to_owned(),
        name => percent_decode_str(name).decode_utf8_lossy().into_owned(),
    }
}

fn remove_key(value: &mut Value, key: &str) {
    if let Value::Object(fields) = value {
        fields.shift_remove(key);
    }
}

fn replace_copies(value: &mut Value, block: &Value, stored: &Value) {
    if value == block {
        *value = stored.clone();
        return;
    }
    match value {
        Value::Array(items) => {
            for item in items {
                replace_copies(item, block, stored);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                replace_copies(field, block, stored);
            }
        }
        _ => {}
    }
}
