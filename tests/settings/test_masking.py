import json
import shlex
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pytest_walshadow.masking import MASK, mask_line, mask_passwords, mask_value, visible


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("host=a password=hunter2 user=b", "host=a password=* user=b"),
        ("host=a PassWord = hunter2", "host=a PassWord = *"),
        ("password='two words' user=b", "password=* user=b"),
        (r"password='it\'s here' user=b", "password=* user=b"),
        (r"password=two\ words user=b", "password=* user=b"),
        ("password='two\nlines' user=b", "password=* user=b"),
        ("password='never closed\nnext line", "password=*\nnext line"),
        ("sslpassword=a oauth_client_secret=b", "sslpassword=* oauth_client_secret=*"),
        ("x = 'host=a password=hunter2'  # note", "x = 'host=a password=*'  # note"),
        ("x = 'password=''two words'' user=b'", "x = 'password=* user=b'"),
        (r"x = 'password=\'two words\' user=b'", "x = 'password=* user=b'"),
        (r"x = 'password\t=\thunter2'", r"x = 'password\t=\t*'"),
        ('x = "user=b password=hunter2"', 'x = "user=b password=*"'),
        ('PGPASSWORD="two words" psql', "PGPASSWORD=* psql"),
        ("postgresql://me:hunter2@db:5432/x", "postgresql://me:*@db:5432/x"),
        ("'postgres://me@corp:p@ss/w:rd@db/x'", "'postgres://me@corp:*@db/x'"),
        ("postgresql://db/x?password=a%20b&user=me", "postgresql://db/x?password=*&user=me"),
        ("postgresql://me:12345/x@db/x", "postgresql://me:*@db/x"),
        ("create role a PASSWORD 'it''s' login", "create role a PASSWORD * login"),
        (r"alter role a password E'a\'b';", "alter role a password *;"),
        ("alter role a password\n\t$x$a'b$x$;", "alter role a password\n\t*;"),
        ("options (user 'a', password 'b')", "options (user 'a', password *)"),
        ("AWS_SECRET_ACCESS_KEY=abc wal-g", "AWS_SECRET_ACCESS_KEY=* wal-g"),
        ("tool --password abc -v", "tool --password * -v"),
    ],
)
def test_masks(text, masked):
    assert mask_passwords(text) == masked.replace("*", "********")
    assert mask_passwords(mask_passwords(text)) == mask_passwords(text)


@pytest.mark.parametrize(
    "text",
    [
        "password_encryption = scram-sha-256",
        "host=a passfile=/etc/pgpass",
        "postgresql://me@db:5432/x",
        "postgresql://db:5432/x?user=me@corp",
        'password authentication failed for user "me"',
    ],
)
def test_leaves_the_rest(text):
    assert mask_passwords(text) == text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("app.db_password", "zz"),
        ("app.API_KEY", "zz"),
        ("pgrst.jwt_secret", "zz"),
        ("app.stripe", "sk_live_zz51Habc"),
        ("app.url", "amqp://me:zz@broker"),
        ("archive_command", "mysql -pzz"),
        ("archive_comman", "curl -u me:zz"),
        ("restore_command", "WALG_X=zz wal-g wal-fetch %f %p"),
        ("ssl_passphrase_command", "echo zz"),
        ("recovery_end_command", "notify zz0123456789abcdef"),
        ("primary_conninfo", "postgresql://db/x?pass%77ord=zz"),
        ("primary_conninfo", r"host=a pass\167ord=zz"),
        ("primary_conninf", "postgresql://u:12345/zz@db/x"),
        ("cluster_name", "password=zz"),
    ],
)
def test_a_doubtful_value_is_hidden_however_its_line_is_written(name, value):
    assert mask_value(name, value) == MASK
    for form in ("{} = '{}'", "{} {}", '  {}: "{}', "- -c {}={}", "alter system set {} to '{}';"):
        line = form.format(name, value)
        assert "zz" not in mask_line(line)
        assert line.startswith(mask_line(line).removesuffix(MASK))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("password_encryption", "md5"),
        ("ssl_key_file", "server.key"),
        ("authentication_timeout", "1min"),
        ("tcp_keepalives_idle", "60"),
        ("archive_command", "test ! -f /wal/%f && cp %p /wal/%f"),
        ("primary_conninfo", "host=a user=b passfile=/etc/pgpass"),
        ("auto_explain.log_min_duration", "250000ms"),
        ("pg_stat_statements.track", "all"),
    ],
)
def test_an_ordinary_value_is_shown(name, value):
    assert mask_value(name, value) == value
    assert mask_line(f"{name} = '{value}'") == f"{name} = '{value}'"


@pytest.mark.parametrize("line", ["jit = x # token ", "jit: x # old Password ", "jit; -- pw "])
def test_a_comment_is_cut_off_after_a_word_for_a_secret(line):
    assert mask_line(line + "zz, or password=zz") == line + MASK
    assert mask_line(line) == line


def test_a_reports_closing_mark_is_no_part_of_a_password():
    assert mask_passwords("«password=a»b» was read") == "«password=********» was read"


def in_a_conf(text):
    return "x = '" + text.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n") + "'"


@pytest.mark.parametrize("wrap", [str, repr, json.dumps, shlex.quote, in_a_conf])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text("Z '\"\\\n=@:/&#,)", min_size=1, max_size=12))
def test_no_quoting_shows_a_password_that_libpq_reads(wrap, password):
    uri = f"postgresql://me:{quote(password, safe='')}@db/x"
    for conninfo in (make_conninfo(host="a", password=password, user="b"), uri):
        assert conninfo_to_dict(conninfo)["password"] == password
        assert "Z" not in mask_passwords(wrap(conninfo))


def test_visible_spells_out_what_the_eye_would_miss():
    assert visible("é\t\n\x1b[2J\xa0\u202e\udce9") == "é<TAB><LF><U+001B>[2J<U+00A0><U+202E><0xE9>"
