//! `shadowd run FILE` keeps a shadow of the server in DATABASE_URL, in the working directory.
//! `shadowd subject` lets pytest-walshadow judge the code that writes its conf.

use serde_json::{json, Value};
use shadowd::{flatten, materialize, validate, Table, BOOLEANS, DEFAULTS, OWNED};
use std::{env, error::Error, fs, io, path::Path, process::Command};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Each setting that a hot standby may not hold lower, and pg_controldata's name for it.
const FLOOR: &[(&str, &str)] = &[
    ("max_connections", "max_connections"),
    ("max_worker_processes", "max_worker_processes"),
    ("max_wal_senders", "max_wal_senders"),
    ("max_prepared_transactions", "max_prepared_xacts"),
    ("max_locks_per_transaction", "max_locks_per_xact"),
];

fn main() -> Outcome<()> {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [command] if command == "subject" => subject(),
        [command, file] if command == "run" => run(file),
        _ => Err("usage: shadowd run FILE | shadowd subject".into()),
    }
}

fn conf(shadow: &Value, layout: &Value, major: u64) -> Result<String, String> {
    let mut entries = Table::new();
    flatten("", shadow, &mut entries)?;
    materialize(&validate(&entries, major)?, layout)
}

fn subject() -> Outcome<()> {
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let reply = if let Some(major) = request["version"].as_u64() {
            match conf(&request["shadow"], &request["layout"], major) {
                Ok(text) => json!({ "conf": text }),
                Err(reason) => json!({ "refused": reason }),
            }
        } else {
            let defaults = Value::from_iter(DEFAULTS.iter().copied());
            let rules = json!({ "defaults": defaults, "owned": OWNED, "validates": BOOLEANS });
            json!({ "name": "shadowd", "roles": ["materialize"], "rules": rules })
        };
        println!("{reply}");
    }
    Ok(())
}

fn run(file: &str) -> Outcome<()> {
    let config: Value = toml::from_str(&fs::read_to_string(file)?)?;
    let source = env::var("DATABASE_URL")?;
    if !Path::new("data").exists() {
        output("pg_basebackup", &["-D", "data", "-d", &source, "--checkpoint=fast", "--no-sync"])?;
    }
    let control = output("pg_controldata", &["data"])?;
    let floor = FLOOR.iter().map(|(name, label)| {
        let mut lines = control.lines().filter(|line| line.starts_with(label));
        (*name, lines.next().and_then(|line| line.split_whitespace().last()))
    });
    let here = env::current_dir()?;
    let layout = json!({
        "socket_dir": here, "port": 5432, "segment_dir": here.join("segments"),
        "floor": Value::from_iter(floor), "walsender": source,
    });
    let major = fs::read_to_string("data/PG_VERSION")?.trim().parse()?;
    fs::write("data/postgresql.conf", conf(&config["shadow"], &layout, major)?)?;
    fs::write("data/postgresql.auto.conf", "")?;
    fs::write("data/standby.signal", "")?;
    let status = Command::new("postgres").args(["-D", "data"]).status()?;
    Err(format!("the shadow has ended: {status}").into())
}

fn output(program: &str, args: &[&str]) -> Outcome<String> {
    let done = Command::new(program).args(args).env("LC_ALL", "C").output()?;
    if !done.status.success() {
        return Err(format!("{program}: {}", String::from_utf8_lossy(&done.stderr)).into());
    }
    Ok(String::from_utf8(done.stdout)?)
}
