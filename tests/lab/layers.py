"""Image layers as tar archives. The same inputs give the same bytes, and so the same digests."""

import io
import random
import tarfile


def archive(files=(), links=(), folders=()):
    """Pack files {path: (content, mode)}, symbolic links {path: target} and folders {path: mode}."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, mode in dict(folders).items():
            tar.addfile(_entry(path, type=tarfile.DIRTYPE, mode=mode))
        for path, (content, mode) in dict(files).items():
            tar.addfile(_entry(path, size=len(content), mode=mode), io.BytesIO(content))
        for path, target in dict(links).items():
            tar.addfile(_entry(path, type=tarfile.SYMTYPE, mode=0o777, linkname=target))
    return buffer.getvalue()


def busybox_layer(binary, applets):
    return archive(
        folders={"bin": 0o755, "etc": 0o755, "root": 0o700, "tmp": 0o1777},
        files={"bin/busybox": (binary, 0o755), "etc/passwd": (b"root:x:0:0:root:/root:/bin/sh\n", 0o644)},
        links={f"bin/{applet}": "busybox" for applet in applets if applet != "busybox"},
    )


def files_layer(files):
    """Pack {path: text or bytes}. A file that starts with #! is executable."""
    contents = {path: content.encode() if isinstance(content, str) else content for path, content in files.items()}
    return archive({path: (data, 0o755 if data.startswith(b"#!") else 0o644) for path, data in contents.items()})


def pad_layer(seed, index, size):
    return archive({f"pad/{index}": (random.Random(f"{seed}/{index}").randbytes(size), 0o644)})


def _entry(path, **attributes):
    entry = tarfile.TarInfo(str(path).lstrip("/"))
    for key, value in attributes.items():
        setattr(entry, key, value)
    return entry
