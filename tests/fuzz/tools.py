"""Subjects with one mistake each. They import little, since each run starts them anew."""

from pytest_walshadow.subjects.builtin import Builtin


class RightWriter:
    def write(self, settings, *, version):
        return Builtin().write(settings, version=version)


class LosesTabs(RightWriter):
    def write(self, settings, *, version):
        kept = {n: text.replace("\t", "x") if "." in n else text for n, text in settings.items()}
        return super().write(kept, version=version)


class TakesOneBadNumber:
    def check(self, name, value, *, version):
        return Builtin().check(name, "5" if value == "5e" else value, version=version)
