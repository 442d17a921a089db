"""Nodes and pairs on demand. The fixtures make theirs in the same way."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar, final

import pytest

from pytest_walshadow.errors import UnavailableError
from pytest_walshadow.guc import Problem, catalog
from pytest_walshadow.guc.extensions import extension_of
from pytest_walshadow.harness.blocks import block
from pytest_walshadow.harness.marker import PairOptions, SourceOptions, marker_for
from pytest_walshadow.harness.run import Run
from pytest_walshadow.nodes.backups import Backup
from pytest_walshadow.nodes.node import Node, create_primary
from pytest_walshadow.runtime.factory import ClusterFactory
from pytest_walshadow.settings import Settings, SettingsError
from pytest_walshadow.shadow import pair
from pytest_walshadow.shadow.materializers import DaemonTable, subject_as_materializer
from pytest_walshadow.shadow.shadow import Shadow, Source

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Factory:
    def __init__(self, run: Run, clusters: ClusterFactory) -> None:
        self._run = run
        self._clusters = clusters

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for PostgreSQL {self._clusters.version}>"


@final
class NodeFactory(Factory):
    """The type of the `node_factory` fixture."""

    @block
    def __call__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        backup: Backup | None = None,
        restore_from: Node | None = None,
        initdb: Sequence[str] = (),
        archive: bool = False,
        tcp: bool = False,
        disk: bool = False,
        start: bool = True,
        version: int | None = None,
    ) -> Iterator[Node]:
        """A primary that lasts for the `with` block.

        It is a new cluster, made with the `initdb` arguments, or a copy of a `backup`. With
        `restore_from` it then replays that node's WAL, up to the recovery target in `settings`.
        `version` asks for another major than the test's own.
        """
        failures = self._run.failures
        clusters = self._clusters if version is None else self._run.postgres_or_skip(version)
        node = create_primary(
            Node,
            clusters,
            settings,
            group=failures.group,
            backup=backup,
            restore_from=restore_from,
            initdb=initdb,
            archive=archive,
            tcp=tcp,
            disk=disk,
            start=start,
        )
        with failures.lending(node):
            try:
                yield node
            except UnavailableError as error:
                if clusters is self._clusters:
                    raise
                pytest.skip(str(error))


def _with_arguments_of(
    options: Callable[_Arguments, PairOptions],
) -> Callable[
    [Callable[[ShadowFactory, PairOptions], _Result]],
    Callable[Concatenate[ShadowFactory, _Arguments], _Result],
]:
    """So that the options are listed once, and a type checker still knows them."""
    return lambda method: (
        lambda self, /, *args, **keywords: method(self, options(*args, **keywords))
    )


@final
class ShadowFactory(Factory):
    """The type of the `shadow_factory` fixture. It takes the `shadow` marker's arguments."""

    @_with_arguments_of(PairOptions)
    @block
    def __call__(self, wanted: PairOptions) -> Iterator[Shadow]:
        """A shadow and its source, which last for the `with` block."""
        new = Pair(self._run, self._clusters, wanted)
        settings = new.settings()
        with new.source() as source, new.shadow(source, settings) as shadow:
            yield shadow


class Pair(NamedTuple):
    """A source and a shadow that are yet to be made, for the fixtures or for the factory."""

    run: Run
    clusters: ClusterFactory
    wanted: PairOptions

    @classmethod
    def of_test(cls, run: Run, request: pytest.FixtureRequest, major: int) -> Pair:
        return cls(run, wanted=marker_for(request), clusters=run.postgres_for(request, major))

    def source(self) -> contextlib.AbstractContextManager[Source]:
        failures, options = self.run.failures, self.wanted.part(SourceOptions)
        return failures.watching(pair.start_source(self.clusters, group=failures.group, **options))

    @contextlib.contextmanager
    def shadow(self, source: Source, settings: Settings | DaemonTable) -> Iterator[Shadow]:
        run, clusters, wanted = self
        with contextlib.ExitStack() as stack:
            options: dict[str, object] = {"walsender": wanted.walsender, "bridge": wanted.bridge}
            if wanted.materializer is not None:
                starting = subject_as_materializer(wanted.materializer, clusters.major)
                options["materializer"] = stack.enter_context(starting)
            making = pair.start_shadow(
                clusters, source, settings, preload=wanted.preload, **options
            )
            yield stack.enter_context(run.failures.watching(making))

    def settings(self, marked: pytest.Item | None = None) -> Settings | DaemonTable:
        """`marked` is the test whose marker gave the settings, and so the place of their faults."""

        def placed(problem: Problem) -> Problem:
            if marked is None or problem.file != "<overrides>":
                return problem
            file, line, _ = marked.location
            return problem._replace(file=file, line=None if line is None else line + 1)

        run, clusters, wanted = self
        config = wanted.config or run.config_path
        if wanted.materializer is not None:
            return DaemonTable.load(clusters.major, config, wanted.settings)
        try:
            settings = pair.shadow_settings(clusters, config, wanted.settings, policy=wanted.policy)
        except SettingsError as error:
            raise SettingsError(map(placed, error.problems)) from None
        preloaded = {PurePath(str(library)).stem for library in wanted.preload}
        for problem in map(placed, settings.warnings):
            extension = extension_of((problem.name or "").lower(), catalog(clusters.major))
            if problem.code == "not-preloaded" and extension and extension.library in preloaded:
                continue  # the table's validator knows nothing of `preload`
            warning = pytest.PytestWarning(f"shadow settings: {problem.message}")
            warnings.warn_explicit(warning, None, problem.file or "", problem.line or 0)
        return settings
