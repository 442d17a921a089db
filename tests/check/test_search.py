"""What a search of a repository judges, lists and leaves alone."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pytest_walshadow.check import check_paths
from tests.support import IS_THOROUGH

VALUE = "<value>"
WORKFLOW = "jobs:\n  test:\n    services:\n      db:\n        image: %s\n        %s\n"
INIT = "services:\n  db:\n    image: %s\n    volumes: ['./init:/docker-entrypoint-initdb.d']\n"
RAILS = """\
default: &default
  adapter: %s
  pool: <%%= ENV.fetch("THREADS") { 5 } %%>
  variables:
    %s
test:
  primary: {<<: *default, database: a}
"""
CAPTIONS = "parameters:\n  work_mem: Working memory\n  wal_level: 日志级别\n"
PGPOOL = "listen_addresses = '*'\nport = 9999\nlog_connections = on\nlog_min_messages = info\n"

# Each holds work_mem, in a form that is read.
READ = {
    "db/postgresql.conf.sample": "work_mem = <value>",
    "db/tuning.conf": "wal_level = minimal\nwork_mem = <value>",
    "db/postgresql.conf": "include_dir 'conf.d'\ninclude '/etc/a.conf'\n"
    "port = $PORT\nwork_mem = <value>",
    "compose.yaml": "services: {db: {build: ., command: [-cwork_mem=<value>]}}",
    ".github/workflows/a.yml": WORKFLOW
    % ("postgres", "env: {POSTGRES_INITDB_ARGS: -c work_mem=<value>}"),
    ".github/workflows/b.yml": WORKFLOW
    % ("postgres:${{ matrix.pg }}", "command: -c work_mem=<value>"),
    ".github/workflows/c.yml": WORKFLOW
    % ("bitnami/postgresql", "options: -e POSTGRESQL_EXTRA_FLAGS='-c work_mem=<value>'"),
    "a/values.yaml": "primary:\n  extendedConfiguration: |\n    work_mem = <value>",
    "b/values.yaml": "postgresql:\n  postgresqlExtendedConf: {workMem: <value>}",
    "c/values.yaml": "cluster:\n  postgresql:\n    parameters: {work_mem: <value>, wal_level: ''}",
    "d/values.yaml": "config: {sharedBuffers: 4, workMem: <value>, replicas: 2}",
    "e/values.yaml": "patroni: {parameters: {wal_keep_segments: 8, work_mem: <value>}}",
    "f/values.yaml": "initdb:\n  scripts:\n    a.sql: |\n"
    "      ALTER ROLE a SET work_mem = '<value>';",
    "argo.yaml": "helm:\n  values: |\n    extendedConfiguration: |\n      work_mem = <value>",
    "vars.yml": "postgresql_parameters:\n- {option: work_mem, value: \"'<value>'\"}\n"
    "- {option: gone, value: 1, state: absent}\n- {option: port, value: '{{ port }}'}",
    "tasks/a.yml": "- community.postgresql.postgresql_set: {name: work_mem, value: <value>}",
    "tasks/b.yml": "- postgresql_set: {name: '{{ item.name }}', value: '{{ item.value }}'}\n"
    "  loop: [{name: work_mem, value: <value>}, {name: temp_buffers, value: 8mb}]",
    "tasks/c.yml": "- lineinfile: {path: '{{ conf }}', line: work_mem = <value>}",
    "group_vars/all": "postgresql_parameters: [{option: work_mem, value: <value>}]",
    "db/compose.yaml": "services:\n  db:\n    image: postgres\n"
    "    environment: [PGOPTIONS=-c log_connections=on -c work_mem=<value>]",
    "migrate.sql": "SET work_mem = '<value>';",
    "host_vars/db.example.org": "postgresql_parameters: [{option: work_mem, value: <value>}]",
    "patroni.yml": "scope: a\nbootstrap:\n  dcs:\n    postgresql:\n"
    "      parameters: {max_connections: __MAX__, work_mem: <value>}",
    "group_vars/db.yml": "postgresql_conf: [{port: 5432}, {work_mem: <value>}]",
    "tasks/e.yml": "- lineinfile: {path: a.conf, line: work_mem = <value>}\n  when: version > 13\n"
    "- lineinfile: {path: a.conf, line: wal_keep_segments = 8}\n  when: [version < 13]\n"
    "- copy: {dest: /pg/recovery.conf, content: standby_mode = on}\n"
    "- lineinfile: {path: a.conf, state: absent}\n  loop: [{line: wal_keep_segments = 8}]\n"
    "- ini_file: {path: pgpool.conf}\n  loop: [{option: listen_addresses, value: a}]",
    "config/database.yml": RAILS
    % ("postgresql", "{work_mem: <value>, jit: off, lock_timeout: ':default', role: a, a.b: }"),
    "mysql-and-more.yaml": "postgresql: {parameters: {work_mem: <value>}}",
    "pgbouncer-values.yaml": "config: {work_mem: <value>}",
    "roles/exporter/tasks/a.yml": "- lineinfile: {path: a.conf, line: work_mem = <value>}",
    "pooler.yaml": "kind: ConfigMap\ndata:\n  postgresql.conf: work_mem = <value>",
    "db/exporter.conf": "work_mem = <value>",
    "maria/compose.yaml": "services: {db: {image: maria/postgres, command: -c work_mem=<value>}}",
    "lang/values.yaml": "title: My shop\nparameters: {work_mem: <value>, jit: off}",
    "sed/postgresql.conf": "port = %PORT%\nwork_mem = <value>",
    "tasks/d.yml": "- lineinfile: {path: a.conf, line: work_mem = <value>}\n"
    "- lineinfile: {path: a.conf, line: wal_keep_segments = 8, state: absent}\n"
    "- lineinfile: {path: a.conf, line: 'work_mem = \\1', backrefs: yes}",
}
# These hold it in a form that is not read.
LISTED = {
    "Dockerfile": 'FROM postgres\nCMD ["postgres", "-cwork_mem=<value>"]',
    "entrypoint": "#!/bin/sh\nexec postgres --work-mem=<value>",
    "init.sh": "psql -c \"ALTER ROLE app SET statement_timeout = '<value>'\"",
    "start.sh": "docker run postgres -c max_connections=<value>",
    ".env": "POSTGRES_WORK_MEM=<value>",
    "rds.tf": 'resource "aws_db_parameter_group" "a" {\n  family = "postgres17"\n}',
    "postgresql.conf.erb": "work_mem = <%= @size %>",
    "templates/map.yaml": "{{- if .Values.db }}\ndata:\n  a.conf: |\n"
    "    work_mem = <value>\n{{- end }}",
    "defaults/main.yml": "postgresql_work_mem: <value>",
    "old/values.yaml": "postgresql:\n  image: {tag: 13.4.0}\n  parameters: {work_mem: <value>}",
    "etc/postgresql/12/main/postgresql.conf": "work_mem = <value>",
    "do.sql": "DO $$ BEGIN EXECUTE 'ALTER DATABASE a SET work_mem = 1'; END $$;",
    "site/postgresql.conf": "cluster_name = {name}\nwork_mem = 25%",
    "snippet.sql": "SET search_path = <schema>;",
    "snowflake.sql": "ALTER USER a SET DEFAULT_ROLE = b;",
    "mssql/init.sql": "ALTER DATABASE app SET COMPATIBILITY_LEVEL = 150\nGO",
    "mssql/a.sql": "SET NOCOUNT ON; SET LOCK_TIMEOUT 1; ALTER DATABASE a SET QUERY_STORE = ON;",
    "client/postgresql.conf": "max_connections = 10\npassword = a",
    "roles/pgpool/vars/main.yml": "conf: [{key: listen_addresses, value: a}, {key: b, value: c}]",
    "erb/database.yml": "<% if big %>\n" + RAILS % ("postgis", "lock_timeout: 1s") + "<% end %>",
    "any/database.yml": "test:\n  url: <%= ENV['URL'] %>\n  variables:\n    lock_timeout: 1s",
    "pgbouncer.yaml": "postgresql_work_mem: <value>",
    "mysql.yaml": "mysql:\n  max_connections: 1\npostgresql:\n  max_connections: <value>",
    "pgbouncer.sh": "psql -c 'ALTER ROLE bouncer SET lock_timeout = <value>'",
    "db/pool.conf": PGPOOL + "backend_hostname0 = 'db'",
    "db/lb.conf": PGPOOL + "reset_query_list = 'ABORT'\nlog_per_node_statement = on",
    "ui/help.yml": "size: 2\npg_parameters: {work_mem: Memory to sort in, jit: JIT, port: Port}",
    "db/postgres-ha.conf": PGPOOL + "num_init_children = 32",
    "db/node.conf": "node_id = 1\nrestore_command = 'a'\nrecovery_min_apply_delay = 1 # postgres",
    "ui/de.yml": "scope: Bereich\npostgresql:\n  parameters: {work_mem: Speicher für Abfragen}",
    "oracle.sql": "ALTER SYSTEM SET processes = 500 SCOPE = SPFILE;",
}
OTHERS = {
    "jail.d/postgresql.conf": "[postgresql]\nenabled = true\nport = 5432",
    "logrotate/postgresql.conf": "/var/log/postgresql/*.log {\n  weekly\n}",
    "supervisor/postgresql.conf": "[program:db]\ncommand=postgres -D /srv/pg\nuser=postgres",
    "sysctl/postgresql.conf": "kernel.shmmax = 17179869184\nvm.swappiness = 1",
    "tmpfiles/postgresql.conf": "d /run/postgresql 2775 postgres postgres",
    "monit/postgresql.conf": "check process postgresql with pidfile /run/pg.pid\n  group database",
    "upstart/postgresql.conf": 'description "db"\nstart on runlevel [2345]\nrespawn',
    "collectd/postgresql.conf": "LoadPlugin postgresql\n<Plugin postgresql>\n</Plugin>",
    "postfix/postgresql.conf": "hosts = db\nuser = mail\nquery = SELECT 1",
    "default/postgresql.conf": "PGDATA=/srv/pg\nPGPORT=5432",
    "play/postgresql.conf": "db.default.driver = org.postgresql.Driver",
    "rsyslog/postgresql.conf": "local0.* /var/log/pg.log",
    "mysql/custom.conf": "[mysqld]\nmax_connections = 100",
    "mysql/dump.sql": "/*!40101 SET NAMES utf8 */;\nSET time_zone = '+00:00';",
    "mysql/values.yaml": "primary:\n  configuration: |\n    [mysqld]\n    max_connections=1x",
    "pooler/values.yaml": "pgbouncer:\n  parameters: {log_connections: 1, pool_mode: session}",
    "mysql/compose.yaml": "services: {db: {image: percona, command: --log_error_verbosity=3}}",
    "mssql/query.sql": "SET LOCK_TIMEOUT 1800;",
    "pgbouncer.ini": "[pgbouncer]\nlog_connections = 1\nauth_user = postgres",
    "pgagroal.conf": "[pgagroal]\nlog_connections = on\nlog_disconnections = on",
    "pgpool.conf": PGPOOL + "max_connections = 1 # postgres",
    "pgpool.yaml": "host: postgres\nconfig:\n  listen_addresses: a\n  log_connections: a",
    "mysql/database.yml": RAILS % ("mysql2", "sql_mode: TRADITIONAL"),
    "config/locales/en.yml": "scope: Scope\nttl: Time to live\npostgresql:\n  parameters: Settings",
    "i18n/zh.yaml": "apiVersion: API 版本\nkind: 种类\nspec:\n postgresql:\n  "
    + CAPTIONS.replace("\n ", "\n   "),
    "django.yml": "config: {is_superuser: admins, log_hostname: a}",
    "app.yaml": "database: {max_connections: 5, statement_timeout: 5, url: 'postgres://db'}",
    "pod.yaml": "resources: {limits: {hugepages-2Mi: 1Gi}}\nimage: postgres",
    "wait.sh": "# work_mem = 8MB\npsql -c 'show wal_level'",
    "Dockerfile": "FROM postgres:17\nENV POSTGRES_DB=app",
}


def write(cli, files):
    for name, text in files.items():
        cli.write(name, text)


def errors():
    return [
        (each.file, each.code) for each in check_paths(".").problems if each.severity == "error"
    ]


@pytest.mark.parametrize("name", READ)
def test_a_wrong_value_is_found_and_a_right_one_passes(cli, name):
    cli.write(name, READ[name].replace(VALUE, "8MB"))
    assert (errors(), len(check_paths(".").inputs)) == ([], 1)
    cli.write(name, READ[name].replace(VALUE, "8Mi"))
    assert errors() == [(name, "invalid-value")]


@pytest.mark.parametrize("name", LISTED)
def test_what_cannot_be_read_is_listed(cli, name):
    cli.write(name, LISTED[name].replace(VALUE, "8Mi"))
    outcome = cli.json("check", ".")
    assert (outcome.status, outcome.problems("file", section="not_checked")) == (0, [(name,)])


@pytest.mark.parametrize("name", OTHERS)
def test_another_programs_file_is_left_alone(cli, name):
    cli.write(name, OTHERS[name])
    outcome = cli("check", ".")
    assert (outcome.status, outcome.out.count("\n")) == (0, 1)
    assert outcome.out.startswith("Nothing to check")


def test_a_named_file_is_judged_whatever_it_holds(cli, monkeypatch):
    name = cli.write("jail.d/postgresql.conf", OTHERS["jail.d/postgresql.conf"])
    assert cli("check", name).status == 1
    assert cli("check", cli.write("schema.sql", "create table t ();")).status == 0
    monkeypatch.setenv("PRE_COMMIT", "1")
    assert cli("check", name).status == 0


def test_what_git_ignores_is_not_searched(cli):
    names = ["a.conf", "build/b.conf", "db/kept.conf", "db/local.conf", "db/sub/c.conf", "own.conf"]
    write(cli, dict.fromkeys(names, "work_mem = 8MB"))
    ignored = {".gitignore": "\ufeffbuild/\r\n[z-a]\ndb/*.conf\n", ".git/info/exclude": "own.conf"}
    write(cli, ignored | {"db/.gitignore": "!kept.conf\n/c.conf"})

    def paths(top):
        return [each.path for each in check_paths(top).inputs]

    assert paths(".") == ["a.conf", "db/kept.conf", "db/sub/c.conf"]
    assert paths("db") == ["db/kept.conf", "db/sub/c.conf"]
    assert (paths("build"), paths("own.conf")) == (["build/b.conf"], ["own.conf"])


@pytest.mark.parametrize(
    "giver",
    [
        {"compose.yaml": INIT % "postgres:%d"},
        {"Dockerfile": "ARG PG=%d\nFROM postgres:$PG\nCOPY init/* /docker-entrypoint-initdb.d"},
        {
            "compose.yaml": INIT.replace("image", "build") % "db",
            "db/Dockerfile": "FROM postgres:%d",
        },
    ],
)
@pytest.mark.parametrize(("major", "refused_on"), [(15, []), (17, [(17,)]), (18, [()])])
def test_a_script_has_the_major_of_the_image_that_runs_it(cli, giver, major, refused_on):
    write(cli, {name: text.replace("%d", str(major)) for name, text in giver.items()})
    cli.write("init/a.sql", "ALTER SYSTEM SET io_method = sync;")
    assert [each.refused_on for each in check_paths(".").inputs] == refused_on


def test_a_file_whose_major_is_not_known_is_taken_to_be_for_one_that_it_suits(cli):
    path = cli.write("db/postgresql.conf", "io_method = sync")
    report = check_paths(".")
    assert (report.ok, report.inputs[0].majors) == (True, (18, 19))
    assert [(each.severity, each.majors) for each in report.problems] == [("warning", (16, 17))]
    assert not check_paths(".", pg="all").ok
    assert not check_paths(path).ok
    cli.write(path, "io_method = sync\nold_snapshot_threshold = -1")
    assert not check_paths(".").ok


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("postgresql.conf", "; a comment\nmax_connections = 10", "syntax"),
        ("a.sql", "ALTER ROLE a SET lock_timeout = x; UPDATE t SET scope = 1;", "invalid-value"),
        ("pg/b.conf", "shared_buffers = 1GB\nnum_init_children = 32", "unknown-setting"),
        ("mariadb.yaml", "postgresql: {parameters: {max_connections: x}}", "invalid-value"),
        ("database.yml", RAILS % ("postgresql", "statement_timeout: 5 secs"), "invalid-value"),
        ("database.yml", RAILS % ("postgresql", "max_connections: 5"), "set"),
        ("a.yml", "parameters: {work_mem: 8 Mi, temp_buffers: 8 Mi, jit: On}", "invalid-value"),
        ("lang/a.yml", "parameters: {jit: On, wal_level: Logicl}", "invalid-value"),
        ("db.yml", "postgresql: {parameters: {wal_level: Logicl}}", "invalid-value"),
        ("pg/a.conf", "db_user_namespace = x", "invalid-value"),
    ],
)
def test_a_fault_in_a_file_with_few_signs_of_postgresql_is_found(cli, name, text, code):
    cli.write(name, text)
    assert (name, code) in errors()


@pytest.mark.parametrize(
    ("tag", "ok"), [("", False), (":latest", False), (":alpine", False), ("@sha256:0a", True)]
)
def test_an_image_with_no_number_is_not_taken_for_an_old_major(cli, tag, ok):
    service = f"{{image: 'postgres{tag}', command: -c old_snapshot_threshold=1}}"
    cli.write("compose.yaml", f"services: {{db: {service}}}")
    assert check_paths(".").ok == ok


@pytest.mark.parametrize("top", [".", "db"])
def test_a_file_that_pins_the_major_hides_nothing(cli, top):
    write(cli, {f"{top}/PG_VERSION": "17", "db/conf/postgresql.conf": "jit = x"})
    assert errors() == [("db/conf/postgresql.conf", "invalid-value")]


def test_a_mounted_data_directory_brings_its_auto_conf(cli):
    mount = INIT.replace("./init:/docker-entrypoint-initdb.d", "./data:/var/lib/postgresql/data")
    write(cli, {"compose.yaml": mount % "postgres:17", "data/PG_VERSION": "17"})
    write(cli, {"data/postgresql.conf": "", "data/postgresql.auto.conf": "jit = x"})
    assert errors() == [("data/postgresql.auto.conf", "invalid-value")]


def test_a_shadow_at_the_top_hides_nothing(cli):
    write(cli, {"ch-config.toml": "[shadow]", "db/postgresql.conf": "jit = x"})
    assert errors() == [("db/postgresql.conf", "invalid-value")]


TREE = ["a.conf", "b.conf", "db/a.conf", "db/db/b.conf", "db/x/a.conf", "x/b.conf"]
patterns = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "", "!", "/", "**/", "db/", "!db/", "*/"]),
    st.sampled_from(["db", "x", "*", "a.conf", "**", "*.conf", "[ab].c?nf", "d*"]),
    st.sampled_from(["", "", "/", "/*", " ", "/**", "/**/", "/ "]),
)


@settings(max_examples=500 if IS_THOROUGH else 25, deadline=None, derandomize=True)
@example([], ["!*", "db"])
@given(st.lists(patterns, max_size=4), st.lists(patterns, max_size=2))
def test_a_search_finds_the_files_that_git_would_add(outer, inner):
    with tempfile.TemporaryDirectory() as top:
        files = {".gitignore": "\n".join(outer), "db/.gitignore": "\n".join(inner)}
        for name, text in (files | dict.fromkeys(TREE, "work_mem = 8MB")).items():
            Path(top, name).parent.mkdir(parents=True, exist_ok=True)
            Path(top, name).write_text(text)
        git = [
            "sh",
            "-c",
            "git init -q --template= && git ls-files -oc --exclude-standard '*.conf'",
        ]
        listed = subprocess.run(
            git, cwd=top, capture_output=True, text=True, check=True, timeout=60
        )
        found = {each.path[len(top) + 1 :] for each in check_paths(top, pg=18).inputs}
    assert found == set(listed.stdout.split())


def test_a_value_on_its_own_line_is_pointed_at_and_fixed(cli):
    text = "postgresql_parameters:\n  - option: work_mem\n    value: 4gb\n"
    text += "  - option: primary_conninfo\n    value: password=hunter2\n" * 2
    outcome = cli.json("check", cli.write("vars.yml", text))
    assert outcome.problems("line", "column", "code")[0] == (3, 12, "invalid-value")
    assert "hunter" not in outcome.out
    cli("check", "--fix", "vars.yml")
    assert Path("vars.yml").read_text() == text.replace("4gb", "4GB")


def test_a_conf_is_not_blamed_for_what_an_unread_include_may_provide(cli):
    service = "services: {db: {image: postgres, command: -c config_file=/a, volumes: ['./a:/a']}}"
    write(cli, {"compose.yaml": service, "a": "wal_level = minimal\ninclude '/etc/more.conf'"})
    assert errors() == []
    cli.write("a", "wal_level = minimal")
    assert errors() == [("a", "conflict")]
