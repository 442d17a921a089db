"""Four known anomalies of replication, each with a twin that is sound under the same faults."""

from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from pytest_walshadow import WaitTimeout
from pytest_walshadow.stateful import ClusterMachine

EVERY_FAULT = {"cut", "stall", "pause", "kill", "restart", "failover"}


def count(node):
    [(rows,)] = node.sql("select count(*) from t")
    return rows


class Ledger(ClusterMachine):
    faults = EVERY_FAULT

    @initialize()
    def create(self):
        self.primary.sql("create table t (n serial)")
        self.catch_up()
        self.acknowledged = self.unknown = 0

    @rule()
    def write(self):
        try:
            self.primary.sql("insert into t default values")
            self.acknowledged += 1
        except WaitTimeout:
            self.unknown += 1


class LostWrite(Ledger):
    faults = {"cut", "failover"}

    def settled(self):
        assert self.acknowledged <= count(self.primary) <= self.acknowledged + self.unknown
        assert all(count(standby) == count(self.primary) for standby in self.standbys)


class NoLostWrite(LostWrite):
    conf = {"synchronous_standby_names": "*"}


class StaleRead(Ledger):
    faults = {"pause", "restart"}

    @rule()
    def read_own_writes(self):
        assert count(self.standbys[0]) >= self.acknowledged


class StaleSynchronousRead(StaleRead):
    """A synchronous standby has flushed a commit, but need not have replayed it."""

    conf = {"synchronous_standby_names": "*"}


class NoStaleRead(StaleRead):
    conf = StaleSynchronousRead.conf | {"synchronous_commit": "remote_apply"}


class BackInTime(Ledger):
    standby_count = 2
    faults = {"cut", "pause"}
    seen = 0

    @rule(first=st.integers(0, 1))
    def read(self, first):
        for standby in (self.standbys[first], self.standbys[1 - first]):
            rows = self.read_from(standby)
            assert rows >= self.seen
            self.seen = rows

    def read_from(self, standby):
        return count(standby)


class NotBackInTime(BackInTime):
    """It reads from a standby only if that has replayed all that the last read could see."""

    position = "0/0"

    def read_from(self, standby):
        node = standby if standby.lsn("replay") >= self.position else self.primary
        rows = count(node)
        self.position = node.lsn("receive" if node.is_standby else "flush")
        return rows


class MissedChange(Ledger):
    """The consumer makes its slot again if a failover has lost it."""

    conf = {"wal_level": "logical"}
    faults = {"failover"}
    slot_options = ""

    @initialize()
    def create(self):
        super().create()
        self.consumed = Counter()
        self.consume()

    @rule()
    def consume(self):
        self.primary.sql(
            f"select pg_create_logical_replication_slot('c', 'test_decoding'{self.slot_options})"
            " where not exists (select from pg_replication_slots where slot_name = 'c')",
            timeout=self.primary.timeout,
        )
        changes = self.primary.sql("select data from pg_logical_slot_get_changes('c', null, null)")
        self.receive([data for (data,) in changes if "INSERT" in data])

    def receive(self, inserts):
        self.consumed.update(inserts)

    def settled(self):
        self.consume()
        assert [*self.consumed.values()] == [1] * count(self.primary)


class NoMissedChange(MissedChange):
    """A slot is synchronized, and may still go back in a crash, so rows are taken once each."""

    conf = MissedChange.conf | {"hot_standby_feedback": True}
    slot_options = ", failover => true"

    def receive(self, inserts):
        self.consumed.update(row for row in inserts if row not in self.consumed)

    @invariant()
    def the_standby_has_the_slot(self):
        is_ready = "select from pg_replication_slots where slot_name = 'c' and not temporary"
        for _ in range(50):
            if self.standbys[0].sql(is_ready):
                return
            self.primary.sql("select pg_log_standby_snapshot()")
            self.consume()
            self.catch_up()
            self.standbys[0].sql("select pg_sync_replication_slots()", timeout=self.primary.timeout)
        raise AssertionError("the slot is not synchronized")


TWINS = {
    LostWrite: NoLostWrite,
    StaleRead: NoStaleRead,
    StaleSynchronousRead: NoStaleRead,
    BackInTime: NotBackInTime,
    MissedChange: NoMissedChange,
}
