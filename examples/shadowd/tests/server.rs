//! Run with `walshadow-conf run --shadow -- cargo test`.

use shadowd::{validate, Table};
use std::{env, process::Command};

#[test]
fn the_validator_takes_the_booleans_that_the_shadow_takes() {
    let url = env::var("WALSHADOW_SHADOW_URL").expect("use walshadow-conf run --shadow");
    let major = env::var("WALSHADOW_PG").unwrap().parse().unwrap();
    for value in ["on", "OF", "o", "t", "yes", "2", "10", ""] {
        let set = format!("set enable_sort = '{value}'");
        let answer = Command::new("psql").args(["-X", &url, "-c", &set]).output().unwrap();
        let table = Table::from([("wal_recycle".to_owned(), value.to_owned())]);
        assert_eq!(validate(&table, major).is_ok(), answer.status.success(), "{value:?}");
    }
}
