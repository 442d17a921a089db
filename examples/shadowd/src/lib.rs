//! The validator and the materializer of a shadow's postgresql.conf.

use serde_json::Value;
use std::collections::BTreeMap;

pub type Table = BTreeMap<String, String>;

pub const DEFAULTS: &[(&str, &str)] = &[("shared_buffers", "64MB"), ("wal_init_zero", "off")];
/// The settings whose values are checked here. The server judges all others.
pub const BOOLEANS: &[&str] = &["hot_standby_feedback", "wal_init_zero", "wal_recycle"];
#[rustfmt::skip]
pub const OWNED: &[&str] = &[
    "hot_standby", "wal_level", "fsync", "full_page_writes", "autovacuum", "listen_addresses",
    "unix_socket_directories", "port", "restore_command", "wal_retrieve_retry_interval",
    "shared_preload_libraries", "dynamic_library_path", "max_connections", "max_worker_processes",
    "max_wal_senders", "max_prepared_transactions", "max_locks_per_transaction", "config_file",
    "data_directory", "hba_file", "ident_file", "include", "include_if_exists", "include_dir",
    "primary_*", "recovery_*", "walshadow.*",
];
const CONSTANTS: &[(&str, &str)] = &[
    ("hot_standby", "on"),
    ("wal_level", "replica"),
    ("autovacuum", "off"),
    ("fsync", "on"),
    ("full_page_writes", "on"),
    ("listen_addresses", ""),
    ("recovery_target_timeline", "latest"),
    ("wal_retrieve_retry_interval", "100ms"),
];

/// The entries under the names that the server knows them by, or why one is refused.
pub fn validate(entries: &Table, major: u64) -> Result<Table, String> {
    let mut table = Table::new();
    for (key, value) in entries {
        let name = match key.to_ascii_lowercase().as_str() {
            "sort_mem" => "work_mem".to_owned(),
            "vacuum_mem" => "maintenance_work_mem".to_owned(),
            "ssl_ecdh_curve" if major >= 18 => "ssl_groups".to_owned(),
            other => other.to_owned(),
        };
        let owns = |owned: &&str| match owned.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == *owned,
        };
        let fault = if !is_name(&name) {
            "is no name that a conf can hold"
        } else if OWNED.iter().any(owns) {
            "is set by shadowd"
        } else if BOOLEANS.contains(&name.as_str()) && !is_boolean(value) {
            "must be on or off"
        } else if table.insert(name, value.clone()).is_some() {
            "is set twice"
        } else {
            continue;
        };
        return Err(format!("{key} {fault}"));
    }
    Ok(table)
}

fn is_name(name: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphabetic() || c == '_' || !c.is_ascii();
    let is_word = |word: &str| {
        word.starts_with(is_letter) && word.chars().all(|c| is_letter(c) || c.is_ascii_digit())
    };
    name.split('.').count() <= 2 && name.split('.').all(is_word)
}

/// PostgreSQL takes any prefix that is not ambiguous.
fn is_boolean(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let words = ["true", "false", "yes", "no", "on", "off", "1", "0"];
    words.iter().filter(|word| word.starts_with(&value)).count() == 1
}

/// The conf for a validated table. A map holds the settings, so each is written once.
pub fn materialize(table: &Table, layout: &Value) -> Result<String, String> {
    let mut conf = Table::new();
    let mut set = |name: &str, value: String| conf.insert(name.to_owned(), value);
    for (name, value) in DEFAULTS.iter().chain(CONSTANTS) {
        set(name, value.to_string());
    }
    for (name, value) in table {
        set(name, value.clone());
    }
    for (name, value) in layout["floor"].as_object().into_iter().flatten() {
        set(name, text(value));
    }
    set("port", text(&layout["port"]));
    set("unix_socket_directories", list_item(&layout["socket_dir"]));
    let segments = text(&layout["segment_dir"]).replace('\'', r"'\''").replace('%', "%%");
    set("restore_command", format!("cp -- '{segments}'/%f %p"));
    if !layout["walsender"].is_null() {
        set("primary_conninfo", text(&layout["walsender"]));
    }
    if let bridge @ Value::Object(_) = &layout["bridge"] {
        let databases = bridge["databases"].as_array().into_iter().flatten();
        let databases: Vec<_> = databases.map(list_item).collect();
        let workers = bridge["workers"].as_u64().unwrap_or(1);
        let floor = layout["floor"]["max_worker_processes"].as_u64().unwrap_or(0);
        set("max_worker_processes", (floor + workers * databases.len() as u64).to_string());
        set("shared_preload_libraries", "walshadow".to_owned());
        set("walshadow.databases", databases.join(","));
        set("walshadow.bridge_workers", workers.to_string());
        for key in ["socket_path", "io_timeout_ms", "lock_timeout_ms"] {
            set(&format!("walshadow.{key}"), text(&bridge[key]));
        }
        if let Some(directory) = bridge["library_dir"].as_str() {
            if directory.contains(':') || !directory.starts_with('/') {
                return Err(format!("dynamic_library_path cannot hold {directory}"));
            }
            set("dynamic_library_path", format!("{directory}:$libdir"));
        }
    }
    conf.iter().map(|(name, value)| line(name, value)).collect()
}

fn line(name: &str, value: &str) -> Result<String, String> {
    if value.contains('\0') {
        return Err(format!("{name} holds a NUL"));
    }
    let escaped = value.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n");
    Ok(format!("{name} = '{escaped}'\n"))
}

fn list_item(value: &Value) -> String {
    format!("\"{}\"", text(value).replace('"', "\"\""))
}

pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(is_on) => if *is_on { "on" } else { "off" }.to_owned(),
        other => other.to_string(),
    }
}

/// A JSON or TOML table, with each sub-table's keys joined to its name by a dot.
pub fn flatten(prefix: &str, table: &Value, into: &mut Table) -> Result<(), String> {
    for (key, value) in table.as_object().into_iter().flatten() {
        let name = format!("{prefix}{key}");
        if value.is_object() {
            flatten(&format!("{name}."), value, into)?;
        } else if value.is_array() || value.is_null() {
            return Err(format!("{name} must be text, a number or a Boolean"));
        } else if into.insert(name.clone(), text(value)).is_some() {
            return Err(format!("{name} is set twice"));
        }
    }
    Ok(())
}
