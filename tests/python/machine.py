"""A daemon with two GPUs and a log, steered through the command line."""

import json
import os
import signal
import subprocess

from support import (
    HERE,
    PATIENCE_S,
    Daemon,
    wait_until,
)

FILL = [
    str(HERE / "kernels.cu"),
    "--kernel=fill",
    "--grid=1",
    "--block=4",
    "out:y.npy:i32:4",
    "i32:1",
]


class Machine(Daemon):
    def __init__(self, folder, *flags):
        self.directory = folder
        self.log = folder / "log"
        super().__init__(2, flags)

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log)
        wait_until(self.answers)

    def restart(self):
        self.process.terminate()
        self.process.wait()
        self.start()

    def words(self, *words):
        return ["gpuq", "--socket", self.socket, *map(str, words)]

    def gpuq(self, *words, code=0, **environment):
        done = subprocess.run(
            self.words(*words), cwd=self.directory, env=os.environ | environment,
            capture_output=True, text=True, check=False, timeout=PATIENCE_S,
        )  # fmt: skip
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def ask(self, *words):
        return json.loads(self.gpuq(*words, "--json"))

    def submit(self, *flags, **environment):
        return int(self.gpuq("submit", *FILL, *flags, **environment))


def reload(machine, settings, text):
    reloads = machine.log.read_text().count("reloaded")
    settings.write_text(text)
    machine.process.send_signal(signal.SIGHUP)
    wait_until(lambda: machine.log.read_text().count("reloaded") > reloads)
