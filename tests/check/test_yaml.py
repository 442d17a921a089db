"""Operators, containers and `--at`."""

import json

import pytest

from pytest_walshadow.check import check_paths
from pytest_walshadow.check.discovery import find_configurations
from pytest_walshadow.check.readers.images import image_version

CNPG = """\
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: main}
spec:
  instances: 3
  imageName: ghcr.io/cloudnative-pg/postgresql:17.4-standard-bookworm
  postgresql:
    parameters:
      %s
"""
ZALANDO = """\
apiVersion: acid.zalan.do/v1
kind: postgresql
spec:
  postgresql:
    version: "17"
    parameters:
      %s
"""
CRUNCHY = """\
apiVersion: postgres-operator.crunchydata.com/v1beta1
kind: PostgresCluster
spec:
  postgresVersion: 17
  config:
    parameters:
      %s
"""
CRUNCHY_DYNAMIC = CRUNCHY.replace("config:", "patroni:\n   dynamicConfiguration:").replace(
    "parameters:", "postgresql:\n     parameters:"
)
COMPOSE = "services:\n  web: {image: nginx, command: -c x}\n  db:\n    image: postgres:17\n    %s\n"
STATEFUL_SET = """\
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  template:
    spec:
      containers:
        - name: exporter
          image: prometheuscommunity/postgres-exporter
          args: [--web.listen-address=:9187]
        - name: postgres
          image: postgres:17
          args: [-c, config_file=/etc/pg/postgresql.conf, -c, "work_mem=$(SIZE)", -c, jit=x]
          volumeMounts:
            - {name: conf, mountPath: /etc/pg}
      volumes:
        - name: conf
          configMap: {name: conf}
"""
CONFIG_MAP = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: conf}
data:
  postgresql.conf: |
    # tuned
    max_wal_senders = 0
    include 'wal.conf'
    shared_buffers = 1gb
  wal.conf: "fsync = on\\nwal_level = minimal\\nwal_buffers = x"
"""


def found(*paths, **options):
    problems = check_paths(paths, **options).problems
    return [(each.code, each.file, each.line, each.column) for each in problems]


@pytest.mark.parametrize(
    ("manifest", "line", "codes"),
    [
        (CNPG, "work_mem: 8MB", []),
        (CNPG, "work_mem: 8mb", ["invalid-value"]),
        (CNPG, "max_connections: '200'", []),
        (CNPG, "max_connections: 200", ["value-type"]),
        (CNPG, "jit: off", ["value-type"]),
        (CNPG, "cpu_tuple_cost: 1e-2", ["value-type"]),
        (CNPG, "shared_preload_libraries: auto_explain", ["forbidden"]),
        (CNPG, "listen_addresses: '*'", ["forbidden"]),
        (CNPG, "log_destination: csvlog", []),
        (CNPG, "auto_explain.log_min_duration: 1s", []),
        (CNPG, "auto_explain.log_min_duraton: 1s", ["extension-setting"]),
        (CNPG, "work_mem: {{ .Values.size | quote }}", []),
        (CNPG, "ssl_max_protocol_version: TLSv1.2", ["conflict"]),
        (CNPG, "archive_mode: 'on'", []),
        (CNPG, "archive_mode: 'off'", ["ignored"]),
        (CNPG, "allow_alter_system: 'on'", ["ignored"]),
        (CRUNCHY_DYNAMIC, "wal_level: logical", []),
        (CRUNCHY_DYNAMIC, "wal_level: replica", ["ignored"]),
        (CRUNCHY_DYNAMIC, "archive_command: cp %p /backup/%f", ["ignored"]),
        (ZALANDO, "max_connections: '200'", []),
        (ZALANDO, "max_connections: '10'", ["ignored"]),
        (ZALANDO, "max_connections: 200", ["value-type"]),
        (ZALANDO, "pg_stat_statements.track: all", []),
        (ZALANDO, "io_method: sync", ["unknown-setting"]),
        (CRUNCHY, "max_connections: 200", []),
        (CRUNCHY, "jit: off", ["value-type"]),
        (CRUNCHY, "archive_command: 'true'", ["forbidden"]),
        (CRUNCHY_DYNAMIC, "jit: off", []),
        (CRUNCHY_DYNAMIC, "ssl: off", ["ignored"]),
        (CRUNCHY_DYNAMIC, "work_mem: 8Mi", ["invalid-value"]),
    ],
    ids=lambda each: each.split()[1] if "\n" in each else None,
)
def test_operators(cli, manifest, line, codes):
    report = check_paths(cli.write("a.yaml", "kind: Secret\n---\n" + manifest % line))
    assert [(each.code, each.line) for each in report.problems] == [
        (code, manifest.count("\n") + 2) for code in codes
    ]
    assert report.inputs[0].majors == (17,)


@pytest.mark.parametrize(
    "command",
    [
        "command: postgres -c work_mem=8MB -N 50 -c 'log_line_prefix=%m $$ '",
        "command: /start.sh -c work_mem=8MB -N 50 -c 'log_line_prefix=%m $$ '",
        "command: -cwork_mem=8MB --max-connections=50 -c log_line_prefix='%m $$ '",
        'command: [postgres, -c, work_mem=8MB, -N50, "--log_line_prefix=%m $$ "]',
        'command: >\n      postgres\n      -S 8MB -N 50\n      -c "log_line_prefix=%m $$ "',
        "command: sh -c \"(postgres -S 8MB -N 50 --log_line_prefix='%m $$ ') 1>log\"",
        "command: sh -c \"postgres -S 8MB --log_line_prefix='%m $$ ' -N 50 1>log 2>&1\"",
        "entrypoint: [entrypoint.sh, -S, 8MB]\n    command: -N 50 --log_line_prefix='%m $$ '",
        "command:\n      - bash\n      - -ec\n      - |\n        chown postgres /x # it's mine\n"
        "        exec gosu postgres postgres -c work_mem=8MB \\\n"
        "          -N 50 -c 'log_line_prefix=%m $$ ' 2>&1\n        echo -c x",
    ],
)
def test_spellings_of_a_command(cli, command):
    (service,) = find_configurations([cli.write("compose.yaml", COMPOSE % command)])
    entries = {entry.name: entry.value for entry in service.evaluate(17).entries}
    assert entries == {"work_mem": "8MB", "max_connections": "50", "log_line_prefix": "%m $ "}
    assert service.notes == []


REFUSED_ARGUMENTS = [
    ["-c work_mem=8MB"],
    ["-c", "work_mem"],
    ["-c", "work_mem=8", "MB"],
    ["-c", "work_mem='8MB'"],
    ["-c", "work_mem=1x", "-c", "work_mem=8MB"],
    ["-c", "include=a.conf"],
    ["-Z"],
    ["-c"],
]


@pytest.mark.parametrize(
    "words", [*REFUSED_ARGUMENTS, ["-FS8MB"], ["--work-mem=8MB", "-d", "1"]], ids=" ".join
)
def test_arguments_are_refused_as_the_server_refuses_them(cli, one_postgres, words):
    fixed = ["-D", "/", "-c", "config_file=/dev/null", "-C", "work_mem"]
    done = one_postgres.runtime.run("postgres", fixed + words, timeout=60)
    path = cli.write("compose.yaml", COMPOSE % f"command: {json.dumps(words)}")
    assert check_paths(path).ok == (done.status == 0) == (words not in REFUSED_ARGUMENTS)


@pytest.mark.parametrize(
    "mount",
    [
        "volumes: ['./db:/etc/pg:ro']",
        "volumes: [{type: bind, source: db, target: /etc/pg/}]",
        "volumes: ['./db/main.conf:/etc/pg/main.conf', './db/wal.conf:/etc/pg/wal.conf']",
    ],
)
def test_a_mounted_conf_is_checked_with_the_arguments(cli, mount):
    cli.write("app/db/main.conf", "wal_level = minimal\ninclude '/etc/pg/wal.conf'\nfsync = on")
    cli.write("app/db/wal.conf", "wal_buffers = x")
    command = "command: -c config_file=/etc/pg/main.conf -c max_wal_senders=0 -c fsync=off"
    cli.write("app/compose.yaml", COMPOSE % f"{command}\n    {mount}")
    assert sorted(found(".")) == [
        ("invalid-value", "app/db/wal.conf", 1, 15),
        ("overridden", "app/db/main.conf", 3, 1),
    ]
    assert [each.label for each in check_paths(".").inputs] == ["app/compose.yaml (db)"]


@pytest.mark.parametrize(
    ("command", "code", "column"),
    [
        ("'-c jit=on # a b c'", "argument", 25),
        ("[-c jit=on]", "argument", 18),
        ("[-c, jit='on']", "invalid-value", 23),
    ],
)
def test_a_faulty_argument_is_pointed_at_once(cli, command, code, column):
    cli.write("compose.yaml", COMPOSE % f"command: {command}")
    assert found(".") == [(code, "compose.yaml", 5, column)]


@pytest.mark.parametrize("command", ["postgres --version", "--single -D /data db"])
def test_a_command_that_runs_no_server(cli, command):
    assert found(cli.write("compose.yaml", COMPOSE % f"command: {command}")) == []


def test_compose_fills_in_the_content_of_a_config(cli):
    text = COMPOSE % "command: -c config_file=/a\n    configs: [a]"
    text += "configs:\n  a:\n    content: |\n      work_mem = $SIZE\n      jit = x\n"
    assert found(cli.write("compose.yaml", text)) == [("invalid-value", "compose.yaml", 11, 13)]


def test_bitnamis_flags(cli):
    text = COMPOSE % "environment: [POSTGRESQL_EXTRA_FLAGS=-c jit=x]"
    cli.write("compose.yaml", text.replace("postgres:17", "bitnami/postgresql:17"))
    assert found(".") == [("invalid-value", "compose.yaml", 5, 49)]


def test_a_conf_that_is_mounted_but_not_read(cli):
    cli.write("postgresql.conf", "jit = off")
    cli.write("compose.yaml", COMPOSE % "volumes: ['./postgresql.conf:/etc/postgresql.conf']")
    assert found("compose.yaml") == [("ignored", "compose.yaml", 3, None)]


def test_what_compose_fills_in_is_not_checked(cli):
    command = "command: -c work_mem=${SIZE:-8MB} -c jit=$JIT $MORE -c config_file=/a -c wrk=${A}"
    report = check_paths(cli.write("compose.yaml", COMPOSE % command))
    assert [each.name for each in report.problems] == ["wrk"]
    assert len(report.not_checked) == 4


@pytest.mark.parametrize("map_file", ["db.yaml", "map.yaml"])
def test_a_pod_with_its_config_map(cli, map_file):
    cli.write(map_file, CONFIG_MAP)
    cli.write(
        "db.yaml", CONFIG_MAP + "---\n" + STATEFUL_SET if map_file == "db.yaml" else STATEFUL_SET
    )
    for path in ("db.yaml", "."):
        assert sorted(found(path), key=lambda each: each[2]) == [
            ("invalid-value", map_file, 9, 22),
            ("invalid-value", map_file, 10, None),
            ("invalid-value", "db.yaml", 24 if map_file == "db.yaml" else 13, 91),
        ]
        assert len(check_paths(path).inputs) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("containers:", "initContainers:"),
        (
            "configMap: {name: conf}",
            "projected: {sources: [{secret: {}}, configMap: {name: conf}]}",
        ),
        ("spec:\n  template:", "spec:\n jobTemplate:\n  spec:\n   template:"),
    ],
)
def test_other_shapes_of_a_pod(cli, old, new):
    cli.write("map.yaml", CONFIG_MAP)
    problems = found(cli.write("db.yaml", STATEFUL_SET.replace(old, new)))
    assert sorted(each[1] for each in problems) == ["db.yaml", "map.yaml", "map.yaml"]


def test_config_maps_alone(cli):
    twins = CONFIG_MAP.replace("1gb", "1GB").replace("= x", "= -1") + "---\n" + CONFIG_MAP
    assert [each[2] for each in found(cli.write("twins.yaml", twins))] == [20, 21]
    assert [each[2] for each in found(cli.write("map.yaml", CONFIG_MAP))] == [9, 10]


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("postgres:17.4-alpine3.20", "17.4"),
        ("localhost:5000/postgres:18@sha256:12", "18"),
        ("postgres:19rc1", "19"),
        ("postgres:9.6", "9.6"),
        ("postgis/postgis:17-3.5", "17"),
        ("timescale/timescaledb:2.17.2-pg16", "16"),
        ("ghcr.io/zalando/spilo-16:3.3-p2", "16"),
        ("bitnami/postgresql-repmgr:17.6.0-debian-12-r2", "17.6"),
        ("quay.io/sclorg/postgresql-16-c9s", "16"),
        ("apache/age:release_PG16_1.5.0", "16"),
        ("citusdata/citus:12.1", "None"),
        ("postgres:latest", "18"),
        ("ankane/pgvector:v0.5.1", "None"),
        ("mine:17", "None"),
    ],
)
def test_the_version_in_a_tag(image, version):
    assert str(image_version(image)) == version


@pytest.mark.parametrize(
    ("text", "at", "place"),
    [
        ("a:\n  b:\n    jit: on\n    log_file_mode: 0777\n    work_mem: 4gb", "a.b", (5, 15)),
        ('{"a": [{"p": {"jit": true,\t"work_mem": "4gb"}}]}', "a.0.p", (1, 40)),
        ("a:\n  pg.conf: |\n    jit = ${JIT}\n    work_mem = 4gb\n", "a.pg.conf", (4, 16)),
        ("base: &b {work_mem: 4gb, jit: x}\na:\n  <<: *b\n  jit: off", "a", (1, 21)),
        ("a:\n  - {option: work_mem, value: 4gb}", "a", (2, 31)),
        ("\ufeffa:\r\n  # é😀\r\n  work_mem: 4gb\r\n", "a", (3, 13)),
        ("jit: !vault abc\nwork_mem: 4gb", ".", (2, 11)),
        ("work_mem: 4gb", ".", (1, 11)),
    ],
)
def test_at(cli, text, at, place):
    assert found(cli.write("a.yaml", text), at=at) == [("invalid-value", "a.yaml", *place)]


def test_a_key_that_is_not_there(cli):
    outcome = cli("check", cli.write("values.yaml", "db: {a: 1}"), "--at=db.parameters")
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.endswith("has no key db.parameters\n")


@pytest.mark.parametrize(
    ("key", "text", "code"),
    [
        ("init.sql", "ALTER SYSTEM SET jit = x;", "invalid-value"),
        ("patroni.yml", "{scope: a, postgresql: {parameters: {jit: x}}}", "invalid-value"),
    ],
)
def test_other_files_in_a_config_map(cli, key, text, code):
    cli.write("a.yaml", f"apiVersion: v1\nkind: ConfigMap\ndata:\n  {key}: |\n    {text}")
    assert found(".") == [(code, "a.yaml", 5, 5 + text.rindex("x"))]


def test_a_misspelt_section_is_a_warning(cli):
    text = (CNPG % "work_mem: 8MB").replace("parameters", "paramters")
    assert found(cli.write("a.yaml", text)) == [("ignored", "a.yaml", 8, None)]


def test_an_unknown_resource_with_settings_does_not_pass(cli):
    path = cli.write("a.yaml", CNPG.replace("Cluster", "Klaster") % "work_mem: 8mb")
    assert found(".") == [("invalid-value", path, 9, 17)]


def test_another_programs_script_may_be_long(cli):
    script = json.dumps(["sh", "-c", "echo a; " * 10_000])
    text = COMPOSE.replace("-c x", script) % "command: -c jit=x"
    assert found(cli.write("compose.yaml", text)) == [("invalid-value", "compose.yaml", 5, 21)]


def heirs(command, count):
    services = "".join(f"\n  db{n}: {{extends: db}}" for n in range(count))
    return COMPOSE % f"command: {command}{services}"


def laughs():
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30))
    return "a0: &a0 [x]\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("a.yaml", laughs, "limit"),
        ("a.yaml", lambda: "[" * 1_000_000, "limit"),
        (
            "a.yaml",
            lambda: "a0: &a0 []\n" + "".join(f"a: &a{n + 1} [*a{n}]\n" for n in range(200)),
            "limit",
        ),
        ("a.json", lambda: "[" + "1," * 200_000 + "1]", "limit"),
        ("a.yaml", lambda: "#" * 5_000_000, "limit"),
        ("a.yaml", lambda: COMPOSE % f"command: {'-c a ' * 50_000}", "limit"),
        ("a.yaml", lambda: heirs(f"-c x {'x' * 30_000}", 40), "limit"),
        ("a.yaml", lambda: heirs(json.dumps(["x"] * 5000), 40), "limit"),
        ("a.yaml", lambda: heirs("-F " * 200, 40), "limit"),
        ("a.yaml", lambda: heirs("-F", 600), "limit"),
        ("a.yaml", lambda: CNPG % "\n      ".join(f"a.b{n}: c" for n in range(6000)), "limit"),
        ("a.sql", lambda: "(" * 500_000 + "; alter system reset all", "limit"),
        ("a.yaml", lambda: "a: &a [*a]", "yaml"),
        ("a.yaml", lambda: "a:\n\tb: 1", "yaml"),
        ("a.yaml", lambda: "a: \x01", "yaml"),
        ("a.yaml", lambda: "a: 1".encode("utf-16"), "encoding"),
        ("a.sql", lambda: "alter system reset all".encode("utf-16"), "encoding"),
    ],
)
def test_a_file_that_cannot_be_read_cannot_pass(cli, name, text, code):
    outcome = cli.json("check", cli.write(name, text()), "--ignore", code)
    assert (outcome.status, outcome.problems("code")) == (1, [(code,)])


def test_a_rule_that_differs_between_releases_is_a_warning(cli):
    report = check_paths(cli.write("a.yaml", CNPG % "ssl_ecdh_curve: X25519"))
    assert [(each.code, each.severity) for each in report.problems] == [("forbidden", "warning")]


def test_a_label_has_the_templates_own_text(cli):
    text = (CNPG % "work_mem: 8MB").replace("{name: main}", "\n  name: {{ .Release.Name }}-db")
    (checked,) = check_paths(cli.write("a.yaml", text)).inputs
    assert checked.label == "a.yaml ({{ .Release.Name }}-db)"
