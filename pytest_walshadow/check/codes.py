"""Every problem code, with what `walshadow-conf explain CODE` and SARIF say about it."""

from typing import NamedTuple


class Code(NamedTuple):
    summary: str
    explanation: str


_TABLE = {
    # The server would not start.
    "syntax": (
        "a line of a conf does not parse",
        "A line is a name, an optional =, and one value. A value that is not a plain word or a "
        "number needs single quotes. The server does not start, and a reload applies nothing.",
    ),
    "too-many-errors": (
        "a file has 100 syntax errors",
        "The server stops reading a file at its hundredth syntax error, and so does the checker. "
        "Such a file is seldom a conf at all.",
    ),
    "include": (
        "an included file or directory, or a mounted conf, cannot be read",
        "It is missing, includes itself, or is nested more than 10 deep. If it exists only on the "
        "deployed host, let --root DIR stand for that host's /, or ignore this code on the line.",
    ),
    "unknown-setting": (
        "this major has no setting of that name",
        "The name is misspelt, was removed, or arrives in a later release. A setting of your own "
        "needs a dot in its name. For a fork with settings of its own, use --allow-unknown.",
    ),
    "read-only": (
        "the setting reports a fact and cannot be set",
        "Settings such as block_size are fixed by the build or by initdb. The server refuses them "
        "even at their true value.",
    ),
    "invalid-value": (
        "the setting does not take that value",
        "The value does not fit the setting's type, units or list of choices. Units are "
        "case-sensitive: B, kB, MB, GB and TB, or us, ms, s, min, h and d.",
    ),
    "out-of-range": (
        "a number is outside the setting's range",
        "The range applies after the value is converted to the setting's base unit. "
        "`walshadow-conf explain NAME` shows both.",
    ),
    "conflict": (
        "two settings contradict each other",
        "Each value is valid alone, but the server refuses the pair when it starts, as with "
        "wal_level = minimal and max_wal_senders above 0. It is only a warning when the other "
        "setting may be given in a file that was not checked.",
    ),
    "argument": (
        "the server refuses an argument of its command line",
        "Each setting is `-c` followed by NAME=VALUE, or --NAME=VALUE. In a list, `-c NAME=VALUE` "
        "as one item makes the blank a part of the name. In a string, an unquoted blank ends the "
        "value, and # starts no comment.",
    ),
    "alter-system": (
        "an ALTER SYSTEM statement would fail",
        "It does not parse, stands in a transaction block, gives several values to a setting that "
        "takes one, or names a setting that ALTER SYSTEM cannot change.",
    ),
    "set": (
        "a SET, ALTER ROLE or ALTER DATABASE statement would fail",
        "It does not parse, or names a setting that a session cannot change, such as "
        "max_connections. Those belong in ALTER SYSTEM or in the conf.",
    ),
    "data-directory": (
        "a file in the data directory stops the server",
        "recovery.conf is refused since PostgreSQL 12. recovery.signal needs a restore_command.",
    ),
    "floor": (
        "a hot standby has less room than its primary",
        "max_connections, max_worker_processes, max_wal_senders, max_prepared_transactions and "
        "max_locks_per_transaction must be at least the primary's, as pg_control records them. "
        "Raise them on the standbys first.",
    ),
    "live": (
        "a real server refused what the model could not judge",
        "--live found that a locale, a time zone, a library or a build option is missing from the "
        "server on this host. Another host may have it.",
    ),
    # The tool in front of the server.
    "forbidden": (
        "the operator refuses this setting",
        "CloudNativePG and Crunchy's PGO manage some settings themselves, and Kubernetes rejects "
        "a cluster that sets one of them. It is a warning if only some releases refuse it.",
    ),
    "ignored": (
        "the setting never reaches the server",
        "Patroni takes max_connections and its like from the dynamic configuration only, and sets "
        "addresses and recovery itself. A conf that is mounted into a container counts only if "
        "config_file names it. Compose drops a command from an unquoted |, ;, &, < or > on.",
    ),
    "value-type": (
        "the value has a type that cannot be handed on",
        "A list or a mapping is no value of a setting. CloudNativePG and Zalando's operator take "
        "only strings, so numbers and words such as on need quotes in YAML.",
    ),
    # The server starts, but may surprise.
    "bare-number": (
        "a number without a unit may not mean what it seems to",
        "It is taken in the setting's base unit: statement_timeout = 30 is 30ms, and "
        "shared_buffers = 4096 is 32MB. Write the unit.",
    ),
    "octal": (
        "a number is read in another base than was meant",
        "A leading zero makes an integer octal, so 0100MB is 64MB. A file mode needs that zero: "
        "400 is the mode 0620.",
    ),
    "rounded-to-zero": (
        "a small value becomes 0",
        "A value is rounded to the setting's base unit, and 0 often turns a feature off.",
    ),
    "escape": (
        "a backslash changes the value",
        "In quotes a backslash starts an escape, so 'C:\\temp' holds a tab. Double it.",
    ),
    "truncated": (
        "a value is cut short",
        "Names such as application_name keep 63 bytes, and any value ends at a NUL.",
    ),
    "overridden": (
        "a later line or an argument sets the same setting",
        "The last assignment wins: postgresql.auto.conf beats the conf, and the command line beats "
        "both. Lists are replaced and not merged, so a second shared_preload_libraries drops the "
        "libraries of the first.",
    ),
    "one-long-comment": (
        "settings are hidden in a comment",
        "Only LF ends a line. In a file saved with lone CRs, the first # hides all that follows.",
    ),
    "stray-character": (
        "an invisible or look-alike character became part of a name or a value",
        "To the server a byte order mark, a no-break space and a curly quote are letters.",
    ),
    "no-effect": (
        "the server accepts the line and does nothing with it",
        "Some settings, such as transaction_isolation, act only within a session.",
    ),
    "quoted-list": (
        "a whole list is quoted as one item",
        "'\"a,b\"' names one library, comma and all. ALTER SYSTEM does that to 'a,b': give it each "
        "item as a value of its own, as in 'a', 'b'. Where that stops the server, it is an error.",
    ),
    "skipped-include": (
        "include_if_exists passes over a file that exists",
        "The server silently skips any file that it cannot open, also for want of permission.",
    ),
    "extension-setting": (
        "the extension has no setting of that name",
        "When its library loads, the server logs a warning and drops the line.",
    ),
    "extension-value": (
        "the extension does not take that value",
        "When its library loads, the server logs a warning and keeps the default.",
    ),
    "not-preloaded": (
        "an extension's setting is given, but its library is not loaded",
        "The line has no effect until something loads the library. Add it to "
        "shared_preload_libraries.",
    ),
    "library-name": (
        "a preloaded library is probably not the one that was meant",
        "Its name is close to a known one, a blank stands for a comma, or it is in the wrong list. "
        "A missing library stops the server or its sessions. --live looks for the file.",
    ),
    "time-zone": (
        "a time zone is probably not the one that was meant",
        "Its name is close to a known one, or it is an offset such as +09:00, which follows POSIX "
        "and lies west of Greenwich. Use a name such as Asia/Tokyo.",
    ),
    "server-warning": (
        "the server logs a warning when it starts",
        "It runs, but not as configured, as with archive_mode = on and nothing to archive by.",
    ),
    "recovery-target": (
        "a standby has a recovery target",
        "It stops following its primary there, and pauses, shuts down or promotes itself. Such a "
        "line is usually left over from a restore.",
    ),
    "no-collector": (
        "a log format needs the logging collector",
        "csvlog and jsonlog are written only with logging_collector = on.",
    ),
    # The [shadow] table.
    "owned": (
        "walshadow writes this setting itself",
        "The shadow's addresses, paths and recovery settings cannot be set in [shadow].",
    ),
    "name": (
        "a conf cannot carry this key",
        "A name is one word of letters, digits and underscores, or two joined by a dot.",
    ),
    "upper-case": (
        "a key of [shadow] is not in lower case",
        "The strict policy wants one spelling for each name. --policy postgres folds it instead.",
    ),
    "duplicate": (
        "two keys name one setting",
        "Names ignore case, and some settings have an old name too. Keep one of the keys.",
    ),
    "table": (
        "settings stand outside the [shadow] table",
        "The table's header is misspelt or missing, so walshadow would not read them.",
    ),
    "no-table": (
        "no file has a [shadow] table",
        "Only the defaults apply. An empty [shadow] says that this is meant.",
    ),
    "skipped": (
        "a file among the fragments is not read",
        "A fragment's name ends in .toml, in lower case, and does not start with a dot.",
    ),
    "standby": (
        "a hot standby starts with this value, but its queries fail",
        "A standby cannot run serializable transactions, so that cannot be the default isolation.",
    ),
    "layout": (
        "the shadow's layout is not valid",
        "A port, a path or the floor cannot be written to a conf, or does not fit the table.",
    ),
    # The file cannot be read, so there is no verdict.
    "toml": ("the file is not valid TOML", "Nothing in it was checked. Strings need quotes."),
    "yaml": (
        "the file is not valid YAML or JSON",
        "Nothing in it was checked. The cause is often above the place at which the parser stops.",
    ),
    "sql": (
        "a quote or a comment of the script is never closed",
        "Nothing in it was checked, since its statements cannot be told apart.",
    ),
    "encoding": ("the file is not UTF-8", "Nothing in it was checked. Save it as UTF-8."),
    "file": ("a file cannot be opened", "It is missing, forbidden, or not a regular file."),
    "limit": (
        "the input is past a limit of the checker",
        "It is too large, too deeply nested or repeats too much, and gets no verdict. The limit is "
        "not PostgreSQL's.",
    ),
    "not-checked": (
        "only the build, the host or a template can settle this",
        "Locales, libraries, paths and placeholders cannot be judged from the file. They never "
        "fail a check. --show-unchecked lists them, and --live settles some.",
    ),
    # Raised by the library's writer and its oracle.
    "invalid-name": (
        "that cannot be the name of a setting",
        "A name is one word of letters, digits and underscores, or two joined by a dot.",
    ),
    "unwritable": (
        "a conf cannot carry that value",
        "It holds a NUL, or is neither a string, a Boolean nor a number.",
    ),
    "start": ("a real server did not start", "The message is the one that it logged."),
    "crash": ("a real server crashed", "The input brought it down before it gave a verdict."),
}

CODES = {code: Code(*texts) for code, texts in _TABLE.items()}
