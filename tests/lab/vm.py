"""An emulated machine with Debian's kernel and cgroup v2. It has no network.

qemu and the kernel are unpacked privately, so nothing has to be installed. The guest sees the
directories that it is given read-only, at their usual paths, and has a scratch disk at /tmp and
/var/tmp.
"""

import lzma
import os
import re
import shlex
import shutil
import struct
import subprocess

from pytest_walshadow.runtime import cache, fetch

TIMEOUT = 1800
DISK_SECTORS, FIRST_SECTOR, SECTOR = 4 << 20, 2048, 512
# In the order of their dependencies. A kernel may have some of them built in.
MODULES = "virtio_blk netfs 9pnet 9pnet_virtio 9p crc16 crc32c_generic mbcache jbd2 ext4"

INIT = """#!/busybox sh
b=/busybox
$b mkdir -p /proc /sys /dev /tmp /var/tmp /root
$b chmod 755 /
$b mount -t proc proc /proc && $b mount -t sysfs sys /sys && $b mount -t devtmpfs dev /dev
$b mkdir /dev/shm && $b mount -t tmpfs shm /dev/shm && $b ln -s /proc/self/fd /dev/fd
for module in /modules/*; do $b insmod $module; done
$b ip link set lo up
$b mount -t ext4 /dev/vda1 /var/tmp && $b chmod 1777 /var/tmp
$b mount -o bind /var/tmp /tmp
for name in bin sbin lib lib64; do $b ln -s usr/$name /$name; done
{mounts}
$b mount -t cgroup2 cgroup2 /sys/fs/cgroup
$b mkdir /sys/fs/cgroup/shell && echo $$ > /sys/fs/cgroup/shell/cgroup.procs
echo '+io +memory' > /sys/fs/cgroup/cgroup.subtree_control
export PATH=/usr/bin:/usr/sbin HOME=/root
/bin/sh -ec {script} 2>&1 </dev/null | $b cat
$b poweroff -f
"""


def unpack_machine():
    """Debian's qemu, kernel, busybox and mke2fs, which are kept in the cache."""

    def build(tree):
        with fetch.open_apt(tree, "linux-image-amd64", ["stable"]) as apt:
            apt.unpack(
                ["qemu-system-x86", "linux-image-amd64", "busybox-static", "e2fsprogs"], tree
            )
        for module in tree.rglob("*.ko.xz"):
            if module.name.removesuffix(".ko.xz") not in MODULES.split():
                module.unlink()

    entry = cache.cache_dir() / "test-machine"
    cache.publish(entry, build)
    return entry


def run_in_guest(machine, scratch, script, shared):
    """Run a shell script as root. Returns what the console showed."""
    loader = fetch.find_loader(machine)
    unpacked = [loader, "--library-path", loader.parent]
    disk = scratch / "disk"
    with disk.open("wb") as file:  # a partition, since only the whole device can be throttled
        table = struct.pack("<4xB3xII48x", 0x83, FIRST_SECTOR, DISK_SECTORS - FIRST_SECTOR)
        file.write(bytes(446) + table + b"\x55\xaa")
        file.truncate(DISK_SECTORS * SECTOR)
    size = f"{(DISK_SECTORS - FIRST_SECTOR) // 2}k"
    mke2fs = [machine / "usr/sbin/mke2fs", "-qF", "-text4", f"-Eoffset={FIRST_SECTOR * SECTOR}"]
    fetch.run(*unpacked, *mke2fs, disk, size)

    shared = list(filter(os.path.exists, dict.fromkeys(["/usr", "/etc", *map(str, shared)])))
    command = [*unpacked, machine / "usr/bin/qemu-system-x86_64", "-accel", "tcg", "-cpu", "max"]
    command += ["-m", "2048", "-nic", "none", "-vga", "none", "-nographic", "-no-reboot"]
    command += ["-L", machine / "usr/share/qemu", "-L", machine / "usr/share/seabios"]
    command += ["-kernel", next(machine.glob("boot/vmlinuz-*"))]
    command += ["-initrd", make_initrd(machine, scratch, script, shared)]
    command += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]
    command += ["-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"]
    for tag, path in enumerate(shared):
        options = "security_model=none,readonly=on,multidevs=remap"
        command += ["-virtfs", f"local,path={path},mount_tag=d{tag},{options}"]
    done = subprocess.run(
        command,
        env={"QEMU_MODULE_DIR": loader.parent / "qemu"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=TIMEOUT,
    )
    disk.unlink()
    return re.sub(r"\x1b(c|\[[0-9;?]*[A-Za-z])", "", done.stdout)


def make_initrd(machine, scratch, script, shared):
    root = scratch / "initrd"
    (root / "modules").mkdir(parents=True)
    busybox = shutil.copy(machine / "usr/bin/busybox", root)
    for number, name in enumerate(MODULES.split()):
        for module in machine.rglob(f"{name}.ko.xz"):
            (root / f"modules/{number:02}.ko").write_bytes(lzma.decompress(module.read_bytes()))
    mounts = [
        f"$b mkdir -p {path} && $b mount -t 9p -o ro,cache=loose,msize=512000 d{tag} {path}"
        for tag, path in enumerate(map(shlex.quote, shared))
    ]
    (root / "init").write_text(INIT.format(mounts="\n".join(mounts), script=shlex.quote(script)))
    (root / "init").chmod(0o755)
    pack = '"$0" find . | "$0" cpio -o -H newc > ../initrd.cpio'
    fetch.run("sh", "-ec", pack, busybox, cwd=root)
    return scratch / "initrd.cpio"
