"""Do what a page of the manual tells its reader to do, and check the output that it shows."""

import os
import re
import subprocess

#: A block, with the path that ends the line before it, if there is one.
BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
#: Commits, times, the build's variant, and the width of columns.
VARIES = re.compile(r"\b[0-9a-f]{12}\b|(\d+ min )?\d+ s\b( \(predicted .*\))?|\+c(pu|u\d+)| +")


def follow(page, folder, variables):
    """Returns how many commands it has run."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    environment = {"COMPILECI_TORCH_INDEX": "off"} | clean | variables
    commands = 0
    for path, language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "diff":
            before, after = (
                "".join(line[1:] for line in text.splitlines(True) if line[0] != other)
                for other in "+-"
            )
            source = (folder / path).read_text()
            assert before in source
            (folder / path).write_text(source.replace(before, after))
        elif language == "console":
            for step in re.split(r"(?m)^\$ ", text)[1:]:
                _run(*step.split("\n", 1), folder, environment)
                commands += 1
        elif path:
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text)
    return commands


def _run(command, shown, folder, environment):
    core = str(max(os.sched_getaffinity(0)))  # so it starts one worker, which halves the work
    done = subprocess.run(
        ["taskset", "--cpu-list", core, "bash", "-c", f"{command} 2>&1"],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    print(done.stdout)
    printed = iter(VARIES.sub("", done.stdout).splitlines())
    for line in shown.splitlines():
        assert line.strip() == "..." or VARIES.sub("", line) in printed, (command, line)
    is_red = any(line.startswith("❌") for line in shown.splitlines())
    assert done.returncode == is_red, command
