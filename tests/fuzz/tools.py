"""Subjects with one rare mistake each. They import little, since each run starts them anew."""

from pytest_walshadow.subjects.builtin import Builtin


class RightWriter:
    def write(self, settings, *, version):
        return Builtin().write(settings, version=version)


class LosesDigits(RightWriter):
    """Wrong only on a long fraction in a built-in setting, which the fuzzer draws often."""

    def write(self, settings, *, version):
        def cut(name, value):
            is_long = "." not in name and len(value.partition(".")[2]) > 10 and "0x" in value
            return value.partition(".")[0] if is_long else value

        return super().write({n: cut(n, v) for n, v in settings.items()}, version=version)


class TakesOneBadNumber:
    def check(self, name, value, *, version):
        return Builtin().check(name, "5" if value == "5e" else value, version=version)
