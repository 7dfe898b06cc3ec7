"""A data folder whose disk fails on command, and can lose its power. See faulty_disk.cc."""

import shutil

import numpy as np
from remuld import LIB_DIR

KILL, STALL = -1, -2
_NEVER = 1 << 62


class FaultyDisk:
    def __init__(self, root):
        self._root = root
        self.folder = root / "data"
        self.environment = {
            "LD_PRELOAD": str(LIB_DIR / "libremul_faulty_disk.so"),
            "REMUL_DISK": str(root),
        }
        self.folder.mkdir(parents=True)
        self._control = np.memmap(root / "control", np.int64, "w+", shape=4)
        self._settle()

    @property
    def calls(self):
        """How many writes and flushes there have been."""
        return int(self._control[0])

    def spoil(self, fault, after=0, count=_NEVER):
        """Lets `after` more writes and flushes pass, and gives the next `count` an errno."""
        begin = self.calls + after
        self.mend()
        self._control[3], self._control[1] = fault, begin
        self._control[2] = begin + count

    def mend(self):
        self._control[2] = 0

    def cut_power(self, luck=None):
        """Leaves only what was flushed. The daemon must be dead.

        With `luck`, a random generator, the disk has also written some of the rest by itself: any
        of a file's blocks, and any of the changes to a folder's names.
        """
        after = self._root / "after"
        self._rebuild(self.folder, after, luck)
        shutil.rmtree(self.folder)
        after.rename(self.folder)
        self._settle()

    def _flushed(self, inode):
        path = self._root / "flushed" / str(inode)
        return path.read_bytes() if path.exists() else b""

    def _rebuild(self, folder, into, luck):
        into.mkdir()
        lines = self._flushed(folder.stat().st_ino).decode().splitlines()
        flushed = {name: int(inode) for inode, name in map(str.split, lines)}
        present = {path.name: path.stat().st_ino for path in folder.iterdir()}
        for name in sorted(flushed | present):
            inode = (present if luck and luck.random() < 0.5 else flushed).get(name)
            if inode is None:
                continue
            if (folder / name).is_dir():
                self._rebuild(folder / name, into / name, luck)
                continue
            data = bytearray(self._flushed(inode))
            if luck and present.get(name) == inode:
                latest = (folder / name).read_bytes()
                for at in range(0, len(latest), 4096):
                    if luck.random() < 0.8:
                        data += bytes(max(0, at - len(data)))
                        data[at : min(at + 4096, len(latest))] = latest[at : at + 4096]
            (into / name).write_bytes(data)

    def _settle(self):
        """Takes all that is in the folder to be flushed."""
        for name in "flushed", "inodes":
            shutil.rmtree(self._root / name, ignore_errors=True)
            (self._root / name).mkdir()
        for path in self.folder, *self.folder.rglob("*"):
            inode = str(path.stat().st_ino)
            if path.is_dir():
                lines = (f"{each.stat().st_ino} {each.name}\n" for each in path.iterdir())
                (self._root / "flushed" / inode).write_text("".join(lines))
            else:
                shutil.copy(path, self._root / "flushed" / inode)
                (self._root / "inodes" / inode).hardlink_to(path)
