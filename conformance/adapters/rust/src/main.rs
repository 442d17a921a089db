//! A subject with the write role:
//!
//!     cargo build && walshadow-conf conform --subject target/debug/conf-subject
//!
//! Replace `render` with a call to your own code.

use serde_json::{json, Map, Value};
use std::{error::Error, io};

fn is_identifier(word: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    word.starts_with(is_letter) && word.chars().all(|c| is_letter(c) || c.is_ascii_digit())
}

fn render(settings: &Map<String, Value>) -> Result<String, &'static str> {
    let mut conf = String::new();
    for (name, value) in settings {
        let value = value.as_str().ok_or("a value must be a string")?;
        if !name.splitn(2, '.').all(is_identifier) {
            return Err("not a setting's name");
        }
        if value.contains('\0') {
            return Err("a value cannot hold NUL");
        }
        let escaped = value
            .replace('\\', "\\\\")
            .replace('\'', "''")
            .replace('\n', "\\n");
        conf += &format!("{name} = '{escaped}'\n");
    }
    Ok(conf)
}

fn answer(request: &Value) -> Value {
    match (request["op"].as_str(), request["settings"].as_object()) {
        (Some("hello"), _) => json!({"name": "conf-subject", "roles": ["write"]}),
        (Some("write"), Some(settings)) => match render(settings) {
            Ok(conf) => json!({"conf": conf}),
            Err(why) => json!({"refused": why}),
        },
        _ => json!({"unsupported": "only write"}),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    for line in io::stdin().lines() {
        println!("{}", answer(&serde_json::from_str(&line?)?));
    }
    Ok(())
}
