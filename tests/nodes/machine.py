"""A state machine over the public node API. Its model is the rows that each node should hold.

Its law: a call that returns has had its effect, and a call that cannot have it raises our error,
with a remedy that works. The machine takes each remedy, and excuses a refusal only where
PostgreSQL's own tools could not do the job either.

Servers race, so no rule has a precondition: one that finds no node to act on does nothing.
"""

import contextlib
import re
from dataclasses import dataclass, field

import psycopg
from hypothesis import event, note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from pytest_walshadow import ServerError, SetupError, Shadow, WaitTimeout

MAX_NODES = 6
SHORT_WAIT = 0.1
SETTINGS = {"wal_level": "logical", "shared_buffers": "8MB", "autovacuum": False}
SHADOW_SETTINGS = {"shared_buffers": "8MB"}
MISHAPS = ["cut_or_heal", "pause_or_resume", "kill"]
PLAIN_TABLE = "create table t (n int primary key)"
PARTITIONED_TABLE = f"{PLAIN_TABLE} partition by range (n); create table t1 partition of t default"
ROWS = "select n from t order by n"
TIMELINE = "select left(pg_walfile_name(pg_current_wal_lsn()), 8)"

picks = st.integers(0, 59)  # divisible by any number of nodes


@dataclass(eq=False)
class Member:
    """A node, or a backup, and what it should hold."""

    node: object
    rows: list
    """What it last showed. Only a rewind takes any of it away."""
    reach: set
    """Every row that can have come to it, and (timeline, writer) for all such WAL."""
    backups: set = field(default_factory=set)
    """Backups that it descends from."""
    upstream: "Member | None" = None
    link: object = None
    connection: object = None
    own_file: str | None = None
    state: str = "running"
    is_cut: bool = False
    is_paused: bool = False
    is_in_doubt: bool = False
    """Whether a node above it has changed its history, so that this one may have diverged."""

    @property
    def is_running(self):
        return self.state == "running"

    @property
    def is_connected(self):
        return self.upstream and self.is_running and self.upstream.is_running and not self.is_cut

    def shown(self):
        """On one connection while it lasts, since new ones would take much of a run's time."""
        with contextlib.suppress(psycopg.OperationalError):
            if self.connection:
                return [n for (n,) in self.connection.execute(ROWS)]
        self.connection = self.node.connect(autocommit=True, options="-c statement_timeout=60s")
        return shown(self.node)

    @property
    def chain(self):
        return [self, *(self.upstream.chain if self.upstream else ())]

    @property
    def is_fed(self):
        """Whether all that its primary writes must arrive, and be replayed."""
        return self.is_running and all(
            member.is_connected and not member.is_paused for member in self.chain[:-1]
        )


def shown(node):
    return [n for (n,) in node.sql(ROWS)]


def share_a_timeline(one, other):
    """Whether two primaries wrote under one timeline number, which pg_rewind cannot tell apart."""
    ours, theirs = ({item for item in m.reach if isinstance(item, tuple)} for m in (one, other))
    return any(a[0] == b[0] and a != b for a in ours for b in theirs)


def is_beyond_the_tools(member, upstream, error):
    """Whether the two share a timeline, or one began too late to have the WAL where they meet."""
    firsts = {
        min(name[8:] for name in one.node.list_dir("pg_wal") if len(name) == 24)
        for one in (member, *upstream.chain)
    }
    if "is gone" in str(error):
        return len(firsts) > 1
    return isinstance(error, SetupError) and share_a_timeline(member, upstream)


class Topology(RuleBasedStateMachine):
    node_factory = shadow_factory = None

    def __init__(self):
        super().__init__()
        self.stack = contextlib.ExitStack()
        self.members = []
        self.backups = {}  # and for one of a primary, the first row that was written after it
        self.histories = {0: []}  # for each row, all rows up to it
        self.limit = 100
        self.has_unarchived_wal = False
        self.has_acted = True

    def teardown(self):
        self.stack.close()

    def pick(self, number, condition=lambda member: True):
        """One of the members that fit. Another rule may name the member, in place of a number."""
        fit = [member for member in self.members if condition(member)]
        self.has_acted |= bool(fit) or isinstance(number, Member)
        if isinstance(number, Member):
            return number if number in fit else None
        member = fit[number % len(fit)] if fit else None
        note(f"# {member and member.node.name}")
        return member

    def begin_to_write(self, member):
        [(timeline,)] = member.node.sql(TIMELINE)
        member.reach.add((timeline, object()))
        member.upstream, member.is_paused, member.is_cut = None, False, False
        self.has_unarchived_wal |= member.node.archive_dir is None

    def observe(self, member):
        rows = member.shown()
        name = member.node.name
        assert rows == self.histories[max(rows, default=0)], f"{name} mixes histories"
        assert rows[: len(member.rows)] == member.rows, f"{name} has lost rows"
        assert set(rows) <= member.reach, f"{name} has rows that cannot have reached it"
        if member.is_paused:
            assert rows == member.rows, f"{name} is paused, but replays"
        member.rows = rows

    def with_limit_raised(self, member, call):
        try:
            call()
        except ServerError as error:
            if "apply(" not in str(error) or self.limit == 100:
                raise
            event("remedy: apply()")
            member.node.apply({"max_connections": self.limit})
            member.state, member.is_paused = "running", False
            call()

    def spread(self):
        for member in sorted(self.members, key=lambda member: len(member.chain)):
            if member.is_connected:
                member.reach |= member.upstream.reach

    @initialize(
        has_shadow=st.booleans(),
        is_partitioned=st.booleans(),
        links=st.lists(st.booleans(), max_size=2),
    )
    def create(self, has_shadow, is_partitioned, links):
        options = {"archive": True, "initdb": ["--wal-segsize=1"]}
        if has_shadow:
            making = self.shadow_factory(SHADOW_SETTINGS, source=SETTINGS, **options)
            shadow = self.stack.enter_context(making)
            first = Member(shadow.source, [], set())
            self.members = [first, Member(shadow, [], set(), upstream=first)]
        else:
            node = self.stack.enter_context(self.node_factory(SETTINGS, **options))
            self.members = [first := Member(node, [], set())]
        self.begin_to_write(first)
        first.node.sql(PARTITIONED_TABLE if is_partitioned else PLAIN_TABLE)
        for has_link in links:
            self.add_standby(0, has_slot=False, has_link=has_link)

    @invariant()
    def every_node_holds_its_rows(self):
        if not self.has_acted:
            return
        self.has_acted = False
        self.spread()
        for member in sorted(self.members, key=lambda member: len(member.chain)):
            if member.upstream and member.is_fed:
                self.bring_up_to_date(member)
            elif member.is_paused and member.is_connected and member.upstream.is_fed:
                received = f"select pg_last_wal_receive_lsn() >= '{member.upstream.node.lsn()}'"
                with contextlib.suppress(WaitTimeout):  # a paused standby does not reconnect
                    member.node.poll_query_until(received, timeout=SHORT_WAIT)
            if member.is_running:
                self.observe(member)
                assert member.node.is_standby == bool(member.upstream)
            if member.is_fed:
                assert member.rows == member.chain[-1].rows, "catch_up() returned too soon"

    def bring_up_to_date(self, member):
        try:
            self.with_limit_raised(member, member.node.catch_up)
        except ServerError as error:
            causes = "diverged|is gone|renamed" if member.is_in_doubt else "renamed"
            if not re.search(causes, str(error)):
                raise
            self.rewind(member, member.upstream, has_link=bool(member.link))
            if not member.is_fed:
                return
            self.with_limit_raised(member, member.node.catch_up)
        member.is_in_doubt = False

    @rule(which=picks, then=st.sampled_from(["", "checkpoint", "select pg_switch_wal()"]))
    def write(self, which, then):
        if member := self.pick(which, lambda m: m.is_running and not m.upstream):
            self.insert(member)
            if then:
                member.node.sql(then)

    def insert(self, member):
        row = len(self.histories)
        member.node.sql("insert into t values (%s)", [row])
        member.rows = self.histories[row] = [*member.rows, row]
        member.reach.add(row)
        return row

    @rule(which=picks)
    def write_a_file(self, which):
        member = self.pick(which)
        member.own_file = member.node.name
        member.node.write_file("own/file", member.own_file)

    @rule(which=picks, has_slot=st.booleans(), has_link=st.booleans())
    def add_standby(self, which, has_slot, has_link):
        upstream = self.pick(which, lambda m: m.is_running and self.has_limit(m))
        if upstream and len(self.members) < MAX_NODES:
            link = upstream.node.link() if has_link else None
            slot = f"slot{len(self.members)}" if has_slot else None
            node = upstream.node.standby(via=link, slot=slot)
            member = Member(node, upstream.rows, {*upstream.reach}, {*upstream.backups}, upstream)
            member.link, member.is_in_doubt = link, upstream.is_in_doubt
            member.own_file = upstream.own_file
            self.members.append(member)
            self.check_file(member)

    def has_limit(self, member):
        """A standby that is below its primary's limit cannot pass on a conf that would start."""
        return not member.upstream or member.node.show("max_connections") == str(self.limit)

    def check_file(self, member):
        if member.own_file:
            assert member.node.read_file("own/file") == member.own_file

    @rule(which=picks)
    def cut_or_heal(self, which):
        if member := self.pick(which, lambda m: m.upstream and m.link):
            member.link.heal() if member.is_cut else member.link.cut()
            member.is_cut = not member.is_cut

    @rule(which=picks)
    def pause_or_resume(self, which):
        if member := self.pick(which, lambda m: m.upstream and m.is_running):
            if member.is_paused:
                member.is_paused = False
                with self.unless_diverged(member):
                    self.with_limit_raised(member, member.node.resume)
            else:
                member.node.pause()
                self.observe(member)
                member.is_paused = True

    @rule(which=picks, how=st.sampled_from(["fast", "immediate", "kill"]))
    def stop(self, which, how):
        if member := self.pick(which, lambda m: m.is_running):
            member.node.kill() if how == "kill" else member.node.stop(how)
            member.state, member.is_paused = "stopped" if how == "fast" else "crashed", False
            assert member.node.pid is None

    @rule(which=picks)
    def start(self, which):
        if not (member := self.pick(which, lambda m: not m.is_running)):
            return
        with self.unless_diverged(member):
            self.with_limit_raised(member, member.node.start)
            member.state = "running"
            self.await_own_rows(member)

    @contextlib.contextmanager
    def unless_diverged(self, member):
        """PostgreSQL does not start such a standby again, once it has heard of the new timeline."""
        try:
            yield
        except ServerError as error:
            if member.node.pid or not (member.is_in_doubt and "rewind=True" in str(error)):
                raise
            member.state, member.is_paused = "crashed", False

    def await_own_rows(self, member):
        """A standby opens before it has replayed all that it had."""
        query = f"select count(*) >= {len(member.rows)} from t"
        if member.upstream and not isinstance(member.node, Shadow) and not self.has_limit(member):
            member.node.apply({"max_connections": self.limit})
        member.node.poll_query_until(query)

    @rule(which=picks, has_position=st.booleans())
    def catch_up_against_the_odds(self, which, has_position):
        """It may fail. If it returns, the rows are there."""
        member = self.pick(which, lambda m: m.upstream and m.is_running)
        writer = self.pick(which // 6, lambda m: m.is_running and not m.upstream)
        if not member:
            return
        with contextlib.suppress(ServerError):
            if has_position and writer:
                member.node.catch_up(SHORT_WAIT, lsn=writer.node.lsn())
            else:
                member.node.catch_up(SHORT_WAIT)
                writer = next((m for m in member.chain if not m.is_running), member.chain[-1])
            assert set(writer.rows) <= set(shown(member.node)), "catch_up() returned too soon"

    @rule(which=picks)
    def promote(self, which):
        if not (member := self.pick(which, lambda m: m.upstream and m.is_running)):
            return
        with self.unless_diverged(member):
            self.with_limit_raised(member, member.node.promote)
            self.begin_to_write(member)
            self.observe(member)
            for below in self.members:  # it may have been ahead of the node that it follows
                below.is_in_doubt |= member in below.chain[1:] and not below.reach <= member.reach

    @rule(which=picks, whom=picks, rewind=st.booleans(), has_link=st.booleans())
    def follow(self, which, whom, rewind, has_link):
        member = self.pick(which)
        if not (upstream := self.pick(whom, lambda m: m.is_fed and member not in m.chain)):
            return
        if not rewind:
            try:
                self.attach(member, upstream, has_link, rewind=False)
            except (SetupError, ServerError) as error:
                if is_beyond_the_tools(member, upstream, error):
                    return
                # A node that has only ever followed its upstream has nothing of its own.
                is_faithful = member.upstream is upstream and not member.is_in_doubt
                if is_faithful or "rewind=True" not in str(error):
                    raise
            else:
                self.await_own_rows(member)
                return
        self.rewind(member, upstream, has_link)

    def rewind(self, member, upstream, has_link):
        try:
            self.attach(member, upstream, has_link, rewind=True)
        except (SetupError, ServerError) as error:
            if not is_beyond_the_tools(member, upstream, error):
                raise
            event("refused: beyond pg_rewind")
            if member.upstream is upstream:
                member.node.stop()
                member.state = "stopped"
            return
        event("rewound")
        member.rows, member.reach = [], {*upstream.reach}
        member.backups = {*upstream.backups}
        self.check_file(member)

    def attach(self, member, upstream, has_link, rewind):
        link = upstream.node.link() if has_link else None
        member.node.follow(upstream.node, rewind=rewind, via=link)
        assert member.node.upstream is upstream.node
        member.upstream, member.link, member.state = upstream, link, "running"
        member.is_cut = member.is_paused = member.is_in_doubt = False
        for below in self.members:
            below.is_in_doubt |= member in below.chain[1:]

    @rule(
        which=picks,
        mishaps=st.lists(st.tuples(st.sampled_from(MISHAPS), picks), max_size=3),
        rewind=st.booleans(),
    )
    def fail_over(self, which, mishaps, rewind):
        """The other rules make this story too, but seldom."""
        if not (new := self.pick(which, lambda m: m.upstream and m.is_running)):
            return
        family = [member for member in self.members if member.chain[-1] is new.chain[-1]]
        old = new.chain[-1]
        for mishap, whom in mishaps:
            victim = family[whom % len(family)]
            self.stop(victim, "kill") if mishap == "kill" else getattr(self, mishap)(victim)
            self.write(old, "")
            self.every_node_holds_its_rows()
        self.promote(new)
        self.write(new, "")
        for member in sorted(family, key=lambda member: len(member.chain)):
            if new not in member.chain and not new.upstream:
                self.follow(member, new, rewind, has_link=bool(member.link))

    @rule(which=picks)
    def raise_a_limit(self, which):
        if member := self.pick(which, lambda m: not (m.upstream or isinstance(m.node, Shadow))):
            self.limit += 10
            assert member.node.apply({"max_connections": self.limit}) == "restart"
            member.state = "running"

    @rule(which=picks, cold=st.booleans())
    def back_up(self, which, cold):
        member = self.pick(which, lambda m: not m.upstream or (m.is_fed and self.has_limit(m)))
        cold = cold or not member.is_running
        backup = member.node.backup(cold=cold)
        copy = Member(backup, member.rows, {*member.reach}, {*member.backups})
        copy.backups.add(copy)
        is_writing = member.is_running and not member.upstream
        self.backups[copy] = self.insert(member) if is_writing else None

    def pick_backup(self, number):
        self.has_acted |= bool(self.backups)
        return [*self.backups][number % len(self.backups)] if self.backups else None

    @rule(which=picks)
    def start_from_a_backup(self, which):
        if (copy := self.pick_backup(which)) and len(self.members) < MAX_NODES:
            node = self.stack.enter_context(self.node_factory(backup=copy.node, archive=True))
            assert shown(node) == copy.rows
            self.members.append(member := Member(node, copy.rows, {*copy.reach}, {*copy.backups}))
            self.begin_to_write(member)

    @rule(which=picks, whom=picks, stays=st.booleans())
    def restore(self, which, whom, stays):
        if not (copy := self.pick_backup(which)):
            return
        source = self.pick(whom, lambda m: m.node.archive_dir)
        making = self.node_factory(backup=copy.node, restore_from=source.node, archive=True)
        try:
            node = self.stack.enter_context(making)
        except (SetupError, ServerError):
            descends = copy in source.backups or self.backups[copy] in source.rows
            if descends and not self.has_unarchived_wal:
                raise
            event("refused: a backup of another history")
            return
        event("restored")
        member = Member(node, source.rows, {*source.reach}, {*source.backups})
        assert not node.is_standby, "the restore has not finished"
        self.observe(member)
        if stays and len(self.members) < MAX_NODES:
            self.members.append(member)
            self.begin_to_write(member)
        else:
            node.close()

    @rule(which=picks)
    def subscribe(self, which):
        def can_publish(member):
            levels = (one.node.show("wal_level") for one in member.chain)
            return member.is_fed and all(level == "logical" for level in levels)

        if not (member := self.pick(which, can_publish)):
            return
        primary = member.chain[-1]
        with self.node_factory({"shared_buffers": "8MB"}) as subscriber:
            subscriber.sql(PLAIN_TABLE)
            subscription = subscriber.subscribe(member.node)
            self.insert(primary)
            subscription.catch_up()
            assert shown(subscriber) == primary.rows
            subscriber.sql(f"drop subscription {subscription.name}")
            primary.node.sql(f"drop publication {subscription.name}")
