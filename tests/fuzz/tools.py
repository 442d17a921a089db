"""Subjects with one rare mistake each. They import little, since each run starts them anew."""

import re

from pytest_walshadow.subjects.builtin import Builtin


class RightWriter:
    def write(self, settings, *, version):
        return Builtin().write(settings, version=version)


class LosesDigits(RightWriter):
    """Wrong only on a hexadecimal number with a unit, in a built-in setting."""

    def write(self, settings, *, version):
        def cut(name, value):
            return "0" if "." not in name and re.match(r"0[xX].*[Bs]$", value) else value

        return super().write({n: cut(n, v) for n, v in settings.items()}, version=version)


class TakesOneBadNumber:
    def check(self, name, value, *, version):
        return Builtin().check(name, "5" if value == "5e" else value, version=version)
