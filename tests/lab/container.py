"""Commands and files in a lab container. They go through `docker exec`, so they work while SSH is cut."""

import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Result:
    rc: int
    stdout: str
    stderr: str


class CommandFailed(Exception):
    pass


class Container:
    def __init__(self, name, container_id, address):
        self.name = name
        self.id = container_id
        self.address = address

    def __repr__(self):
        return f"<{self.name} at {self.address}>"

    def run(self, shell_text, check=True, input=None, timeout=60):
        """Run bash text as root. Past the timeout the command is ended, and its rc is 124."""
        done = self._exec(shell_text, input, timeout)
        result = Result(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))
        if check and result.rc:
            raise CommandFailed(f"{self.name}: `{shell_text}` exited {result.rc}\n{result.stdout}{result.stderr}")
        return result

    def read(self, remote_path):
        done = self._exec(f"cat {shlex.quote(str(remote_path))}", None, 60)
        if done.returncode:
            raise CommandFailed(f"{self.name}: {done.stderr.decode(errors='replace')}")
        return done.stdout

    def write(self, remote_path, content, mode=0o644):
        """Replace a file in one step, making its folder if need be."""
        path = PurePosixPath(remote_path)
        folder, draft, target = (shlex.quote(str(part)) for part in (path.parent, f"{path}.draft", path))
        self.run(f"mkdir -p {folder} && cat >{draft} && chmod {mode:o} {draft} && mv {draft} {target}", input=content)

    def put(self, local_path, remote_path):
        """Copy one file in, with its permissions."""
        source = Path(local_path)
        self.write(remote_path, source.read_bytes(), source.stat().st_mode & 0o777)

    def _exec(self, shell_text, content, timeout):
        command = ["docker", "exec", "-i", self.id, "timeout", "--kill-after=2", str(timeout), "bash", "-c", shell_text]
        content = content.encode() if isinstance(content, str) else content
        return subprocess.run(command, input=content or b"", capture_output=True, timeout=timeout + 30, check=False)
