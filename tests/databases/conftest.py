import pytest

from tests.nodes.conftest import one_major_in_turn  # noqa: F401

SHOP = """
    create table customers (id int generated always as identity primary key, name text unique);
    create table orders (id serial primary key, customer int references customers, note text);
    create unlogged table visits (id serial primary key);
    insert into customers (name) values ('ada'), ('bob'), ('cy');
    create role clerk login password 'secret';
    create role keeper;
    alter database postgres owner to keeper;
    alter database postgres set work_mem = '7MB';
    alter role clerk in database postgres set work_mem = '6MB';
    revoke temporary on database postgres from public;
    comment on database postgres is 'the shop'
"""


@pytest.fixture(scope="session")
def shop(node_factory):
    with node_factory() as node:
        node.sql(SHOP)
        node.connect(autocommit=True).execute("create temporary table left_over (id serial)")
        return node.backup()
