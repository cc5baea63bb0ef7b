"""Reads the little that a build needs of an x86-64 library, and writes stand-ins."""

import struct

from tfcontainer.image.formats.table import Entry

_IDENTITY = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian
_PROGRAM, _LIBRARY, _X86_64 = 2, 3, 62  # ET_EXEC, ET_DYN and EM_X86_64
_LOAD, _DYNAMIC = 1, 2  # kinds of program header
_STRINGS, _STRINGS_SIZE, _SONAME = 5, 10, 14  # tags in the dynamic section
_DYNAMIC_SYMBOLS, _FUNCTION = 11, 2  # SHT_DYNSYM and STT_FUNC
_HEADER = struct.Struct("<16s2HI3QI6H")
_PROGRAM_HEADER = struct.Struct("<2I6Q")
_TAG = struct.Struct("<2Q")


def soname(library: Entry) -> str | None:
    """Returns the name that programs ask for: empty if it has none, None if it is no library."""
    header = library.read(0, _HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(_IDENTITY):
        return None
    _, kind, machine, _, _, table, _, _, _, _, count, *_ = _HEADER.unpack(header)
    if (kind, machine) != (_LIBRARY, _X86_64):
        return None
    loads, tags = [], {}
    rows = _PROGRAM_HEADER.iter_unpack(library.read(table, count * _PROGRAM_HEADER.size))
    for kind, _, offset, address, _, size, _, _ in rows:
        if kind == _LOAD:
            loads.append((address, size, offset))
        elif kind == _DYNAMIC:
            tags = dict(_TAG.iter_unpack(library.read(offset, size - size % _TAG.size)))
    if not tags:
        return None
    if _SONAME not in tags:
        return ""
    name = tags[_STRINGS] + tags[_SONAME]
    at = next(name - start + offset for start, size, offset in loads if 0 <= name - start < size)
    return library.read(at, 256).partition(b"\0")[0].decode()


def stub(name: str) -> bytes:
    """Returns a library with that soname, and nothing else."""
    dynamic = _HEADER.size + 2 * _PROGRAM_HEADER.size
    strings, tags = b"\0" + name.encode() + b"\0", 4 * _TAG.size
    body = _TAG.pack(_STRINGS, dynamic + tags) + _TAG.pack(_STRINGS_SIZE, len(strings))
    body += _TAG.pack(_SONAME if name else 0, 1) + _TAG.pack(0, 0) + strings
    size = dynamic + len(body)
    sizes = _HEADER.size, _PROGRAM_HEADER.size, 2, 0, 0, 0
    return (
        _HEADER.pack(_IDENTITY, _LIBRARY, _X86_64, 1, 0, _HEADER.size, 0, 0, *sizes)
        + _PROGRAM_HEADER.pack(_LOAD, 4, 0, 0, 0, size, size, 4096)
        + _PROGRAM_HEADER.pack(_DYNAMIC, 4, dynamic, dynamic, dynamic, tags, tags, 8)
        + body
    )


def true() -> bytes:
    """Returns a program that needs no library, and exits with 0."""
    code = bytes.fromhex("b83c000000 31ff 0f05")  # mov $60, %eax; xor %edi, %edi; syscall
    address, start = 0x400000, _HEADER.size + _PROGRAM_HEADER.size
    size, sizes = start + len(code), (_HEADER.size, _PROGRAM_HEADER.size, 1, 0, 0, 0)
    return (
        _HEADER.pack(_IDENTITY, _PROGRAM, _X86_64, 1, address + start, _HEADER.size, 0, 0, *sizes)
        + _PROGRAM_HEADER.pack(_LOAD, 5, 0, address, address, size, size, 4096)
        + code
    )


def functions(library: Entry, prefixes: tuple[str, ...]) -> list[str]:
    """Returns the exported functions whose names start with one of the prefixes."""
    table, count = struct.unpack("<40xQ12xH", library.read(0, 62))
    # Each section's type, place, size, and the section of its names.
    sections = list(struct.iter_unpack("<4xI16xQQI20x", library.read(table, 64 * count)))
    _, offset, size, names = next(row for row in sections if row[0] == _DYNAMIC_SYMBOLS)
    symbols, strings = library.read(offset, size), library.read(*sections[names][1:3])
    wanted = tuple(prefix.encode() for prefix in prefixes)
    return sorted(
        strings[name : strings.index(0, name)].decode()
        for name, kind, section in struct.iter_unpack("<IBxH16x", symbols)
        if section and kind & 0xF == _FUNCTION and strings.startswith(wanted, name)
    )
