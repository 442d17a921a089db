"""Awkward values and names, enumerated rather than drawn, so that no fault is left to luck."""

import itertools
import string
from collections.abc import Iterator

ASCII = "".join(map(chr, range(1, 128)))
MARKS = "'\\\n\r\t \"#=,;.%$`{}\b\f\v"
NON_ASCII = (
    *"éÿß日ж😀𝐀",  # one to four bytes
    *"\x80\x85\x9f\xa0\xad\u2003\u200b\u200d\u2028\u2029\u202e\u3000\ufeff",  # unseen
    *"\ue000\ufffd\uffff\U0010ffff",  # private, substitute and unassigned
    *"’‘“ʼ＇＼§ħŜĊ",  # like a quote or a backslash, to the eye or in the low byte
    *"٣²½™…ﬁ\u212b\u212a\u0301ÉİıǅΣς",  # changed by normalisation, case or isdigit
    "e\u0301",
    "\u1100\u1161",
)

_TOKEN_ALPHABET = "x10.-e_/:+"
_WORDS = """
    on off true false yes no t f y n ON Off TRUE False Yes NO none None NONE null NULL Null nil
    undefined default DEFAULT auto all nan NaN inf Infinity -inf include include_dir MixedCase
    <nil> N/A unset disabled
    work_mem a.b a.b.c a1.b2 _._ A.B é.b x.é pg_catalog.english C.utf8 en_US.UTF-8 www.example.com
"""
_NUMBERS = """
    007 0640 0.0 1.0 1.50 -1.5 +1.5 0.00001 1E3 1e+3 1e-7 1.e3 1.5e3 1.5e 1e999 0x1F 0X1F 0x1G 0x1p4
    0x1.8 0b101 0o17 1_000 1,000 1,5 1.2.3 10.0.0.1 12:30 1h30min 1x1 2147483648 9007199254740993
    18446744073709551616 3.14159265358979323846 1000000 123456789012345678901234567890 2026-01-02
    8MB 8mb 8KB 1024kB 1.5GB .5GB 1.GB -1.5s 1e3kB 0x10MB 010MB 120s 1000ms 90min 24h 1d 8MB1 7٣ 1²
    1é 1_ 50% 500µs 0/16B3748 2026-01-02T03:04:05Z 10.0.0.0/8 ::1 9e107d9d372bb6826bd81d3542a419d6
    123e4567-e89b-12d3-a456-426614174000
"""
# Each means something to a template, a shell, a path library or another file format.
_PHRASES = (
    *"""
    %s %d %(x)s %20 %m[%p] {0} {x} {{x}} ${HOME} $HOME $PATH $1 $& $(x) `x` $libdir ~ ~/x ~root
    &amp; &#39; <x> /x /x/ x//x ./x x/./x x/../x C:\\x\\new \\\\host\\x x,x z,a x,,x *.* --x /*x*/
    [x] [] (x) 'x' "x" '' "" E'x' 'x'x' x'x'x'x'x x\\x\\x\\x\\x \\101 \\000 \\x41 \\u0041 \\g<0>
    postgresql://u:secret@h/d?x=1 AAAA \\u0000 \\x00 %00 \x1b[1mx\x1b[0m #{x} $$x$$ @x@ __x__ x@y.z
    """.split(),  # noqa: SIM905
    *("x, x", "x , x", "x  x", "x   x", "x # x", "x = x", "x -- x", "8 MB", '"x", "y"', "x x x"),
    *("x\r\nx", "x\n\nx", "x\nx\nx\nx\nx", "x\n x", "x \nx", "x\n#x", "x\\\nx", "x\tx\tx"),
    *("x\na.c = 1", "x'\na.c = 'x", "x\\'\na.c = 1 #", "include 'x'", "a.b = 'x'", "x' # x"),
    *("host=h password=secret", "host='h h' password='s\\'s'", "cp \"%p\" '/a b/%f' && true"),
)
_SIZES = (64, 256, 1024, 4096, 65536)


def essential_values() -> Iterator[str]:
    """What every writer and reader must get right, whatever the setting."""
    yield ""
    for char in (*MARKS, "é", "😀", "\x01", "\x7f", "^", "X", "1"):
        yield from (f"x{char}x", char, f"{char}x", f"x{char}", f"x{char}{char}x")
    yield from ("on", "None", "a.b", "1e3", "1.5GB", "007", "1.50", "'x'", "x" * 2000)


def short_tokens(longest: int) -> Iterator[str]:
    """All texts over the characters that decide whether a value may stand without quotes."""
    for length in range(1, longest + 1):
        yield from map("".join, itertools.product(_TOKEN_ALPHABET, repeat=length))


def lookalikes() -> tuple[str, ...]:
    """Texts that invite a tool to interpret them."""
    return (*_WORDS.split(), *_NUMBERS.split(), *_PHRASES)


def values() -> Iterator[str]:
    yield from essential_values()
    for char in (*ASCII, *NON_ASCII):
        if char not in string.ascii_letters + string.digits:
            yield from (f"x{char}x", char, f"{char}x", f"x{char}", char * 2, f"x{char}7")
            yield from (f"1{char}", f"1{char}1", f"{char}1")
    for pair in itertools.product(MARKS[:9], repeat=2):
        yield from ("".join(pair), "x{}{}x".format(*pair), "x{}x{}x".format(*pair))
    for length in (3, 4):
        yield from map("".join, itertools.product("'\\n", repeat=length))
    yield from (f"\\{char}" for char in string.ascii_lowercase + "0178NU")
    yield from (*short_tokens(3), *lookalikes())
    yield from (f"{word}{end}" for word in ("on", "1", "8MB", "1.5") for end in ("\n", " "))
    for size in _SIZES:
        yield from ("x" * length for length in (size - 1, size, size + 1))
    yield from ("x" * 140_000, "1" * 5000)


def mixed_values() -> Iterator[str]:
    """Long values, each of which tries many things at once."""
    for first in (*ASCII, *NON_ASCII):
        yield "x" + first.join(ASCII) + "x"
    plane = [chr(code) for code in range(0x80, 0x10000) if not 0xD800 <= code < 0xE000]
    yield from ("".join(plane[start : start + 4096]) for start in range(0, len(plane), 4096))
    for piece, lead in itertools.product(("'", "\\", "\n", "é", "😀", "x ", "x,"), ("", "x")):
        yield from (lead + piece * count for count in (20, 300, 3000, 9000))
    # Alike but for the last character, or for one in the middle: a cache may confuse them.
    for char in "yz":
        yield from ("x" * 300 + char, "x" * 300 + char + "x" * 300)


VALID_NAMES = (
    *("A.B", "a.B", "a1.b2", "_._", "a_a.b_b", "a__a._b", "é.b", "a.é", "É.b", "日.b", "a.\xa0"),
    *("include.b", "includer.b", "include_dir.b", "a.include", "a.password", "a.b_command"),
    *("on.off", "a." + "b" * 62, "a" * 64 + ".b", "a." + "b" * 300),
)
INVALID_NAMES = (
    *("a b", "a.b.c", "a.1", "1.b", "1a.b", "1", "", ".", ".b", "a.", "a..b", " a.b", "a.b "),
    *("a.b\n", "\na.b", "#a.b", "a.b#", "a.b\0", "a.b = 1\na.c", "'a.b'", '"a.b"', "a-b"),
    *(f"a{char}a.b" for char in ASCII if not char.isalnum() and char != "_"),
    *(f"a.b{char}b" for char in "$-:/"),
)
